"""Reading the JSON Lines that apps upload."""

import contextlib
import gzip
import json
import os
import pty
import random
import re
import subprocess
import time

import pytest
from fleet_support import ask, event, lines, ship, shipping, stored, upload
from harness import MEMTALLY, MIB
from watch_support import eventually

EVENTS = [
    event(n, name="modèle 😀", tags={"zone": "eu"}, peak={"array_bytes": n}) for n in (1, 2, 3)
]
CLEAN = lines(EVENTS).encode()
MARK = b"\xef\xbb\xbf"

VARIANTS = {
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "joined files with marks": MARK + CLEAN.replace(b"\n", b"\n" + MARK),
    "no last newline": CLEAN.strip(),
    "joined without newlines": CLEAN.replace(b"\n", b""),
    "blank lines and spaces": b"\n" + CLEAN.replace(b"\n", b" \t\n\n  "),
    "gzip in two members": gzip.compress(CLEAN[:100]) + gzip.compress(CLEAN[100:]),
    "raw utf-8, sorted keys": "\n".join(
        json.dumps(one, ensure_ascii=False, sort_keys=True) for one in EVENTS
    ).encode(),
    "whole reals": CLEAN.replace(b'"weight": 1', b'"weight": 1.0'),
    "nulls and new fields": lines(
        {**one, "release": None, "x": [{"y": 1.5}]} for one in EVENTS
    ).encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_like_a_clean_file(box, variant):
    ship(box, "--to", "clean.db", upload(box, EVENTS))
    (box.folder / "variant.jsonl").write_bytes(VARIANTS[variant])
    assert ship(box, "variant.jsonl").stderr == ""
    assert stored(box) == stored(box, path=box.folder / "clean.db")
    assert [row["name"] for row in stored(box)] == ["modèle 😀"] * 3


BAD_LINES = [
    ('{"error_message": "private words', "ends in the middle"),
    ('{"error_message": private}', "not JSON"),
    ('{"name": "\udcff"}', "not JSON"),
    ("[1]", "an array; JSON Lines has one object on each line"),
    ("[", "an array"),
    ("{", "a lone brace; JSON Lines has one object on each line"),
    ("{}", "not a memtally event"),
    (event(9, schema=2), "needs a newer memtally"),
    (event(9, id="7"), "32 hexadecimal digits"),
    (event(9, time_us=None), '"time_us" is missing'),
    (event(9, weight=-1), '"weight" must be a whole number'),
    (event(9, weight="1"), "without quotes"),
    (event(9, kind="other"), '"kind" must be one of'),
    (event(9, tags={"a": "b,c=d"}), "no comma"),
    (event(9, name="n" * 1025), "at most 1024 bytes"),
    (event(9, tags={f"key{n}": "value" for n in range(200)}), "more than 1024 bytes"),
    ({f"key{n}": 1 for n in range(513)}, "more than 512 fields"),
    ('{"a":' + "[" * 60_000, "maximum parsing depth"),
    (event(9, error_message="m" * MIB), "longer than 65536 bytes"),
]


def test_a_bad_line_is_reported_by_number_and_the_rest_ships(box):
    text = ""
    for number, (bad, _) in enumerate(BAD_LINES, 100):
        text += (bad + "\n" if isinstance(bad, str) else lines([bad])) + lines([event(number)])
    (box.folder / "mixed.jsonl").write_bytes(os.fsencode(text))
    *complaints, total = ship(box, "mixed.jsonl", status=1).stderr.splitlines()
    for at, (complaint, (_, cause)) in enumerate(zip(complaints, BAD_LINES, strict=True)):
        assert f"mixed.jsonl, line {2 * at + 1}: " in complaint and cause in complaint
        assert "private" not in complaint
    assert total.endswith(f"left out: {len(BAD_LINES)}")
    assert len(stored(box)) == len(BAD_LINES)


@pytest.mark.parametrize(
    "content, cause, shipped",
    [
        (CLEAN.decode().encode("utf-16"), "is in UTF-16; save it as UTF-8", 0),
        (gzip.compress(CLEAN)[:-4], "cut short", 3),
    ],
    ids=["utf-16", "cut gzip"],
)
def test_an_unreadable_file_names_the_cause(box, content, cause, shipped):
    (box.folder / "odd.jsonl").write_bytes(content)
    assert cause in ship(box, "odd.jsonl", status=1).stderr
    assert len(stored(box)) == shipped


@pytest.mark.parametrize(
    "source, cause",
    [
        ("cat /dev/zero", "goes on for more than 256 MiB"),
        ("while cat bomb.gz; do :; done", "goes on for more than 256 MiB"),
        ("yes junk", "100000 lines in a row hold no event"),
        ("yes ''", "100000 lines in a row hold no event"),
        ("yes $(seq 2000)", "hold no event"),
    ],
)
def test_endless_input_is_refused_under_a_cap_on_memory_and_time(box, source, cause):
    (box.folder / "bomb.gz").write_bytes(gzip.compress(b"a" * 16 * MIB))
    capped = f"prlimit --data={100 * MIB} --cpu=5 {MEMTALLY} ship -"
    result = box.execute("sh", "-c", f"{source} | {capped}")
    assert result.returncode == 1 and cause in result.stderr
    assert len(result.stderr.splitlines()) < 1010


def test_lines_keep_their_numbers_across_every_buffer_boundary(box):
    draw = random.Random(1)
    text, bad = "", []
    for number in range(1, 301):
        length = draw.choice([1, 1000, 65_000, 65_537, 300_000])
        is_bad = length > 65_536 or draw.random() < 0.3
        line = draw.choice("x\0") * length if is_bad else json.dumps(event(number, x="x" * length))
        text += line + draw.choice(["\n", "\r\n", "\r"])
        bad += [number] * is_bad
    (box.folder / "long.jsonl").write_bytes(text.encode())
    complaints = ship(box, "long.jsonl", status=1).stderr
    assert [int(number) for number in re.findall(r", line (\d+):", complaints)] == bad
    assert {row["process_id"] for row in stored(box)} == set(range(1, 301)) - set(bad)

    # With an odd and an even start, one of these has a CRLF split over two reads.
    for start in b"", b" ":
        blank = (b"\r\n" * 90_000 + CLEAN) * 2
        (box.folder / "crlf.jsonl").write_bytes(start + blank + b"bad")
        assert "line 180007:" in ship(box, "crlf.jsonl", status=1).stderr


def test_only_what_is_new_is_sent(box):
    path = upload(box, EVENTS)
    assert "Shipped 3 events" in ship(box, path).stdout
    assert "Shipped 0 events" in ship(box, path).stdout
    with path.open("a") as file:
        file.write(lines([event(4)]) + "bad\n")
    result = ship(box, path, status=1)
    assert "Shipped 1 event " in result.stdout and "line 5:" in result.stderr
    upload(box, [event(n) for n in range(4, 12)])
    assert "Shipped 8 events" in ship(box, path).stdout
    assert ask(box)["events"] == 11
    (box.runs / "fleet.db").unlink()
    assert "Shipped 8 events" in ship(box, path).stdout


def test_following_waits_for_half_a_line_and_looks_once_more_when_stopped(box):
    folder = box.folder / "uploads" / "today"
    folder.mkdir(parents=True)
    path = folder / "a.ndjson"
    path.write_bytes(CLEAN[:-40])
    os.utime(path, (time.time() + 300,) * 2)
    (folder / "notes.txt").write_text("not an upload")
    with shipping(box, "--follow", "--interval", "1000", "uploads") as shipper:
        assert "Shipped 2 events" in shipper.stdout.readline()
        with path.open("ab") as file:
            file.write(CLEAN[-40:])
        shipper.terminate()
        assert (shipper.wait(), shipper.stderr.read()) == (0, "")
    assert len(stored(box)) == 3


def test_a_terminal_gets_a_progress_bar(box):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    os.mkfifo(pipe := box.folder / "slow")
    arguments = pipe, upload(box, EVENTS)
    with shipping(box, *arguments, stdin=subprocess.DEVNULL, stderr=theirs) as shipper:
        with pipe.open("w"):
            time.sleep(0.2)
        assert shipper.wait() == 0

    def read():
        with contextlib.suppress(BlockingIOError):
            return os.read(ours, 4096)

    assert eventually(read).startswith(b"\r[                        ]   0%  0 events sent")
    os.close(ours)
    os.close(theirs)
