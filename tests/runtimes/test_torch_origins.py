"""Which line, module, thread and process a PyTorch tensor is put down to."""

from harness import groups


def modules_by_width(report):
    found = groups(report, kind="array", device="cpu")
    return {group["shape"][-1]: group["module"] for group in found if group["shape"][0] == 1}


def test_module_paths(box):
    report = box.killed_python("""
        import copy, threading, torch
        from torch import nn
        kept = []

        class Leaf(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.width = width
            def forward(self):
                kept.append(torch.empty(1, self.width))

        class Net(Leaf):
            def __init__(self, width):
                super().__init__(width)
                self.blocks = nn.ModuleList([Leaf(width + 1), Leaf(width + 2)])
            def forward(self):
                for block in self.blocks:
                    block()
                super().forward()

        net = Net(10)
        net.blocks[0]()
        kept.clear()
        net()
        net.blocks = nn.ModuleList([Leaf(13)])
        net()

        twin = copy.deepcopy(net)
        twin.width, twin.blocks[0].width = 20, 21
        thread = threading.Thread(target=twin)
        thread.start()
        thread.join()

        for width in range(100, 400):
            type(f"Kind{width}", (Leaf,), {})(width)()
        try:
            Leaf(-1)()
        except RuntimeError:
            kept.append(torch.empty(1, 30))
    """)
    assert modules_by_width(report) == {
        **{10: "Net", 11: "blocks.0", 12: "blocks.1", 13: "blocks.0", 20: "Net", 21: "blocks.0"},
        **{width: f"Kind{width}" for width in range(100, 400)},
        30: None,
    }


def test_one_module_called_from_two_lines(box):
    report = box.killed_python("""
        import torch
        model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.ReLU()))
        x = torch.ones(2, 3)
        kept = []
        for _ in range(3):
            kept.append(model(x))  # first
            kept.append(model(x))  # second
    """)
    assert {(group["line"], group["count"]) for group in groups(report, module="0.0")} == {
        (box.line_of("# first"), 3),
        (box.line_of("# second"), 3),
    }


def test_threads_allocate_and_free_for_each_other(box):
    report = box.killed_python("""
        import queue, threading, torch
        passed, kept = queue.SimpleQueue(), []
        def work(width):
            for step in range(5000):
                passed.put(torch.ones(step % 7 + 1))
                passed.get()
            kept.append(torch.ones(width, 2))  # kept
        threads = [threading.Thread(target=work, args=(width,)) for width in (1, 2, 3, 4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """)
    found = groups(report, kind="array")
    assert [group["shape"] for group in found] == [[4, 2], [3, 2], [2, 2], [1, 2]]
    assert {group["line"] for group in found} == {box.line_of("# kept")}


def test_a_forked_child_leaves_its_parents_record_alone(box):
    report = box.killed_python("""
        import ctypes, os, numpy, torch
        kept = [torch.empty(100, 3), torch.from_numpy(numpy.zeros(5))]
        bare_fork = ctypes.PyDLL(None)._Fork
        for fork in (os.fork, bare_fork):
            if (child := fork()) == 0:
                kept.clear()
                own = torch.empty(7, 7)
                os.kill(os.getpid(), 9)
            os.waitpid(child, 0)
    """)
    by_process = {}
    for group in groups(report, kind="array", device="cpu"):
        by_process.setdefault(group["pid"], []).append(group["shape"])
    assert sorted(by_process.values()) == [[[7, 7]], [[7, 7]], [[100, 3], [5]]]


def test_start_adopts_earlier_tensors(box):
    box.python(
        """
        import numpy, torch, memtally
        model = torch.nn.Linear(10, 20)
        model(torch.ones(1, 10)).sum().backward()
        own = torch.empty(3, 5)
        alias = torch.from_numpy(own.numpy()[1:])
        borrowed = torch.from_numpy(numpy.zeros((2, 4)))
        shared = torch.empty(6, 2).share_memory_()
        nothing = [torch.empty(9, device="meta"), torch.empty(0)]
        memtally.start()
        assert memtally.get_memory_allocated() == 2 * 880 + 60 + 64 + 48
        assert not memtally.gaps()
        shapes = [array.shape for array in memtally.largest_arrays(10)]
        assert shapes == [(20, 10), (20, 10), (20,), (20,), (2, 4), (3, 5), (6, 2)], shapes

        result = model(torch.ones(500, 10))
        assert memtally.largest_arrays(1)[0].module == "Linear"
        del model, own, alias, borrowed, shared, result
        assert memtally.get_memory_allocated() == 0
        """,
        watched=False,
    )


def test_start_says_when_autograd_hides_earlier_tensors(box):
    result = box.python(
        """
        import torch, memtally
        loss = torch.ones(100, requires_grad=True).exp().sum()
        memtally.start()
        memtally.get_memory_allocated()
        """,
        watched=False,
    )
    assert "autograd graph" in result.stderr
    assert not box.report()["complete"]


def test_start_before_the_import(box):
    box.python(
        """
        import memtally
        memtally.start()
        import torch
        result = torch.nn.Sequential(torch.nn.ReLU())(torch.ones(3))
        (array,) = memtally.largest_arrays(5)
        assert (array.bytes, array.shape, array.module, array.line) == (12, (3,), "0", 5), array
        assert not memtally.gaps()
        """,
        watched=False,
    )
