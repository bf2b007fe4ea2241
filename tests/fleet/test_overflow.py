"""More events than a queue holds: the rates stay right, or the answer says what is missing."""

import textwrap

import pytest
from fleet_support import ask, ship
from harness import MEMTALLY

SETTINGS = {"MEMTALLY_OBSERVER_SAMPLE_LOADS": "1", "MEMTALLY_OBSERVER_PRESSURE_BYTES": "0"}
NO_MERGING = {"MEMTALLY_OBSERVER_MERGE_MS": "0"}
PRELUDE = """
import contextlib, memtally, os, subprocess
memtally.start()
model = memtally.Model("ranker")
def execute(times, error=None):
    for number in range(times):
        with contextlib.suppress(Exception), model.execute():
            if error:
                raise error(f"{number} bytes")
"""


def serve(box, source, settings=None, **options):
    environment = SETTINGS | (settings or {})
    return box.python(PRELUDE + textwrap.dedent(source), watched=False, env=environment, **options)


def executions(answer):
    (model,) = answer["models"]
    return [model["execution"][figure] for figure in ("total", "failures", "ooms")]


def test_shipped_failures_make_room_for_later_events(box):
    source = f"""
        for _ in range(6):
            execute(100, MemoryError)
            subprocess.run(["{MEMTALLY}", "ship"], check=True)
        execute(99_400)
        model.close()
        assert memtally.lost_events() == 0
    """
    serve(box, source, NO_MERGING)
    ship(box)
    answer = ask(box)
    assert (executions(answer), answer["gaps"]) == ([100_000, 600, 600], [])

    # A store that comes later has missed some, and is told so.
    ship(box, "--to", "late.db")
    assert ask(box, "--from", "late.db")["gaps"][0].endswith(f": {600 + 199 + 1 - 512}.")


def test_a_storm_of_failures_is_counted_whole(box):
    source = """
        for _ in range(10):
            execute(200, MemoryError)
            execute(100, ValueError)
            execute(700)
        model.close()
        memtally.write_events("events.jsonl")
    """
    serve(box, source)
    ship(box, "events.jsonl")
    answer = ask(box)
    assert (executions(answer), answer["gaps"]) == ([10_000, 3000, 2000], [])


@pytest.mark.parametrize("way", ["run", "upload", "next start"])
def test_no_filter_hides_that_events_were_lost(box, store, way):
    write = 'memtally.write_events("events.jsonl")\n'
    settings = NO_MERGING | {"MEMTALLY_OBSERVER_SAMPLE_LOADS": "0"}
    serve(box, "execute(600, MemoryError)\n" + write * (way == "upload"), settings)
    if way == "next start":
        serve(box, "memtally.previous_run()\n" + write, settings)
    ship(box, "--to", store, box.runs if way == "run" else "events.jsonl")
    for choice in (), ("--model", "ranker"):
        answer = ask(box, "--from", store, *choice)
        # At the next start, the ending and the news of the loss need room too.
        lost = 600 - 512 + 2 * (way == "next start")
        assert answer["gaps"][0].endswith(f"overflowed a queue before they were collected: {lost}.")


def test_the_next_start_collects_every_instance_and_worker_once(box):
    die = """
        execute(2, MemoryError)
        if not os.fork():
            execute(1, MemoryError)
            with model.execute():
                os.kill(os.getpid(), 9)
        os.wait()
        if not os.fork():
            execute(5)
            os._exit(0)
        os.wait()
        os.kill(os.getpid(), 9)
    """
    for _ in range(3):
        serve(box, die, status=-9)
    collect = "memtally.previous_run()\nprint(memtally.write_events('events.jsonl'))"
    serve(box, collect)
    ship(box, "events.jsonl")
    answer = ask(box)
    assert executions(answer) == [3 * (2 + 2 + 5), 3 * (2 + 2), 3 * (2 + 1)]
    assert sum(death["count"] for death in answer["deaths"]) == 6
    # Only the collector's own ending and final count are new.
    assert serve(box, collect).stdout == "2\n"


def test_distinct_failures_are_not_held_back_from_a_shipper(box):
    source = f"""
        for batch in "abc":
            for number in range(400):
                execute(1, type(batch + chr(0x4E00 + number), (Exception,), {{}}))
            subprocess.run(["{MEMTALLY}", "ship"], check=True)
    """
    serve(box, source)
    ship(box)
    answer = ask(box)
    assert (executions(answer), answer["gaps"]) == ([1200, 1200, 0], [])


def test_dropped_copies_of_an_earlier_runs_events_are_not_missed(box):
    for _ in range(3):
        source = "memtally.previous_run()\nexecute(400, MemoryError)\nos.kill(os.getpid(), 9)"
        serve(box, source, NO_MERGING, status=-9)
    ship(box)
    answer = ask(box)
    assert (executions(answer), answer["gaps"]) == ([1200, 1200, 1200], [])
