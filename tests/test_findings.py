"""Findings on real programs: each kind of trouble gets its own, and healthy runs get none."""

import sys

import pytest
from harness import MEMTALLY, MIB, WORKLOADS, groups
from report_support import record, text_report, unwrapped
from watch_support import eventually, started


def causes(report):
    return [finding["cause"] for finding in report["findings"]]


def test_a_kept_graph_is_the_first_thing_said(box):
    result = box.run(sys.executable, WORKLOADS / "torch_leak.py", 1200)
    assert result.returncode == -9
    lines = (WORKLOADS / "torch_leak.py").read_text().splitlines()
    (line,) = [number for number, text in enumerate(lines, 1) if "losses.append" in text]
    first_lines = unwrapped("\n".join(text_report(box).splitlines()[:9]))
    assert f"torch_leak.py:{line}, 32 MiB a pass is saved for a backward pass" in first_lines
    for words in ("that never ran", "torch.no_grad()", ".item()"):
        assert words in first_lines
    assert first_lines in unwrapped(result.stderr)

    report = box.report()
    (finding,) = report["findings"]
    assert (finding["kind"], finding["cause"], finding["line"]) == ("growth", "kept_graph", line)
    assert report["groups"][0]["growth"]["bytes_per_pass"] == 32 * MIB
    assert all(group["growth"] is None for group in groups(report, role="parameter"))
    assert box.report("--at", "peak")["findings"] == report["findings"]


def test_kept_outputs_are_not_blamed_on_a_graph(box):
    report = box.killed_python(
        """
        import time, torch
        class Gate(torch.nn.Module):
            def forward(self, x):
                return x.sigmoid()
        model = torch.nn.Sequential(torch.nn.Linear(8, 1024), Gate())
        outputs = []
        start = time.monotonic()
        for step in range(40):
            outputs.append(model(torch.ones(256, 8)).detach())
            time.sleep(0.03)
        with open("rate", "w") as out:
            print((40 << 20) / (time.monotonic() - start), file=out)
        """
    )
    (finding,) = report["findings"]
    assert (finding["cause"], finding["line"]) == ("kept_arrays", box.line_of("x.sigmoid"))
    assert f"is called at program.py:{box.line_of('outputs.append')}." in finding["evidence"]
    assert (finding["bytes"], finding["bytes_per_pass"]) == (40 * MIB, MIB)
    assert 0.25 < finding["bytes_per_second"] / float((box.folder / "rate").read_text()) < 4
    assert finding["seconds_left"] > 0


def test_a_running_sum_of_losses_grows_outside_arrays(box):
    report = box.killed_python(
        """
        import resource, time, torch
        torch.set_num_threads(1)
        model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(20)))
        model(torch.ones(4)).sum().backward()
        total = 0
        start, base = time.monotonic(), resource.getrusage(0).ru_maxrss
        while resource.getrusage(0).ru_maxrss < base + 80_000 or time.monotonic() < start + 3:
            loss = model(torch.ones(4)).sum()
            loss.backward()
            total += loss
        """
    )
    (finding,) = report["findings"]
    assert (finding["kind"], finding["cause"]) == ("growth", "outside_arrays")
    assert finding["bytes_per_second"] > 0
    assert "loss.item()" in finding["fix"]


def test_warming_up_is_not_blamed_for_a_failure_on_a_gpu(box):
    source = """
        import time
        kept = []
        for n in range(100):
            kept += [bytes(range(200)) * 50 for _ in range(60)]
            time.sleep(0.01)
        fail(MIB, "cuda:0")
        raise SystemExit(1)
    """
    record(box, source, watched=True, status=1)
    assert causes(box.report()) == ["does_not_fit"]


def test_heap_blocks_that_pile_up_are_named_by_line(box):
    report = box.killed_python('kept = [b"x" * (1 << 20) for _ in range(64)]')
    assert [(f["cause"], f["line"]) for f in report["findings"]] == [("outside_arrays", 1)]


@pytest.mark.parametrize(
    ("source", "status", "expected"),
    [
        ("kept = list(range(3 << 19))", 0, []),
        ("kept = list(range(3 << 19)); time.sleep(3); os.kill(os.getpid(), 15)", -15, []),
        (
            "kept = []\nfor _ in range(48): kept.append(list(range(1 << 15))); time.sleep(0.03)",
            0,
            ["outside_arrays"],
        ),
    ],
    ids=["built", "built and stopped later", "leaking"],
)
def test_python_objects_grow_only_if_they_go_on_growing(box, source, status, expected):
    box.python("import os, time\n" + source, status=status)
    assert causes(box.report()) == expected


def test_workers_that_copy_their_parents_objects(box):
    script = box.script(
        """
        import os, sys
        numbers = list(range(1 << 20, 2 << 20))
        for _ in range(2):
            if os.fork() == 0:
                sum(numbers)
                sys.stdin.read()
                os._exit(0)
        print(flush=True)
        os.wait(), os.wait()
        """
    )

    def copies():
        return [f for f in box.report()["findings"] if "2 forked workers" in f["headline"]]

    with started(box, sys.executable, script) as run:
        run.stdout.readline()
        eventually(lambda: any(28 * MIB < f["bytes"] < 40 * MIB for f in copies()))
        assert copies()[0]["cause"] == "worker_copies"
        run.stdin.close()
        run.wait()
    assert causes(box.report()) == ["worker_copies"]


def test_a_model_that_does_not_fit(box):
    box.python(
        """
        import resource, torch
        torch.set_num_threads(1)
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (400 << 20),) * 2)
        model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(100)))
        """,
        status=1,
    )
    (finding,) = box.report()["findings"]
    assert finding["cause"] == "does_not_fit"
    assert "of parameters" in finding["evidence"]
    assert "bfloat16" in finding["fix"]


LIMITED = """
import copy, numpy, resource, torch
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Linear(512, 512))
def step():
    model.zero_grad()
    model(torch.ones(8, 512)).sum().backward()
step()
torch.save([torch.zeros(1 << 20) for _ in range(SAVED)], "checkpoint.pt")
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (150 << 20),) * 2)
kept, tensor, array = [], torch.ones(0), numpy.ones(0)
while True:
    step(), step(), step()
"""


@pytest.mark.parametrize(
    ("statement", "cause", "mib_per_pass"),
    [
        ("tensor = torch.cat([tensor, torch.ones(1 << 18)])", "kept_arrays", 1),
        ("array = numpy.concatenate([array, numpy.ones(1 << 18)])", "kept_arrays", 2),
        ("kept.append([p.grad for p in model.parameters()])", "kept_arrays", 2),
        ("kept.append(copy.deepcopy(model))", "kept_arrays", 2),
        ("kept.append(copy.deepcopy(model.state_dict()))", "kept_arrays", 2),
        ("kept = torch.load('checkpoint.pt')", "does_not_fit", None),
    ],
)
def test_what_ran_out_of_memory_is_told_apart(box, statement, cause, mib_per_pass):
    source = LIMITED.replace("SAVED", "1" if mib_per_pass else "50")
    box.python(f"{source}    {statement}\n", status=1)
    (finding,) = box.report()["findings"]
    assert finding["cause"] == cause
    if mib_per_pass:
        assert finding["bytes_per_pass"] == pytest.approx(mib_per_pass * MIB, rel=0.05)


def test_a_retained_graph_is_not_said_to_have_had_no_backward_pass(box):
    report = box.killed_python(
        """
        import torch
        model, total = torch.nn.Linear(8, 1024), 0
        for step in range(20):
            loss = model(torch.ones(256, 8)).tanh().sum()
            loss.backward(retain_graph=True)
            model.zero_grad()
            total += loss
        """
    )
    (finding,) = report["findings"]
    assert "never released" in finding["headline"] and "retain_graph" in finding["fix"]


def test_pieces_that_are_collected_and_joined_are_no_leak(box):
    box.python(
        """
        import torch
        model = torch.nn.Linear(8, 1024).requires_grad_(False)
        print(torch.cat([model(torch.ones(256, 8)) for _ in range(40)]).shape)
        """
    )
    assert causes(box.report()) == []


def test_a_large_request_is_not_put_down_to_the_model_or_to_a_small_pile(box):
    box.python(
        """
        import resource, torch
        torch.set_num_threads(1)
        model = torch.nn.Linear(8192, 8192).requires_grad_(False)
        model(torch.ones(8192))
        kept = [torch.ones(1 << 18) for _ in range(10)]
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (50 << 20),) * 2)
        torch.ones(50 << 20)
        """,
        status=1,
    )
    finding = box.report()["findings"][0]
    assert finding["cause"] == "does_not_fit"
    assert finding["fix"].startswith("Use a smaller batch")


def test_one_request_that_does_not_fit(box):
    box.python("bytearray(1 << 50)", status=1)
    (finding,) = box.report()["findings"]
    assert (finding["cause"], finding["line"]) == ("does_not_fit", 1)
    assert "One allocation of 1 PiB at program.py:1 does not fit" in finding["headline"]


def test_repeated_compiles(box):
    box.python(
        """
        import jax, numpy

        @jax.jit
        def ragged(x):
            return x + 1

        for length in range(1, 11):
            ragged(numpy.ones(length))
        """,
        env={"JAX_PLATFORMS": "cpu"},
    )
    (finding,) = box.report()["findings"]
    assert finding["cause"] == "repeated_compiles"
    assert "ragged" in finding["headline"]
    assert "10 compiles" in finding["evidence"]


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ("[1 + n % 8 for n in range(5000)]", False),
        ("[1 + min(n // 20, 7) for n in range(1000)]", False),
        ("[1 + n // 500 for n in range(5000)]", True),
        ("[1 + n % 8 if n % 500 else 9 + n for n in range(5000)]", True),
    ],
    ids=["buckets", "a slow warm-up", "drifting", "buckets and strays"],
)
def test_compiles_that_stopped_early_are_healthy(box, lengths, expected):
    box.python(
        f"""
        import jax, numpy
        earlier = jax.jit(jax.numpy.cos)
        for _ in range(6000):
            earlier(1.0)

        @jax.jit
        def predict(x):
            return x + 1

        for length in {lengths}:
            predict(numpy.ones(length))
        """,
        env={"JAX_PLATFORMS": "cpu"},
    )
    assert ("repeated_compiles" in causes(box.report())) == expected


def test_a_fragmented_pool(box):
    record(
        box,
        """
        for n in range(32):
            track(2 * n * MIB, MIB, "cuda:0", shape=[MIB], stack=[("/u/pin.py", 4)])
        pool("cuda:0", in_use=32 * MIB, reserved=64 * MIB, limit=64 * MIB, largest_free=MIB)
        fail(2 * MIB, "cuda:0")
        raise SystemExit(1)
        """,
        watched=True,
        status=1,
    )
    (text,) = [f["text"] for f in box.report()["findings"] if f["cause"] == "fragmentation"]
    for words in ("2 MiB failed with 32 MiB free", "largest hole was 1 MiB", "pin.py:4"):
        assert words in text


@pytest.mark.parametrize(
    ("peak", "limit", "expected"), [(1, -1, ["idle_pool"]), (40, -1, []), (1, 52 * MIB, [])]
)
def test_a_pool_is_idle_only_if_it_was_never_needed_nor_preallocated(box, peak, limit, expected):
    source = f"""
        track(1, {peak} * MIB, "gpu:0"); untrack(1, "gpu:0")
        pool("gpu:0", in_use=0, reserved=52 * MIB, limit={limit})
    """
    record(box, source)
    assert causes(box.report()) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for n in range(50): track(n, MIB)", ["kept_arrays"]),
        ("for n in range(50): track(n, MIB + n * 9999); track(99, 4)", ["kept_arrays"]),
        ("track(0, 999 * MIB); untrack(0)\nfor n in range(50): track(n, MIB)", ["kept_arrays"]),
        ("for n in range(5000): track(n, 4)", []),
        ("for n in range(150): track(n % 50, MIB)", []),
        ("for n in range(50): track(n, MIB)\nfor n in range(50): track(99, MIB)", []),
    ],
    ids=["leak", "ragged", "after a spike", "scalars", "bounded cache", "loaded once"],
)
def test_growth_is_told_from_steady_use(box, source, expected):
    record(box, source + "\ndie()", status=-9)
    assert causes(box.report()) == expected


@pytest.mark.parametrize(
    ("module", "kept", "cause"),
    [
        ("numpy", "numpy.ones(1 << 17)", "kept_arrays"),
        (
            "torch",
            "(torch.ones(1 << 17) * torch.ones(1, requires_grad=True)).relu().sum()",
            "kept_graph",
        ),
        ("os", "b'x' * (1 << 20)", "outside_arrays"),
    ],
)
def test_a_leak_that_is_freed_as_main_returns(box, module, kept, cause):
    box.python(
        f"""
        import {module}
        def main():
            kept = []
            for _ in range(60):
                kept.append({kept})
        main()
        """
    )
    findings = box.report()["findings"]
    assert [(f["cause"], f["line"]) for f in findings] == [(cause, box.line_of("kept.append"))]
    assert findings[0]["bytes"] == pytest.approx(60 * MIB, rel=0.05)
    assert box.report("--at", "peak")["findings"] == findings
    assert "`--at peak` lists" in unwrapped(text_report(box))


@pytest.mark.parametrize("steps", [2, 3, 20])
def test_the_peak_of_a_healthy_step_is_no_leak(box, steps):
    source = f"""
        for step in range({steps}):
            for n in range(30 + step): track(n, MIB); track(99, 4); untrack(99)
            for n in range(30 + step): untrack(n)
    """
    record(box, source)
    assert causes(box.report()) == []


@pytest.mark.parametrize(("call", "expected"), [("import", []), ("run", ["outside_arrays"])])
def test_an_import_is_not_growth(box, call, expected):
    (box.folder / "library.py").write_text(
        "import time, numpy\n"
        "kept = []\n"
        "for step in range(100):\n"
        "    exec(compile('kept.append(list(range(1 << 14)))', f'part{step}', 'exec'))\n"
        "    for _ in range(50): numpy.empty(1 << 16)\n"
        "    time.sleep(0.01)\n"
    )
    box.python("import library" if call == "import" else "exec(open('library.py').read())")
    assert causes(box.report()) == expected


@pytest.mark.parametrize(("kept", "expected"), [(None, ["kept_arrays"]), (12, [])])
def test_outputs_that_are_kept_while_dispatch_runs_ahead(box, kept, expected):
    box.python(
        f"""
        import collections, jax, jax.numpy as jnp
        step = jax.jit(lambda w, x: (w * 0.99, jnp.tanh(x @ w)))
        w, x = jnp.ones((512, 512)), jnp.ones((512, 512))
        outputs = collections.deque(maxlen={kept})
        for _ in range(60):
            w, y = step(w, x)
            outputs.append(y)
        y.block_until_ready()
        """,
        env={"JAX_PLATFORMS": "cpu"},
    )
    assert causes(box.report()) == expected


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("pass\n{}['key']", "unknown"),
        ("pass\nraise SystemExit(1)", "likely"),
        ("raise", "confirmed"),
        ("raise ValueError('batch 7')", "confirmed"),
        ("pass\nraise RuntimeError('CUDA out of memory')", "confirmed"),
    ],
    ids=["unrelated", "gave up", "uncaught", "wrapped", "passed on"],
)
def test_a_handled_failure_is_not_blamed_for_a_later_error(box, ending, expected):
    box.python(f"import numpy\ntry: numpy.ones(1 << 50)\nexcept MemoryError: {ending}", status=1)
    report = box.report()
    assert report["end"]["oom"] == expected
    assert causes(report) == (["does_not_fit"] if expected != "unknown" else [])


def test_python_objects_that_reach_a_limit_are_named_by_line(box):
    box.python(
        """
        import resource
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (100 << 20),) * 2)
        kept = []
        while True: kept.append({"a": str(len(kept)) * 20})
        """,
        status=1,
    )
    report = box.report()
    line = box.line_of("kept.append")
    assert [(f["cause"], f["line"]) for f in report["findings"]] == [("outside_arrays", line)]
    assert report["processes"][0]["failure"]["line"] == line


def test_the_table_folds_shapes_and_ranks_untouched_blocks_low(box):
    box.python(
        """
        import mmap, numpy
        reserved = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)
        kept = [numpy.ones((1 << 14 | n, 8)) for n in range(40)]
        """
    )
    rows = [line.split() for line in text_report(box).splitlines() if " program.py:" in line]
    rows = [" ".join(row) for row in rows if row[0][0].isdigit() and row[1].endswith("B")]
    assert rows[0].startswith("40.0 MiB 40 float64 [*, 8]")
    assert "1.0 GiB 1 untouched mapping" in unwrapped(text_report(box, "--top", "0"))
    assert not any("untouched" in row and "Python objects" in row for row in rows)
    report = box.report("--top", "0")
    assert report["groups"][0]["bytes"] == 1 << 30
    assert len(groups(report, dtype="float64", line=box.line_of("kept ="))) == 40


def test_the_many_results_of_one_queued_call_are_no_leak(box):
    box.python(
        """
        import jax, jax.numpy as jnp
        step = jax.jit(lambda weights: [jnp.tanh(w @ w) for w in weights])
        weights = [jnp.ones((512, 512))] * 12
        for _ in range(10):
            weights = step(weights)
        jax.block_until_ready(weights)
        """,
        env={"JAX_PLATFORMS": "cpu"},
    )
    assert causes(box.report()) == []


def test_many_models_do_not_shorten_the_warm_up(box):
    box.python(
        """
        import time, torch
        layers = [type(f"Layer{n}", (torch.nn.ReLU,), {})() for n in range(10)]
        torch.empty(64 << 20, dtype=torch.uint8)
        kept = []
        for step in range(100):
            kept += [bytes(9999) + b"x" for _ in range(80)]
            for layer in layers:
                layer(torch.ones(4) + 1 + 1)
            time.sleep(0.02)
        """
    )
    assert causes(box.report()) == []


HEALTHY = {
    "gpt2": """
        import torch, transformers
        config = transformers.GPT2Config(n_layer=10, n_embd=128, n_head=4, vocab_size=4096)
        model = transformers.GPT2LMHeadModel(config)
        optimizer = torch.optim.AdamW(model.parameters())
        tokens = torch.randint(4096, (2, 128))
        check()
        losses = []
        for step in range(10):
            loss = model(tokens, labels=tokens).loss
            check()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        model.eval().generate(tokens[:, :8], max_new_tokens=20)
        check()
        model.save_pretrained("saved")
        model = transformers.GPT2LMHeadModel.from_pretrained("saved")
    """,
    "convolutions with workers": """
        import torch
        from torch import nn
        data = torch.utils.data.TensorDataset(torch.randn(96, 16, 48, 48))
        loader = torch.utils.data.DataLoader(data, batch_size=8, num_workers=2)
        layers = [(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(10)]
        model = nn.Sequential(*sum(layers, ()))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        for (batch,) in loader:
            loss = model(batch).mean()
            check()
            loss.backward()
            optimizer.step()
    """,
    "recurrent": """
        import torch

        class Unrolled(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.cell = torch.nn.GRUCell(64, 64)

            def forward(self, inputs):
                state = None
                for x in inputs:
                    state = self.cell(x, state)
                return state

        model = Unrolled()
        for step in range(4):
            loss = model(torch.randn(30 + step, 1024, 64)).sum()
            check()
            loss.backward()
    """,
    "graph breaks": """
        import torch
        source = "def forward(x):" + "".join(
            f"\\n    x = x.sin() + {n}; torch._dynamo.graph_break()" for n in range(10)
        )
        exec(source)
        forward = torch.compile(forward, backend="eager")
        for _ in range(12):
            forward(torch.ones(4))
    """,
    "jax": """
        import jax, jax.numpy as jnp
        widths = range(500, 512)
        key = jax.random.key(0)
        weights = [jax.random.normal(key, (n, n + 1)) * 0.01 for n in widths]

        def loss(weights, x):
            for w in weights:
                x = jnp.tanh(x @ w)
            return x.sum()

        @jax.jit
        def step(weights, x):
            return [w - 0.1 * g for w, g in zip(weights, jax.grad(loss)(weights, x))]

        for _ in range(20):
            weights = jax.block_until_ready(step(weights, jnp.ones((32, 500))))
            check()
    """,
}

CHECK = """
        import json, os, subprocess

        def check():
            command = [os.environ["REPORTER"], "report", "--json", str(os.getpid())]
            findings = json.loads(subprocess.check_output(command, env={}))["findings"]
            assert not findings, findings
"""


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_models_get_no_finding_while_they_run_or_after(box, name):
    environment = {"REPORTER": str(MEMTALLY), "OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    box.python(CHECK + HEALTHY[name], env=environment)
    assert box.report()["findings"] == []
