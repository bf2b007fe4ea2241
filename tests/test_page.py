"""`report --html` and the notebook's report, in Chromium."""

import json
import os
import sys

import pytest
from cuda_support import attach_gpus, started
from harness import MEMTALLY, WORKLOADS, Sandbox
from playwright.sync_api import expect
from report_support import API_ENVIRONMENT, api_source, record
from views_support import AWKWARD_PROGRAM, SPELLED_OUT, TRAINING_PROGRAM


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("training"))
    script = box.script(api_source(TRAINING_PROGRAM + "die()"))
    command = MEMTALLY, "run", "--", sys.executable, script
    box.execute("prlimit", f"--data={192 << 20}", *command, env=API_ENVIRONMENT)
    return box


def show(page, box):
    result = box.memtally("report", "--html", "report.html")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    path = box.folder / "report.html"
    page.goto(path.as_uri())
    return path


def press(page, section, name):
    page.locator(section).get_by_role("button", name=name, exact=True).click()


def flame(page):
    """Each box's label and width, as a share of the whole."""
    return page.evaluate("""() => Object.fromEntries(
        [...document.querySelectorAll(".flame button:has(b)")].map((box) => [
            box.querySelector("b").textContent,
            box.getBoundingClientRect().width / box.parentNode.getBoundingClientRect().width]))""")


def shares(total, **parts):
    names = {name.replace("line", "program.py:"): size / total for name, size in parts.items()}
    return pytest.approx({"All": 1, **names}, abs=0.002)


def column(page, number):
    return page.locator(f"#groups tbody td:nth-child({number})")


def test_a_real_leak_is_explained_on_the_first_screen(box, page):
    box.run(sys.executable, WORKLOADS / "torch_leak.py", 1100)
    show(page, box)
    expect(page.locator("h1")).to_contain_text("torch_leak.py was killed (SIGKILL)")
    finding = page.locator("#findings .note").first
    expect(finding).to_be_in_viewport(ratio=1)
    for words in "torch_leak.py:23", "32 MiB a pass", "losses.append(", "no_grad()", ".item()":
        expect(finding).to_contain_text(words)
    row = page.locator("#groups tbody tr").first
    for words in "float32 [512, 16384]", "saved for backward", "iB/s", "losses.append(":
        expect(row).to_contain_text(words)
    forward = box.line_of("return self.head", WORKLOADS / "gpt.py")
    in_torch = page.locator(".flame .library", has_text="module.py")
    assert f"gpt.py:{forward}" in flame(page) and not in_torch.count()
    press(page, "#flame", "All frames")
    expect(in_torch.first).to_be_visible()


def test_the_flame_graph_is_by_stack_or_module_at_the_end_or_the_peak(training, page):
    show(page, training)
    assert flame(page) == shares(22, line4=20, line6=12, line3=8, line7=2)
    page.get_by_label("Which memory").select_option("array on cpu")
    press(page, "#flame", "By module")
    assert flame(page) == shares(20, net=20, body=12, head=8)
    press(page, "#flame", "Peak")
    assert flame(page) == shares(72, net=72, body=64, head=8)
    expect(column(page, 1)).to_have_text(["64.0 MiB", "8.0 MiB"])
    head = page.locator(".flame button", has_text="head")
    head.hover()
    expect(page.locator("#tooltip")).to_contain_text("8.0 MiB (11.1%) in 1 buffer")
    head.click()
    assert flame(page) == shares(8, net=8, head=8)


def test_the_table_sorts_searches_and_opens_stacks(training, page):
    show(page, training)
    page.get_by_label("Search the groups").fill("program.py")
    expect(column(page, 1)).to_have_text(["12.0 MiB", "8.0 MiB", "2.0 MiB"])
    page.get_by_role("button", name="Size").click()
    expect(column(page, 1)).to_have_text(["2.0 MiB", "8.0 MiB", "12.0 MiB"])
    page.get_by_label("Search the groups").fill("NET int64")
    expect(column(page, 2)).to_have_text(["12"])
    column(page, 1).click()
    expect(page.locator(".stack code").first).to_have_text("def site(*lines):")
    expect(page.locator(".stack span")).to_have_text(["program.py:4 in f", "program.py:6 in f"])


def test_the_timeline_has_axes_the_limit_and_spans_and_zooms(training, page):
    show(page, training)
    chart = page.locator("#timeline .chart").last
    for words in "0 B", "64 MiB", "0 s", "limit (ulimit -d): 192 MiB":
        expect(chart).to_contain_text(words)
    expect(chart.locator(".legend").last).to_contain_text("spans, below the axis")
    expect(chart.locator(".limit")).to_have_count(1)
    expect(chart.locator(".band")).to_have_count(2)
    chart.locator(".band").last.hover()
    expect(page.locator("#tooltip")).to_contain_text("arrays rose by 64.0 MiB")
    origin = chart.get_by_text("0 s", exact=True)
    ends = {"source_position": {"x": 500, "y": 9}, "target_position": {"x": 800, "y": 9}}
    chart.locator(".plot").drag_to(chart.locator(".plot"), **ends)
    expect(origin).to_have_count(0)
    chart.locator(".plot").click()
    expect(origin).to_have_count(1)


def test_the_breakdown_fills_its_bar(training, page):
    show(page, training)
    widths = page.eval_on_selector_all(".parts span", "all => all.map((one) => one.style.width)")
    assert sum(float(width.rstrip("%")) for width in widths) == pytest.approx(100, abs=0.01)
    expect(page.locator("#breakdown")).to_contain_text("cpu: 20.0 MiB in 13 arrays (peak 72.0 MiB)")


def test_it_follows_the_system_into_the_dark_and_fits_a_phone(training, page):
    show(page, training)
    light, dark = "rgb(246, 247, 249)", "rgb(17, 20, 24)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_label("Switch between light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", light)
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 400")


def test_awkward_names_stay_text(box, page):
    script = box.script(api_source(AWKWARD_PROGRAM), "<i>&lt;.py")
    box.run(sys.executable, script, env=API_ENVIRONMENT)
    show(page, box)
    assert page.title() == "<i>&lt;.py - memtally"
    press(page, "#flame", "By module")
    page.locator("#groups tbody tr").first.click()
    for section in "#findings", "#flame", "#groups":
        expect(page.locator(section)).to_contain_text(SPELLED_OUT)
    assert not page.locator("img").count()


def test_only_unchanged_source_code_is_quoted(box, page):
    for name in "kept.py", "edited.py", "gone.py", "secret.txt":
        box.script(f"text of {name}", name)
    (box.folder / "link.py").symlink_to("secret.txt")
    os.mkfifo(box.folder / "pipe.py")
    names = ["kept.py", "edited.py", "gone.py", "secret.txt", "link.py", "pipe.py"]
    record(box, f"for at, name in enumerate({names}): track(at, MIB, stack=[(name, 1)])")
    (box.folder / "gone.py").unlink()
    box.script("new text", "edited.py")
    os.utime(box.folder / "edited.py", (4e9, 4e9))
    text = show(page, box).read_text()
    assert "text of secret" not in text and "new text" not in text
    for words in "kept.pytext of kept.py", "edited.py(the file has changed", "gone.py(the file has":
        expect(page.locator("#groups")).to_contain_text(words.replace(".py", ".py:1", 1))


@pytest.mark.parametrize("count, depth, name", [(20_000, 3, "a"), (300, 250, "<" * 900)])
def test_a_huge_run_makes_a_small_page_with_the_true_total(box, page, count, depth, name):
    source = f"""
        for at in range({count}):
            stack = [(f"{name}{{at}}-{{line % 9}}.py", line) for line in range({depth})]
            track(at, MIB, label=f"{name}{{at}}", module=f"{name}{{at}}", stack=stack)
    """
    record(box, source)
    assert show(page, box).stat().st_size < 2_000_000
    total = {20_000: "19.5 GiB", 300: "300 MiB"}[count]
    expect(page.locator(".flame button").first).to_have_text(f"All{total}")
    expect(page.locator("#groups")).to_contain_text("The page leaves out")


def test_a_run_with_no_record_has_a_page(box, page):
    box.run("true")
    show(page, box)
    expect(page.locator("#flame")).to_contain_text("Nothing was recorded")


def test_a_pool_that_holds_arrays_is_not_added_to_them(box, page):
    record(box, 'track(1, 8 * MIB, "webgpu:0", "pool"); track(2, 3 * MIB, "webgpu:0")')
    show(page, box)
    expect(page.locator(".flame button").first).to_have_text("All3.0 MiB")
    page.get_by_label("Which memory").select_option("pool on webgpu:0")
    expect(page.locator(".flame button").first).to_have_text("All8.0 MiB")


def test_a_gpu_has_its_own_chart_bar_and_cause_of_failure(box, page):
    attach_gpus(box, total=128, context=36, foreign=28)
    source = """
        import torch
        kept, dropped = [], []
        for _ in range(32):
            kept.append(torch.empty(2**20, dtype=torch.uint8, device="cuda"))
            dropped.append(torch.empty(2**20, dtype=torch.uint8, device="cuda"))
        dropped.clear()
        from handshake import pause
        pause()
        torch.empty(2**21, dtype=torch.uint8, device="cuda")
    """
    with started(box, box.script(source)) as program:
        program.advance()
        program.report_once(lambda report: report["job"]["timeline"][-1]["gpu_bytes"])
        program.settled_report()
        assert program.finish() == 1
    show(page, box)
    for words in "The pool on cuda:0 is fragmented", "program.py:5 pins 32.0 MiB":
        expect(page.locator("#findings")).to_contain_text(words)
    chart = page.locator("#timeline .chart").first
    for words in "taken from the driver", "the GPUs' memory: 128 MiB":
        expect(chart).to_contain_text(words)
    expect(page.locator(".flame button").first).to_have_text("All32.0 MiB")
    expect(page.locator(".gpu")).to_contain_text("cuda:0 128 MiB used of 128 MiB")
    expect(page.locator(".gpu .legend > span")).to_have_text(
        [
            "live arrays 32.0 MiB",
            "cached in the pool 32.0 MiB",
            "outside the pool 36.0 MiB",
            "other processes 28.0 MiB",
        ]
    )


def test_a_notebook_shows_the_report_inline_and_quotes_its_cells(box, page):
    source = """
        import json
        from jupyter_client.manager import run_kernel

        outputs = []
        with run_kernel() as kernel:
            for cell in [
                "import memtally, numpy\\nmemtally.start()",
                "# 模型\\nkept = numpy.ones(5 << 20)  # </script>",
                "memtally.report()",
                "memtally.report('no-such-run')",
            ]:
                kernel.execute_interactive(cell, output_hook=lambda m: outputs.append(m["content"]))
        print(json.dumps([output for output in outputs if {"data", "evalue"} & output.keys()]))
    """
    homes = dict.fromkeys(("HOME", "IPYTHONDIR", "TMPDIR"), str(box.folder))
    shown, refused = json.loads(box.python(source, watched=False, env=homes).stdout)
    assert "is still running" in shown["data"]["text/plain"]
    assert "kept = numpy.ones(5 << 20)" in shown["data"]["text/plain"]
    assert "no-such-run" in refused["evalue"]
    page.goto(box.script(shown["data"]["text/html"], "cell.html").as_uri())
    row = page.frame_locator("iframe").locator("#groups tbody tr").first
    expect(row).to_contain_text("kept = numpy.ones(5 << 20)  # </script>")
    assert "(a notebook's cell" in box.memtally("report").stdout
