"""Verdicts on real kills by a real kernel. One guest for each cgroup version plays every scene."""

import json

import pytest
from guest import run_in_guest
from harness import MIB, Sandbox, groups

SCENES = """
    scene() {
        name=$1
        "${@:2}" 2>"$name.err"
        echo $? >"$name.status"
        memtally report --json >"$name.json"
    }
    # As in a container, where the kernel's log is out of reach.
    hide_log() { mount --bind /dev/null /dev/kmsg; }
    show_log() { umount /dev/kmsg; }
    await_file() { until [[ -s $1 ]]; do sleep 0.05; done; }

    beside_a_victim() {
        rm -f bystander.pid
        in_cgroup job/step memtally run -- hog touch=3 ready sleep=99000 >bystander.pid &
        await_file bystander.pid
        in_cgroup job/step hog leak
        kill -9 "$(<bystander.pid)"
        wait $!
    }
    has_sampled() {
        memtally report | awk "/^  resident .* MiB/ && \\$(NF - 1) >= $1" | grep -q .
    }
    with_the_supervisor() {
        in_cgroup job/step memtally run -- hog touch=$1 ready await >doomed.pid <>pipe &
        await_file doomed.pid
        until has_sampled $1; do sleep 0.2; done
        kill -9 $(<"$CGROUPS/job/step/cgroup.procs")
        wait $!
        rm doomed.pid
    }

    # The program is process 1, and sees its own cgroup as the root.
    contained() {
        local mount="mount -t cgroup2 cgroups /sys/fs/cgroup"
        [[ $LIMIT_FILE == memory.max ]] || mount="mount -t cgroup -o memory memory /sys/fs/cgroup"
        in_cgroup container unshare --cgroup --pid --fork --mount-proc \\
            sh -c "umount -R /sys/fs/cgroup && $mount && exec $*"
    }

    make_cgroup job 64M
    make_cgroup container 64M
    make_cgroup job/step
    mkfifo /dev/shm/pipe
    ln -s /dev/shm/pipe pipe
    # Pages are charged to whoever reads them first.
    memtally run -- hog touch=1 raise=9 2>/dev/null

    scene logged in_cgroup job/step memtally run -- hog leak=5
    scene worker in_cgroup job/step memtally run -- hog { leak=5 } wait=1 exit=1
    scene outlived in_cgroup job/step memtally run --quiet -- hog { leak=5 } wait=1
    scene bystander_logged beside_a_victim
    scene contained contained memtally run -- hog touch=20 limit leak=5 >contained.out
    install -o 65534 -m 4755 "$(command -v hog)" /var/tmp/hog
    scene setuid in_cgroup job/step memtally run -- /var/tmp/hog leak=5
    hide_log
    scene counted in_cgroup job/step memtally run -- hog leak=5
    scene sudden in_cgroup job/step memtally run -- hog touch=200
    scene moved memtally run -- sh -c "echo 0 >$CGROUPS/job/step/cgroup.procs; exec hog leak=20"
    scene static in_cgroup job/step memtally run -- busybox tail /dev/zero
    scene plain in_cgroup job/step memtally run -- hog touch=3 sleep=100 raise=9
    scene bystander beside_a_victim
    scene vanished_low with_the_supervisor 3
    scene vanished_high with_the_supervisor 58
    memtally run -- true 2>/dev/null
    show_log

    if [[ $LIMIT_FILE == memory.max ]]; then
        echo 1 >$CGROUPS/job/memory.oom.group
        scene group in_cgroup job/step memtally run -- hog leak=5
        # Filling the machine for real takes half a minute of thrashing.
        scene machine memtally run -- sh -c \\
            'hog touch=100 ready sleep=99000 | (read x; echo f >/proc/sysrq-trigger; cat); exit 1'
        mount -o remount,size=16M /dev/shm
        scene shm memtally run -- hog { shared=32 write=32 } wait=1 exit=1
    fi

    make_cgroup cached 128M
    make_cgroup cached/leaf
    mount -o remount,size=64M /dev/shm
    mount --bind / /mnt
    in_cgroup cached/leaf cat "/mnt$PWD/cache.bin" >/dev/null
    scene cache in_cgroup cached/leaf memtally run -- hog touch=24 shared=12 write=12 sleep=1500
    cat $CGROUPS/cached/memory.stat >cache.stat

    # The cache gives way to a neighbour, so neither the usage nor the machine's free memory moves.
    make_cgroup full 48M
    echo 1 >/proc/sys/vm/drop_caches
    in_cgroup full cat "/mnt$PWD/cache.bin" >/dev/null
    mkfifo /dev/shm/turn
    in_cgroup full hog ready await touch=16 spans=1 sleep=99000 >neighbour.out <>/dev/shm/turn &
    await_file neighbour.out
    in_cgroup full hog spans=5 await spans=1 >full.out <>pipe &
    has_lines() { until [[ -s $1 ]] && (($(wc -l <"$1") == $2)); do sleep 0.01; done; }
    has_lines full.out 5
    echo >/dev/shm/turn
    has_lines neighbour.out 2
    echo >pipe
    wait $!
    kill "$(head -n1 neighbour.out)"

    umount -R /sys/fs/cgroup
    scene unreadable memtally run -- hog touch=3 sleep=100 raise=9
"""


class Scenes:
    def __init__(self, folder, version):
        self.folder = folder
        self.version = version
        self.limit_file = {
            1: "/sys/fs/cgroup/memory/job/memory.limit_in_bytes",
            2: "/sys/fs/cgroup/job/memory.max",
        }[version]
        with open(folder / "cache.bin", "wb") as cache:
            cache.truncate(80 * MIB)
        run_in_guest(Sandbox(folder), SCENES, cgroups=version, memory_mib=300)

    def report(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def end(self, name):
        end = self.report(name)["end"]
        return {**end, "evidence": " ".join(end["evidence"])}

    def stderr(self, name):
        return (self.folder / f"{name}.err").read_text()

    def status(self, name):
        return int((self.folder / f"{name}.status").read_text())


@pytest.fixture(scope="module")
def v1(tmp_path_factory):
    return Scenes(tmp_path_factory.mktemp("v1"), 1)


@pytest.fixture(scope="module")
def v2(tmp_path_factory):
    return Scenes(tmp_path_factory.mktemp("v2"), 2)


@pytest.fixture(params=["v1", "v2"])
def scenes(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("name", ["logged", "counted", "sudden", "moved", "static", "setuid"])
def test_the_oom_killer_is_confirmed_with_the_limit_and_where_it_is_set(scenes, name):
    end = scenes.end(name)
    assert (end["how"], end["signal"], end["oom"]) == ("signal", 9, "confirmed"), end
    assert f"64.0 MiB ({scenes.limit_file})" in end["evidence"]
    assert ("kernel's log" in end["evidence"]) == (name in ("logged", "setuid"))
    assert scenes.status(name) == 137
    assert "Out of memory: confirmed" in scenes.stderr(name)


def test_the_report_explains_the_memory_that_the_kernel_acted_on(scenes):
    report = scenes.report("logged")
    host = report["processes"][0]["host"]
    assert 56 * MIB < host["parts"]["heap"] < 64 * MIB
    assert sum(host["parts"].values()) == host["resident_bytes"]
    assert groups(report, kind="heap")[0]["file"].endswith("hog.c")
    limit = report["job"]["limit"]
    assert (limit["kind"], limit["bytes"]) == (f"cgroup_v{scenes.version}", 64 * MIB)


def test_a_setuid_program_gets_a_timeline_and_a_gap(scenes):
    report = scenes.report("setuid")
    assert report["gaps"] == ["hog runs with other privileges, so its buffers are not listed."]
    assert max(point["resident_bytes"] for point in report["job"]["timeline"]) > 32 * MIB


def test_a_container_knows_its_limit_and_its_oom_kill(scenes):
    where = f"/sys/fs/cgroup/{scenes.limit_file.rsplit('/', 1)[1]}"
    kind, limit, remaining, found = (scenes.folder / "contained.out").read_text().split()
    assert (kind, int(limit), found) == (f"cgroup_v{scenes.version}", 64 * MIB, where)
    assert (64 - 20 - 6) * MIB < int(remaining) < (64 - 20) * MIB
    end = scenes.end("contained")
    assert (scenes.status("contained"), end["oom"]) == (137, "confirmed"), end
    assert f"64.0 MiB ({where})" in end["evidence"]


def test_a_killed_worker_is_named(scenes):
    report = scenes.report("worker")
    (worker,) = [process for process in report["processes"] if process["end"]["signal"] == 9]
    assert worker["end"]["oom"] == "confirmed"
    assert (report["end"]["status"], report["end"]["oom"]) == (1, "confirmed")
    assert f"Process {worker['pid']}" in report["end"]["evidence"][0]


def test_a_worker_that_the_run_outlives_is_still_reported(scenes):
    assert (scenes.status("outlived"), scenes.end("outlived")["oom"]) == (0, "no")
    assert "ran out of memory" in scenes.stderr("outlived")


@pytest.mark.parametrize("name", ["plain", "bystander_logged"])
def test_a_plain_kill_is_not_an_oom(scenes, name):
    end = scenes.end(name)
    assert (end["signal"], end["oom"]) == (9, "no"), end


def test_with_no_log_a_neighbours_kill_is_still_not_ours(scenes):
    end = scenes.end("bystander")
    assert end["signal"] == 9
    assert end["oom"] in ("no", "unknown"), end


@pytest.mark.parametrize(
    ("name", "oom"), [("vanished_low", "unknown"), ("vanished_high", "likely")]
)
def test_an_unseen_end_is_judged_by_what_remained(scenes, name, oom):
    end = scenes.end(name)
    # The supervisor may get a moment to see the program die.
    if end["how"] == "vanished":
        assert end["oom"] == oom, end
        assert "Nobody saw the end" in end["evidence"]
    else:
        assert end["oom"] in ("no", "unknown"), end


def test_a_kill_of_the_whole_cgroup_is_confirmed_later(v2):
    assert v2.end("group")["oom"] == "confirmed"
    assert groups(v2.report("group"), kind="heap")[0]["bytes"] > 56 * MIB


def test_a_kill_for_the_whole_machine_is_confirmed(v2):
    end = v2.end("machine")
    assert end["oom"] == "confirmed"
    assert "the machine's memory" in end["evidence"]


def test_a_workers_bus_error_on_full_shared_memory_is_named(v2):
    end = v2.end("shm")
    assert end["oom"] == "likely"
    assert "/dev/shm was full" in end["evidence"]
    assert "16.0 MiB" in end["evidence"]


def test_file_cache_under_an_ancestors_limit_counts_as_free(scenes):
    stat = dict(line.split() for line in (scenes.folder / "cache.stat").read_text().splitlines())
    assert int(stat.get("total_cache") or stat["file"]) > 70 * MIB
    limit = scenes.report("cache")["job"]["limit"]
    assert limit["bytes"] == 128 * MIB
    assert (128 - 36 - 6) * MIB < limit["remaining_bytes"] < (128 - 36) * MIB


def test_a_span_sees_a_neighbour_take_the_place_of_cache(scenes):
    *_, before, after = map(int, (scenes.folder / "full.out").read_text().split())
    assert 40 * MIB < before < 48 * MIB
    assert 14 * MIB < before - after < 20 * MIB


def test_an_unreadable_cgroup_is_unknown(scenes):
    report = scenes.report("unreadable")
    assert report["job"]["limit"] is None
    assert {point["remaining_bytes"] for point in report["job"]["timeline"]} == {None}
    assert "could not be read" in scenes.end("unreadable")["evidence"]


def test_on_a_network_file_system_the_live_run_is_local_and_comes_back(scenes):
    assert "recording in /var/tmp/memtally-0@" in scenes.stderr("logged")
    for name in ("logged", "vanished_low"):
        run = scenes.folder / "runs" / scenes.report(name)["run"]["id"]
        assert (run / "run.watch").is_file()
        assert not run.is_symlink()
