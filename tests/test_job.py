"""Resident memory and the process tree, against what the kernel says of the same processes."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from harness import GIB, MEMTALLY, MIB, groups
from watch_support import HOG, eventually, started, supervisor_of


def near(figure, mib, slack=3):
    """Where no sample came before the death, the program's 2 MiB of code count with its blocks."""
    return figure is not None and abs(figure - mib * MIB) <= slack * MIB


def sole_host(report):
    (process,) = report["processes"]
    host = process["host"]
    assert all(part >= 0 for part in host["parts"].values())
    assert sum(host["parts"].values()) == host["resident_bytes"]
    return host


def killed_hog(box, *steps):
    assert box.run(HOG, *steps, "raise=9").returncode == -9
    return box.report()


def kernel_figure(pid, file, field):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field + ":"))


def process_of(report, pid):
    return next((process for process in report["processes"] if process["pid"] == pid), None)


# With no pause, the program dies before any sample can see what it has done.
PAUSES = pytest.mark.parametrize("pause", ["sleep=0", "sleep=400"])


@PAUSES
def test_a_kill_far_from_any_limit_is_no_oom_and_the_last_bytes_count(box, pause):
    report = killed_hog(box, "touch=30", "touch=20", "track=20", pause)
    host = sole_host(report)
    assert near(host["parts"]["arrays"], 20)
    assert near(host["parts"]["heap"], 30)
    assert near(report["job"]["peak_resident_bytes"], 52)
    assert report["end"]["oom"] == "no"


@PAUSES
def test_untouched_memory_is_allocated_but_not_resident(box, pause):
    report = killed_hog(box, "reserve=1024", "write=16", pause)
    host = sole_host(report)
    assert groups(report, kind="heap")[0]["bytes"] == GIB
    assert near(host["parts"]["heap"], 16)
    assert near(host["untouched_bytes"], 1008)
    assert (report["end"]["oom"], report["findings"]) == ("no", [])


def test_small_blocks_are_not_taken_to_fill_a_large_untouched_one(box):
    host = sole_host(killed_hog(box, "touch=100", "reserve=64", "small=40"))
    assert near(host["parts"]["heap"], 100, 4)
    assert near(host["parts"]["unexplained"], 41, 4)


def test_pages_that_were_only_read_are_not_resident(box):
    steps = ("fragment=1024", "reserve=200", "read=200", "ready", "await")
    with started(box, HOG, *steps) as run:
        run.stdout.readline()
        eventually(lambda: near(box.report()["processes"][0]["host"]["parts"]["heap"], 4, 1))


def test_freed_memory_that_stays_resident(box):
    with started(box, HOG, "fragment=1024", "ready", "await") as run:
        pid = int(run.stdout.readline())
        resident = kernel_figure(pid, "status", "VmRSS")
        eventually(lambda: box.report()["processes"][0]["host"]["resident_bytes"] == resident)
        report = box.report()
    host = sole_host(report)
    assert groups(report, kind="heap")[0]["bytes"] == 4 * MIB
    assert near(host["parts"]["heap"], 4, 0.5)
    assert near(host["parts"]["unexplained"], 60)
    assert near(host["retained_bytes"], 60)


@PAUSES
def test_a_mapped_file_is_named_apart_from_its_copy(box, pause):
    (box.folder / "weights.bin").write_bytes(b"w" * 64 * MIB)
    host = sole_host(killed_hog(box, "weights=32", "read=32", "copy=32", pause))
    assert near(host["parts"]["heap"], 32)
    assert near(host["parts"]["mapped_files"], 34)
    file = host["files"][0]
    assert (file["path"], file["mapped_bytes"]) == (str(box.folder / "weights.bin"), 32 * MIB)
    assert near(file["resident_bytes"], 32)
    assert "weights.bin" in box.memtally("report").stdout


def test_the_peak_is_kept_and_can_be_broken_down(box):
    report = killed_hog(box, "touch=80", "sleep=100", "free", "touch=5", "sleep=100")
    assert near(sole_host(report)["resident_bytes"], 7)
    assert near(report["job"]["peak_resident_bytes"], 82)
    assert near(sole_host(box.report("--at", "peak"))["parts"]["heap"], 80)


def test_a_forked_worker_that_only_reads_gains_private_memory(box):
    script = box.script("""
        import os, sys
        numbers = list(range(1000, 1_001_000))
        if not os.fork():
            for _ in range(2):
                print(os.getpid(), flush=True)
                sys.stdin.readline()
                for number in numbers: pass
            os._exit(0)
        os.wait()
    """)

    def private_bytes():
        worker = process_of(box.report(), pid)
        return worker and worker["host"]["private_bytes"]

    with started(box, sys.executable, script) as run:
        pid = int(run.stdout.readline())
        eventually(lambda: near(private_bytes(), 1))
        print(file=run.stdin, flush=True)
        run.stdout.readline()
        truth = kernel_figure(pid, "smaps_rollup", "Private_Dirty")
        assert near(truth, 32, 3)
        eventually(lambda: near(private_bytes(), truth / MIB))
        assert not groups(box.report(), pid=pid)


@pytest.mark.parametrize(
    "work",
    ["for at in range(0, len(kept), 4096): kept[at] = 1", "for _ in range(3): b'x' * (40 << 20)"],
    ids=["copies", "only faults"],
)
def test_a_short_lived_workers_private_memory_is_right_or_null(box, work):
    script = box.script(f"""
        import os, sys
        kept = bytearray(b"x") * (100 << 20)
        if not os.fork():
            print(os.getpid(), flush=True)
            sys.stdin.readline()
            {work}
            print(open("/proc/self/smaps_rollup").read().split("Private_Dirty:")[1], flush=True)
            os.kill(os.getpid(), 9)
        os.wait()
    """)

    def is_sampled():
        worker = process_of(box.report(), pid)
        return worker and near(worker["host"]["private_bytes"], 1)

    with started(box, sys.executable, script) as run:
        pid = int(run.stdout.readline())
        eventually(is_sampled)
        truth = int(run.communicate("\n")[0].split()[0]) * 1024
    report = box.report()
    host = process_of(report, pid)["host"]
    # The last sample may have caught one of the passing blocks.
    passing = max(0, host["resident_bytes"] - host["parts"]["mapped_files"] - 100 * MIB)
    assert host["least_private_bytes"] < truth + passing + 4 * MIB
    assert host["private_bytes"] is None or host["private_bytes"] > truth - 16 * MIB


def test_pages_shared_by_fork_or_mapping_count_once(box):
    worker = ("{", "read=60", "touch=25", "ready", "await", "}")
    with started(box, HOG, "touch=100", "shared=60", "write=60", *worker * 3, "wait=3") as run:
        workers = [int(run.stdout.readline()) for _ in range(3)]
        parent = process_of(box.report(), workers[0])["parent_pid"]
        truth = sum(kernel_figure(pid, "smaps_rollup", "Pss") for pid in [parent, *workers])
        assert near(truth, 235, 3)
        eventually(lambda: near(box.report()["job"]["timeline"][-1]["resident_bytes"], 237, 4))
        run.communicate("\n\n\n")
    report = box.report()
    assert near(report["job"]["peak_resident_bytes"], 237, 3)
    assert [process["end"]["status"] for process in report["processes"]] == [0] * 4


FILLED_BY_A_WORKER = """
    import mmap, os, sys
    def filled(mib, holes=0):
        file = os.memfd_create("batch")
        os.ftruncate(file, (mib + holes) << 20)
        if not os.fork():
            for _ in range(mib): os.write(file, b"x" * (1 << 20))
            os._exit(0)
        os.wait()
        return file
    def say(*files):
        print(os.getpid(), sum(os.fstat(file).st_blocks * 512 for file in files), flush=True)
"""


@pytest.mark.parametrize("touched", [0, 20, 60])
def test_shared_memory_that_is_mapped_counts_once_whether_touched_or_not(box, touched):
    source = f"""
    file, gone, empty = filled(60), filled(10), filled(0, holes=200)
    mmap.mmap(gone, 0).close()
    kept = [mmap.mmap(file, 0), mmap.mmap(file, 30 << 20, offset=30 << 20), mmap.mmap(empty, 0)]
    for at in range(0, {touched} << 20, 4096): kept[0][at]
    say(file, empty)
    os.kill(os.getpid(), 9)
    """
    pid, truth = map(int, box.python(FILLED_BY_A_WORKER + source, status=-9).stdout.split())
    report = box.report()
    host = process_of(report, pid)["host"]
    assert sum(host["parts"].values()) == host["resident_bytes"]
    assert near(host["parts"]["shared"] + host["untouched_shared_bytes"], truth / MIB)
    assert report["job"]["peak_resident_bytes"] >= truth + host["parts"]["mapped_files"]
    assert report["job"]["peak_resident_bytes"] < truth + 30 * MIB
    assert touched or "60.0 MiB of shared memory" in box.memtally("report").stdout


def test_untouched_shared_memory_of_several_processes_counts_once_in_the_timeline(box):
    source = """
    common = filled(60)
    for touches in (False, True):
        if not os.fork():
            own = filled(30)
            kept = [mmap.mmap(common, 0), mmap.mmap(own, 0)]
            if touches: kept[0].find(b"y")
            say(own)
            sys.stdin.read()
            os._exit(0)
    say(common)
    os.wait()
    """
    with started(box, sys.executable, box.script(FILLED_BY_A_WORKER + source)) as run:
        shared = dict(map(int, run.stdout.readline().split()) for _ in range(3))
        truth = sum(shared.values()) + sum(
            kernel_figure(pid, "smaps_rollup", "Pss_Anon") for pid in shared
        )
        truth += max(kernel_figure(pid, "status", "RssFile") for pid in shared)

        def agrees():
            timeline = box.report()["job"]["timeline"]
            return timeline and near(timeline[-1]["resident_bytes"], truth / MIB, 8)

        eventually(agrees)


def test_shared_memory_that_is_filled_after_it_is_mapped_is_found(box):
    script = box.script("""
        import mmap, os, sys
        path = f"/dev/shm/memtally-test-{os.getpid()}"
        file = os.open(path, os.O_RDWR | os.O_CREAT)
        print(path, flush=True)
        os.ftruncate(file, 100 << 20)
        kept = mmap.mmap(file, 0)
        for _ in range(20): os.write(file, b"x" * (1 << 20))
        print(flush=True)
        sys.stdin.readline()
    """)
    with started(box, sys.executable, script) as run:
        path = Path(run.stdout.readline().strip())
        try:
            run.stdout.readline()
            truth = path.stat().st_blocks * 512
            eventually(
                lambda: box.report()["processes"][0]["host"]["untouched_shared_bytes"] == truth
            )
        finally:
            path.unlink()


def test_the_trees_peak_is_simultaneous_and_not_a_sum_of_peaks(box):
    box.run("sh", "-c", f"for turn in 1 2 3; do {HOG} touch=50 sleep=100; done; true")
    report = box.report()
    assert len(report["processes"]) == 4
    assert near(report["job"]["peak_resident_bytes"], 53, 3)


@pytest.mark.parametrize(
    "wait", ["os.wait()", "os.waitpid(pid, 0)", "os.wait3(0)", "os.waitid(os.P_ALL, 0, os.WEXITED)"]
)
def test_how_a_worker_ended_is_heard_from_its_parent(box, wait):
    box.python(f"""
        import os
        for end in (lambda: os.kill(os.getpid(), 6), lambda: os._exit(7)):
            if not (pid := os.fork()):
                kept = bytearray(8 << 20)
                end()
            {wait}
    """)
    ends = [(p["end"]["signal"], p["end"]["status"]) for p in box.report()["processes"]]
    assert ends == [(None, 0), (6, None), (None, 7)]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_way_to_start_a_worker_joins_the_run(box, method):
    result = box.python(f"""
        import multiprocessing, os
        def work():
            kept = b"x" * (30 << 20)
            os.kill(os.getpid(), 9)
        if __name__ == "__main__":
            worker = multiprocessing.get_context("{method}").Process(target=work)
            worker.start()
            worker.join()
            print(worker.pid)
    """)
    report, pid = box.report(), int(result.stdout)
    assert process_of(report, pid)["end"]["signal"] == 9
    largest = groups(report, pid=pid)[0]
    assert (largest["bytes"] >> 20, largest["line"]) == (30, box.line_of("kept ="))


def test_a_thousand_short_lived_workers_leave_few_records_and_the_odd_ones_stay(box):
    steps = ("{", "touch=2", "}", "wait=1") * 500
    odd = ("{", "touch=1", "raise=11", "}", "wait=1", "{", "touch=60", "}", "wait=1")
    assert box.run(HOG, *steps, *odd, *steps).returncode == 0
    report = box.report()
    assert len(list(box.runs.glob("*/*.record"))) <= 33
    assert len(report["processes"]) + report["job"]["retired_processes"] == 1003
    assert 11 in [process["end"]["signal"] for process in report["processes"]]
    assert (
        max(process["host"]["peak_resident_bytes"] or 0 for process in report["processes"])
        > 60 * MIB
    )
    assert report["complete"]


def test_helpers_and_programs_that_exec_leave_nothing(box):
    script = f"echo a | cat | sort >/dev/null; exec env {HOG} touch=9 raise=9"
    box.run("bash", "-c", script.replace("sort", "sort -S200K"))
    report = box.report()
    assert [process["title"] for process in report["processes"]] == ["hog"]
    assert report["run"]["title"] == "hog"
    assert len(list(box.runs.glob("*/*.record"))) == 1


@pytest.mark.parametrize("options", ["", "preexec_fn=int"], ids=["vfork", "fork"])
def test_a_large_parents_helpers_are_not_taken_to_be_as_large(box, options):
    box.python(f"""
        import subprocess
        kept = b"x" * (60 << 20)
        for _ in range(150):
            subprocess.run(["sleep", "0.002"], {options})
    """)
    report = box.report()
    assert len(report["processes"]) == 1
    assert (
        report["job"]["peak_resident_bytes"]
        < report["processes"][0]["host"]["peak_resident_bytes"] + 8 * MIB
    )


def test_a_worker_in_a_pid_namespace_of_its_own_is_one_process(box):
    isolate = ("unshare", "--map-root-user", "--pid", "--fork")
    with started(box, *isolate, HOG, "touch=30", "ready", "await") as run:
        assert run.stdout.readline() == "1\n"
        eventually(lambda: near(box.report()["processes"][0]["host"]["parts"]["heap"], 30))
        assert len(box.report()["processes"]) == 2


def test_a_static_program_gets_a_timeline_a_verdict_and_a_gap(box):
    with started(box, "busybox", "sh", "-c", "echo $$; read line; kill -9 $$") as run:
        run.stdout.readline()
        eventually(lambda: box.report()["job"]["timeline"])
        run.communicate("\n")
    report = box.report()
    assert (report["end"]["signal"], report["end"]["oom"]) == (9, "no")
    assert report["gaps"] == ["busybox is statically linked, so its buffers are not listed."]
    assert report["processes"][0]["host"]["parts"]["heap"] is None


def test_a_program_whose_environment_was_cleared_is_a_gap(box):
    with started(box, "env", "-i", HOG, "touch=30", "ready", "await") as run:
        run.stdout.readline()
        (gap,) = eventually(lambda: box.report()["gaps"])
    assert gap == "hog ran without memtally's library, so its buffers are not listed."


def test_a_failed_allocation_is_confirmed_with_its_limit(box):
    script = box.script("kept = []\nwhile True: kept.append(b'x' * (8 << 20))")
    assert box.run("prlimit", f"--as={300 * MIB}", sys.executable, script).returncode == 1
    report = box.report()
    assert report["end"]["oom"] == "confirmed"
    assert "An allocation of 8.0 MiB failed" in report["end"]["evidence"][0]
    assert sole_host(report)["parts"]["heap"] > 250 * MIB


@pytest.mark.parametrize(
    ("name", "field", "kind", "where"),
    [("AS", "VmSize", "address_space", "ulimit -v"), ("DATA", "VmData", "data", "ulimit -d")],
)
@pytest.mark.parametrize("room", [50 * MIB, 1 << 44], ids=["tightest", "looser than the machine"])
def test_a_limit_set_just_before_a_failure_is_the_one_named(box, name, field, kind, where, room):
    source = f"""
        import resource
        used = int(open("/proc/self/status").read().split("{field}:")[1].split()[0]) * 1024
        print(used + {room}, flush=True)
        resource.setrlimit(resource.RLIMIT_{name}, (used + {room},) * 2)
        bytearray(2 * {room})
    """
    result = box.python(source, status=1)
    report = box.report()
    limit = report["job"]["limit"]
    assert (limit["kind"], limit["where"], limit["bytes"]) == (kind, where, int(result.stdout))
    assert near(limit["remaining_bytes"], room / MIB, 2)
    assert where in report["end"]["evidence"][1]


def test_a_failure_is_not_put_down_to_another_process_limit(box):
    script = box.script("""
        import os, resource, sys
        if not os.fork():
            sys.stdin.readline()
            bytearray(1 << 60)
        kept = b"x" * (30 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (200 << 20,) * 2)
        print(flush=True)
        os.wait()
        sys.exit(1)
    """)
    with started(box, sys.executable, script, stderr=subprocess.DEVNULL) as run:
        run.stdout.readline()
        eventually(lambda: (box.report()["job"]["limit"] or {}).get("kind") == "address_space")
        run.communicate("\n")
    end = box.report()["end"]
    assert end["oom"] == "confirmed"
    assert "ulimit" not in " ".join(end["evidence"])


def test_a_program_can_ask_what_remains_and_which_limit_binds(box):
    result = box.execute("prlimit", f"--as={300 * MIB}", HOG, "limit", "reserve=100", "limit")
    before, after = [line.split(maxsplit=3) for line in result.stdout.splitlines()]
    assert (after[0], int(after[1]), after[3]) == ("address_space", 300 * MIB, "ulimit -v")
    assert near(int(before[2]) - int(after[2]), 100, 1)


def test_a_failure_that_was_handled_is_no_oom(box):
    box.python("try: bytearray(1 << 60)\nexcept MemoryError: pass")
    assert box.report()["end"]["oom"] == "no"


def test_a_bus_error_with_room_in_shared_memory_is_no_oom(box):
    box.run(HOG, "shared=1", "write=1", "raise=7")
    assert box.report()["end"]["oom"] == "no"


def test_a_process_that_only_called_start_gets_a_timeline_and_a_verdict(box):
    source = """
        import json, os, subprocess, sys, memtally
        memtally.start()
        kept = b"x" * (40 << 20)
        def sampled():
            report = json.loads(subprocess.check_output([sys.argv[1], "report", "--json"]))
            return any(point["resident_bytes"] > len(kept) for point in report["job"]["timeline"])
        while not sampled(): pass
        os.kill(os.getpid(), 9)
    """
    assert box.execute(sys.executable, box.script(source), MEMTALLY).returncode == -9
    report = box.report()
    assert (report["end"]["how"], report["end"]["oom"]) == ("vanished", "no")
    assert report["processes"][0]["host"]["resident_bytes"] > 40 * MIB


def test_a_report_waits_for_a_late_supervisor_to_see_the_end(box):
    source = """
        import memtally, subprocess
        memtally.start()
        subprocess.run(["head", "-n1"])
        input()
    """
    command = (sys.executable, box.script(source))
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=box.environment) as program:
        eventually(lambda: any(box.runs.glob("*/run.watch")))
        eventually(lambda: len(box.report()["processes"]) == 2)
        supervisor = supervisor_of(program.pid)
        os.kill(supervisor, signal.SIGSTOP)
        program.kill()
    threading.Timer(0.2, os.kill, (supervisor, signal.SIGCONT)).start()
    report = box.report()
    assert (len(report["processes"]), report["end"]["oom"]) == (1, "no")


def test_a_real_native_program_gets_a_useful_report(box):
    lines = "".join(f"{number * 7919 % 1000003}\n" for number in range(1_000_000))
    result = box.run("sort", "--parallel=1", "-S200M", "-o", "/dev/null", input=lines)
    assert result.returncode == 0
    report = box.report("--at", "peak")
    host = sole_host(report)
    assert near(groups(report, kind="heap")[0]["bytes"], 200)
    # The text, and 32 bytes for each line, with half as much again for merging.
    assert near(host["parts"]["heap"], (len(lines) + 48e6) / MIB, 3)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:1000], "is truncated"),
        (lambda data: b"x" + data[1:], "is corrupt"),
        (lambda data: data[:8] + b"\x63" + data[9:], "was written by a newer memtally"),
    ],
)
def test_a_damaged_run_file_is_a_gap(box, damage, message):
    killed_hog(box, "touch=3")
    (file,) = box.runs.glob("*/run.watch")
    file.write_bytes(damage(file.read_bytes()))
    report = box.report()
    assert report["gaps"] == [f"The file run.watch {message}, so the timeline is missing."]
    assert groups(report, kind="heap")[0]["bytes"] == 3 * MIB
