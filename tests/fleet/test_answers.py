"""What `fleet` says of small fleets whose answers are known. Each store must give the same."""

import gzip
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from chdb import session
from fleet_support import (
    AWKWARD,
    DAY_US,
    START_US,
    ask,
    cohort,
    die_holding,
    event,
    serving,
    ship,
    simulate,
    stored,
    upload,
)
from harness import MIB, ROOT
from report_support import unwrapped


def answer_to(box, store, events, *arguments):
    ship(box, "--to", store, upload(box, events))
    return ask(box, "--from", store, *arguments)


def test_failures_count_once_and_samples_by_their_weight(box, store):
    final = {"kind": "unload", "reason": "final_count", "weight": 1000, "load_weight": 1000}
    failure = {"reason": "failure", "success": False}
    events = [event(n, **final, executions=200) for n in range(1, 101)]
    events += [event(n, **failure, error_message="CUDA out of memory") for n in range(101, 141)]
    events += [event(n, **failure, error_type="ValueError") for n in range(141, 161)]
    (model,) = answer_to(box, store, events * 2)["models"]
    executions = model["execution"]
    assert [executions[key] for key in ("total", "ooms", "failures")] == [20_000_000, 40, 60]
    assert executions["oom_rate"]["estimate"] == 2e-6
    # 40 OOMs and 100 loads are as uncertain as a count of 28.6.
    assert executions["oom_rate"]["low"] == pytest.approx(1.39e-6, rel=0.01)
    assert executions["oom_rate"]["high"] == pytest.approx(2.88e-6, rel=0.01)
    assert (model["load"]["total"], model["load"]["oom_rate"]["estimate"]) == (100_000, 4e-4)


def test_with_no_sampled_load_a_rate_is_unknown(box, store):
    answer = answer_to(box, store, cohort(1, 3)[1:])
    executions = answer["models"][0]["execution"]
    assert (executions["total"], executions["ooms"], executions["oom_rate"]) == (None, 3, None)
    assert not answer["complete"] and "none of their loads was sampled" in answer["gaps"][0]


def test_percentiles_are_within_one_percent(box, store):
    draw = random.Random(1)
    peaks = [int(draw.lognormvariate(18, 2)) for _ in range(1000)]
    events = [event(n, peak={"array_bytes": peak}) for n, peak in enumerate(peaks, 1)]
    executions = answer_to(box, store, events)["models"][0]["execution"]
    peaks.sort()
    expected = {"p50": peaks[499], "p90": peaks[899], "p99": peaks[989], "max": peaks[-1]}
    assert executions["peak_bytes"] == pytest.approx(expected, rel=0.01)
    assert executions["remaining_bytes"] is None


def test_filters(box, store):
    events = cohort(
        100, 1, name="a", release="1", device_class="x", tags={"zone": "eu", "ring": "0"}
    )
    events += cohort(200, 2, name="a", release="2", tags={"zone": "eu2"}, time_us=START_US + DAY_US)
    events += cohort(
        300, 4, name="b", release="2", tags={"zone": "eu"}, time_us=START_US + 2 * DAY_US
    )
    ship(box, "--to", store, upload(box, events))
    for arguments, ooms in {
        "": 7,
        "--model a": 3,
        "--model a --model b": 7,
        "--model c": 0,
        "--release 2": 6,
        "--release 2 --model a": 2,
        "--device-class x": 1,
        "--tag zone=eu": 5,
        "--tag zone=eu --tag ring=0": 1,
        "--since 2026-01-02": 6,
        "--until 2026-01-02": 1,
        "--since 2026-01-02T01:00+01:00 --until 2026-01-02T00:01": 2,
        "--since 5000w": 7,
        "--since 1h": 0,
    }.items():
        models = ask(box, "--from", store, *arguments.split())["models"]
        assert sum(model["execution"]["ooms"] for model in models) == ooms, arguments


def test_a_period_has_only_its_own_executions(box, store):
    load = {"load_id": "0" * 15 + "7", "load_weight": 10, "weight": 10}
    events = [
        event(
            1, **load, id=f"{1:016x}{day:016x}", time_us=START_US + day * DAY_US, executions=count
        )
        for day, count in enumerate([500, 2000, 2500])
    ]
    answer = answer_to(box, store, events, "--since", "2026-01-02", "--until", "2026-01-03")
    assert answer["models"][0]["execution"]["total"] == 15_000


def test_a_load_counts_once_with_or_without_its_final_count(box, store):
    def logged(load, number, executions, **fields):
        names = {"id": f"{load:016x}{number:016x}", "load_id": f"{load:016x}"}
        return event(load, **names, load_weight=10, executions=executions, **fields)

    events = [logged(load, n, 500 * n) for load in (1, 2) for n in (1, 2)]
    events += [logged(1, 3, 1200, kind="unload", reason="final_count")]
    ship(box, "--to", store, upload(box, events, "copy.jsonl"))
    for period in [], ["--since", "2025-01-01"]:
        (model,) = answer_to(box, store, events, *period)["models"]
        assert (model["load"]["total"], model["execution"]["total"]) == (20, 22_000)


def test_extreme_figures_give_one_answer(box, cluster):
    draw = random.Random(1)

    def extreme():
        return draw.choice([0, 1, 2, 127, 128, 1 << 31, 1 << 62, (1 << 63) - 1])

    events = [
        event(
            draw.getrandbits(64),
            **{
                key: extreme()
                for key in ("time_us", "weight", "count", "load_weight", "executions")
            },
            kind=draw.choice(["compile", "execute", "unload", "end", "phase"]),
            name=str(number % 100),
            release=str(number % 3),
            success=draw.random() < 0.5,
            error_type="MemoryError",
            peak={"array_bytes": extreme()},
            before={"remaining_bytes": extreme(), "resident_bytes": extreme()},
        )
        for number in range(600)
    ]
    answer = answer_to(box, "store.db", events)
    assert answer["events"] == 600 and answer_to(box, cluster, events) == answer
    for model in answer["models"]:
        rate = model["execution"]["oom_rate"]
        assert not rate or 0 <= rate["low"] <= rate["estimate"] <= rate["high"] <= 1


def test_shippers_may_start_together_on_a_new_store(box, store):
    paths = [
        upload(box, [event(n) for n in range(at, at + 100)], f"{at}.jsonl") for at in range(1, 5)
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: ship(box, "--to", store, path), paths))
    assert ask(box, "--from", store)["events"] == 103


def test_users_text_stays_text(box, store):
    labels = {"name": AWKWARD, "release": AWKWARD, "device_class": AWKWARD, "tags": {"t": AWKWARD}}
    filters = ["--model", AWKWARD, "--release", AWKWARD, "--device-class", AWKWARD]
    events = cohort(100, 2, **labels) + cohort(200, 1)
    (model,) = answer_to(box, store, events, *filters, "--tag", f"t={AWKWARD}")["models"]
    assert (model["model"], model["execution"]["ooms"]) == (AWKWARD, 2)
    assert ask(box, "--from", store, "--model", "' OR 1 --")["events"] == 0
    text = box.memtally("fleet", "--from", store).stdout
    assert "DROP TABLE" in text and "\x1b" not in text


def test_a_release_is_not_blamed_for_reaching_smaller_devices(box):
    events = cohort(1000, 10, 10**5, release="1", device_class="large")
    events += cohort(2000, 20, 10**3, release="1", device_class="small")
    events += cohort(3000, 1, 10**4, release="2", device_class="large")
    events += cohort(4000, 200, 10**4, release="2", device_class="small")
    assert answer_to(box, "store.db", events)["regressions"] == []


@pytest.mark.parametrize("names", [("1.9", "1.10"), ("v2.0-rc1", "v2.0"), ("f00ba47", "1ce0ff1")])
def test_releases_go_by_version_or_else_by_first_sight(box, names):
    later = START_US + (1 if names[0] == "f00ba47" else -1)
    events = cohort(1000, 10, release=names[0]) + cohort(2000, 80, release=names[1], time_us=later)
    events += cohort(3000, 0, name="other", release="dev")
    (regression,) = answer_to(box, "store.db", events)["regressions"]
    assert (regression["release"], regression["ratio"]) == (names[1], 8)
    text = unwrapped(box.memtally("fleet", "--from", "store.db").stdout)
    assert f"Release {names[1]} made ranker worse: 0.80% (0.64-1.0) of executions" in text


def test_deaths_are_grouped_by_line_and_shape(box, store):
    runs = [die_holding(box, *site) for site in [(23, [4, 9]), (23, [4, 9]), (23, [5]), (40, [5])]]
    box.run("true")
    ship(box, "--to", store)
    answer = ask(box, "--from", store)
    first, *others = answer["deaths"]
    wanted = {"count": 2, "ooms": 2, "file": "/app/train.py", "line": 23, "shape": [4, 9]}
    assert first == first | wanted
    assert first["example"]["run"] == runs[1]
    assert [group["bytes"] for group in first["example"]["groups"]] == [64 * MIB, MIB]
    assert sorted((death["line"], death["example"]["run"]) for death in others) == [
        (23, runs[2]),
        (40, runs[3]),
    ]
    assert (answer["runs"]["run"]["total"], answer["runs"]["run"]["ooms"]) == (5, 4)
    text = unwrapped(box.memtally("fleet", "--from", store, "--top", "1").stdout)
    assert f"2 (2 OOM): /app/train.py:23, float32 [4, 9] for example run {runs[1]}" in text
    assert "More kinds of death: 2" in text


@pytest.fixture
def current_engine(tmp_path):
    """Today's ClickHouse, behind as much of its HTTP interface as memtally uses."""
    engine = session.Session(str(tmp_path / "chdb"))

    def answer(request):
        sql, is_insert, rows = request.body.partition(b" FORMAT RowBinary\n")
        if is_insert:
            (tmp_path / "rows").write_bytes(rows)
            sql += f" FROM INFILE '{tmp_path}/rows' FORMAT RowBinary".encode()
        try:
            return 200, engine.query(sql.decode(), "RowBinary").bytes()
        except RuntimeError as error:
            return 400, re.sub("^.*?(?=Code: )", "", str(error), count=1).encode()

    with serving(answer) as server:
        yield f"clickhouse://{server.address}"
    engine.close()


def test_all_engines_agree(box, cluster, current_engine):
    path = upload(box, cohort(100, 2, name=AWKWARD, tags={"zone": AWKWARD}))
    for seed, chance in enumerate([0.001, 0.01]):
        settings = {"release": seed, "sample_loads": 3, "sample_executions": 20, "tags": "zone=eu"}
        simulate(box, path, "ranker", 300, chance, seed, **settings)
    die_holding(box, 23, [4, 9])
    copy = shutil.copy(path, box.folder / "copy.jsonl")
    stores = ["store.db", cluster, current_engine]
    for store in stores:
        ship(box, "--to", store, path, box.runs)
        ship(box, "--to", store, copy)
    for filters in [
        [],
        ["--since", "2026-01-02", "--until", "2200-01-01", "--tag", "zone=eu", "--release", "1"],
        ["--model", AWKWARD, "--tag", f"zone={AWKWARD}"],
    ]:
        first, *others = [ask(box, "--from", store, *filters) for store in stores]
        assert first["models"] and others == [first, first]
        assert filters or (first["deaths"] and first["regressions"])


def test_a_format_1_database_still_opens_and_takes_more(box):
    path = box.folder / "old.db"
    path.write_bytes(gzip.decompress((ROOT / "tests/data/format-1.fleet.db.gz").read_bytes()))
    answer = ask(box, "--from", path)
    assert answer["events"] == len(stored(box, path=path)) == 96
    (model,) = answer["models"]
    assert [row["execution"]["oom_rate"]["estimate"] for row in model["by_release"]] == [
        0.001,
        0.008,
    ]
    assert model["execution"]["peak_bytes"]["p50"] == 64 * MIB
    assert [regression["release"] for regression in answer["regressions"]] == ["1.10"]
    (death,) = answer["deaths"]
    assert (death["file"], death["line"], death["shape"]) == ("/app/train.py", 23, [4, 9])

    # Keys must be made as they were then, or old and new events would fall into separate groups.
    die_holding(box, 23, [4, 9])
    events = cohort(1000, 11, release="1.9", device_class="small")
    ship(box, "--to", path, upload(box, events), box.runs)
    assert len(stored(box, "SELECT * FROM cohorts WHERE name = 'ranker'", path)) == 2
    answer = ask(box, "--from", path)
    assert (answer["events"], [death["count"] for death in answer["deaths"]]) == (98, [2])


@pytest.mark.parametrize(
    "arguments, status, cause",
    [
        ("", 1, "`memtally ship` makes it"),
        ("--from upload.jsonl", 1, "not a database"),
        ("--since yesterday", 2, "not an age such as 12h"),
        ("--since 2026-02-30", 2, "not an age such as 12h"),
        ("--since 1d --until 2d", 2, "--since must come before --until"),
        ("--tag zone", 2, "KEY=VALUE"),
    ],
)
def test_a_wrong_question_names_the_cause(box, arguments, status, cause):
    upload(box, [event(1)])
    result = box.memtally("fleet", *arguments.split())
    assert (result.returncode, result.stdout) == (status, "") and cause in result.stderr


def test_other_and_newer_databases_are_left_alone(box):
    stored(box, "CREATE TABLE notes (text)", box.folder / "notes.db")
    assert "not a fleet database" in ship(box, "--to", "notes.db", status=1).stderr
    ship(box)
    stored(box, "PRAGMA user_version = 2")
    assert "newer memtally" in ship(box, status=1).stderr


def test_only_errors_about_memory_are_ooms(box):
    errors = {
        ("RuntimeException", "bfc_arena.cc:376 void* BFCArena::AllocateRawInternal(size_t"): 1,
        ("XlaRuntimeError", "RESOURCE_EXHAUSTED: Error allocating device buffer"): 1,
        ("ResourceExhaustedError", None): 1,
        ("ResourceExhausted", "429 Quota exceeded for requests per minute"): 0,
        ("RpcError", "RESOURCE_EXHAUSTED: Received message larger than max"): 0,
        ("RuntimeError", "an illegal memory access was encountered"): 0,
    }
    events = [
        event(number, reason="failure", success=False, error_type=type, error_message=message)
        for number, (type, message) in enumerate(errors, 1)
    ]
    ship(box, upload(box, events))
    rows = stored(box, "SELECT oom FROM events ORDER BY process_id")
    assert [row["oom"] for row in rows] == list(errors.values())
