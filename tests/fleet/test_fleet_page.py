"""`fleet --html`, in Chromium."""

import pytest
from fleet_support import AWKWARD, cohort, die_holding, event, ship, upload
from harness import MIB
from playwright.sync_api import expect


def show(page, box, *arguments):
    assert box.memtally("fleet", "--html", "fleet.html", *arguments).returncode == 0
    page.goto((box.folder / "fleet.html").as_uri())


def test_the_page(page, box):
    events = cohort(1000, 10, release="1.9", device_class="small")
    events += cohort(2000, 80, release="1.10", device_class="small")
    events += [event(1, release="1.9", device_class="small", peak={"array_bytes": 64 * MIB})]
    events += cohort(3000, 2, name=AWKWARD + "<img src=x onerror=alert(1)>", release=AWKWARD)[1:]
    run = die_holding(box, 23, [4, 9])
    ship(box, upload(box, events), box.runs)
    show(page, box)
    expect(page.locator("#regressions")).to_contain_text("Release 1.10 made ranker worse")
    expect(page.locator("#regressions")).to_contain_text("none of their loads was sampled")

    rates, _, peaks, _ = page.locator("#model .ranges").all()
    expect(rates).to_contain_text("0.8% (0.64–1)")
    expect(peaks).to_contain_text("64.0 MiB")
    places = [float(dot.get_attribute("cx")[:-1]) for dot in rates.locator("circle").all()]
    assert places[1] == pytest.approx(8 * places[0])
    page.locator("#model").get_by_text("By device class").click()
    expect(page.locator("#model tbody td")).to_have_text(
        ["small", "20,000", "90", "0.45% (0.37–0.55)", "90", "0.45% (0.37–0.55)"]
    )
    page.locator("#model").get_by_text("By both").click()
    page.get_by_label("Model").select_option(index=1)
    expect(page.locator("#model tbody")).to_contain_text("</script>")
    expect(page.locator("#models")).to_contain_text("<img src=x")

    page.get_by_text(f"run {run}").click()
    expect(page.locator("#deaths .details")).to_contain_text("/app/data.py:5")

    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    show(page, box, "--model", "absent")
    expect(page.locator("main")).to_contain_text("No events match.")
