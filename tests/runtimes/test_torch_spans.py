"""Top-level module calls and torch.compile as spans."""

from harness import MIB


def models_of(report):
    assert report["gaps"] == []
    return {model["name"]: model for model in report["processes"][0]["models"]}


def counts(models):
    return {name: (m["compiles"], m["executions"], m["failures"]) for name, m in models.items()}


def test_top_level_calls_are_executions(box):
    box.python(
        """
        import os, torch

        class Leaky(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.inner, self.kept = torch.nn.Identity(), []

            def forward(self, x, then=lambda: None):
                scratch = torch.empty(1 << 20)
                self.kept.append(self.inner(x).clone())
                then()

        model, x = Leaky(), torch.ones(1 << 18)
        for _ in range(10):
            model(x)
            torch.nn.ReLU()(x)
        try:
            torch.nn.Linear(2, 2)(x)
        except RuntimeError as error:
            assert "shapes cannot be multiplied" in str(error)
        model(x, then=lambda: os.kill(os.getpid(), 9))
        """,
        status=-9,
    )
    report = box.report()
    models = models_of(report)
    assert counts(models) == {"Leaky": (0, 11, 0), "ReLU": (0, 10, 0), "Linear": (0, 1, 1)}
    assert models["Leaky"]["peak_array_bytes"] == 5 * MIB
    assert models["Leaky"]["growth_bytes_per_execution"] == MIB
    assert report["processes"][0]["open_spans"] == [{"kind": "execute", "name": "Leaky"}]


def test_torch_compile(box):
    result = box.python(
        """
        import os, torch
        from torch._dynamo.testing import CompileCounter

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 4)

            def forward(self, x):
                return self.layer(x).relu()

        net = Net()
        def step(x):
            return net(x).sum()

        # The backend's own count is the independent one.
        for_module, for_function = CompileCounter(), CompileCounter()
        module = torch.compile(Net(), backend=for_module, dynamic=False)
        function = torch.compile(step, backend=for_function, dynamic=False, fullgraph=True)
        for size in (2, 3, 2, 4, 3):
            module(torch.ones(size, 4))
            function(torch.ones(size % 2 + 2, 4))
        print(for_module.frame_count, for_function.frame_count, flush=True)
        step(*[torch.ones(2, 4)])

        @torch.compile(backend=lambda graph, inputs: 1 / 0)
        def broken(x):
            return x + 1
        try:
            broken(torch.ones(2))
        except Exception as error:
            assert "ZeroDivisionError" in str(error)

        @torch.compile(backend=lambda graph, inputs: os.kill(os.getpid(), 9))
        def doomed(x):
            return x + 1
        doomed(torch.ones(2))
        """,
        status=-9,
    )
    assert result.stdout.split() == ["3", "2"]
    report = box.report()
    assert counts(models_of(report)) == {
        "Net": (3, 5 + 1, 0),
        "step": (2, 5, 0),
        "broken": (1, 1, 2),
        "doomed": (1, 1, 0),
    }
    assert report["processes"][0]["open_spans"] == [
        {"kind": "execute", "name": "doomed"},
        {"kind": "compile", "name": "doomed"},
    ]
    assert "died compiling doomed" in result.stderr


def test_checkpointing_adds_no_model_and_no_failure(box):
    box.python("""
        import torch, torch.utils.checkpoint

        class Net(torch.nn.Sequential):
            def forward(self, x):
                for block, reentrant in zip(self, (False, True)):
                    x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=reentrant)
                return x

        model = Net(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))
        for _ in range(3):
            model(torch.ones(2, 8)).sum().backward()
    """)
    assert counts(models_of(box.report())) == {"Net": (0, 3, 0)}
