"""Whole PyTorch jobs: workers, launchers, and memory that is in no tensor."""

import sys

import pytest
from harness import MIB, groups
from watch_support import eventually, started

LOADER = """
    import sys, torch

    class Caching(torch.utils.data.Dataset):
        def __init__(self):
            self.cache = []

        def __len__(self):
            return 20

        def __getitem__(self, index):
            self.cache.append(torch.ones(20 << 18))
            return torch.ones(10 << 18)

    if __name__ == "__main__":
        loader = torch.utils.data.DataLoader(
            Caching(), num_workers=2, persistent_workers=True, multiprocessing_context=sys.argv[1]
        )
        batches = list(loader)
        print(sum(float(batch.sum()) for batch in batches), flush=True)
        sys.stdin.readline()
"""


def proportional_bytes(pid):
    with open(f"/proc/{pid}/smaps_rollup") as lines:
        fields = dict(line.split()[:2] for line in lines)
    return (int(fields["Pss_Anon:"]) + int(fields["Pss_Shmem:"])) * 1024


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_loader_workers_are_one_report_with_shared_batches_counted_once(box, method):
    with started(box, sys.executable, box.script(LOADER), method) as run:
        run.stdout.readline()
        report = box.report()
        caches = groups(report, kind="array", line=box.line_of("self.cache.append"))
        assert [group["bytes"] for group in caches] == [200 * MIB] * 2
        assert len({group["pid"] for group in caches}) == 2

        def agrees():
            report = box.report()
            living = [p for p in report["processes"] if p["end"]["how"] == "running"]
            parts = {process["pid"]: process["host"]["parts"] for process in living}
            # Libraries are shared with this test too, which would skew the kernel's figure.
            libraries = max(part["mapped_files"] or 0 for part in parts.values())
            truth = libraries + sum(proportional_bytes(pid) for pid in parts)
            return (
                abs(report["job"]["timeline"][-1]["resident_bytes"] - truth) < truth / 25
                and parts[report["job"]["pid"]]["shared"] >= 200 * MIB
                and parts[report["job"]["pid"]]["arrays"] < MIB
                and all(parts[group["pid"]]["arrays"] > 195 * MIB for group in caches)
            )

        eventually(agrees)


def test_batches_that_are_kept_but_not_read_are_counted_and_listed_once(box):
    source = """
        import os, torch
        batch = lambda _: torch.ones(1 << 19)
        loader = torch.utils.data.DataLoader(
            range(40), num_workers=1, collate_fn=batch, multiprocessing_context="fork"
        )
        kept = list(loader)
        status = open("/proc/self/status").read()
        print(sum(batch.nbytes for batch in kept), status.split("VmRSS:")[1].split()[0], flush=True)
        os.kill(os.getpid(), 9)
    """
    held, resident_kib = map(int, box.python(source, status=-9).stdout.split())
    report = box.report()
    pid = report["job"]["pid"]
    (host,) = [process["host"] for process in report["processes"] if process["pid"] == pid]
    assert abs(host["untouched_shared_bytes"] - held) < MIB
    assert report["job"]["peak_resident_bytes"] > resident_kib * 1024 + held - 4 * MIB
    assert sum(group["bytes"] for group in groups(report, pid=pid, kind="array")) >= held
    assert not [group for group in groups(report, pid=pid) if "/dev/shm" in (group["label"] or "")]


def test_torchrun_says_which_rank_died(box):
    script = box.script("""
        import os, time
        kept = bytearray(30 << 20)
        if os.environ["RANK"] == "1":
            print(os.getpid(), flush=True)
            os.kill(os.getpid(), 9)
        time.sleep(200)
    """)
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-port=0")
    result = box.run(sys.executable, *launcher, "--master-addr=127.0.0.1", script)
    report = box.report()
    assert (result.returncode, report["end"]["oom"]) == (1, "no"), result.stderr
    (dead,) = [process for process in report["processes"] if process["end"]["signal"] == 9]
    assert (dead["pid"], dead["parent_pid"]) == (int(result.stdout), report["job"]["pid"])
    assert report["end"]["evidence"][0] == f"Process {dead['pid']} (program.py) was killed."


def test_a_graph_that_is_kept_grows_outside_arrays(box):
    script = box.script("""
        import sys, torch
        weight = torch.ones(4, requires_grad=True)
        total = 0
        while True:
            for _ in range(500):
                loss = weight
                for _ in range(50):
                    loss = loss.neg()
                loss = loss.sum()
                loss.backward()
                total += loss
            print(flush=True)
            sys.stdin.readline()
    """)

    def after_a_round():
        run.stdout.readline()
        count = box.report()["job"]["timeline"][-1]["time_ns"]
        eventually(lambda: box.report()["job"]["timeline"][-2]["time_ns"] > count)
        return box.report()["processes"][0]

    with started(box, sys.executable, script) as run:
        first = after_a_round()
        print(file=run.stdin, flush=True)
        second = after_a_round()
    assert first["devices"]["cpu"]["array_bytes"] == second["devices"]["cpu"]["array_bytes"]
    growth = second["host"]["resident_bytes"] - first["host"]["resident_bytes"]
    outside = second["host"]["parts"]["unexplained"] - first["host"]["parts"]["unexplained"]
    assert growth > 5 * MIB
    assert outside > 0.9 * growth
