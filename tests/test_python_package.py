"""The Python package's own behaviour. What it counts is tested with each runtime."""

import sys
import textwrap

from harness import BUILD, ROOT

# Arrays are told to the C API directly, which is quicker than importing a runtime.
PRELUDE = f"""
import ctypes, warnings, memtally, pytest
library = ctypes.CDLL("{BUILD}/lib/libmemtally-capture.so")
def track(address, size, device="cpu"):
    ledger = library.memtally_ledger(device.encode(), 0)
    assert library.memtally_track(ledger, *map(ctypes.c_uint64, (address, size)), None) == 0
"""


def check(box, source, **options):
    return box.python(PRELUDE + textwrap.dedent(source), **{"watched": False, **options})


def test_a_query_before_start_raises(box):
    check(
        box,
        """
        for query in (memtally.get_memory_allocated, memtally.get_memory_allocated_gb,
                      memtally.largest_arrays, memtally.print_largest_arrays, memtally.gaps,
                      memtally.memory_stats, memtally.take_events, memtally.span("s").__enter__):
            with pytest.raises(RuntimeError, match=r"memtally.start\\(\\)"):
                query()
        assert memtally.remaining_memory() > 0
        """,
    )
    assert not box.runs.exists()


def test_under_run_there_is_one_record_and_no_need_to_start(box):
    source = "track(1, 800); assert memtally.get_memory_allocated() == 800; memtally.start()"
    check(box, source, watched=True)
    assert len(list(box.runs.glob("*/*.record"))) == 1


def test_queries(box):
    check(
        box,
        """
        import contextlib, io
        memtally.start()
        assert memtally.get_memory_allocated("cpu") == memtally.get_memory_allocated("host") == 0
        track(1, 1600), track(2, 800, "cuda:0"), track(3, 5000, "host")
        assert memtally.get_memory_allocated() == 2400
        assert memtally.get_memory_allocated_gb(device="cuda:0") == 800 / 2**30
        first, second = memtally.largest_arrays(10**30)
        assert (first.bytes, first.device, first.shape, first.line) == (1600, "cpu", None, None)
        assert memtally.largest_arrays(k=1, device="host")[0].bytes == 5000
        assert memtally.largest_arrays(0) == []
        assert memtally.memory_stats("cpu") == {
            "bytes_in_use": 1600, "peak_bytes_in_use": 1600, "num_allocs": 1,
            "largest_alloc_size": 1600, "live_count": 1,
        }
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            memtally.print_largest_arrays(1)
        assert "in 2 arrays; the largest 1" in printed.getvalue()
        """,
    )


def test_bad_arguments(box):
    check(
        box,
        """
        memtally.start()
        for error, words, call in [
            (ValueError, "named 'gpu'", lambda: memtally.get_memory_allocated("gpu")),
            (ValueError, "named 'gpu'", lambda: memtally.memory_stats("gpu")),
            (ValueError, "named 'gpu'", lambda: memtally.largest_arrays(1, "gpu")),
            (ValueError, "negative", lambda: memtally.largest_arrays(-1)),
            (TypeError, "integer", lambda: memtally.largest_arrays("cpu")),
            (TypeError, "'devcie'", lambda: memtally.memory_stats(devcie="cpu")),
            (TypeError, "at most 1", lambda: memtally.memory_stats("cpu", 1)),
            (TypeError, "a name", lambda: memtally.span(print)),
            (ValueError, "empty", memtally.span("").__enter__),
            (RuntimeError, "not open", lambda: memtally.span("s").__exit__(None, None, None)),
            (RuntimeError, "already open", lambda: memtally.span("s").__enter__().__enter__()),
            (ValueError, "not one of the settings", lambda: memtally.configure(sample_load=1)),
            (ValueError, "one load in N", lambda: memtally.configure(sample_loads=-5)),
            (ValueError, "comma", lambda: memtally.configure(tags={"a": "1,b=2"})),
        ]:
            with pytest.raises(error, match=words):
                call()
        """,
    )


def test_each_gap_is_warned_of_once(box):
    check(
        box,
        """
        memtally.start()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for sentence in (b"One thing is missing.", b"So is another."):
                library.memtally_report_gap(sentence)
                memtally.get_memory_allocated(), memtally.memory_stats()
        assert [warning.category for warning in caught] == [memtally.IncompleteWarning] * 2
        assert "another" in str(caught[1].message) and caught[1].filename == __file__
        assert memtally.gaps() == ["One thing is missing.", "So is another."]
        """,
    )


def test_spans_nest_and_decorate(box):
    check(
        box,
        """
        import asyncio
        memtally.start()
        track(1, 1000)
        with memtally.span("outer") as outer:
            with memtally.span("inner") as inner:
                track(2, 500), track(2, 100)
            assert outer.peak_bytes is None
            track(1, 0)
        assert (inner.peak_bytes, inner.net_bytes) == (500, 100)
        assert (outer.peak_bytes, outer.net_bytes) == (500, -900)

        memtally.configure(sample_loads=1, sample_executions=1, pressure_bytes=0)
        memtally.take_events()

        @memtally.span("plain")
        def plain(depth):
            "Documented."
            return plain(depth - 1) if depth else track(3, 10) or "done"

        @memtally.span("coroutine")
        async def coroutine():
            await asyncio.sleep(0)
            track(4, 20)

        @memtally.span("generator")
        def generator():
            track(5, (yield))
            yield

        @memtally.span("stream")
        async def stream():
            yield 1
            yield track(6, 40)

        async def main():
            await coroutine()
            assert [item async for item in stream()] == [1, None]

        assert plain(1) == "done" and plain.__doc__ == "Documented."
        asyncio.run(main())
        steps = generator()
        next(steps), steps.send(30), steps.close()
        events = memtally.take_events()
        assert [(e["name"], e["peak"]["array_bytes"], e["success"]) for e in events] == [
            ("plain", 10, True), ("plain", 10, True), ("coroutine", 20, True),
            ("stream", 40, True), ("generator", 30, True),
        ]
        """,
    )


def test_the_stubs_match_the_extension(box):
    (box.folder / "allowed").write_text(r"memtally\.(_memtally\.)?(Array|Limit)\.(n_\w+|__\w+)")
    result = box.execute(
        *(sys.executable, "-m", "mypy.stubtest", "memtally", "--allowlist", "allowed"),
        env={"MYPYPATH": str(ROOT / "bindings" / "python")},
    )
    assert result.returncode == 0, result.stdout
