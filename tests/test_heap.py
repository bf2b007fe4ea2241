"""Large heap blocks and mappings in native programs."""

import pytest
from harness import KIB, MIB, ROOT, groups

NATIVE = ROOT / "tests" / "native"
PLUGIN = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    void *next_answer(void) { void *volatile next = dlsym(RTLD_NEXT, "next_answer"); return next; }
"""


def compile_with(box, *command):
    result = box.execute(*command, "-g", "-w", "-pthread")
    assert result.returncode == 0, result.stderr


def total(report, function, **wanted):
    found = [g for g in groups(report, **wanted) if function in (g.get("function") or "")]
    return sum(group["bytes"] for group in found), sum(group["count"] for group in found)


@pytest.mark.parametrize(
    "allocator", ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so"]
)
def test_every_way_to_allocate_is_counted_once(box, allocator):
    compile_with(box, "c++", NATIVE / "allocations.cpp")
    result = box.run("./a.out", env={"LD_PRELOAD": allocator})
    assert result.returncode == -9
    assert "cannot be preloaded" not in result.stderr
    report = box.report("--at", "end")

    sizes = [*range(100, 111), 112, 113]
    assert total(report, "keep_blocks", kind="heap") == (sum(sizes) * KIB, len(sizes))
    assert total(report, "keep_nothing") == (0, 0)
    assert total(report, "keep_blocks", kind="mapping") == (0, 0)
    assert total(report, "", kind="mapping", label=None) == ((1 + 6 + 20 + 30) * MIB, 4)
    (mapped,) = groups(report, label=str(box.folder / "weights.bin"))
    assert (mapped["kind"], mapped["bytes"]) == ("mapping", 3 * MIB)

    (first,) = groups(report, kind="heap", bytes=100 * KIB)
    source = (NATIVE / "allocations.cpp").read_text().splitlines()
    assert "malloc(100 * KIB)" in source[first["line"] - 1]


def test_the_threshold_can_be_set(box):
    program = "kept = bytearray(5000)"
    assert not groups(box.killed_python(program), bytes=5001)
    assert groups(box.killed_python(program, env={"MEMTALLY_BLOCK_BYTES": "4096"}), bytes=5001)
    report = box.killed_python(program, env={"MEMTALLY_BLOCK_BYTES": "4k"})
    assert any("MEMTALLY_BLOCK_BYTES" in gap for gap in report["gaps"])


def test_an_awkward_program_is_unharmed(box):
    (box.folder / "plugins").mkdir()
    plugin = box.script(PLUGIN, "plugin.c")
    compile_with(box, "cc", "-shared", "-fPIC", plugin, "-o", "plugins/libplugin.so")
    compile_with(box, "cc", NATIVE / "awkward.c", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins")
    assert box.execute("./a.out").stdout == "unharmed\n"
    spoil_freed_memory = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}
    result = box.run("./a.out", env=spoil_freed_memory)
    assert (result.returncode, result.stdout) == (0, "unharmed\n"), result.stderr
    assert groups(box.report(), kind="heap", count=3000, bytes=3000 * 200_000)


def test_a_program_built_with_address_sanitizer_runs(box):
    source = "#include <stdlib.h>\nint main() { free(malloc(1 << 20)); return 5; }"
    compile_with(box, "cc", "-fsanitize=address", box.script(source, "main.c"))
    assert box.run("./a.out").returncode == 5


def test_a_memory_error_keeps_what_was_alive(box):
    result = box.python(
        """
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))
        def fill():
            kept = []
            try:
                while True:
                    kept.append(bytearray(20 << 20))  # grows
            finally:
                kept.clear()
        fill()
        """,
        status=1,
    )
    largest = box.report()["groups"][0]
    assert (largest["kind"], largest["line"]) == ("heap", box.line_of("# grows"))
    assert largest["count"] >= 10
    assert "20.0 MiB" in result.stderr
