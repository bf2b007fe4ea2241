"""The observer from outside: deaths, the previous run, JSON Lines, settings and forks."""

import gzip
import json
import sys
import textwrap

import pytest
from harness import BUILD, MIB, PROGRAMS, ROOT

OBSERVED = PROGRAMS / "observed"
UNSAMPLED = {"MEMTALLY_OBSERVER_SAMPLE_LOADS": "0", "MEMTALLY_OBSERVER_PRESSURE_BYTES": "0"}
SAMPLED = {**UNSAMPLED, "MEMTALLY_OBSERVER_SAMPLE_LOADS": "1"}


def embedded(box, source, env=UNSAMPLED, **options):
    source = "import json, os, memtally\nmemtally.start()\n" + textwrap.dedent(source)
    return box.python(source, watched=False, env=env, **options)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_load_that_was_not_sampled_is_named_after_a_kill(box):
    assert box.execute(OBSERVED, "die", env=UNSAMPLED).returncode == -9
    (process,) = box.report()["processes"]
    assert process["open_spans"] == [
        {"kind": "phase", "name": "startup"},
        {"kind": "compile", "name": "resnet50"},
    ]
    assert process["events"] == []
    assert "died compiling resnet50" in box.memtally("report").stdout


def test_a_finished_load_has_its_peak(box):
    box.execute(OBSERVED, "finish", env=SAMPLED)
    (process,) = box.report()["processes"]
    (model,) = process["models"]
    wanted = {"compiles": 1, "executions": 3, "failures": 0, "peak_bytes": 56 * MIB}
    assert wanted.items() <= model.items()
    compile, final = process["events"]
    assert compile["peak"]["array_bytes"] == 56 * MIB
    assert compile["after"]["array_bytes"] - compile["before"]["array_bytes"] == 8 * MIB
    assert (final["kind"], final["executions"]) == ("unload", 3)
    assert process["open_spans"] == []


def test_the_next_start_learns_how_the_last_one_ended(box):
    old = {**SAMPLED, "MEMTALLY_OBSERVER_RELEASE": "1.0", "MEMTALLY_OBSERVER_TAGS": "site=eu"}
    assert box.execute(OBSERVED, "die", env=old).stdout == ""
    (reported,) = box.report()["processes"][0]["events"]
    embedded(box, "assert memtally.previous_run() is None")

    final, ending = lines(box.execute(OBSERVED, "finish", env=UNSAMPLED).stdout)
    assert final == reported
    assert ending["end"] == {"how": "vanished", "oom": "unknown", "open_kind": "compile"}
    assert (ending["name"], ending["release"]) == ("resnet50", "1.0")
    assert (ending["tags"], ending["load_id"]) == ({"site": "eu"}, final["load_id"])

    (ending,) = lines(box.execute(OBSERVED, "finish", env=UNSAMPLED).stdout)
    assert ending["end"] == {"how": "exit", "oom": "no", "open_kind": None}


def test_the_static_library_works_alone_and_is_small(box):
    (box.folder / "empty.c").write_text("int main(void) { return 0; }")
    box.execute("cc", "-s", "empty.c", "-o", "empty", check=True)
    sources = (ROOT / "tests/programs/observed.c", BUILD / "lib/libmemtally.a")
    box.execute("cc", "-s", "-I", ROOT / "include", *sources, "-o", "app", check=True)
    sizes = [(box.folder / name).stat().st_size for name in ("app", "empty")]
    assert sizes[0] - sizes[1] < 100_000
    assert box.execute("./app", "die").returncode == -9
    assert box.report()["processes"][0]["open_spans"][-1]["name"] == "resnet50"

    # Beside the preloaded copy, it writes the same record.
    box.run("./app", "finish", check=True)
    (process,) = box.report()["processes"]
    assert process["models"][0]["executions"] == 3


def test_an_exception_fails_the_span_and_goes_on_unchanged(box):
    embedded(
        box,
        r"""
        class Unprintable(Exception):
            def __str__(self):
                raise TypeError

        message = 'a "quote", \\, \n, \x1b[2J, \u2028, \udcff and ' + "é" * 300
        for error in (ValueError(message), Unprintable()):
            try:
                with memtally.span("naïve\t"):
                    raise error
            except Exception as caught:
                assert caught is error and caught.__context__ is None
        assert memtally.write_events("events.jsonl") == 2
        assert memtally.write_events("events.jsonl") == 0
        """,
    )
    path = box.folder / "events.jsonl"
    first, second = lines(path.read_text())
    assert (first["name"], first["success"], first["reason"]) == ("naïve\t", False, "failure")
    assert first["error_type"] == "ValueError"
    assert first["error_message"].startswith('a "quote", \\, \n, \x1b[2J, \u2028, \\udcff and é')
    assert first["error_message"].endswith("éé")
    assert (second["error_type"], second["error_message"]) == ("Unprintable", None)
    assert path.stat().st_mode & 0o077 == 0


def test_names_stay_text_in_the_report(box):
    embedded(box, r"with memtally.Model('\x1b[2J%s').execute(): os.kill(os.getpid(), 9)", status=-9)
    text = box.memtally("report").stdout
    assert r"died executing \x1b[2J%s (execution 1)" in text
    assert "\x1b" not in text


def test_a_failed_write_loses_nothing(box):
    embedded(
        box,
        """
        with memtally.Model("net").compile():
            pass
        try:
            memtally.write_events("/dev/full")
        except OSError as error:
            assert error.errno == 28
        assert [event["kind"] for event in memtally.take_events()] == ["compile", "unload"]
        """,
        env=SAMPLED,
    )


def test_durations_are_right(box):
    embedded(
        box,
        """
        import time
        for seconds in (0.0002, 0.002, 0.03) * 5:
            outer = time.monotonic_ns()
            with memtally.span("nap"):
                time.sleep(seconds)
            outer = time.monotonic_ns() - outer
            (event,) = memtally.take_events()
            assert seconds * 1e9 - 5e5 <= event["duration_ns"] <= outer + 5e5
            assert abs(event["time_us"] / 1e6 - time.time()) < 60
        """,
        env={**SAMPLED, "MEMTALLY_OBSERVER_SAMPLE_EXECUTIONS": "1"},
    )


def test_an_address_space_limit_gives_pressure_events(box):
    embedded(
        box,
        """
        import mmap, resource, time
        used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + 500_000_000, resource.RLIM_INFINITY))
        limit = memtally.memory_limit()
        assert (limit.kind, limit.limit_bytes) == ("address_space", used + 500_000_000)
        assert 490e6 < memtally.remaining_memory() <= 500e6
        model = memtally.Model("net")
        with model.compile():
            pass
        with model.execute():
            kept = mmap.mmap(-1, 200_000_000)
            time.sleep(0.02)
        (event,) = memtally.take_events()
        assert (event["kind"], event["reason"]) == ("execute", "pressure")
        assert event["before"]["remaining_bytes"] > 490e6
        assert 290e6 < event["after"]["remaining_bytes"] <= 300e6
        """,
        env={"MEMTALLY_OBSERVER_SAMPLE_LOADS": "0"},
    )


def test_a_forked_worker_has_its_own_load_of_an_inherited_model(box):
    embedded(
        box,
        """
        model = memtally.Model("net")
        with model.compile():
            pass
        with memtally.span("serving") as serving:
            child = os.fork()
        if not child:
            assert serving.peak_bytes is None
            with model.execute():
                os.kill(os.getpid(), 9)
        assert os.wait()[1] == 9
        """,
        env=SAMPLED,
    )
    parent, child = box.report()["processes"]
    counts = [(p["models"][0]["compiles"], p["models"][0]["executions"]) for p in (parent, child)]
    assert counts == [(1, 0), (0, 1)]
    assert (parent["open_spans"], child["open_spans"]) == ([], [{"kind": "execute", "name": "net"}])
    assert parent["events"][-1]["load_id"] != child["events"][-1]["load_id"]


def test_python_callbacks(box):
    result = embedded(
        box,
        """
        heard = []
        def on_exit(event):
            with memtally.span("inside a callback"):
                heard.append((event["success"], event["should_log"], event["reason"]))
            raise KeyError("from the callback")
        memtally.configure(pressure_bytes="1GiB", tags={"shard": 3})
        def on_enter(event):
            heard.append(event["tags"])
        memtally.set_observer(enter=on_enter, exit=on_exit, remaining_memory=lambda: 5)
        with memtally.Model("net").execute():
            pass
        memtally.set_observer()
        with memtally.span("unheard"):
            pass
        assert heard == [{"shard": "3"}, (True, True, "pressure")], heard
        """,
    )
    assert "from the callback" in result.stderr


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("MEMTALLY_OBSERVER_SAMPEL_LOADS", "10", "is not one of the settings: sample_loads"),
        ("MEMTALLY_OBSERVER_SAMPLE_LOADS", "0.001", "must be N for one load in N"),
    ],
)
def test_a_bad_variable_is_named_and_ignored(box, variable, value, words):
    result = embedded(box, "with memtally.span('fine'): pass", env={variable: value})
    assert result.stderr.count(f"{variable} {words}") == 1
    (gap,) = box.report()["gaps"]
    assert variable in gap


def test_a_process_with_no_span_still_ends_with_its_release(box):
    source = """
        import os, sys
        if len(sys.argv) == 1:
            kept = bytearray(1 << 20)
            os.kill(os.getpid(), 9)
        import memtally
        print(memtally.previous_run()["release"])
        """
    box.python(source, status=-9, env={"MEMTALLY_OBSERVER_RELEASE": "1.2"})
    assert box.run(sys.executable, "program.py", "again").stdout == "1.2\n"


def test_a_stored_record_of_the_first_version_still_reads(box):
    path = box.folder / "old.record"
    path.write_bytes(gzip.decompress((ROOT / "tests/data/observer-1.record.gz").read_bytes()))
    (process,) = box.report(path)["processes"]
    assert [span["name"] for span in process["open_spans"]] == ["serving", "kept"]
    counts = [(m["name"], m["compiles"], m["executions"], m["failures"]) for m in process["models"]]
    assert counts == [("gone", 1, 0, 0), ("kept", 0, 2, 1)]
    assert [(e["kind"], e["error_message"], e["release"]) for e in process["events"]] == [
        ("compile", None, "1.0"),
        ("unload", None, "1.0"),
        ("execute", "bad input", "1.0"),
        ("unload", None, "1.0"),
    ]


def test_a_steady_reading_is_dropped_once_memory_grows_or_is_limited(box):
    box.python(
        """
        import memtally, resource, time
        seen = []
        memtally.set_observer(exit=seen.append)

        def read():
            time.sleep(0.02)
            with memtally.span("routine"):
                pass
            return seen[-1]["before"]

        first = [read() for _ in range(3)][-1]
        kept = b"x" * (32 << 20)
        assert read()["resident_bytes"] - first["resident_bytes"] > 31 << 20
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (100 << 20),) * 2)
        assert read()["remaining_bytes"] <= 100 << 20
        """
    )


def test_a_write_that_would_raise_a_signal_only_fails(box):
    embedded(
        box,
        """
        import contextlib, errno, pytest, resource, signal
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        with contextlib.suppress(ValueError), memtally.span("step"):
            raise ValueError
        reader, writer = os.pipe()
        os.close(reader)
        with pytest.raises(BrokenPipeError):
            memtally._memtally.write_events(writer)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        with pytest.raises(OSError) as caught:
            memtally.write_events("events.jsonl")
        assert caught.value.errno == errno.EFBIG
        assert len(memtally.take_events()) == 1
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
        with pytest.raises(TypeError, match="as a string"):
            memtally.configure(release=1.10)
        """,
    )
