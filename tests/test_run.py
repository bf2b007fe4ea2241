"""`memtally run` must be invisible to the program and to whoever started it."""

import os
import pty
import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest
from harness import BUILD, MEMTALLY, MIB, groups
from watch_support import HOG, eventually, started

# Prints each signal as it is delivered. Real-time signals never merge, so a repeat would show.
LISTENER = """
    import os, signal
    wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN,
              signal.SIGRTMAX}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", os.getpid(), flush=True)
    while (number := signal.sigwait(wanted)) != signal.SIGRTMAX:
        print("got", int(number), flush=True)
"""


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0]


def await_supervision(box):
    eventually(lambda: box.report()["job"]["timeline"])


@pytest.mark.parametrize("status", [0, 1, 42, 255])
def test_streams_and_status_pass_through(box, status):
    result = box.run("sh", "-c", f"cat; echo trouble >&2; exit {status}", input="data\n")
    assert (result.returncode, result.stdout) == (status, "data\n")
    assert result.stderr.startswith("trouble\n")
    assert box.report()["end"]["status"] == status


def test_a_good_end_gets_a_few_lines_and_a_quiet_one_none(box):
    assert 1 <= len(box.run("true").stderr.splitlines()) <= 3
    assert box.memtally("run", "--quiet", "true").stderr == ""
    assert "was killed" in box.memtally("run", "--quiet", HOG, "raise=9").stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV, signal.SIGINT])
def test_it_dies_of_the_same_signal_with_no_core_of_its_own(box, number):
    def allow_cores():
        most = resource.getrlimit(resource.RLIMIT_CORE)[1]
        resource.setrlimit(resource.RLIMIT_CORE, (most, most))
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with started(
        box, "sh", "-c", f"ulimit -c 0; kill -{int(number)} $$", preexec_fn=allow_cores
    ) as run:
        end = os.waitid(os.P_PID, run.pid, os.WEXITED | os.WNOWAIT)
    assert (end.si_code, end.si_status) == (os.CLD_KILLED, number)
    assert box.report()["end"]["signal"] == number


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [("no-such-program", 127, "command not found"), ("/dev/null", 126, "Permission denied")],
)
def test_a_command_that_cannot_start_gets_one_message_and_no_run(box, command, status, message):
    result = box.run(command)
    assert (result.returncode, result.stderr) == (status, f"memtally: {command}: {message}\n")
    assert not list(box.runs.iterdir())


def test_no_command_is_wrong_usage(box):
    assert box.memtally("run", "--").returncode == 2


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGRTMIN])
def test_a_signal_to_the_supervisor_or_its_group_arrives_once(box, send, number):
    with started(box, sys.executable, box.script(LISTENER)) as run:
        run.stdout.readline()
        await_supervision(box)
        send(run.pid, number)
        assert run.stdout.readline() == f"got {int(number)}\n"
        run.send_signal(signal.SIGRTMAX)
        assert (run.stdout.read(), run.wait()) == ("", 0)


def test_a_signal_that_the_command_sends_to_its_parent_goes_there(box):
    script = f"""
        import signal, subprocess
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        command = [{str(MEMTALLY)!r}, "run", "sh", "-c", "kill -USR1 $PPID; read line"]
        run = subprocess.Popen(command, stdin=subprocess.PIPE)
        signal.sigwait([signal.SIGUSR1])
        run.communicate(b"\\n")
        raise SystemExit(run.returncode)
    """
    box.python(script, watched=False)


def test_job_control_in_a_real_shell(box):
    pid, terminal = pty.fork()
    if not pid:
        os.execve("/bin/bash", ["bash", "--norc", "-i"], {**box.environment, "HISTFILE": ""})
    screen = b""

    def expect(text):
        nonlocal screen
        while text not in screen:
            screen += os.read(terminal, 4096)
        before, screen = screen.split(text, 1)
        return before

    try:
        os.write(terminal, f"{MEMTALLY} run -q {sys.executable} {box.script(LISTENER)}\n".encode())
        expect(b"ready ")
        command = int(expect(b"\r\n"))
        await_supervision(box)
        for _ in range(2):
            os.write(terminal, b"\x1a")
            expect(b"Stopped")
            assert state_of(command) == "T"
            os.write(terminal, b"fg\n")
            eventually(lambda: state_of(command) != "T")
        os.write(terminal, b"\x03")
        expect(b"got 2")
        os.kill(os.getpgid(command), signal.SIGRTMAX)
        os.write(terminal, b"echo status $?.\n")
        assert b"got" not in expect(b"status 0.")
    finally:
        os.close(terminal)
        os.waitpid(pid, 0)


def test_it_stops_and_goes_on_with_a_command_that_is_signalled_alone(box):
    with started(box, HOG, "ready", "await", "exit=3") as run:
        command = int(run.stdout.readline())
        os.kill(command, signal.SIGSTOP)
        eventually(lambda: state_of(run.pid) == "T")
        os.kill(command, signal.SIGCONT)
        run.communicate("\n")
        assert run.returncode == 3


def test_masks_dispositions_limits_and_descriptors_are_inherited_unchanged(box):
    def unusual():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        for number in (signal.SIGCHLD, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))
        os.dup2(1, 7)
        os.close(0)

    options = {"preexec_fn": unusual, "close_fds": False}
    for command in (
        ["grep", "-E", "^(Sig[BIC]|Umask)", "/proc/self/status"],
        ["cat", "/proc/self/limits"],
        ["ls", "/proc/self/fd"],
    ):
        watched = box.run(*command, **options)
        assert (watched.returncode, watched.stdout) == (0, box.execute(*command, **options).stdout)


def test_a_stream_that_the_command_closes_is_closed(box):
    with started(box, "sh", "-c", "exec >&-; read line") as run:
        assert run.stdout.read() == ""
        assert run.poll() is None


def test_a_closed_or_broken_stderr_changes_nothing(box):
    assert box.run(HOG, "exit=5", preexec_fn=lambda: os.close(2)).returncode == 5
    assert box.report()["end"]["status"] == 5
    reader, writer = os.pipe()
    os.close(reader)
    assert box.run(HOG, "exit=6", capture_output=False, stderr=writer).returncode == 6
    os.close(writer)


def test_a_pipeline_that_is_cut_short_stays_quiet(box):
    result = box.execute("sh", "-c", f"{MEMTALLY} run yes | head -1")
    assert (result.stdout, result.stderr) == ("y\n", "")


def test_as_process_one_it_reaps_orphans_and_reports_a_signal_as_a_status(box):
    script = f"orphan=$({HOG} ready & ); while [ -e /proc/$orphan ]; do sleep 0.01; done; kill $$"
    isolate = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    assert box.execute(*isolate, MEMTALLY, "run", "sh", "-c", script).returncode == 143
    assert box.report()["end"]["signal"] == 15


def test_an_existing_preload_comes_after_ours_and_nested_runs_add_it_once(box):
    result = box.run(
        MEMTALLY, "run", "sh", "-c", "echo $LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6 libdl.so.2"}
    )
    library = (BUILD / "lib" / "libmemtally-capture.so").resolve()
    assert result.stdout == f"{library}:libm.so.6:libdl.so.2\n"
    assert len(list(box.runs.iterdir())) == 2


def test_an_installation_whose_path_the_loader_would_split(box):
    prefix = box.folder / "my tools: $LIB"
    for file in ("bin/memtally", "lib/libmemtally-capture.so"):
        (prefix / file).parent.mkdir(parents=True)
        shutil.copy(BUILD / file, prefix / file)
    local = {"MEMTALLY_LIVE_DIR": str(box.runs)}
    result = box.execute(prefix / "bin/memtally", "run", "sort", "-S8M", input="a\n", env=local)
    assert (result.stdout, "ld.so" in result.stderr) == ("a\n", False)
    assert groups(box.report("--at", "peak"), kind="heap")


def test_without_its_library_it_still_watches_from_outside(box):
    shutil.copy(MEMTALLY, box.folder)
    result = box.execute(box.folder / "memtally", "run", "-q", "sh", "-c", "echo ran")
    assert (result.stdout, len(result.stderr.splitlines())) == ("ran\n", 1)
    assert not box.report()["complete"]


ASKS_WITHOUT_START = """
    import memtally
    print(memtally.get_memory_allocated())
"""


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"MEMTALLY_DIR": "/dev/null"}, "cannot write to /dev/null: Not a directory"),
        ({"HOME": "/proc/self"}, "cannot write to /proc/self/.local/state/memtally: No such"),
        ({"HOME": ""}, "neither MEMTALLY_DIR nor HOME is set"),
    ],
)
def test_a_folder_that_cannot_be_written_gives_way_to_a_local_one(box, settings, cause):
    unset = {"MEMTALLY_DIR": "", "XDG_STATE_HOME": ""}
    env = {**unset, **settings, "MEMTALLY_LIVE_DIR": str(box.folder), "MEMTALLY_KEEP_RUNS": "1"}
    for _ in range(2):
        result = box.memtally("run", "-q", sys.executable, box.script(ASKS_WITHOUT_START), env=env)
        assert (result.returncode, result.stdout) == (0, "0\n")
    (message,) = result.stderr.splitlines()
    assert message.startswith(f"memtally: {cause}")

    assert "was killed" in box.run(HOG, "touch=7", "raise=9", env=env).stderr
    spare = Path(message.split("; using MEMTALLY_DIR=")[1])
    assert len(list(spare.iterdir())) == 2
    box.environment["MEMTALLY_DIR"] = str(spare)
    assert box.report()["groups"][0]["bytes"] == 7 * MIB


def test_with_nowhere_to_write_the_program_still_gets_its_figures(box):
    nowhere = {"MEMTALLY_DIR": "/proc/none", "MEMTALLY_LIVE_DIR": "/proc/none"}
    result = box.python(ASKS_WITHOUT_START, env=nowhere)
    assert result.stdout == "0\n"
    assert result.stderr.startswith("memtally: not recording: cannot write to /proc/none")
    assert "will not outlast the process" in result.stderr


def test_a_file_size_limit_does_not_harm_the_program(box):
    box.environment["MEMTALLY_LIVE_DIR"] = str(box.runs)
    for limit in (0, 100_000, MIB):
        command = ("prlimit", f"--fsize={limit}", HOG, "{", "touch=1", "}", "wait=1", "exit=4")
        assert box.run(*command).returncode == 4
        assert box.execute(*command[:2], MEMTALLY, "run", *command[2:]).returncode == 4


def test_no_argument_or_setting_is_stored_and_files_are_private(box):
    box.run(HOG, "touch=1", "sleep=50", "sleep=0hunter2", env={"TOKEN": "hunter2"})
    (run,) = box.runs.iterdir()
    assert len(list(run.iterdir())) >= 2
    for path in (run, *run.iterdir()):
        assert not path.stat().st_mode & 0o077
        assert path == run or b"hunter2" not in path.read_bytes()


def test_a_program_outlives_its_supervisor(box):
    with started(box, HOG, "ready", "await", "touch=5", "ready") as run:
        command = run.stdout.readline()
        await_supervision(box)
        run.kill()
        run.wait()
        assert box.report()["end"]["how"] == "running"
        run.stdin.close()
        assert run.stdout.read() == command
    eventually(lambda: box.report()["end"]["how"] == "exit")


def test_a_death_that_nobody_saw_is_all_there_and_is_mentioned_once(box):
    with started(box, HOG, "touch=40", "track=40", "ready", "await") as run:
        command = int(run.stdout.readline())
        eventually(
            lambda: (box.report()["processes"][0]["host"]["parts"]["arrays"] or 0) > 39 * MIB
        )
        run.kill()
        run.wait()
    (path,) = box.runs.iterdir()
    eventually(lambda: not os.path.exists(f"/proc/{command}/exe"))
    eventually(lambda: "vanished" in box.memtally("ls").stdout)
    assert f"hog died unreported; see `memtally report {path.name}`" in box.run("true").stderr
    assert "unreported" not in box.run("true").stderr

    report = box.report(path)
    assert (report["end"]["how"], report["end"]["oom"]) == ("vanished", "unknown")
    assert "Nobody saw the end" in report["end"]["evidence"][0]
    assert report["complete"]
    assert report["job"]["timeline"][-1]["resident_bytes"] > 40 * MIB
    assert groups(report, kind="array")[0]["bytes"] == 40 * MIB
