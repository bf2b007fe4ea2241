"""Shipping runs: their endings, what stays private, and pruning."""

import os
import sys

import pytest
from fleet_support import ask, closed_port, event, serving, ship, shipping, stored, upload
from harness import PROGRAMS
from report_support import API_ENVIRONMENT, api_source
from watch_support import HOG, eventually, started

OBSERVED = PROGRAMS / "observed"


def test_a_runs_events_and_ending(box):
    box.run(OBSERVED, "finish", env={"MEMTALLY_OBSERVER_SAMPLE_LOADS": "1"})
    box.run(OBSERVED, "die", env={"MEMTALLY_OBSERVER_RELEASE": "2.0"})
    ship(box)
    answer = ask(box)
    (model,) = answer["models"]
    assert (model["execution"]["total"], model["compile"]["failures"]) == (3, 1)
    assert model["compile"]["peak_bytes"]["p50"] == 56 << 20
    assert (answer["runs"]["run"]["total"], answer["runs"]["run"]["failures"]) == (2, 1)
    (death,) = answer["deaths"]
    wanted = {"span_name": "resnet50", "span_kind": "compile", "release": "2.0", "bytes": 48 << 20}
    assert death["example"] == death["example"] | wanted
    assert "Shipped 0 events" in ship(box).stdout


@pytest.mark.parametrize("order", [1, -1])
def test_a_death_told_by_the_app_and_by_its_run_counts_once(box, store, order):
    box.execute(OBSERVED, "die")
    (run,) = box.runs.iterdir()
    told = box.execute(OBSERVED, "finish").stdout
    assert '"kind":"end"' in told
    (box.folder / "told.jsonl").write_text(told)
    for path in ["told.jsonl", run][::order]:
        ship(box, "--to", store, path)
    (death,) = ask(box, "--from", store)["deaths"]
    assert (death["count"], death["example"]["run"]) == (1, run.name)


def test_a_sidecar_ships_a_live_runs_failures_and_then_its_death(box):
    source = """
        import memtally, sys
        try:
            with memtally.span("load"):
                raise MemoryError
        except MemoryError:
            print(flush=True)
        sys.stdin.read()
        """
    with started(box, sys.executable, box.script(source)) as run:
        run.stdout.readline()
        with shipping(box, "--follow", "--interval", "1") as shipper:
            assert "Shipped 1 event " in shipper.stdout.readline()
            assert [(row["kind"], row["oom"]) for row in stored(box)] == [("phase", 1)]
            os.killpg(run.pid, 9)
            eventually(lambda: ask(box)["deaths"])
    assert [row["end_how"] for row in stored(box)] == [None, "vanished"]


def test_a_dead_worker_is_a_death_but_not_a_run(box):
    box.run(HOG, "touch=1", "{", "touch=8", "raise=9", "}", "wait=1")
    box.run(HOG, "touch=1", "raise=15")
    ship(box)
    answer = ask(box)
    assert sum(death["count"] for death in answer["deaths"]) == 1
    assert (answer["runs"]["run"]["total"], answer["runs"]["run"]["failures"]) == (2, 0)


def test_nothing_private_is_sent_to_any_store(box, shards, cluster, database):
    home = box.folder / "SECRET-person"
    home.mkdir()
    source = """
        import memtally
        stack = [(__file__, 4)]
        track(1, 64 * MIB, dtype="float32", shape=[4], stack=stack)  # SECRET source
        track(2, MIB, stack=[("/home/SECRET/lib.py", 1)])
        track(3, MIB, stack=[("C:\\\\Users\\\\SECRET name\\\\lib.py", 1)])
        with memtally.span("/Users/SECRET/model.onnx"):
            raise ValueError("SECRET message")
        """
    script = box.script(api_source(source), "SECRET-person/train.py")
    box.environment |= {"HOME": str(home), "TOKEN": "SECRET variable"}
    path = f"{API_ENVIRONMENT['PYTHONPATH']}:{box.environment['PYTHONPATH']}"
    result = box.run(
        sys.executable, script, "SECRET argument", env={**API_ENVIRONMENT, "PYTHONPATH": path}
    )
    assert "ValueError: SECRET" in result.stderr
    box.run(sys.executable, "-c", "exit('SECRET code')", "SECRET.py")
    failure = {"success": False, "error_type": "KeyError: SECRET", "error_message": "SECRET"}
    paths = (
        upload(box, [event(1, **failure, tags={"data": "/home/SECRET/x"}, argv="SECRET")]),
        box.runs,
    )

    ship(box, *paths)
    ship(box, "--to", cluster, *paths)
    with serving(lambda request: (200, b"")) as collector:
        ship(box, "--to", f"otlp+http://{collector.address}", *paths)
    for sent in [
        (box.runs / "fleet.db").read_text("latin-1"),
        "".join(shard.query(f"SELECT * FROM {database}.events") for shard in shards),
        collector.requests[0].body.decode("latin-1"),
    ]:
        assert "SECRET" not in sent
        for kept in "ValueError", "KeyError", "~/train.py", "~/lib.py", "~/model.onnx", "~/x":
            assert kept in sent


def test_without_an_address_nothing_leaves_and_libcurl_is_not_loaded(box):
    box.run("true")
    with serving(lambda request: (200, b"")) as collector:
        settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.address}",
            "LD_DEBUG": "files",
        }
        for command in "ship", "fleet", "report":
            result = box.memtally(command, env=settings)
            assert result.returncode == 0
            assert "libjansson" in result.stderr and "libcurl" not in result.stderr
    assert not collector.requests
    assert (box.runs / "fleet.db").stat().st_mode & 0o077 == 0


def test_pruning_spares_unshipped_runs_while_it_can_and_then_counts_them(box):
    def run(*steps, keep=100):
        before = set(box.runs.glob("2*"))
        box.run(HOG, "touch=1", *steps, env={"MEMTALLY_KEEP_RUNS": str(keep)})
        (new,) = set(box.runs.glob("2*")) - before
        return new

    unshipped_death, unshipped, shipped_death = run("raise=9"), run(), run("raise=9")
    with closed_port() as address:
        ship(box, "--to", f"clickhouse://{address}", "--retry-for", "0", status=1)
    ship(box, shipped_death)
    newer = run(keep=2)
    assert set(box.runs.glob("2*")) == {unshipped_death, unshipped, newer}
    newest = run(keep=1)
    assert set(box.runs.glob("2*")) == {unshipped_death, newest}

    assert "2 runs were pruned" in ship(box).stderr
    assert ship(box).stderr == ""
    (box.runs / "ship.db").unlink()
    ship(box)
    answer = ask(box)
    assert answer["gaps"] == ["Runs that were pruned before they were shipped: 2."]
    assert answer["runs"]["run"]["total"] == 3


def test_a_damaged_record_is_named_and_the_other_runs_ship(box):
    for _ in range(2):
        box.run(HOG, "touch=8")
    damaged = min(box.runs.glob("*/*.record"))
    damaged.write_bytes(b"junk" * 4096)
    assert damaged.name in ship(box, status=1).stderr
    assert ask(box)["runs"]["run"]["total"] == 1


def test_a_run_without_spans_has_its_device_class_and_its_fatal_request(box):
    box.python("import numpy\nnumpy.ones(1 << 60, 'uint8')", status=1)
    box.python("import memtally\nwith memtally.span('work'): pass")
    box.run("true")
    ship(box)
    rows = stored(box, "SELECT * FROM events WHERE kind = 'end'")
    (device_class,) = {row["device_class"] for row in rows}
    assert len(rows) == 3 and device_class.startswith("linux-")
    (death,) = [row for row in rows if row["oom"]]
    assert (death["site_line"], death["site_bytes"]) == (2, 1 << 60)


def test_a_death_is_not_put_down_to_untouched_memory(box):
    source = """
        import mmap
        reserved = mmap.mmap(-1, 256 << 20, mmap.MAP_PRIVATE)
        kept = b"x" * (32 << 20)
    """
    box.killed_python(source)
    ship(box)
    assert ask(box)["deaths"][0]["line"] == box.line_of("kept =")
