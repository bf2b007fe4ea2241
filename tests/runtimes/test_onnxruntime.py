"""ONNX Runtime from Python and from C, with no change to the program."""

import textwrap
from pathlib import Path

import pytest
from harness import KIB, MIB, PROGRAMS, ROOT

LOG_ALL = {"MEMTALLY_OBSERVER_SAMPLE_LOADS": "1", "MEMTALLY_OBSERVER_SAMPLE_EXECUTIONS": "1"}
PRELUDE = """
import numpy, onnxruntime, os
def rows(count):
    return {"x": numpy.ones((count, 256), numpy.float32)}
"""


# The runtime is imported late, since other environments collect this file too.
@pytest.fixture
def library():
    import onnxruntime

    return next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*"))


def save_model(path):
    from onnx import TensorProto, helper, save

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 256]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "the graph", [x], [y])
    path.parent.mkdir(parents=True, exist_ok=True)
    opsets = [helper.make_opsetid("", 17)]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)


@pytest.fixture(autouse=True)
def model_file(box):
    save_model(box.folder / "negate.onnx")


def only_process(report):
    assert report["gaps"] == []
    (process,) = report["processes"]
    return process


def counts(process):
    return {m["name"]: (m["compiles"], m["executions"], m["failures"]) for m in process["models"]}


def check_the_second_run_grew_the_arena(box, process):
    (model,) = process["models"]
    assert model["pool_reserved_bytes"] >= 32 * MIB
    assert model["pool_growth_execution"] == 2
    assert "Execution 2 of negate grew its arena" in box.memtally("report").stdout
    return model


def test_the_arena_from_c_and_python(box, library):
    box.run(PROGRAMS / "ort_client", library, "negate.onnx", 1024, 32768, 1024, env=LOG_ALL)
    process = only_process(box.report())
    from_c = check_the_second_run_grew_the_arena(box, process)
    in_use = [e["pool"]["in_use_bytes"] for e in process["events"] if e["kind"] == "execute"]
    has_statistics = int(library.name.split(".")[3]) >= 23
    assert in_use == ([MIB, 32 * MIB, MIB] if has_statistics else [None] * 3)

    serve = """
        session = onnxruntime.InferenceSession("negate.onnx")
        for count in (1024, 32768, 1024):
            session.run(None, rows(count))
        """
    for start, watched in (("", True), ("import memtally; memtally.start()", False)):
        report = box.killed_python(PRELUDE + start + textwrap.dedent(serve), watched=watched)
        from_python = check_the_second_run_grew_the_arena(box, only_process(report))
        # Counting chunks agrees with what the arena itself told the C program.
        excess = from_python["pool_reserved_bytes"] - from_c["pool_reserved_bytes"]
        assert 0 <= excess < MIB / 4
        assert from_python["pool_in_use_bytes"] is None


@pytest.mark.parametrize("linked", [False, True])
def test_every_c_call(box, library, linked):
    program = PROGRAMS / "ort_client"
    if linked:
        program = box.folder / "linked"
        (box.folder / "libonnxruntime.so.1").symlink_to(library)
        source = ROOT / "tests" / "programs" / "ort_client.c"
        flags = ("-I", ROOT / "src", f"-Wl,--no-as-needed,-rpath,{box.folder}")
        box.execute("cc", *flags, source, library, "-o", program, check=True)
    result = box.run(program, library, "negate.onnx")
    assert result.returncode == -9, result.stderr
    process = only_process(box.report())
    assert counts(process) == {"negate": (2, 4, 1), "the graph": (2, 0, 0), "absent": (1, 0, 1)}
    assert process["open_spans"] == []
    bad_input, no_file = (e for e in process["events"] if not e["success"])
    assert bad_input["error_type"] == "ORT_INVALID_ARGUMENT"
    assert "no_such_input" in bad_input["error_message"]
    assert no_file["error_type"] == "ORT_NO_SUCHFILE"


def test_every_python_call(box):
    source = """
        import inspect, queue, weakref, pytest
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        session = onnxruntime.InferenceSession("negate.onnx", options)
        assert list(inspect.signature(session.run).parameters)[:2] == ["output_names", "input_feed"]
        assert session.run.__name__ == "run" and "predictions" in session.run.__doc__

        assert session.run(input_feed=rows(2), output_names=["y"])[0].sum() == -512
        with pytest.raises(ValueError, match="missing"):
            session.run(None, {})
        value = onnxruntime.OrtValue.ortvalue_from_numpy(rows(2)["x"])
        session.run_with_ort_values(["y"], {"x": value})
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y")
        session.run_with_iobinding(binding)

        errors = queue.Queue()
        def finished(results, data, error):
            data.put(error)
        feed, narrow = rows(2), {"x": numpy.ones((2, 3), numpy.float32)}
        session.run_async(["y"], feed, finished, errors)
        assert errors.get() == ""
        session.run_async(["y"], narrow, callback=finished, user_data=errors)
        assert "invalid dimensions" in errors.get()

        other = onnxruntime.InferenceSession(open("negate.onnx", "rb").read())
        other.set_providers(["CPUExecutionProvider"])
        gone = weakref.ref(other)
        del other
        assert gone() is None
        with pytest.raises(Exception, match="NO_SUCHFILE"):
            onnxruntime.InferenceSession("absent.onnx")
        """
    process = only_process(box.killed_python(PRELUDE + textwrap.dedent(source)))
    assert counts(process) == {"negate": (1, 6, 2), "the graph": (2, 0, 0), "absent": (1, 0, 1)}
    assert process["open_spans"] == []
    failures = [event["error_type"] for event in process["events"] if not event["success"]]
    assert failures == ["ValueError", "Fail", "NoSuchFile"]


def test_names_and_a_session_from_before_start(box):
    names = {
        f"models--org--tiny/snapshots/{'a1' * 20}/onnx/model_int8.onnx": "org--tiny/model_int8",
        "ranker/3/model.onnx": "ranker/model",
        "a/bert.v2.onnx": "bert.v2",
        "model.onnx": "model",
    }
    for path in names:
        save_model(box.folder / path)
    source = f"""
        early = onnxruntime.InferenceSession("negate.onnx")
        import memtally
        memtally.start()
        early.run(None, rows(2048))
        for path in {list(names)}:
            onnxruntime.InferenceSession(path)
        """
    process = only_process(box.killed_python(PRELUDE + textwrap.dedent(source), watched=False))
    assert counts(process) == {"negate": (0, 1, 0)} | dict.fromkeys(names.values(), (1, 0, 0))
    (early,) = (model for model in process["models"] if model["name"] == "negate")
    assert early["pool_reserved_bytes"] is None


SERVER = """
import collections, random
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
def load():
    return onnxruntime.InferenceSession("negate.onnx", options)
random.seed(1)
batch, kept = rows(256), []
"""


def serve(box, source):
    return box.killed_python(PRELUDE + SERVER + source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for n in range(1000): kept.append(session.run(None, batch))", 256 * KIB),
        ("for n in range(2100): kept.append(session.run(None, batch))", 256 * KIB),
        ("for n in range(40): kept.append(session.run(None, rows(4096)))", 4 * MIB),
        (
            "for n in range(600): kept.append(session.run(None, rows(random.randint(1, 511))))",
            256 * KIB,
        ),
        ("for n in range(2000): kept[n // 8 :] = [session.run(None, batch)]", 32 * KIB),
        ("for n in range(3000): kept[max(n - 2600, 0) :] = [session.run(None, batch)]", 256 * KIB),
        (
            "options.enable_cpu_mem_arena = False; session = load()\n"
            "for n in range(300): kept.append(session.run(None, batch))",
            256 * KIB,
        ),
    ],
    ids=["plain", "long", "large", "ragged", "one in eight", "late", "no arena"],
)
def test_kept_outputs_are_found_in_the_arena(box, source, expected):
    report = serve(box, "session = load()\n" + source)
    (finding,) = report["findings"]
    assert (finding["kind"], finding["line"]) == ("growth", box.line_of("session.run"))
    assert "execution of negate" in finding["headline"]
    assert "keeps the outputs" in finding["fix"]
    assert finding["bytes_per_pass"] == pytest.approx(expected, rel=0.1)
    (model,) = only_process(report)["models"]
    assert model["growth_bytes_per_execution"] == finding["bytes_per_pass"]


@pytest.mark.parametrize(
    "counts",
    [
        "[1 << n // 10 for n in range(170)]",
        "[256] * 100 + [1 << 16] + [256] * 5",
        "[1 << n for n in range(9, 18)] + [256] * 20",
        "[256 * n for n in range(1, 129)] + [256] * 300",
        "[random.randint(1, 1 << 15) for n in range(100)]",
    ],
    ids=["buckets", "one large batch", "doubling", "a ramp", "ragged"],
)
def test_an_arena_that_grows_and_stays_is_healthy(box, counts):
    report = serve(box, f"session = load()\nfor n in {counts}: session.run(None, rows(n))")
    assert only_process(report)["models"][0]["pool_reserved_bytes"] >= 32 * MIB
    assert report["findings"] == []


def test_a_full_cache_of_outputs_is_healthy(box):
    source = """
session, kept = load(), collections.deque(maxlen=200)
for n in range(1000): kept.append(session.run(None, batch))
"""
    assert serve(box, source)["findings"] == []


@pytest.mark.parametrize(
    ("warm_up", "requests"), [("", 800), ("", 40), ("; kept[-1].run(None, batch)", 800)]
)
def test_a_pool_of_sessions_is_healthy(box, warm_up, requests):
    source = f"""
for n in range(8): kept.append(load()){warm_up}
for n in range({requests}): kept[n % 8].run(None, batch)
"""
    report = serve(box, source)
    assert report["findings"] == []
    assert not [g for g in report["groups"] if g["growth"] and g["kind"] == "heap"]


@pytest.mark.parametrize("keep", ["kept.append(load())", "kept = [load()]"])
def test_a_session_for_every_few_requests_is_found(box, keep):
    source = f"""
for n in range(10):
    {keep}
    for _ in range(100): kept[-1].run(None, batch)
"""
    assert [f["cause"] for f in serve(box, source)["findings"]] == ["repeated_compiles"]
