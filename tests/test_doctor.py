"""`doctor`, in healthy and in broken environments."""

import re
import sys

from cuda_support import attach_gpus
from harness import MEMTALLY
from report_support import unwrapped

# Without its site packages, the interpreter has no runtimes.
BARE_PYTHON = ("--", sys.executable, "-S")


def test_it_tries_each_installed_runtime_and_leaves_nothing(box):
    attach_gpus(box)
    (box.folder / "tmp").mkdir()
    result = box.memtally("doctor", "--", sys.executable, env={"TMPDIR": str(box.folder / "tmp")})
    assert result.returncode == 0, result.stdout
    working = re.findall(r"^  ok +([\w ]+) \d[^ ]*:", result.stdout, re.M)
    assert {"Python", "NumPy", "PyTorch", "JAX", "ONNX Runtime", "WebGPU"} <= set(working), (
        result.stdout
    )
    assert "arrays on cuda:0 are recorded" in unwrapped(result.stdout)
    assert f"Runs go to {box.runs}" in unwrapped(result.stdout)
    assert not [*box.runs.iterdir(), *(box.folder / "tmp").iterdir()]


def test_it_names_the_limit_that_binds_and_absent_runtimes_are_no_fault(box):
    result = box.execute("prlimit", f"--as={1 << 30}", MEMTALLY, "doctor", *BARE_PYTHON)
    assert result.returncode == 0
    assert "under the address-space limit of 1.0 GiB (ulimit -v)" in unwrapped(result.stdout)
    assert "PyTorch: not installed" in result.stdout


def test_runtimes_that_fail_or_go_unseen_are_broken(box):
    box.script("raise ImportError('libtorch.so is \\x1b[2Jmissing')", "torch.py")
    box.script("__version__ = '9'\ndef ones(*_): pass", "numpy.py")
    result = box.memtally("doctor", *BARE_PYTHON, env={"PYTHONPATH": str(box.folder)})
    text = unwrapped(result.stdout)
    assert result.returncode == 1
    assert "BROKEN PyTorch: the check did not finish: ImportError: libtorch.so is \\x1b[2J" in text
    assert "BROKEN NumPy 9:" in text


def test_a_missing_interpreter_is_named_once(box):
    result = box.memtally("doctor", "--", "no-such-python")
    assert result.returncode == 1 and result.stdout.count("BROKEN") == 1
    assert "no-such-python: command not found" in unwrapped(result.stdout)


def test_a_folder_that_cannot_hold_runs_is_named(box):
    box.runs.touch()
    result = box.memtally("doctor", *BARE_PYTHON)
    assert result.returncode == 1
    assert f"BROKEN Runs cannot be written to {box.runs}" in unwrapped(result.stdout)
