import os
import shutil
import signal

import pytest
from harness import Sandbox

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def box(tmp_path):
    # Importing chdb blocks SIGPIPE, and the programs under test would inherit that.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    return Sandbox(tmp_path)


@pytest.fixture(scope="module")
def browser():
    # The environments for other versions of a runtime have no Playwright.
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page that fails its test if it logs anything, opens a dialog or asks for another file."""
    page = browser.new_page(viewport={"width": 1200, "height": 900}, offline=True)
    trouble = []
    for event in "pageerror", "console", "dialog":
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda asked: asked.is_navigation_request() or trouble.append(asked))
    yield page
    page.close()
    assert not trouble
