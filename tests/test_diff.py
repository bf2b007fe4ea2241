"""`diff`, on programs that are edited between two runs."""

import json
import random
import sys

import pytest
from harness import MIB
from report_support import record, unwrapped
from views_support import AWKWARD_PROGRAM


def run_ids(box):
    return [line.split()[0] for line in reversed(box.memtally("ls").stdout.splitlines()[1:])]


def changes(box, *options, kinds=("array", "heap")):
    """(line before, line after, MiB gained) for each large change."""
    result = box.memtally("diff", *run_ids(box), "--json", *options)
    assert result.returncode == 0, result.stderr
    return [
        (*((row[side] or {}).get("line") for side in ("before", "after")), round(gain / MIB))
        for row in json.loads(result.stdout)["changes"]
        if abs(gain := row["change_bytes"]) >= MIB
        and (row["before"] or row["after"])["kind"] in kinds
    ]


def blocks(*sizes):
    """A program with a line for each size in MiB. None is a comment."""
    return "".join(
        "# a comment\n" if size is None else f"block{size[0]} = bytearray({size[1:]} << 20)\n"
        for size in sizes
    )


def test_real_tensors_are_followed_through_an_edit(box):
    box.python("""\
        import torch
        model = torch.nn.Linear(1024, 1024)
        def load(batch):
            return torch.ones(batch, 1024)
        mask = torch.zeros(3 << 20, dtype=torch.bool)
        inputs = load(512)
        """)
    box.python("""\
        import torch
        # Two lines
        # of comment.
        def load(batch):
            print("loading")
            return torch.ones(batch, 1024)
        model = torch.nn.Linear(1024, 1024)
        inputs = load(4096)
        outputs = model(inputs)
        """)
    assert changes(box, kinds=["array"]) == [(None, 9, 16), (4, 6, 14), (5, None, -3)]
    text = unwrapped(box.memtally("diff", *run_ids(box)).stdout)
    assert "+27.0 MiB 9.0 MiB 36.0 MiB arrays on cpu" in text
    assert "+14.0 MiB 2.0 MiB 16.0 MiB float32 [4096, 1024] program.py:6 (was 4)" in text
    assert "program.py:9 (new)" in text and "program.py:5 (gone)" in text


@pytest.mark.parametrize(
    "before, after, expected",
    [
        (["a2", "b3"], [None, None, "a2", None, "b3"], []),
        (["a2", "b3", "c4"], [None, "a2", "b9", "c4"], [(2, 3, 6)]),
        (["a2", "b3"], ["n7", "a2", "b3"], [(None, 1, 7)]),
        (["a2", "b3", "c4"], ["a2", "c4"], [(2, None, -3)]),
        (["a2", "b3", "c4"], ["c4", "a2", "b3"], []),
        (["a2", "b3"], ["b3", "a2"], []),
        (["a2", "b4", "c8"], ["a4", "b8", "c16"], [(3, 3, 8), (2, 2, 4), (1, 1, 2)]),
        (["a2", "b3"], [None, "a4", "b6"], [(2, 3, 3), (1, 2, 2)]),
    ],
)
def test_an_edit_in_place(box, before, after, expected):
    box.python(blocks(*before))
    box.python(blocks(*after))
    assert changes(box) == expected


def test_two_checkouts_are_matched_by_their_text(box):
    for name, sizes in ("old", ["a2", "b2", "c2"]), ("new", ["a2", "n2", "b2", "c5"]):
        (box.folder / name).mkdir()
        box.python(blocks(*sizes), name=f"{name}/train_{name}.py")
    assert changes(box) == [(3, 4, 3), (None, 2, 2)]


def test_an_unchanged_file_is_matched_by_number(box):
    source = (
        "import sys\nif sys.argv[1] == 'a': x = bytearray(2 << 20)\nelse: x = bytearray(2 << 20)"
    )
    script = box.script(source)
    for choice in "ab":
        box.run(sys.executable, script, choice)
    assert changes(box) == [(None, 3, 2), (2, None, -2)]


def test_files_of_one_name_are_told_apart(box):
    for root, sizes in ("/old", (2, 3)), ("/srv/new", (3, 2)):
        source = f"""
            track(1, {sizes[0]} * MIB, stack=[("{root}/data/model.py", 5)])
            track(2, {sizes[1]} * MIB, stack=[("{root}/nets/model.py", 9)])
        """
        record(box, source)
    assert changes(box) == [(5, 5, 1), (9, 9, -1)]


@pytest.mark.parametrize("seed", range(4))
def test_any_shifts_leave_only_the_real_change(box, seed):
    chance = random.Random(seed)
    sizes = [chance.randint(1, 4) for _ in range(40)]
    grown = chance.randrange(40)
    numbers = [sorted(chance.sample(range(1, 400), 40)) for _ in range(2)]
    for lines in numbers:
        source = f"""
            for line, size in zip({lines}, {sizes}):
                track(line, size * MIB, dtype="uint8", shape=[size, MIB], stack=[("gone.py", line)])
        """
        record(box, source)
        sizes[grown] += 10
    assert changes(box) == [(numbers[0][grown], numbers[1][grown], 10)]


def test_peaks_can_be_compared(box):
    for size in 4, 9:
        record(box, f"track(1, {size} * MIB, stack=[('a.py', 1)]); untrack(1)")
    assert changes(box) == []
    assert changes(box, "--at", "peak") == [(1, 1, 5)]
    assert "No line changed." in box.memtally("diff", *run_ids(box)).stdout


def test_awkward_names_stay_text(box):
    record(box, "track(1, 1)")
    record(box, AWKWARD_PROGRAM)
    text = box.memtally("diff", *run_ids(box)).stdout
    assert "\\x1b[31m" in text and "\x1b" not in text and "\u202e" not in text
    assert changes(box) == [(None, 7, 5)]


def test_it_takes_two_runs_that_exist(box):
    record(box, "track(1, 1)")
    assert box.memtally("diff", *run_ids(box)).returncode == 2
    result = box.memtally("diff", *run_ids(box), "no-such-run")
    assert result.returncode == 1 and "no-such-run" in result.stderr
