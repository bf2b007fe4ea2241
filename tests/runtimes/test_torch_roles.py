"""Each PyTorch storage's operator and role, against what PyTorch itself says."""

import json

from harness import MIB, groups


def roles_at(box, report, text):
    return {group["role"] for group in groups(report, kind="array", line=box.line_of(text))}


def test_a_training_step_matches_pytorchs_own_lists(box):
    report = box.killed_python(
        """
        import json, torch
        from torch import nn

        class Sign(torch.optim.Optimizer):
            def step(self):
                for p in self.param_groups[0]["params"]:
                    self.state[p]["sign"] = p.grad.sign()

        model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Sequential(nn.Linear(16, 4)))
        optimizers = torch.optim.AdamW(model[:2].parameters()), Sign(model[2].parameters(), {})
        for _ in range(2):
            model.zero_grad()
            model(torch.randn(5, 8)).sum().backward()
            for optimizer in optimizers:
                optimizer.step()

        truth = [("buffer", name, b.nbytes) for name, b in model.named_buffers()]
        for name, p in model.named_parameters():
            state = [t for o in optimizers for t in o.state.get(p, {}).values()]
            truth += [("parameter", name, p.nbytes), ("gradient", name, p.grad.nbytes)]
            truth += [("optimizer_state", name, sum(t.nbytes for t in state))]
        with open("truth.json", "w") as out:
            json.dump(truth, out)
        """
    )
    found = {}
    for group in report["groups"]:
        if group["role"]:
            key = group["role"], group["label"]
            found[key] = found.get(key, 0) + group["bytes"]
    truth = json.loads((box.folder / "truth.json").read_text())
    assert found == {(role, name): size for role, name, size in truth}
    assert report["complete"], report["gaps"]


def test_saved_tensors_have_their_role_for_as_long_as_a_graph_holds_them(box):
    report = box.killed_python(
        """
        import torch

        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(context, gradient):
                return 2 * context.saved_tensors[0] * gradient

        w = torch.ones(512, 512, requires_grad=True)
        target = torch.zeros(512, dtype=torch.long)
        losses = [torch.nn.functional.cross_entropy(w + 1, target) for _ in range(16)]
        spent = torch.ones(3)
        product = (spent * w[0, :3]).sum()
        product.backward()
        dropped = (w[0] + 1).exp().detach()
        twice = torch.ones(4)
        first, second = (twice * w[0, :4]).sum(), (twice * w[0, :4]).sum()
        first.backward()
        held = w[0] + 2
        custom = Square.apply(held)
        read_back = w[0] + 3
        loss = Square.apply(read_back).sum()
        loss.backward()
        unused = torch.ones(5)
        unused * w[0, :5]
        with torch.autograd.graph.saved_tensors_hooks(lambda t: None, lambda t: t):
            offloaded = w[0].exp()
        """
    )
    (kept,) = groups(report, line=box.line_of("losses ="), shape=[512, 512])
    assert (kept["count"], kept["bytes"], kept["dtype"]) == (16, 16 * MIB, "float32")
    assert (kept["role"], kept["operation"]) == ("saved_for_backward", "cross_entropy_loss")
    for name in ("twice =", "held ="):
        assert roles_at(box, report, name) == {"saved_for_backward"}, name
    for name in ("spent =", "unused =", "dropped =", "read_back =", "offloaded ="):
        assert roles_at(box, report, name) == {None}, name


def test_the_peak_lists_activations_that_backward_has_since_freed(box):
    box.python(
        """
        import torch
        x = torch.ones(1 << 18, requires_grad=True)
        x.exp().exp().exp().sum().backward()
        """
    )
    (saved,) = groups(box.report("--at", "peak"), role="saved_for_backward")
    assert (saved["bytes"], saved["operation"]) == (3 * MIB, "exp")


def test_parameters_are_known_before_a_call_and_after_a_move(box):
    report = box.killed_python(
        """
        import torch
        never_called = torch.nn.Linear(7, 7, bias=False)
        moved = torch.nn.Linear(9, 9, bias=False)
        moved(torch.ones(9))
        moved.to(torch.float64)
        """
    )
    found = {(g["dtype"], *g["shape"], g["label"]) for g in groups(report, role="parameter")}
    assert found == {("float32", 7, 7, None), ("float64", 9, 9, "weight")}


def test_operators_are_the_outermost_and_never_stale(box):
    report = box.killed_python(
        """
        import torch
        x = torch.ones(6, 6, requires_grad=True)
        kept = [f(x.detach()[:n]) for n, f in enumerate([torch.sin, torch.tril], 1)]
        kept += [torch.nn.functional.linear(x.detach()[:3], x.detach())]
        kept += [x.detach()[:4].t().reshape(24)]
        try:
            torch.add(x, torch.ones(5))
        except RuntimeError:
            kept += [torch.UntypedStorage(1001)]
        x.detach() + 1
        kept += [torch.UntypedStorage(1002)]
        (x * 2).sum().backward()
        """
    )
    found = {(g["bytes"], g["operation"]) for g in groups(report, kind="array", device="cpu")}
    assert found == {
        (144, "ones"),
        (24, "sin"),
        (48, "tril"),
        (72, "linear"),
        (96, "reshape"),
        (1001, None),
        (1002, None),
        (144, "backward"),
    }


def test_optimizer_state_is_known_within_the_first_step(box):
    report = box.killed_python(
        """
        import os, torch
        weight = torch.ones(512, 512, requires_grad=True)
        weight.sum().backward()
        torch.Tensor.lerp_ = lambda *_: os.kill(os.getpid(), 9)
        torch.optim.Adam([weight]).step()
        raise SystemExit("the step finished")
        """
    )
    assert groups(report, role="optimizer_state", shape=[512, 512])[0]["bytes"] == 2 * MIB


def test_roles_outlast_the_interpreters_shutdown(box):
    box.python("""
        import torch
        weight = torch.ones(512, 512, requires_grad=True)
        losses = [(weight + 1).sin().mean() for _ in range(3)]
    """)
    (saved,) = groups(box.report(), role="saved_for_backward")
    assert saved["bytes"] == 3 * MIB
