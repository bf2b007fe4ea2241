"""PyTorch's real CUDA allocators, from PyPI's wheel, on the simulated driver."""

import pytest
from cuda_support import attach_gpus, checks, gpu_of, started
from harness import MIB, groups

PRELUDE = """
    import torch
    from handshake import pause, pause_torch
    from functools import partial
    M = 2**20
    take = partial(torch.empty, dtype=torch.uint8, device="cuda")
"""


def script(box, source):
    return box.script(PRELUDE + source)


@pytest.mark.parametrize("check", checks.ANYWHERE, ids=lambda check: check.__name__)
def test_what_a_real_gpu_is_checked_for(box, check):
    attach_gpus(box, context=36)
    check(box)


def test_the_parts_sum_to_the_drivers_figure(box):
    attach_gpus(box, context=36)
    source = """
    take(64 * M)
    kept = take(10 * M)
    pause_torch()
    """
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "roundup_power2_divisions:2"}
    with started(box, script(box, source), env=settings) as program:
        assert program.advance()["allocated"] == 12 * MIB
        report = program.settled_report()
        text = box.memtally("report").stdout
    gpu = gpu_of(report)
    assert gpu["used_bytes"] == gpu["process_bytes"] == gpu["job_bytes"] == 100 * MIB
    assert {name: part / MIB for name, part in gpu["parts"].items() if part} == {
        "live": 10,
        "rounding": 2,
        "cached": 52,
        "outside_pool": 36,
    }
    assert report["processes"][0]["devices"]["cuda:0"]["array_bytes"] == 10 * MIB
    listed = {(group["kind"], group["bytes"] / MIB) for group in groups(report, device="cuda:0")}
    assert listed == {("array", 10), ("pool", 52)}
    words = " ".join(text.split())
    for row in (
        "100 MiB used",
        "10.0 MiB live",
        "2.0 MiB rounding",
        "52.0 MiB cached",
        "36.0 MiB out",
    ):
        assert row in words


def test_a_pool_with_every_other_block_freed_is_fragmented(box):
    attach_gpus(box, total=100, context=36)
    source = """
    kept, dropped = [], []
    for _ in range(24):
        kept.append(take(M))  # most
        dropped.append(take(M))
    for _ in range(8):
        kept.append(take(M))  # some
        dropped.append(take(M))
    dropped.clear()
    take(2 * M)
    """
    with started(box, script(box, source)) as program:
        assert program.finish() == 1
    failure = gpu_of(box.report())["failure"]
    assert (failure["cause"], failure["bytes"]) == ("fragmentation", 2 * MIB)
    assert (failure["parts"]["cached"], failure["largest_hole_bytes"]) == (32 * MIB, MIB)
    assert [(pin["line"], pin["pinned_bytes"]) for pin in failure["pinned_by"]] == [
        (box.line_of("# most"), 24 * MIB),
        (box.line_of("# some"), 8 * MIB),
    ]
    words = " ".join(box.memtally("report").stdout.split())
    assert "the pool had 32.0 MiB free, but its largest hole was 1.0 MiB" in words
    assert f"24.0 MiB 24 program.py:{box.line_of('# most')}" in words


def test_holes_run_across_the_pages_of_an_expandable_segment(box):
    attach_gpus(box)
    source = """
    first, middle, last = take(10 * M), take(45 * M), take(5 * M)
    del middle
    pause()
    """
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    with started(box, script(box, source), env=settings) as program:
        program.advance()
        assert gpu_of(box.report())["largest_hole_bytes"] == 45 * MIB


def test_types_after_allocation_retries_and_a_memory_fraction(box):
    attach_gpus(box, count=2, total=256)
    source = """
    import io
    saved = io.BytesIO()
    torch.save(torch.zeros(3, 5, dtype=torch.int16, device="cuda:1"), saved)
    saved.seek(0)
    loaded = torch.load(saved)
    resized = torch.empty(0, dtype=torch.int64, device="cuda").resize_(6, 7)
    written = torch.neg(resized.double(), out=torch.empty(0, dtype=torch.float64, device="cuda"))
    sharded = torch.empty(9, 11, dtype=torch.bfloat16, device="cuda")
    sharded.untyped_storage().resize_(0)
    sharded.untyped_storage().resize_(198)
    nothing = torch.empty(0, 4, device="cuda")
    raw = torch.cuda.caching_allocator_alloc(1000)
    torch.ones(77).pin_memory()
    take(200 * M)
    take(210 * M)  # fails in the driver until the cache has been emptied
    pause()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.25)
    kept = [take(20 * M) for _ in range(4)]
    """
    with started(box, script(box, source)) as program:
        program.advance()
        report = box.report()
        assert program.finish() == 1
    assert report["gaps"] == []
    assert report["processes"][0]["failure"] is None
    rows = [(g["device"], g["dtype"], g["shape"], g["bytes"]) for g in groups(report, kind="array")]
    assert sorted(rows, key=lambda row: (row[3], row[1])) == [
        ("cuda:1", "int16", [3, 5], 30),
        ("cuda:0", "bfloat16", [9, 11], 198),
        ("cuda:0", "float64", [6, 7], 336),
        ("cuda:0", "int64", [6, 7], 336),
        ("cuda:0", None, None, 1024),
    ]
    failure = gpu_of(box.report())["failure"]
    assert failure["cause"] == "live_arrays"
    assert "the pool was limited" in failure["text"]


def test_the_backward_thread_works_for_the_line_that_began_the_pass(box):
    attach_gpus(box, total=256)
    source = """
    from concurrent.futures import ThreadPoolExecutor
    loader = ThreadPoolExecutor()

    def load_batch(_):
        loader.submit(lambda: torch.empty(5, pin_memory=True)).result()

    def begin(size):
        weight = torch.empty(size, device="cuda", requires_grad=True)
        result = weight * 2
        result.register_hook(load_batch)
        return weight, result, torch.empty_like(result)

    weight, result, seed = begin(1000)
    result.backward(seed)  # fits
    pause()
    _, result, seed = begin(20 * M)
    result.backward(seed)  # fails
    """
    with started(box, script(box, source)) as program:
        program.advance()
        (gradient,) = groups(box.report(), role="gradient")
        assert program.finish() == 1
    assert (gradient["line"], gradient["operation"]) == (box.line_of("# fits"), "backward")
    assert box.report()["processes"][0]["failure"]["line"] == box.line_of("# fails")


def test_start_before_cuda_is_used_sees_everything(box):
    attach_gpus(box, context=36)
    source = """
    import memtally
    memtally.start()
    kept = take(10 * M)
    pause(live=memtally.get_memory_allocated("cuda:0"))
    """
    with started(box, script(box, source), watched=False) as program:
        assert program.advance()["live"] == 10 * MIB
        report = program.settled_report()
    assert report["gaps"] == []
    assert gpu_of(report)["parts"]["outside_pool"] == 36 * MIB
    assert gpu_of(report)["largest_hole_bytes"] == 0


def test_start_after_cuda_is_used_adopts_tensors_and_states_the_gap(box):
    attach_gpus(box)
    source = """
    kept, dropped = take(3, 1000), take(5000)
    import memtally
    memtally.start()
    del dropped
    later = take(700)
    pause_torch()
    """
    with started(box, script(box, source), watched=False) as program:
        truth = program.advance()
        report = program.settled_report()
    (gap,) = report["gaps"]
    assert "CUDA was in use before memtally.start()" in gap
    assert [group["shape"] for group in groups(report, kind="array")] == [[3, 1000], [700]]
    parts = gpu_of(report)["parts"]
    assert parts["live"] + parts["rounding"] == truth["allocated"]
    assert parts["live"] + parts["rounding"] + parts["cached"] == truth["reserved"]


def test_tensors_that_bypass_the_cache_are_a_stated_gap(box):
    attach_gpus(box)
    source = """
    counted = take(100)
    torch.cuda.memory.caching_allocator_enable(False)
    bypassing = take(M)
    pause()
    """
    with started(box, script(box, source)) as program:
        program.advance()
        report = box.report()
    assert "CUDA tensors are not counted" in report["gaps"][0]
    assert groups(report, kind="driver", bytes=MIB, line=box.line_of("bypassing"))
