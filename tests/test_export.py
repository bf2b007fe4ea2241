"""Each export, read back by the tool that it is for."""

import os
import pickle
import pickletools
import re
import stat
import time

import pytest
from cuda_support import attach_gpus
from google.protobuf.unknown_fields import UnknownFieldSet
from harness import MIB, Sandbox
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import CounterDescriptor, Trace, TrackEvent
from report_support import record
from views_support import (
    AWKWARD_PROGRAM,
    GPU_PROGRAM,
    SPELLED_OUT,
    TOOLS,
    TRAINING_PROGRAM,
    running,
)

FORMATS = ["pprof", "perfetto", "torch-snapshot", "prometheus"]


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("training"))
    record(box, TRAINING_PROGRAM + "die()", watched=True, status=-9)
    return box


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("awkward"))
    record(box, AWKWARD_PROGRAM + "die()", watched=True, status=-9)
    return box


def export(box, name, *options):
    result = box.memtally("export", "--format", name, "-o", "export", *options)
    assert result.returncode == 0, result.stderr
    return box.folder / "export"


def pprof(box, *options, at="end"):
    result = box.execute(TOOLS / "pprof", "-unit=B", *options, export(box, "pprof", "--at", at))
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def flat_and_cumulative_by_line(box, at):
    text = pprof(box, "-top", "-lines", "-tagfocus=kind=array", at=at)
    rows = re.findall(r"(\d+)B? +\S+% +\S+% +(\d+)B .*program.py:(\d+)", text)
    return {int(line): (int(flat) // MIB, int(total) // MIB) for flat, total, line in rows}


def test_pprof_has_each_stack_at_the_end_and_at_the_peak(training):
    assert flat_and_cumulative_by_line(training, "end") == {
        3: (8, 8), 4: (0, 20), 6: (12, 12), 7: (2, 2)
    }  # fmt: skip
    assert flat_and_cumulative_by_line(training, "peak") == {3: (8, 8), 4: (0, 72), 5: (64, 64)}


def test_pprof_counts_buffers_and_filters_by_tag(training):
    text = pprof(training, "-top", "-unit=count", "-inuse_objects", "-tagfocus=type=int64")
    assert "accounting for 12," in text


def test_pprof_keeps_awkward_names_as_text(awkward):
    text = pprof(awkward, "-raw")
    assert f"label:[{SPELLED_OUT}]" in text
    assert f"Comment: {SPELLED_OUT}" in text


def read_trace(box):
    def check_known(message):
        assert not len(UnknownFieldSet(message))
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    check_known(inner)

    trace = Trace.FromString(export(box, "perfetto").read_bytes())
    check_known(trace)
    tracks, events = {}, []
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert track.uuid not in tracks and track.parent_uuid in {0, *tracks}
            tracks[track.uuid] = track
        else:
            event = packet.track_event
            events.append((packet.timestamp, tracks[event.track_uuid], event))
    return tracks, events


def test_perfetto_has_the_timeline_the_process_and_its_spans(training):
    report = training.report()
    tracks, events = read_trace(training)
    resident = [row for row in events if row[1].name == "Job: resident"]
    assert [(time, event.counter_value) for time, _, event in resident] == [
        (point["time_ns"], point["resident_bytes"]) for point in report["job"]["timeline"]
    ]
    assert resident[0][1].counter.unit == CounterDescriptor.UNIT_SIZE_BYTES
    edges = {TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END}
    slices = [row for row in events if row[2].type in edges]
    (began, track, opening), (ended, _, _), (inner_began, _, inner), (inner_ended, _, _) = slices
    assert (inner.name, inner.debug_annotations[0].uint_value) == ("phase warm-up", 64 * MIB)
    assert began <= inner_began < inner_ended - 190_000_000 < ended
    assert opening.name == "phase epoch 1 (open)"
    assert 0 < began <= ended - 430_000_000 and ended <= report["run"]["duration_ns"]
    process = tracks[track.parent_uuid].process
    assert (process.pid, process.process_name) == (report["job"]["pid"], "program.py")


def test_perfetto_keeps_awkward_names_as_text(awkward):
    assert f"phase {SPELLED_OUT} (open)" in [event.name for *_, event in read_trace(awkward)[1]]


def read_snapshot(box, *options):
    data = export(box, "torch-snapshot", *options).read_bytes()
    assert not {"GLOBAL", "STACK_GLOBAL"} & {op.name for op, _, _ in pickletools.genops(data)}
    return pickle.loads(data)


def test_pytorch_reads_the_snapshot(training):
    from torch.cuda import _memory_viz as viz

    snapshot = read_snapshot(training)
    assert "total_allocated: 22.0MiB" in viz.segsum(snapshot)
    folded = viz.memory(snapshot, format_flamegraph=str).splitlines()
    stack = "stream_0;active_allocated;program.py:4:f;program.py:6:f"
    assert folded.count(f"{stack} {MIB}") == 12
    assert re.findall(r"(\d+) entries", viz.trace(snapshot)) == ["13", "1"]
    assert "snapshot.pickle" in viz.trace_plot(snapshot)
    assert {(part["device"], part["device_name"]) for part in snapshot["segments"]} == {
        (0, "cpu"), (1, "cuda:0")
    }  # fmt: skip
    assert "total_allocated: 72.0MiB" in viz.segsum(read_snapshot(training, "--at", "peak"))


def test_the_snapshot_keeps_awkward_names_as_text(awkward):
    (segment,) = read_snapshot(awkward)["segments"]
    assert segment["blocks"][0]["frames"][0]["filename"] == SPELLED_OUT + ".py"


def read_metrics(box):
    text = export(box, "prometheus").read_text()
    result = box.execute(TOOLS / "promtool", "check", "metrics", input=text)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    return text


def test_promtool_accepts_the_metrics_and_they_match_the_report(training):
    text = read_metrics(training)

    def values(pattern):
        return [int(value) for value in re.findall(rf"^memtally_{pattern}.* (\d+)$", text, re.M)]

    assert values('array_bytes.*"cpu"') == [20 * MIB]
    assert values('peak_array_bytes.*"cpu"') == [72 * MIB]
    assert values('line_bytes.*program.py",line="6"') == [12 * MIB]
    assert values('run_info.*end="signal"') == [1]
    assert (
        sum(values("resident_bytes")) == training.report()["processes"][0]["host"]["resident_bytes"]
    )
    assert "pool_bytes" not in text


def test_a_leak_on_a_gpu_has_its_room_its_time_left_and_its_metrics(box):
    attach_gpus(box, total=1024, context=36, foreign=200)
    with running(box, GPU_PROGRAM):
        while box.report()["processes"][0]["gpus"]["cuda:0"]["used_bytes"] != 276 * MIB:
            time.sleep(0.05)
        (finding,) = box.report()["findings"]
        text = read_metrics(box)
    assert finding["seconds_left"] == 748 * MIB // finding["bytes_per_second"]
    for series, size in (
        ('device_room_bytes.*"cuda:0"', 748),
        ('gpu_used_bytes.*part="other_processes"', 200),
        ('gpu_capacity_bytes.*"cuda:0"', 1024),
        ('finding_bytes.*cause="kept_arrays",file="/u/leak.py",line="3"', 40),
    ):
        assert re.search(rf"^memtally_{series}}} {size * MIB}$", text, re.M)


def test_metrics_keep_awkward_names_as_text(awkward):
    quoted = SPELLED_OUT.replace("\\", "\\\\").replace('"', '\\"')
    assert f'file="{quoted}.py"' in read_metrics(awkward)


@pytest.mark.parametrize("name", FORMATS)
def test_a_run_with_no_record_exports(box, name):
    box.run("true")
    assert export(box, name).stat().st_size


def test_gaps_are_said(awkward):
    result = awkward.memtally("export", "--format", "prometheus", "-o", "-")
    assert f"incomplete: {SPELLED_OUT}" in result.stderr
    assert re.search(r"memtally_complete\S* 0", result.stdout)


@pytest.mark.parametrize(
    "arguments, status, words",
    [
        (["-o", "x"], 2, "needs --format"),
        (["--format", "pprof"], 2, "needs -o FILE"),
        (["--format", "svg", "-o", "x"], 2, "not 'svg'"),
        (["--format", "pprof", "-o", "x", "--at", "noon"], 2, "not 'noon'"),
        (["--format", "pprof", "-o", "x", "no-such-run"], 1, "no-such-run"),
        (["--format", "pprof", "-o", "nowhere/x"], 1, "No such file"),
        (["--format", "pprof", "-o", "."], 1, "Is a directory"),
        (["--format", "pprof", "-o", "/dev/full"], 1, "No space left"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(training, arguments, status, words):
    before = set(training.folder.iterdir())
    result = training.memtally("export", *arguments)
    assert result.returncode == status and words in result.stderr
    assert set(training.folder.iterdir()) == before


def test_a_record_is_never_overwritten(training):
    path = next(training.runs.glob("*/*.record"))
    before = path.read_bytes()
    result = training.memtally("report", "--html", path)
    assert result.returncode == 1 and "part of a run" in result.stderr
    assert path.read_bytes() == before


def test_a_file_is_replaced_through_its_link_and_keeps_its_mode(training, tmp_path):
    target = tmp_path / "target"
    target.touch(0o600)
    (tmp_path / "link").symlink_to(target)
    training.memtally("export", "--format", "prometheus", "-o", tmp_path / "link")
    assert sorted(os.listdir(tmp_path)) == ["link", "target"]
    assert target.read_text().startswith("# HELP")
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
