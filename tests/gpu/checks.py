"""What `make test-gpu` checks. `make test` runs those in ANYWHERE on the simulated driver."""

from harness import MIB, groups
from watching import gpu_of, line_of, started


def expect(actual, wanted):
    assert actual == wanted, f"{actual} is not {wanted}"


def compare_with_torch(report, truth):
    parts = gpu_of(report)["parts"]
    expect(report["gaps"], [])
    expect(parts["live"] + parts["rounding"], truth["allocated"])
    expect(parts["live"] + parts["rounding"] + parts["cached"], truth["reserved"])
    expect(parts["live"], truth["requested"])
    expect(sum(g["count"] for g in groups(report, kind="array", device="cuda:0")), truth["count"])


def at(text, name):
    return {"line": line_of(text, name)}


def train(box, settings):
    with started(box, "train.py", env={"PYTORCH_CUDA_ALLOC_CONF": settings}) as program:
        truth = program.advance()
        report = program.settled_report()
        compare_with_torch(report, truth)
        on_gpu = {"kind": "array", "device": "cuda:0", "dtype": "float32", "count": 1}
        for wanted in (
            {"shape": [2048, 128], "role": "parameter", "label": "head.weight"},
            {"shape": [2048, 128], "role": "gradient", **at("backward()", "train.py")},
            {"bytes": 4 * 64 * 2048 * 4, "module": "head"},
            {"shape": [300, 7], **at("captured =", "train.py")},
            {"shape": [1000, 3], "device": "cpu", **at("pinned =", "train.py")},
        ):
            assert groups(report, **on_gpu | wanted), f"no group has {wanted}"
        emptied = program.advance()
        assert emptied["reserved"] < truth["reserved"]
        compare_with_torch(program.settled_report(), emptied)


def torch_agrees_with_memory_stats_and_nvml(box):
    train(box, "expandable_segments:False")


def torch_agrees_with_expandable_segments(box):
    train(box, "expandable_segments:True")


def an_unseen_allocator_is_a_stated_gap(box):
    with started(
        box, "fill.py", env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    ) as program:
        program.advance()
        report = box.report()
    (gap,) = report["gaps"]
    assert "CUDA tensors are not counted" in gap, gap
    assert groups(report, kind="driver", label="stream-ordered", **at("kept = ", "fill.py"))


def fill(box, *arguments):
    """Returns the exit status, PyTorch's figures at the failure, and the report of the failure."""
    with started(box, "fill.py", *arguments) as program:
        program.advance()
        program.settled_report()
        truth = program.advance()
        status = program.finish()
    return status, truth, box.report("--at", "failure")


def a_caught_error_keeps_what_was_alive(box):
    status, truth, report = fill(box, "recover")
    expect(status, 0)
    compare_with_torch(report, truth)
    (kept,) = groups(report, kind="array", dtype="float16", **at("kept.append", "fill.py"))
    expect(kept["count"], truth["count"] - 1)
    (process,) = [process for process in report["processes"] if process["failure"]]
    expect(process["failure"]["count"], 1)
    expect(process["failure"]["shape"], kept["shape"])
    at_end = gpu_of(box.report())
    expect(at_end["parts"]["live"], 0)
    expect(at_end["failure"]["cause"], "live_arrays")
    expect(at_end["failure"]["parts"]["live"], truth["requested"])


def another_process_is_blamed(box):
    with started(box, "hold.py", watched=False) as other:
        held = other.advance()["held"]
        status, _, report = fill(box)
    expect((status, report["end"]["oom"]), (1, "confirmed"))
    failure = gpu_of(report)["failure"]
    # In a container, NVML may not say whose memory is whose.
    if failure["process_bytes"] is None:
        expect(failure["cause"], "unknown")
        assert failure["parts"]["unattributed"] >= held, failure
    else:
        expect(failure["cause"], "other_processes")
        assert failure["parts"]["other_processes"] >= held, failure
        causes = {finding["cause"] for finding in report["findings"]}
        expect(causes & {"shared_gpu", "does_not_fit", "fragmentation"}, {"shared_gpu"})


def fragmentation_is_blamed(box):
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}
    with started(box, "fragment.py", env=settings) as program:
        block = program.advance()["block"]
        program.advance()
        program.settled_report()
        expect(program.finish(), 1)
    failure = gpu_of(box.report())["failure"]
    expect(failure["cause"], "fragmentation")
    expect((failure["parts"]["cached"], failure["largest_hole_bytes"]), (8 * block, block))
    (pin,) = failure["pinned_by"]
    expect((pin["line"], pin["count"]), (line_of("kept.append", "fragment.py"), 8))


def every_kind_of_driver_allocation_is_counted(box):
    with started(box, "every_kind.py") as program:
        pitched = program.advance()["pitched"]
        rows = groups(program.settled_report(), kind="driver")
        totals = {}
        for row in rows:
            key = (row["device"], row["label"])
            totals[key] = totals.get(key, 0) + row["bytes"]
        wanted = {
            ("cuda:0", None): 2 * MIB,
            ("cuda:0", "pitched"): pitched,
            ("cuda:0", "managed"): 6 * MIB,
            ("cuda:0", "stream-ordered"): 18 * MIB,
            ("cuda:0", "virtual"): 16 * MIB,
            ("host", "pinned"): 26 * MIB,
        }
        expect(totals, wanted)
        program.advance()
        expect(groups(box.report(), kind="driver"), [])


def the_profiler_still_sees_kernels(box):
    with started(box, "profiled.py") as program:
        assert program.advance()["kernels"] >= 2
        assert groups(box.report(), device="cuda:0", shape=[1000], count=1)


def compare_with_jax(program):
    truth = program.advance()
    report = program.settled_report()
    gpu = gpu_of(report)
    parts = gpu["parts"]
    expect(report["gaps"], [])
    (kept,) = groups(report, kind="array", device="cuda:0", shape=[1024, 1024])
    expect((kept["bytes"], kept["count"]), (40 * MIB, 10))
    assert 0 <= truth["bytes_in_use"] - parts["live"] < MIB, (truth, parts)
    expect(parts["live"] + parts["rounding"] + parts["cached"], truth["pool_bytes"])
    assert gpu["largest_hole_bytes"] != 0
    listed = sum(row["bytes"] for row in groups(report, device="cuda:0"))
    expect(listed, truth["pool_bytes"] + gpu["driver_bytes"])
    if truth["where"] == "cuda:0":
        # Newer versions let the pool grow until the device is full.
        reachable = truth["pool_bytes"] + gpu["total_bytes"] - gpu["used_bytes"]
        room = min(truth["bytes_limit"], reachable) - truth["bytes_in_use"]
        assert abs(room - truth["room"]) <= 8 * MIB, truth
    return truth


def overfill_jax(box, *arguments):
    # A small pool, so that the request which exceeds it is one that the host can hold.
    settings = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.05"}
    with started(box, "jax_arrays.py", *arguments, env=settings) as program:
        compare_with_jax(program)
        expect(program.finish(), 1)
    report = box.report()
    expect(report["end"]["oom"], "confirmed")
    expect(gpu_of(report)["failure"]["cause"], "request_too_large")
    expect(gpu_of(report)["failure"]["parts"]["live"] >> 20, 40)


def jax_copies_agree_with_memory_stats_and_nvml(box):
    overfill_jax(box, "copy")


def jax_kernels_agree_with_memory_stats_and_nvml(box):
    overfill_jax(box)


ANYWHERE = [
    every_kind_of_driver_allocation_is_counted,
    torch_agrees_with_memory_stats_and_nvml,
    torch_agrees_with_expandable_segments,
    an_unseen_allocator_is_a_stated_gap,
    a_caught_error_keeps_what_was_alive,
    fragmentation_is_blamed,
    another_process_is_blamed,
]
# XLA waits ten seconds before it gives up on a request.
SIMULATED = [*ANYWHERE, jax_copies_agree_with_memory_stats_and_nvml]
ALL = [*SIMULATED, jax_kernels_agree_with_memory_stats_and_nvml, the_profiler_still_sees_kernels]
