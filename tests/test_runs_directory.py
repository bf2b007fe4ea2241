"""Pruning, and keeping live runs on a local file system."""

import os
import shutil
import struct

from watch_support import HOG, eventually, started


def make_run(box, name, *steps):
    """A real run, renamed so that its age is known."""
    before = set(box.runs.glob("*"))
    box.run(HOG, "touch=1", *steps)
    (run,) = set(box.runs.glob("*")) - before
    return run.rename(box.runs / f"20200101-00000{name}-abcdef")


def survivors(box, **settings):
    box.run("true", env=settings)
    return [int(run.name[14]) for run in sorted(box.runs.glob("20200101-*"))]


def test_clean_runs_go_first_then_reported_ones_each_oldest_first(box):
    unreported = make_run(box, 1, "raise=9")
    make_run(box, 2, "exit=1")
    make_run(box, 3)
    make_run(box, 4)
    (unreported / "reported").unlink()

    def keep(count):
        for run in box.runs.glob("*"):
            if not run.name.startswith("2020"):
                shutil.rmtree(run)
        box.memtally("run", "--quiet", "true", env={"MEMTALLY_KEEP_RUNS": str(count)})
        return [int(run.name[14]) for run in sorted(box.runs.glob("2020*"))]

    assert [keep(count) for count in (4, 3, 2, 1, 0)] == [[1, 2, 3, 4], [1, 2, 4], [1, 2], [1], []]


def test_names_sort_in_the_order_of_their_runs(box):
    names = [box.run("sh", "-c", "echo ${MEMTALLY_RUN##*/}").stdout for _ in range(10)]
    assert names == sorted(set(names))


def test_the_budget_in_bytes(box):
    sizes = [sum(file.stat().st_size for file in make_run(box, n).iterdir()) for n in range(1, 7)]
    kept = survivors(box, MEMTALLY_KEEP_MIB="2")
    assert kept == list(range(1, 7))[-((2 << 20) // sizes[0]) :]


def test_a_program_that_starts_recording_by_itself_prunes_too(box):
    for _ in range(4):
        box.execute(HOG, "touch=1", "track=1", env={"MEMTALLY_KEEP_RUNS": "1"})
    assert len(list(box.runs.iterdir())) == 2


def test_live_runs_are_never_pruned(box):
    with started(box, HOG, "touch=1", "ready", "await") as run:
        run.stdout.readline()
        (live,) = box.runs.iterdir()
        box.run("true", env={"MEMTALLY_KEEP_RUNS": "0"})
        assert list(live.glob("*.record"))
        run.kill()
        run.wait()
        box.run("true", env={"MEMTALLY_KEEP_RUNS": "0"})
        assert list(live.glob("*.record"))


def test_another_hosts_run_is_pruned_only_once_it_has_finished(box):
    boot_id = open("/proc/sys/kernel/random/boot_id", "rb").read().strip()
    with started(box, HOG, "touch=1", "ready", "await") as run:
        run.stdout.readline()
    eventually(lambda: box.report()["end"]["how"] == "vanished")
    next(box.runs.iterdir()).rename(box.runs / "20200101-000001-abcdef")
    make_run(box, 2)
    for file in box.runs.glob("*/*"):
        elsewhere = struct.pack("40s80s", b"another boot", b"another host")
        here = struct.pack("40s80s", boot_id, os.uname().nodename.encode())
        file.write_bytes(file.read_bytes().replace(here, elsewhere))
    assert survivors(box, MEMTALLY_KEEP_RUNS="0") == [1]


def test_only_what_memtally_made_is_deleted(box):
    run = make_run(box, 1)
    elsewhere = make_run(box, 2).rename(box.folder / "saved")
    (box.runs / "20200101-000003-abcdef").symlink_to(elsewhere)
    renamed = make_run(box, 4).rename(box.runs / "keep-me")
    (run / "notes.txt").write_text("mine")
    survivors(box, MEMTALLY_KEEP_RUNS="0")
    assert [file.name for file in run.iterdir()] == ["notes.txt"]
    assert (elsewhere / "run.watch").exists()
    assert (renamed / "run.watch").exists()


def test_unshipped_runs_are_spared_longest_and_counted_when_lost(box):
    make_run(box, 1)
    (make_run(box, 2, "raise=9") / "shipped").touch()
    (box.runs / "shipping").touch()
    assert survivors(box, MEMTALLY_KEEP_RUNS="1") == [1]
    assert not (box.runs / "pruned-unshipped").exists()
    assert survivors(box, MEMTALLY_KEEP_RUNS="0") == []
    assert (box.runs / "pruned-unshipped").stat().st_size == 2


def test_a_mistyped_budget_deletes_nothing(box):
    make_run(box, 1)
    result = box.run("true", env={"MEMTALLY_KEEP_RUNS": "0", "MEMTALLY_KEEP_MIB": "1G"})
    assert "MEMTALLY_KEEP_MIB must be a whole number, not '1G'" in result.stderr
    assert len(list(box.runs.iterdir())) == 2


def test_a_live_run_kept_elsewhere_is_found_and_copied_back(box):
    local = box.folder / "local"
    box.environment["MEMTALLY_LIVE_DIR"] = str(local)
    with started(box, HOG, "touch=7", "ready", "await") as run:
        pid = int(run.stdout.readline())
        (path,) = box.runs.iterdir()
        assert local in path.resolve().parents
        assert box.report()["end"]["how"] == box.report(pid)["end"]["how"] == "running"
        run.communicate("\n")
    assert not path.is_symlink()
    assert not list(local.glob("*/*"))
    assert box.report()["groups"][0]["bytes"] == 7 << 20


def test_the_next_run_copies_back_what_a_killed_one_left(box):
    box.environment["MEMTALLY_LIVE_DIR"] = str(box.folder / "local")
    box.execute(HOG, "touch=7", "track=7", "raise=9")
    (path,) = box.runs.iterdir()
    assert path.is_symlink()
    box.run("true")
    assert not path.is_symlink()
    assert box.report(path)["groups"][0]["bytes"] == 7 << 20
