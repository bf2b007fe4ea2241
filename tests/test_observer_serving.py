"""A real model from Hugging Face, served by ONNX Runtime until the kernel kills it."""

import sys

from guest import run_in_guest
from harness import MIB
from huggingface_hub import hf_hub_download

NAME = "Xenova--all-MiniLM-L6-v2/model_quantized"
SERVE = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
for shape in ((1, 4), (1, 4), (1, 4), (512, 512)):
    tokens = numpy.ones(shape, numpy.int64)
    session.run(None, {feed.name: tokens for feed in session.get_inputs()})
"""


def test_pressure_events_and_then_a_named_death(box):
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    box.script(SERVE)
    printed = run_in_guest(
        box,
        f"""
        make_cgroup job 256M
        in_cgroup job memtally run -- {sys.executable} program.py {model} || true
        """,
        memory_mib=768,
    )
    report = box.report()
    assert (report["end"]["signal"], report["end"]["oom"]) == (9, "confirmed"), printed
    (process,) = report["processes"]
    assert process["open_spans"] == [{"kind": "execute", "name": NAME}]
    assert f"died executing {NAME} (execution 4)" in " ".join(printed.split())

    events = [event for event in process["events"] if event["reason"] == "pressure"]
    assert [event["kind"] for event in events[:2]] == ["compile", "execute"]
    assert sum(event["count"] for event in events) == 4
    compile = events[0]
    assert compile["before"]["remaining_bytes"] < 256 * MIB
    assert compile["before"]["remaining_bytes"] - compile["after"]["remaining_bytes"] > 16 * MIB
