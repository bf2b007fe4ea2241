"""Whole models, against PyTorch's own count and against a run without memtally."""

import sys

from harness import MIB, WORKLOADS, groups


def test_a_hugging_face_training_step_matches_the_profiler(box):
    box.python("""
        import json, memtally, torch, transformers
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
        tensors = [*model.parameters(), *model.buffers()]
        sizes = {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors}
        before = memtally.memory_stats("cpu")
        assert before["bytes_in_use"] == sum(sizes.values()) > 300e6

        with torch.profiler.profile(profile_memory=True) as profiler:
            optimizer = torch.optim.AdamW(model.parameters())
            tokens = torch.randint(50_000, (2, 32))
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
        after = memtally.memory_stats("cpu")
        profiler.export_chrome_trace("trace.json")
        events = json.load(open("trace.json"))["traceEvents"]
        changes = [event["args"] for event in events if event["name"] == "[memory]"]

        start = before["bytes_in_use"]
        assert after["bytes_in_use"] - start == sum(change["Bytes"] for change in changes)
        assert after["peak_bytes_in_use"] - start == max(c["Total Allocated"] for c in changes)
        assert after["num_allocs"] - before["num_allocs"] == sum(c["Bytes"] > 0 for c in changes)
        assert all(array.dtype and array.file for array in memtally.largest_arrays(10_000))
        assert not memtally.gaps()
    """)


def test_training_gives_the_same_bits(box):
    program = f"""
        import sys, torch
        sys.path.append({str(WORKLOADS)!r})
        from gpt import GPT
        torch.manual_seed(0)
        model = GPT(vocab=256, width=32, layers=2)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(20):
            tokens = torch.randint(256, (4, 16))
            loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(loss.item().hex())
    """
    losses = box.python(program, watched=False).stdout
    assert len(set(losses.split())) == 20
    assert box.python(program).stdout == losses


def test_the_leaking_model_is_named(box):
    program = WORKLOADS / "torch_leak.py"
    result = box.run(sys.executable, program, 1200)
    assert result.returncode == -9
    (line,) = [n for n, text in enumerate(program.open(), 1) if "losses.append" in text]
    largest = groups(box.report(), kind="array")[0]
    assert (largest["dtype"], largest["shape"], largest["line"]) == ("float32", [512, 16384], line)
    assert largest["bytes"] == largest["count"] * 32 * MIB > 300 * MIB
    for text in ("float32 [512, 16384]", f"torch_leak.py:{line}", "blocks.*.mlp.0"):
        assert text in result.stderr


def test_the_table_names_the_layers_of_a_sequential(box):
    box.killed_python("""
        import torch
        from torch import nn
        model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU())
        never_called = nn.Linear(300, 300)
        scratch = torch.empty(200, 200)
        kept = []
        model[1].register_forward_hook(lambda module, inputs, output: kept.append(output))
        with torch.no_grad():
            model(torch.ones(100, 64))
            result = model(torch.ones(50, 64))
    """)
    table = " ".join(box.memtally("report", "--top", "0").stdout.split())
    for row in (
        "[100, 512] 1 (relu)",
        "[50, 512] * (relu)",
        "[512, 512] param 2.weight",
        "[300, 300] param",
        "[200, 200] empty",
    ):
        assert f"{row} program.py:" in table
