"""Shipping and asking, on SQLite and on two ClickHouse shards that share this machine."""

import json
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmark import (
    BUILD,
    Figure,
    median_of,
    milliseconds_and_mib,
    scratch_environment,
    spread,
)
from clickhouse_server import PASSWORD, Server, cluster

EVENTS = 1_000_000
CLICKHOUSE_MILLIONS = 20
MIX = "each process has a compile, 7 executions, an unload and an ending; 60 cohorts"


def template() -> str:
    """A line from the real observer, with % fields for what varies."""
    command = [str(BUILD / "programs" / "fleet_devices"), *"model 1 1 0 0 64 1".split()]
    settings = {"MEMTALLY_OBSERVER_SAMPLE_LOADS": "1", "MEMTALLY_OBSERVER_TAGS": "region=eu"}
    lines = subprocess.run(command, env=settings, capture_output=True, check=True).stdout
    event = json.loads(lines.splitlines()[0])
    for key in ("id", "kind", "name", "reason", "release", "device_class", "load_id"):
        event[key] = f"%({key})s"
    for key in ("time_us", "weight", "success", "error_type", "executions", "duration_ns"):
        event[key] = f"<%({key})s>"
    event["load_weight"] = 1000
    event["peak"]["array_bytes"] = "<%(peak)d>"
    for edge in ("before", "after"):
        event[edge].update(remaining_bytes="<%(left)d>", resident_bytes="<%(resident)d>")
    text = json.dumps(event, separators=(",", ":")).replace('"<', "").replace('>"', "")
    return text[:-1] + "%(end)s}\n"


def write_upload(path: Path) -> None:
    """Every process has a random id and a chosen load, which is the hard case for both stores."""
    line = template()
    draw = random.Random(1)
    steps = [("compile", "sampled", 1000), *[("execute", "sampled", 500_000)] * 7]
    steps += [("unload", "final_count", 1000), ("end", "ending", 1)]
    with path.open("w") as upload:
        for process in range(EVENTS // len(steps)):
            process_id = f"{draw.getrandbits(64):016x}"
            shared = {
                "name": f"model-{process % 4}",
                "release": f"1.{process % 5}",
                "device_class": f"class-{process % 3}",
                "load_id": f"{draw.getrandbits(64):016x}",
                "peak": int(draw.lognormvariate(18, 0.5)),
            }
            for at, (kind, reason, weight) in enumerate(steps):
                fails = kind in ("execute", "end") and draw.random() < 0.01
                verdict = "likely" if fails else "no"
                left = draw.getrandbits(20) << 12
                fields = {
                    "id": f"{process_id}{(at + 1) % len(steps):016x}",
                    "kind": kind,
                    "reason": "failure" if fails and kind != "end" else reason,
                    "weight": 1 if fails else weight,
                    "success": "false" if fails else "true",
                    "error_type": '"MemoryError"' if fails else "null",
                    "time_us": 1_800_000_000_000_000 + process * 10**6 + at * 10**4,
                    "executions": min(at, 8) * 500,
                    "duration_ns": draw.getrandbits(24),
                    "left": left,
                    "resident": (1 << 32) - left,
                    "end": f',"end":{{"how":"exit","oom":"{verdict}"}}' if kind == "end" else "",
                }
                upload.write(line % (shared | fields))


def shipping(
    store: str, addresses: list[str], upload: Path, environment: dict[str, str]
) -> Iterator[Figure]:
    runs = [
        milliseconds_and_mib(["ship", "--to", address, upload], environment)
        for address in addresses
    ]
    rates = sorted(1000 * EVENTS / taken for taken, _ in runs)
    what = f"`ship` of a million events to {store}"
    yield Figure(what, rates[1], "events/s", spread(rates), 200_000, at_least=True, note=MIX)
    yield median_of(f"Peak memory of {what}", [peak for _, peak in runs], "MiB", 100)


def asking(what: str, address: str, goal: float, environment: dict[str, str]) -> Figure:
    words = ["fleet", "--from", address]
    samples = [milliseconds_and_mib(words, environment)[0] / 1000 for _ in range(5)]
    return median_of(f"`fleet` over {what}", samples, "s", goal)


def multiply(servers: list[Server], database: str) -> None:
    """Copies the shipped million, under new ids, inside the engine."""
    names = [row.split("\t")[0] for row in servers[0].query(f"DESC {database}.events").split("\n")]
    for copy in range(1, CLICKHOUSE_MILLIONS):
        columns = ", ".join(
            f"bitXor({name}, {copy})" if name in ("process_id", "load_id") else f"`{name}`"
            for name in names
        )
        for server in servers:
            server.query(f"INSERT INTO {database}.events SELECT {columns} FROM first.events")
    while any(server.query("SELECT count() FROM system.merges") != "0" for server in servers):
        time.sleep(0.5)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch, scratch_environment() as environment:
        folder = Path(scratch)
        upload = folder / "upload.jsonl"
        write_upload(upload)
        files = [folder / f"fleet-{n}.db" for n in range(3)]
        yield from shipping("SQLite", [str(file) for file in files], upload, environment)
        yield asking("a million events in SQLite", str(files[0]), 1, environment)
        yield Figure("Disk for an event in SQLite", files[0].stat().st_size / EVENTS, "bytes", None)

        environment["MEMTALLY_CLICKHOUSE_PASSWORD"] = PASSWORD
        with cluster(folder) as servers:
            hosts = ",".join(server.address for server in servers)
            addresses = [f"clickhouse://{hosts}/{name}" for name in ("first", "second", "third")]
            yield from shipping("two ClickHouse shards", addresses, upload, environment)
            size = "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = 'first'"
            stored = sum(int(server.query(size)) for server in servers)
            yield Figure("Disk for an event in ClickHouse", stored / EVENTS, "bytes", None)
            multiply(servers, "third")
            what = f"{CLICKHOUSE_MILLIONS} million events in two ClickHouse shards"
            yield asking(what, addresses[2], 2, environment)
