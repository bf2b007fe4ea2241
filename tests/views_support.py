"""What the tests of the page, `top` and the exports share."""

import subprocess
import sys
from contextlib import contextmanager

from harness import CACHE, MEMTALLY, ROOT
from report_support import API_ENVIRONMENT, api_source

TOOLS = CACHE / "tools"

# Markup, quotes, a terminal's escape, a direction override, other scripts and a stray byte.
AWKWARD = "</script><img src=x onerror=alert(1)>\"'\\&amp;\n\x1b[31m\u202e模型é\udcff"
SPELLED_OUT = "</script><img src=x onerror=alert(1)>\"'\\&amp;\\x0a\\x1b[31m\\u202e模型é\\xff"

AWKWARD_PROGRAM = f"""
name = {AWKWARD!r}
library.memtally_span_begin(encode(name))
track(1, 5 * MIB, device="<b>\\"\\n", dtype=name, shape=[2, 3], label=name, module=name,
      stack=[(name + ".py", 7)])
library.memtally_report_gap(encode(name))
"""

# A model's weights, a passing peak and a leak, beside an open span.
TRAINING_PROGRAM = """
import time
def site(*lines):
    return [(__file__, line) for line in lines]
library.memtally_span_begin(b"epoch 1")
track(1, 8 * MIB, dtype="float32", shape=[1024, 2048], module="net.head", stack=site(3, 4))
warm_up = library.memtally_span_begin(b"warm-up")
track(2, 64 * MIB, dtype="float16", shape=[32, 1024, 1024], module="net.body", stack=site(5, 4))
time.sleep(0.2)
untrack(2)
library.memtally_span_end(c_int64(warm_up), None)
for step in range(12):
    track(10 + step, MIB, dtype="int64", shape=[131072], module="net.body", stack=site(6, 4))
    time.sleep(0.02)
track(3, 2 * MIB, device="cuda:0", dtype="bool", shape=[2097152], stack=site(7))
"""

# Leaks 40 MiB on the simulated GPU that cuda_support attaches.
GPU_PROGRAM = """
import time, driver_api
driver_api.use_device()
for step in range(20):
    address = c_uint64()
    assert driver_api.library.cuMemAlloc_v2(ctypes.byref(address), c_uint64(2 * MIB)) == 0
    track(address.value, 2 * MIB, "cuda:0", stack=[("/u/leak.py", 3)])
    time.sleep(0.03)
"""


@contextmanager
def running(box, source):
    """Keeps a script of report_api calls alive under `memtally run`. It execs the lines sent."""
    loop = "\nimport sys\nprint(flush=True)\nfor line in sys.stdin: exec(line); print(flush=True)\n"
    command = [
        MEMTALLY,
        "run",
        "--quiet",
        "--",
        sys.executable,
        box.script(api_source(source) + loop),
    ]
    paths = f"{ROOT}/tests:{ROOT}/tests/gpu/programs"
    environment = box.environment | API_ENVIRONMENT | {"PYTHONPATH": paths}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as job:

        def send(line):
            print(line, file=job.stdin, flush=True)
            job.stdout.readline()

        assert job.stdout.readline()
        yield send
