"""MemTally.jl, on the Julia that `make julia` installs."""

import pytest
from harness import BUILD, CACHE, MIB, ROOT, groups

JULIA = [CACHE / "julia" / "bin" / "julia", "--startup-file=no"]
PACKAGE = ROOT / "bindings" / "julia"


@pytest.fixture(scope="module")
def julia_environment(tmp_path_factory):
    return {
        # Since glibc 2.41, one of this Julia's libraries loads only with this.
        "GLIBC_TUNABLES": "glibc.rtld.execstack=2",
        "JULIA_DEPOT_PATH": f"{tmp_path_factory.mktemp('depot')}:",
        "JULIA_LOAD_PATH": f"{PACKAGE}:{PACKAGE / 'test' / 'Reactant'}:@stdlib",
    }


def test_the_package_passes_its_own_tests(box, julia_environment):
    result = box.execute(*JULIA, "-t2", PACKAGE / "test" / "runtests.jl", env=julia_environment)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_kill_leaves_arrays_and_the_open_span_in_one_record(box, julia_environment):
    script = box.script(
        """
        using MemTally
        weights = track(ones(Float32, 1024, 2048))
        span("training") do
            ccall(:raise, Cint, (Cint,), 9)
        end
        """,
        "program.jl",
    )
    assert box.run(*JULIA, script, env=julia_environment).returncode == -9
    report = box.report()
    (array,) = groups(report, kind="array")
    assert (array["bytes"], array["dtype"], array["shape"]) == (8 * MIB, "float32", [1024, 2048])
    assert (array["file"], array["line"]) == (str(script), box.line_of("weights", "program.jl"))
    assert not groups(report, kind="heap", bytes=8 * MIB)
    (process,) = [process for process in report["processes"] if process["pid"] == array["pid"]]
    assert [span["name"] for span in process["open_spans"]] == ["training"]


def test_reactant_arrays_made_before_start_are_a_gap(box, julia_environment):
    source = "using MemTally, Reactant; Reactant.to_rarray([1]); start(); print(MemTally.gaps())"
    result = box.execute(*JULIA, "-e", source, env=julia_environment)
    assert "before MemTally.start()" in result.stdout, result.stderr


def test_under_run_reactant_and_queries_need_no_start(box, julia_environment):
    source = "using MemTally, Reactant; a = Reactant.to_rarray([1]); print(get_memory_allocated())"
    result = box.run(*JULIA, "-e", source, env=julia_environment)
    assert result.stdout == "8", result.stderr


def test_the_wheels_library_serves_too_and_a_wrong_path_is_named(box, julia_environment):
    source = "using MemTally; a = track(zeros(2, 100)); print(get_memory_allocated())"
    found, missing = (
        box.execute(*JULIA, "-e", source, env={**julia_environment, "MEMTALLY_LIBRARY": str(path)})
        for path in (BUILD / "lib" / "libmemtally-capture.so", box.folder / "gone.so")
    )
    assert found.stdout == "1600", found.stderr
    assert f"not found at {box.folder}/gone.so" in missing.stderr
