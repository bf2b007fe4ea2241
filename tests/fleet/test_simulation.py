"""A simulated fleet with a known OOM rate and one bad release, through the real observer."""

import contextlib
import itertools
import re
import shutil
import sqlite3
import subprocess
import threading
from collections import Counter, defaultdict

import pytest
from fleet_support import ask, relay, serving, ship, shipping, simulate, stored
from watch_support import eventually

RELEASES = ["1.8", "1.9", "1.10", "1.11"]
MODELS = ["ranker", "detector"]
USUAL_CHANCE, BAD_CHANCE = 0.001, 0.003


@pytest.fixture(scope="module")
def fleet(module_box):
    """The uploads, what truly happened, and the answer when nothing goes wrong in shipping."""
    uploads = module_box.folder / "uploads"
    uploads.mkdir()
    truth = defaultdict(Counter)
    cohorts = itertools.product(MODELS, RELEASES, ["small", "large"])
    for seed, (model, release, device_class) in enumerate(cohorts):
        chance = BAD_CHANCE if (model, release) == ("ranker", "1.10") else USUAL_CHANCE
        settings = {"release": release, "device_class": device_class}
        settings |= {"sample_loads": 10, "sample_executions": 10}
        path = uploads / f"{device_class}.jsonl"
        truth[model, release].update(
            simulate(module_box, path, model, 4000, chance, seed, **settings)
        )
    ship(module_box, uploads)
    answer = ask(module_box)
    assert answer["events"] == sum(path.read_text().count("\n") for path in uploads.iterdir())
    assert answer["events"] > 82_000, "the kills need three batches"
    yield uploads, truth, answer
    shutil.rmtree(module_box.folder)


def test_the_rates_are_the_true_ones(fleet):
    _, truth, answer = fleet
    covered = []
    for row in [row for model in answer["models"] for row in model["by_release"]]:
        true = truth.pop((row["model"], row["release"]))
        assert row["execution"]["failures"] == true["execution_failures"]
        for unit, total in ("execution", "executions"), ("load", "loads"), ("compile", "loads"):
            assert row[unit]["ooms"] == true[f"{unit}_ooms"]
            rate, true_rate = row[unit]["oom_rate"], true[f"{unit}_ooms"] / true[total]
            assert rate["estimate"] == pytest.approx(true_rate, rel=0.12)
            covered.append(rate["low"] <= true_rate <= rate["high"])
        assert row["execution"]["oom_rate"]["high"] < 1.35 * row["execution"]["oom_rate"]["low"]
    assert not truth and covered.count(False) <= 2


def test_the_bad_release_and_no_other_is_blamed(fleet):
    (regression,) = fleet[2]["regressions"]
    assert regression == regression | {
        "model": "ranker",
        "release": "1.10",
        "per": "execution",
        "of": "ooms",
        "compared_with": ["1.8", "1.9"],
        "device_classes": ["large", "small"],
        "improved_in": "1.11",
    }
    assert regression["before"]["low"] < USUAL_CHANCE < regression["before"]["high"]
    assert regression["after"]["low"] < BAD_CHANCE < regression["after"]["high"]


def test_percentiles_are_not_dragged_down_by_the_always_logged_pressure(fleet):
    """One device in 20 has 128 MiB left, and one execution in 20 takes 256 MiB."""
    executions = fleet[2]["models"][0]["execution"]
    assert executions["peak_bytes"] == {
        "p50": 64 << 20,
        "p90": 64 << 20,
        "p99": 256 << 20,
        "max": 256 << 20,
    }
    assert executions["remaining_bytes"] == {
        "p50": 2 << 30,
        "p10": 2 << 30,
        "p1": 128 << 20,
        "min": 128 << 20,
    }


def test_clickhouse_after_a_shard_and_the_shipper_are_killed_in_mid_send(
    box, fleet, shards, database
):
    uploads, _, answer = fleet
    inserts = itertools.count(1)
    shard_killed = threading.Event()

    def kill_shard():
        shards[0].kill()
        shard_killed.set()

    def pass_on(request):
        number = next(inserts) if re.match(rb"INSERT INTO \S+events ", request.body) else 0
        reply = relay(request, shards[0].address, kill_shard if number == 1 else lambda: None)
        if number == 3:  # The shard has the second batch, and the shipper never hears so.
            shipper.kill()
            shipper.wait()
        return reply

    with serving(pass_on) as front:
        address = f"clickhouse://{front.address},{shards[1].address}/{database}"
        with shipping(box, "--to", address, uploads) as shipper:
            shard_killed.wait()
            warning = shipper.stderr.readline()
            shards[0].start()
            assert "trying again" in warning
            assert shipper.wait() == -9
        assert 40_000 < ask(box, "--from", address)["events"] < answer["events"]
        rest = int(ship(box, "--to", address, uploads).stdout.split()[1])
        assert rest == pytest.approx(answer["events"] - 40_000, abs=2)
        assert ask(box, "--from", address) == answer
    for shard in shards:
        assert int(shard.query(f"SELECT count() FROM {database}.events")) > answer["events"] / 3


def test_sqlite_after_the_shipper_is_killed_in_mid_commit(box, fleet):
    uploads, _, answer = fleet
    events = [line for path in uploads.iterdir() for line in path.read_text().splitlines(True)]
    ship(box)
    with shipping(box, "-", stdin=subprocess.PIPE) as shipper:
        print(*events[:42_000], sep="", file=shipper.stdin, flush=True)
        eventually(lambda: stored(box, "SELECT 1 FROM events LIMIT 1"))
        with contextlib.closing(sqlite3.connect(box.runs / "fleet.db")) as reader:
            reader.executescript("BEGIN; SELECT * FROM layout")  # This holds up the next commit.
            print(*events[42_000:82_000], sep="", file=shipper.stdin, flush=True)
            eventually((box.runs / "fleet.db-journal").exists)
            shipper.kill()
            shipper.wait()
    assert ask(box)["events"] == 40_000
    ship(box, uploads)
    assert ask(box) == answer


def test_the_default_sampling_gives_an_interval_that_holds_the_truth(box):
    path = box.folder / "upload.jsonl"
    true = simulate(box, path, "ranker", 30_000, 0.001, seed=1, most_executions=20)
    ship(box, path)
    rate = ask(box)["models"][0]["execution"]["oom_rate"]
    assert (
        rate["low"] < true["execution_ooms"] / true["executions"] < rate["high"] < 3 * rate["low"]
    )


def test_among_equal_releases_none_is_blamed_and_the_intervals_hold(box):
    path = box.folder / "upload.jsonl"
    for release in range(60):
        simulate(box, path, "ranker", 300, 0.001, seed=release, release=release, sample_loads=20)
    ship(box, path)
    answer = ask(box)
    rates = [row["execution"]["oom_rate"] for row in answer["models"][0]["by_release"]]
    assert sum(rate["low"] < 0.001 < rate["high"] for rate in rates) >= 54
    assert answer["regressions"] == []
