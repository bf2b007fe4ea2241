"""`memtally report` and `ls`, on records whose contents each test chooses."""

import gzip
import json
import os
import pty
import shutil
import subprocess
import sys
import unicodedata

import pytest
from harness import MEMTALLY, MIB, PROGRAMS, ROOT, groups
from report_support import API_ENVIRONMENT, api_source, record, text_report, unwrapped


def sizes(report):
    return [group["bytes"] for group in report["groups"]]


def only_record(box):
    (path,) = box.runs.glob("*/*.record")
    return path


def refusal(box, *arguments, status=1):
    result = box.memtally(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("memtally: ")
    return line


def test_groups_share_type_line_and_module(box):
    record(
        box,
        """
        package = ("/env/site-packages/timm/net.py", 5)
        runtime = ("/env/site-packages/torch/nn/linear.py", 9)
        for n in range(3):
            stack = [runtime, package, ("/u/train.py", 7), ("/u/main.py", n + 1)]
            track(n, 24, dtype="float32", shape=[2, 3], stack=stack, module="head")
        track(3, 50, dtype="float32", shape=[], stack=[runtime, package])
        track(4, 10, device="cuda:0")
        """,
    )
    report = box.report()
    fields = ("device", "bytes", "count", "dtype", "shape", "file", "line", "module")
    assert [tuple(group[field] for field in fields) for group in report["groups"]] == [
        ("cpu", 72, 3, "float32", [2, 3], "/u/train.py", 7, "head"),
        ("cpu", 50, 1, "float32", [], "/env/site-packages/timm/net.py", 5, None),
        ("cuda:0", 10, 1, None, None, None, None, None),
    ]
    assert (report["schema"], report["complete"], report["end"]["how"]) == (1, True, "exit")
    assert report["processes"][0]["devices"]["cpu"] == {
        "array_bytes": 122,
        "array_count": 4,
        "peak_array_bytes": 122,
    }


def test_peak_and_top(box):
    record(
        box,
        """
        for n in (1, 2, 3):
            track(n, n * 100, shape=[n])
        untrack(3)
        track(4, 5)
        """,
    )
    assert sizes(box.report()) == [200, 100, 5]
    assert sizes(box.report("--at", "peak")) == [300, 200, 100]
    top = box.report("--top", "1")
    assert (sizes(top), top["groups_omitted"]) == ([200], 2)
    assert "and 105 B in 2 more groups" in text_report(box, "--top", "1")


def test_figures_are_aligned_on_the_right(box):
    for size in 1, 100 * MIB:
        record(box, f"track(1, {size})")
    _, newer, older = box.memtally("ls").stdout.splitlines()
    assert newer.index("B  program.py") == older.index("B  program.py")


def test_the_peak_of_a_job_of_one_process_is_that_process_s(box):
    source = """
        import os, time
        first = bytearray(b"x") * (100 << 20)
        time.sleep(0.2)
        del first
        time.sleep(0.03)
        second = bytearray(b"x") * (130 << 20)
        os._exit(0)
    """
    box.python(source)
    report = box.report()
    (process,) = report["processes"]
    assert report["job"]["peak_resident_bytes"] == process["host"]["peak_resident_bytes"]


def test_the_peak_of_a_program_without_arrays_is_that_of_its_blocks(box):
    record(box, 'track(1, 700, "host", "heap"); untrack(1, "host", "heap")')
    assert sizes(box.report()) == []
    assert sizes(box.report("--at", "peak")) == [700]


FAILS = """
track(1, 8 * MIB)
fail(64 * MIB, stack=[("/u/train.py", 12)])
untrack(1)
"""


def test_a_fatal_failure_is_listed_in_place_of_the_end(box):
    record(box, FAILS + "raise SystemExit(1)", watched=True, status=1)
    report = box.report()
    (process,) = report["processes"]
    assert (process["at"], sizes(report)) == ("failure", [8 * MIB])
    assert {"bytes": 64 * MIB, "line": 12, "fatal": True}.items() <= process["failure"].items()
    assert "failed to allocate 64.0 MiB on cpu at train.py:12" in unwrapped(text_report(box))
    assert sizes(box.report("--at", "end")) == []


@pytest.mark.parametrize(
    ("rest", "status", "alive"),
    [
        ("", 0, []),
        ("track(2, 5); die()", -9, [5]),
        ("track(2, 4 * MIB); raise SystemExit(1)", 1, [4 * MIB]),
        ("[track(2, 5) for _ in range(5000)]; raise SystemExit(1)", 1, [5]),
    ],
)
def test_a_survived_failure_does_not_hide_the_end(box, rest, status, alive):
    record(box, FAILS + rest, watched=True, status=status)
    assert sizes(box.report()) == alive
    assert sizes(box.report("--at", "failure")) == [8 * MIB]
    assert "`--at failure` lists" in unwrapped(text_report(box))


def test_nested_layers_count_each_byte_once(box):
    record(
        box,
        """
        track(100 * MIB, MIB + 64, "host", "heap")
        track(100 * MIB + 64, MIB, "host")
        track(100 * MIB + 64, MIB)
        track(200 * MIB, 10 * MIB, "host", "mapping")
        track(201 * MIB, 2 * MIB, "host")
        track(205 * MIB, 3 * MIB, "cpu:1")
        track(205 * MIB, 4 * MIB, "cuda:0")
        """,
    )
    listed = {(group["kind"], group["device"]): group["bytes"] for group in box.report()["groups"]}
    assert listed == {
        ("array", "cpu"): MIB,
        ("array", "host"): 2 * MIB,
        ("array", "cpu:1"): 3 * MIB,
        ("array", "cuda:0"): 4 * MIB,
        ("mapping", "host"): 5 * MIB,
    }


def test_text_folds_layer_indices_and_json_does_not(box):
    record(
        box,
        """
        for n in range(12):
            track(n, MIB, dtype="int8", shape=[MIB], module=f"blocks.{n}.mlp.0")
        """,
    )
    assert "12.0 MiB 12 int8 [1048576] blocks.*.mlp.0" in unwrapped(text_report(box))
    modules = {group["module"] for group in box.report()["groups"]}
    assert modules == {f"blocks.{n}.mlp.0" for n in range(12)}


def test_awkward_names_stay_text_and_fit_80_columns(box):
    names = ['"<b>&%s%n', "\x1b[2J\r\n\x9b\u202e", "\udcff\udcc3", "模型" * 60, "x" * 4000]
    record(
        box,
        f"""
        for n, name in enumerate({names!a}):
            track(n, 9 - n, dtype=name, shape=[1] * 20, module=name, stack=[(name, 1)])
        """,
    )
    text = text_report(box)
    assert not {unicodedata.category(letter) for letter in text.replace("\n", "")} & {"Cc", "Cf"}
    for line in text.splitlines():
        assert len(line) + sum(unicodedata.east_asian_width(c) == "W" for c in line) <= 80
    names[2] = r"\xff\xc3"
    assert [group["module"] for group in box.report()["groups"]] == names


@pytest.mark.parametrize(("setting", "coloured"), [("", True), ("1", False)])
def test_colour_is_for_terminals(box, setting, coloured):
    record(box, "track(1, 1)")
    assert "\x1b" not in text_report(box)
    ours, theirs = pty.openpty()
    environment = {**box.environment, "TERM": "xterm", "NO_COLOR": setting}
    subprocess.run([MEMTALLY, "report"], stdout=theirs, env=environment, check=True)
    assert (b"\x1b[" in os.read(ours, 65536)) == coloured
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_source_lines_are_quoted(box, ending):
    lines = ["\ufefffirst = 1", "if first:", "\tthird = 'é'"]
    (box.folder / "model.py").write_bytes(ending.join(lines).encode())
    record(box, 'track(1, 2, stack=[("model.py", 1)]); track(2, 1, stack=[("model.py", 3)])')
    assert "\nmodel.py:1  first = 1\nmodel.py:3  third = 'é'\n" in text_report(box)


def test_source_that_has_changed_or_gone_is_said_to_have(box):
    source = box.script("old = 1", "model.py")
    record(box, 'track(1, 2, stack=[("model.py", 1)])')
    source.write_text("new = 2")
    assert "model.py:1  (the file has changed" in text_report(box)
    source.unlink()
    assert "model.py:1  (the file has gone)" in text_report(box)


def test_code_in_no_file_is_quoted_from_cells(box):
    record(box, 'track(1, 2, stack=[("<cell 3>", 2)])')
    cells = box.script(json.dumps({"<cell 3>": "a = 1\n  b = 2"}), "cells.json")
    assert "<cell 3>:2  b = 2" in text_report(box, "--cells", cells)
    for text in "{", "[]", '{"a": 1}':
        assert "--cells needs" in refusal(box, "report", "--cells", box.script(text, "cells.json"))


def test_only_source_code_is_read(box):
    secret = box.script("hunter2", "secret.txt")
    (box.folder / "link.py").symlink_to(secret)
    (box.folder / "binary.py").write_bytes(b"hunter2\n\0")
    os.mkfifo(box.folder / "pipe.py")
    record(
        box,
        """
        for n, name in enumerate(["secret.txt", "link.py", "binary.py", "pipe.py"]):
            track(n, 1, stack=[(name, 1)])
        """,
    )
    text = text_report(box)
    assert "link.py:1" in text
    assert "hunter2" not in text


def test_native_blocks_are_named_unless_the_binary_has_changed(box):
    program = shutil.copy(PROGRAMS / "native_blocks", box.folder)
    assert box.run(program).returncode == -9
    source = ROOT / "tests" / "programs" / "native_blocks.c"
    (group,) = groups(box.report(), kind="heap", file=str(source))
    assert (group["count"], group["bytes"], group["function"]) == (2, 8 * MIB, "load_table")
    assert "kept[index] = xmalloc" in source.read_text().splitlines()[group["line"] - 1]

    shutil.copy(MEMTALLY, program)
    (group,) = groups(box.report(), kind="heap", object=program)
    assert group["file"] is None
    assert group["function"].startswith("native_blocks+0x")


def test_runs_are_found_by_id_prefix_and_path(box):
    record(box, "track(1, 111)")
    path = only_record(box)
    record(box, "track(1, 222); die()", status=-9)
    first = path.parent.name
    assert sizes(box.report()) == [222]
    for name in (first, first[:-1], path.parent, path, os.path.relpath(path, box.folder)):
        assert sizes(box.report(name)) == [111]
    assert "2 runs start with '2'" in refusal(box, "report", "2", status=1)

    heading, newer, older = (line.split() for line in box.memtally("ls").stdout.splitlines())
    assert (heading[0], older[0], older[1]) == ("run", first, "exit")
    assert newer[1] in ("vanished", "SIGKILL")
    assert newer[-3:] == ["222", "B", "program.py"]


def test_a_live_run_is_found_by_pid(box):
    script = box.script(api_source("track(1, 333); print(flush=True); input()"))
    environment = {**box.environment, **API_ENVIRONMENT}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, script], env=environment, **pipes) as process:
        process.stdout.readline()
        record(box, "track(1, 1)")
        report = box.report(process.pid)
        process.communicate(b"\n")
    assert (report["end"]["how"], report["complete"], sizes(report)) == ("running", True, [333])
    assert "is not a run" in refusal(box, "report", process.pid)


def test_a_process_with_no_record_is_found_by_pid(box):
    result = box.run("sh", "-c", '"$0" report --json $$; true', MEMTALLY)
    assert json.loads(result.stdout)["end"]["how"] == "running"


def test_one_bad_record_among_several_is_a_gap(box):
    record(box, "track(1, 444)")
    path = only_record(box)
    (path.parent / "9-9.record").write_bytes(path.read_bytes()[:70000])
    (path.parent / "unrecorded-28").touch()
    report = box.report()
    assert (report["complete"], sizes(report)) == (False, [444])
    assert "No space left on device" in report["gaps"][0]
    assert "9-9.record is truncated" in report["gaps"][1]
    assert "is truncated" in refusal(box, "report", path.parent / "9-9.record")


def test_a_corrupt_peak_after_a_fatal_failure_is_refused(box):
    size = 0x1234567
    source = f"track(1, {size}); untrack(1); fail(MIB); raise SystemExit(1)"
    record(box, source, watched=True, status=1)
    path = only_record(box)
    before, _, after = path.read_bytes().rpartition(size.to_bytes(8, "little"))
    path.write_bytes(before + (size - 1).to_bytes(8, "little") + after)
    assert "is corrupt" in refusal(box, "report", "--at", "peak")
    page = box.memtally("report", "--html", "report.html")
    assert page.returncode == 0 and "one moment alone" in page.stderr


def test_a_record_that_could_not_grow_says_how_much_is_unlisted(box):
    record(
        box,
        """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
        for n in range(3072):
            track(n, KIB)
        die()
        """,
        status=-9,
    )
    report = box.report()
    assert report["processes"][0]["devices"]["cpu"]["array_bytes"] == 3 * MIB
    assert sizes(report) == [MIB]
    assert "2.0 MiB is unlisted" in " ".join(report["gaps"])


def test_mistakes_get_one_clear_message(box):
    assert "there are no runs" in refusal(box, "report")
    assert "No such file" in refusal(box, "report", "./gone")
    assert "there are no records" in refusal(box, "report", box.folder)
    assert "is not a memtally record" in refusal(box, "report", box.script("print()"))
    assert r"'\x1b[2J' is not a run" in refusal(box, "report", "\x1b[2J")
    for arguments in (["--at", "noon"], ["--top", "-1"], ["--top"], ["--tip"], ["-x"], ["a", "b"]):
        assert "see `memtally report --help`" in refusal(box, "report", *arguments, status=2)
    assert "unknown command 'repot'" in refusal(box, "repot", status=2)
    record(box, "track(1, 1)")
    assert "no allocation failed" in refusal(box, "report", "--at", "failure")
    with open("/dev/full", "w") as full:
        result = box.memtally("report", capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, "cannot write" in result.stderr) == (1, True)


def test_a_record_of_format_1_still_opens(box):
    path = box.folder / "old.record"
    path.write_bytes(gzip.decompress((ROOT / "tests" / "data" / "format-1.record.gz").read_bytes()))
    (group,) = json.loads(text_report(box, path, "--json"))["groups"]
    wanted = {"bytes": 24, "dtype": "float32", "shape": [2, 3], "line": 7, "module": "head"}
    assert wanted.items() <= group.items()


def test_a_guest_record_joins_its_process(box):
    record(box, "track(1, 100); track(2, 7, 'webgpu:0')")
    path = only_record(box)
    guest = bytearray(path.read_bytes())
    guest[25] |= 1  # FORMAT_GUEST, in the header's flags
    path.with_name("1-guest-1.record").write_bytes(guest)
    report = box.report()
    (process,) = report["processes"]
    assert sizes(report) == [100, 100, 7, 7]
    totals = {"array_bytes": 200, "array_count": 2, "peak_array_bytes": None}
    assert process["devices"]["cpu"] == totals
