"""The library and the program as `cmake --install` leaves them, used from outside the checkout."""

import subprocess
import sys

import pytest
from harness import BUILD, MIB, ROOT, groups

EXAMPLE = ROOT / "examples" / "track.c"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder], check=True)
    return folder


def succeed(box, *command, **options):
    result = box.execute(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_example_builds_with_pkg_config(box, prefix):
    paths = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    flags = succeed(box, "pkg-config", "--cflags", "--libs", "memtally", env=paths).split()
    succeed(box, "cc", "-std=c11", "-Wall", "-Werror", "-pedantic", EXAMPLE, *flags)
    assert "4.0 MiB  cpu       float32 [1024, 1024]" in succeed(box, "./a.out", env=paths)
    assert groups(box.report("--at", "peak"), shape=[1024, 1024], bytes=4 * MIB)


@pytest.mark.parametrize("target", ["memtally", "memtally_static"])
def test_a_linked_program_has_one_record_under_run(box, prefix, target):
    box.script(
        f"""
        cmake_minimum_required(VERSION 3.22)
        project(user C)
        find_package(memtally REQUIRED)
        add_executable(track {EXAMPLE})
        target_link_libraries(track memtally::{target})
        """,
        "CMakeLists.txt",
    )
    succeed(box, "cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}")
    succeed(box, "cmake", "--build", "build")
    succeed(box, prefix / "bin/memtally", "run", "--", "build/track")
    assert len(list(box.runs.glob("*/*.record"))) == 1
    at_peak = box.report("--at", "peak")
    assert groups(at_peak, kind="array", bytes=4 * MIB)
    assert not groups(at_peak, kind="heap", bytes=4 * MIB)


def test_the_installed_program_names_a_killed_programs_tensors(box, prefix):
    program = box.script("import os, torch; kept = torch.ones(1024, 512); os.kill(os.getpid(), 9)")
    result = box.execute(prefix / "bin/memtally", "run", "--", sys.executable, program)
    assert result.returncode == -9
    assert "float32 [1024, 512]" in result.stderr


def test_the_libraries_need_libc_alone_and_export_only_their_api(box, prefix):
    for name in ("libmemtally.so", "libmemtally-capture.so"):
        dynamic = succeed(box, "readelf", "-d", prefix / "lib" / name).splitlines()
        needed = [line.split("[")[1] for line in dynamic if "NEEDED" in line]
        assert [name for name in needed if not name.startswith("ld-linux")] == ["libc.so.6]"]
    symbols = succeed(box, "nm", "-gj", "--defined-only", prefix / "lib/libmemtally.a").split()
    assert "memtally_track" in symbols
    assert all(symbol.startswith("memtally") for symbol in symbols)
