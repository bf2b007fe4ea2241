"""Events, stores and loopback servers for the tests of `ship` and `fleet`."""

import contextlib
import gzip
import http.client
import json
import socket
import sqlite3
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import MEMTALLY, PROGRAMS, ROOT
from report_support import record

sys.path.append(str(ROOT / "bench"))

START_US = 1_767_225_600_000_000  # 2026-01-01
DAY_US = 86_400_000_000
AWKWARD = "x'); DROP TABLE events; -- \\ `\"%s ? {a:String} \x1b[31m é</script>"


def event(number, **fields):
    """A sampled execution, in a process and load of its own."""
    return {
        "schema": 1,
        "id": f"{number:016x}{1:016x}",
        "time_us": START_US,
        "kind": "execute",
        "name": "ranker",
        "reason": "sampled",
        "weight": 1,
        "success": True,
        **fields,
    }


def cohort(first, ooms, executions=10_000, **labels):
    """A load that was logged whole, and some OOMs in other loads."""
    final = {"kind": "unload", "reason": "final_count", "load_weight": 1, "executions": executions}
    failure = {"reason": "failure", "success": False, "error_type": "MemoryError"}
    return [event(first + n, **(failure if n else final), **labels) for n in range(ooms + 1)]


def die_holding(box, line, shape):
    source = f"""
        track(1, 64 * MIB, dtype="float32", shape={shape}, stack=[("/app/train.py", {line})])
        track(2, MIB, dtype="int64", shape=[8], stack=[("/app/data.py", 5)])
        fail(1 << 40)
        os._exit(1)
        """
    before = set(box.runs.glob("2*"))
    record(box, source, watched=True, status=1)
    (run,) = set(box.runs.glob("2*")) - before
    return run.name


def lines(events):
    return "".join(json.dumps(one) + "\n" for one in events)


def upload(box, events, name="upload.jsonl"):
    path = box.folder / name
    path.write_text(lines(events))
    return path


def simulate(box, path, model, loads, oom_chance, seed, most_executions=200, **settings):
    """Plays devices through the real observer, adds their events to a file, and gives the truth."""
    with path.open("a") as events:
        result = box.execute(
            *(
                PROGRAMS / "fleet_devices",
                model,
                loads,
                most_executions,
                oom_chance,
                0.002,
                64,
                seed,
            ),
            env={f"MEMTALLY_OBSERVER_{key.upper()}": str(value) for key, value in settings.items()},
            capture_output=False,
            stdout=events,
            stderr=subprocess.PIPE,
            check=True,
        )
    return json.loads(result.stderr)


def ship(box, *arguments, status=0, **options):
    result = box.memtally("ship", *arguments, **options)
    assert result.returncode == status, result.stderr
    return result


def ask(box, *arguments):
    result = box.memtally("fleet", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@contextlib.contextmanager
def shipping(box, *arguments, **options):
    """A shipper in the background."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    with subprocess.Popen(
        [MEMTALLY, "ship", *arguments], env=box.environment, cwd=box.folder, text=True, **options
    ) as shipper:
        try:
            yield shipper
        finally:
            shipper.kill()


def stored(box, sql="SELECT * FROM events", path=None):
    """Rows of a SQLite store, by default the one in the folder of runs."""
    with contextlib.closing(sqlite3.connect(path or box.runs / "fleet.db", timeout=60)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(sql)]


@dataclass
class Request:
    path: str
    headers: http.client.HTTPMessage
    raw: bytes

    @property
    def body(self):
        is_packed = self.headers["Content-Encoding"] == "gzip"
        return gzip.decompress(self.raw) if is_packed else self.raw


@contextlib.contextmanager
def serving(answer, tls=None):
    """`answer(request)` gives a status, a body and perhaps headers, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            raw = self.rfile.read(int(self.headers["Content-Length"]))
            server.requests.append(request := Request(self.path, self.headers, raw))
            if reply := answer(request):
                status, body, *headers = reply
                self.send_response(status)
                for name, value in [("Content-Length", len(body)), *headers]:
                    self.send_header(name, value)
                with contextlib.suppress(OSError):
                    self.end_headers()
                    self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests = []
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def relay(request, address, halfway=lambda: None):
    """Passes a request on, calling `halfway` in the middle of its body."""

    def halves():
        yield request.raw[: len(request.raw) // 2]
        halfway()
        yield request.raw[len(request.raw) // 2 :]

    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        with contextlib.suppress(OSError):
            connection.request("POST", request.path, halves(), dict(request.headers))
            reply = connection.getresponse()
            return reply.status, reply.read()


@contextlib.contextmanager
def closed_port():
    """An address of ours at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
