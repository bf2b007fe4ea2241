"""Runs the programs in programs/ a step at a time, and asks NVML directly for comparison."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import MEMTALLY, MIB, WORKLOADS

PROGRAMS = Path(__file__).parent / "programs"
PATIENCE_SECONDS = 30


class Memory(ctypes.Structure):
    """nvmlMemory_v2_t"""

    _fields_ = [
        ("version", ctypes.c_uint),
        *((name, ctypes.c_uint64) for name in ("total", "reserved", "free", "used")),
    ]


def ask_nvml(uuid):
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    device, memory = ctypes.c_void_p(), Memory(ctypes.sizeof(Memory) | 2 << 24)
    assert nvml.nvmlInit_v2() == 0
    names = (f"{kind}{uuid[3:]}".encode() for kind in ("GPU", "MIG"))
    assert any(nvml.nvmlDeviceGetHandleByUUID(name, ctypes.byref(device)) == 0 for name in names)
    assert nvml.nvmlDeviceGetMemoryInfo_v2(device, ctypes.byref(memory)) == 0
    return memory.used


def gpu_of(report, device="cuda:0"):
    (gpu,) = [p["gpus"][device] for p in report["processes"] if device in p["gpus"]]
    return gpu


def line_of(text, name):
    lines = (PROGRAMS / name).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return number


class Program:
    def __init__(self, box, process):
        self.box, self.process = box, process
        self.is_paused = False

    def advance(self):
        """Lets it run to its next pause, and returns the figures that it gives there."""
        if self.is_paused:
            print(file=self.process.stdin, flush=True)
        self.is_paused = True
        for line in self.process.stdout:
            if line.startswith("paused:"):
                return json.loads(line.removeprefix("paused:"))
        raise AssertionError(f"the program ended early with status {self.process.wait()}")

    def finish(self):
        self.process.communicate()
        return self.process.returncode

    def report_once(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition(report := self.box.report()):
            assert time.monotonic() < deadline, [p["gpus"] for p in report["processes"]]
            time.sleep(0.05)
        return report

    def agrees_with_nvml(self, gpu):
        # A real GPU's figure moves a little by itself.
        tolerance = 0 if "SIMULATED_GPUS" in self.box.environment else 32 * MIB
        used = int(self.box.execute(sys.executable, __file__, gpu["uuid"], env=PATHS).stdout)
        return gpu["used_bytes"] is not None and abs(gpu["used_bytes"] - used) <= tolerance

    def settled_report(self, device="cuda:0"):
        """The report, once the supervisor's reading has caught up with the program."""
        report = self.report_once(lambda report: self.agrees_with_nvml(gpu_of(report, device)))
        gpu = gpu_of(report, device)
        assert sum(part or 0 for part in gpu["parts"].values()) == gpu["used_bytes"], gpu
        return report


PATHS = {"PYTHONPATH": str(Path(__file__).parent.parent)}


@contextmanager
def started(box, script, *arguments, watched=True, env=None):
    """`script` is a name in programs/, or an absolute path."""
    command = [sys.executable, PROGRAMS / script, *arguments]
    paths = f"{box.environment['PYTHONPATH']}:{PROGRAMS}:{WORKLOADS}"
    with subprocess.Popen(
        [MEMTALLY, "run", "--quiet", "--", *command] if watched else command,
        env={**box.environment, "PYTHONPATH": paths, **(env or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield Program(box, process)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


# In a process of its own, so that it has the programs' environment.
if __name__ == "__main__":
    print(ask_nvml(sys.argv[1]))
