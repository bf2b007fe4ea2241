"""The repaired wheel, installed in an environment of its own."""

import shutil
import subprocess
import sys

import pytest
from harness import ROOT


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([ROOT / "scripts" / "build-wheel", sys.executable, folder], check=True)
    (wheel,) = folder.glob("memtally-*-abi3-*manylinux*.whl")
    return wheel


@pytest.fixture
def programs(box, wheel):
    del box.environment["PYTHONPATH"]
    venv = box.folder / "an [odd] {name,}*"
    box.execute(sys.executable, "-m", "venv", "--without-pip", venv, check=True)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin" / "python")
    box.execute(*pip, "install", "--no-index", wheel, check=True)
    return venv / "bin"


def test_the_command_watches_pytorch_in_another_environment(box, programs):
    program = box.script("import os, torch; kept = torch.ones(1024, 512); os.kill(os.getpid(), 9)")
    result = box.execute(programs / "memtally", "run", "--", sys.executable, program)
    assert result.returncode == -9
    assert "float32 [1024, 512]" in result.stderr


def test_the_package_works_with_and_without_the_command(box, programs):
    script = box.script("""
        import memtally, os, pathlib
        memtally.start()
        package = pathlib.Path(memtally.__file__).parent
        assert (package / "py.typed").exists() and (package / "_memtally.pyi").exists()
        maps = open("/proc/self/maps").read().splitlines()
        assert len({line.partition("/")[2] for line in maps if "libmemtally" in line}) == 1
        with memtally.span("installed"):
            os.kill(os.getpid(), 9)
    """)
    death = 'died in the span "installed"'
    assert box.execute(programs / "python", script).returncode == -9
    assert death in box.execute(programs / "memtally", "report").stdout
    assert death in box.execute(programs / "memtally", "run", programs / "python", script).stderr


def test_the_program_needs_no_library_that_the_wheel_lacks(box, programs):
    (program,) = programs.parent.glob("lib/*/site-packages/memtally/bin/memtally")
    lines = box.execute("ldd", program, check=True).stdout.splitlines()
    outside = {line.split()[0] for line in lines if "=>" in line and "memtally.libs" not in line}
    assert outside <= {"libc.so.6", "libm.so.6", "libz.so.1"}


def test_the_command_changes_no_signal_and_no_variable(box, programs):
    look = ("sh", "-c", "grep ^Sig[IB] /proc/self/status; env | grep ^LC_")
    plain = box.execute(*look, env={"LANG": "C"})
    watched = box.execute(programs / "memtally", "run", *look, env={"LANG": "C"})
    assert "SigIgn" in plain.stdout and watched.stdout == plain.stdout


def test_a_command_without_its_package_says_so(box, programs):
    result = box.execute(shutil.copy(programs / "memtally", box.folder), "ls")
    assert result.returncode == 1 and "Install it again" in result.stderr
