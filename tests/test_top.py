"""`top`, in tmux."""

import re
import shlex
import time

import pytest
from cuda_support import attach_gpus
from harness import MEMTALLY
from report_support import record
from views_support import AWKWARD_PROGRAM, GPU_PROGRAM, TRAINING_PROGRAM, running


class Terminal:
    def __init__(self, box):
        self.box = box

    def tmux(self, *arguments):
        command = ("tmux", "-u", "-f", "/dev/null", "-S", "tmux.socket", *arguments)
        return self.box.execute(*command, env={"SHELL": "/bin/sh"}).stdout

    def start(self):
        command = (
            f"LINES=24 COLUMNS=80 {shlex.quote(str(MEMTALLY))} top; echo ended with $?; read line"
        )
        self.tmux("new-session", "-d", "-x", "100", "-y", "30", command)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def wait_for(self, pattern):
        for _ in range(1200):
            screen = self.tmux("capture-pane", "-p")
            if re.search(pattern, screen, re.S):
                return screen
            time.sleep(0.05)
        pytest.fail(f"{pattern!r} never appeared in:\n{screen}")


@pytest.fixture
def terminal(box):
    terminal = Terminal(box)
    yield terminal
    terminal.tmux("kill-server")


def test_it_follows_a_run_to_its_death(box, terminal):
    with running(box, TRAINING_PROGRAM) as send:
        terminal.start()
        screen = terminal.wait_for(r"resident +[▁-█]{8}.*q quit")
        assert "program.py is still running" in screen
        assert re.search(r"Room left: [\d.]+ \wiB under", screen)
        assert re.search(r"cpu +20.0 MiB +72.0 MiB\n +cuda:0 +2.0 MiB", screen)
        assert 'is in the span "epoch 1"' in screen
        send("track(99, 300 * MIB, dtype='uint8', shape=[300, MIB], stack=site(2))")
        terminal.wait_for(r"300 MiB +1 .*?uint8 \[300, 1048576\].*?program.py:2")
        send("import subprocess; worker = subprocess.Popen(['cat'], stdin=subprocess.PIPE)")
        terminal.wait_for(r"\d+ +cat +[\d.]+ \wiB")
        send("worker.communicate()")
        terminal.wait_for(r"\A(?!.* cat ).*q quit")
        send("die()")
        terminal.wait_for(r"was killed \(SIGKILL\).*300 MiB")
    terminal.press("q")
    terminal.wait_for("ended with 0")


def test_a_gpu_is_shown_in_parts_with_its_room(box, terminal):
    attach_gpus(box, total=1024, context=36, foreign=200)
    with running(box, GPU_PROGRAM):
        terminal.start()
        terminal.wait_for(
            r"GPU +used +room +live +outside +others\n *\d+ +cuda:0 +276 MiB +748 MiB"
            r" +40.0 MiB +36.0 MiB +200 MiB"
        )


def test_keys_sort_and_open_a_stack(box, terminal):
    source = """
        import time
        def site(*lines):
            return [(__file__, line) for line in lines]
        track(1, 900 * MIB, label="large", stack=site(3))
        for address in range(500):
            track(1000 + address, 8, label="many", stack=site(4))
        for step in range(40):
            track(10 + step, 8 * MIB, label="growing", stack=site(10, 9))
            time.sleep(0.01)
    """
    with running(box, source):
        terminal.start()
        terminal.wait_for("large.*growing.*many.*By size")
        terminal.press("c")
        terminal.wait_for("many.*growing.*large.*By count")
        terminal.press("g")
        terminal.wait_for(r"\+[\d.]+ \wiB/s [^\n]*growing.*large.*By growth")
        terminal.press("s", "Down", "Enter")
        terminal.wait_for(r"320 MiB.*program.py:10 +f +track\(10 \+ step.*:9 +f +for step in")
        terminal.press("q")
        terminal.wait_for("large.*growing.*By size")


def test_it_survives_any_resize(box, terminal):
    record(box, "for at in range(1, 300): track(at, at * KIB, label=f'item{at}')", watched=True)
    terminal.start()
    terminal.wait_for("item299")
    for width, height in (1, 1), (20, 4), (300, 2), (2, 90), (60, 15):
        terminal.tmux("resize-window", "-x", width, "-y", height)
        terminal.press("NPage", "Enter", "Enter")
    terminal.tmux("resize-window", "-x", 120, "-y", 60)
    terminal.press("s")
    screen = terminal.wait_for("item299.*item255.*By size")
    assert screen.splitlines()[-1].startswith("q quit") and len(screen.splitlines()) == 60


def test_awkward_names_cannot_steer_the_terminal(box, terminal):
    record(box, AWKWARD_PROGRAM, watched=True)
    terminal.start()
    terminal.wait_for(r"\\x1b\[31m\\u202e模型é")
    terminal.press("Enter")
    terminal.wait_for(r"模型é\\xff.py:7")


def test_without_a_terminal_it_says_what_to_use(box):
    record(box, "track(1, 1)")
    result = box.memtally("top")
    assert result.returncode == 1 and "memtally report" in result.stderr
