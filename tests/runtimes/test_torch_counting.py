"""Bytes, dtypes and shapes of PyTorch storage, however it was made."""

import json
import sys

from harness import MEMTALLY, MIB, groups


def cpu(report):
    (process,) = [process for process in report["processes"] if "cpu" in process["devices"]]
    return process["devices"]["cpu"]


def rows(box, report, marker):
    found = groups(report, kind="array", device="cpu", line=box.line_of(marker))
    return sorted((row["dtype"], row["shape"], row["count"], row["bytes"]) for row in found)


def test_totals_follow_each_tensor_and_count_views_once(box):
    report = box.killed_python("""
        import gc, memtally, torch
        first = torch.empty(2, 100, dtype=torch.float64)
        assert memtally.get_memory_allocated() == 1600
        second = torch.empty(2, 100, dtype=torch.float32)
        assert memtally.get_memory_allocated() == 2400
        del first
        gc.collect()
        assert memtally.get_memory_allocated() == 800
        assert memtally.get_memory_allocated_gb() == 800 / 2**30
        del second

        a = torch.empty(1024, 1024)
        b = a + a
        c = a + b  # kept
        del a, b
        views = [c.view(-1), c.T, c[3:], c.reshape(4, -1), c.detach(), c.view(torch.int32)]
    """)
    assert report["complete"]
    assert cpu(report)["peak_array_bytes"] == 12_582_912
    assert (cpu(report)["array_bytes"], cpu(report)["array_count"]) == (4_194_304, 1)
    assert rows(box, report, "# kept") == [("float32", [1024, 1024], 1, 4 * MIB)]
    at_peak = groups(box.report("--at", "peak"), kind="array", device="cpu")
    assert [group["bytes"] for group in at_peak] == [4 * MIB] * 3
    assert not groups(report, kind="heap", line=box.line_of("# kept"))


def test_sees_what_only_autograd_holds(box):
    report = box.killed_python("""
        import torch
        weight = torch.randn(512, 512, requires_grad=True)
        target = torch.zeros(512, dtype=torch.long)
        losses = [torch.nn.functional.cross_entropy(weight + 1, target) for _ in range(16)]
    """)
    largest = groups(report, kind="array")[0]
    assert (largest["dtype"], largest["shape"], largest["count"]) == ("float32", [512, 512], 16)
    assert (largest["file"], largest["line"]) == (
        str(box.folder / "program.py"),
        box.line_of("losses ="),
    )


def test_churn_leaves_the_record_as_large_as_without(box):
    program = """
        import torch
        kept = []
        for _ in range(10):
            for _ in range({}):
                torch.empty(8)
            kept.append(torch.empty(1 << 18))
    """
    sizes = []
    for churn in (1, 100_000):
        known = set(box.runs.glob("*/*.record"))
        report = box.killed_python(program.format(churn))
        assert (cpu(report)["array_bytes"], cpu(report)["array_count"]) == (10_485_760, 10)
        sizes.append(max(path.stat().st_size for path in set(box.runs.glob("*/*.record")) - known))
    assert sizes[0] == sizes[1] <= 4 * MIB


def test_a_million_live_tensors(box):
    report = box.killed_python("import torch; kept = [torch.empty(1) for _ in range(1_000_000)]")
    assert (cpu(report)["array_bytes"], cpu(report)["array_count"]) == (4_000_000, 1_000_000)
    assert rows(box, report, "kept") == [("float32", [1], 1_000_000, 4_000_000)]
    assert report["complete"]


def test_every_dtype_has_its_name_and_size(box):
    box.python("""
        import memtally, torch, warnings
        warnings.simplefilter("ignore")
        dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
        assert len(dtypes) > 30
        for dtype in dtypes:
            tensor = torch.empty(3, 8, dtype=dtype)
            (array,) = memtally.largest_arrays(5)
            assert array.bytes == tensor.untyped_storage().nbytes(), dtype
            if not tensor.is_quantized:
                assert (f"torch.{array.dtype}", array.shape) == (str(dtype), (3, 8)), array
            del tensor
    """)


def test_describes_storage_however_it_was_made(box):
    report = box.killed_python("""
        import copy, pickle, safetensors.torch, torch
        saved = {"w": torch.ones(30, 20), "b": torch.ones(3, 4, 5, dtype=torch.bfloat16)}
        torch.save(saved, "saved.pt")
        safetensors.torch.save_file(saved, "saved.safetensors")
        open("raw", "wb").write(bytes(400))
        pickled = pickle.dumps(saved)

        a = torch.load("saved.pt")  # load
        b = torch.load("saved.pt", mmap=True)  # mapped
        c = safetensors.torch.load_file("saved.safetensors")  # safe file
        d = safetensors.torch.load(open("saved.safetensors", "rb").read())  # safe bytes
        e = pickle.loads(pickled)  # unpickled
        f = copy.deepcopy(saved)  # copied
        g = {name: value.clone().share_memory_() for name, value in saved.items()}  # by descriptor
        torch.multiprocessing.set_sharing_strategy("file_system")
        h = {name: value.clone().share_memory_() for name, value in saved.items()}  # by name
        i = {name: torch.add(v, v, out=v.new_empty(0)) for name, v in saved.items()}  # out
        j = {name: v.new_empty(2).resize_(v.shape) for name, v in saved.items()}  # resized
        k = {name: value.clone() for name, value in saved.items()}
        for value in k.values():
            value.untyped_storage().resize_(0)
            value.untyped_storage().resize_(value.nbytes)  # regrown

        scalar = torch.tensor(1.5, dtype=torch.float64)  # scalar
        strided = torch.empty_strided((2, 3), (10, 1))  # with holes
        deep = torch.empty([2] * 9, dtype=torch.int8)  # deep
        whole = torch.from_file("raw", size=100, dtype=torch.int32)  # from file
        torch.empty(10, 10, device="meta")
        raw = torch.UntypedStorage(400)  # raw
        gone = [torch.load("saved.pt", mmap=True), safetensors.torch.load_file("saved.safetensors")]
        del gone[0]["w"], gone[1]["w"], gone
    """)
    both = [("bfloat16", [3, 4, 5], 1, 120), ("float32", [30, 20], 1, 2400)]
    ways = "load,mapped,safe file,safe bytes,unpickled,copied,by descriptor,by name,"
    ways += "out,resized,regrown"
    assert {way: rows(box, report, f"# {way}") for way in ways.split(",")} == dict.fromkeys(
        ways.split(","), both
    )
    assert rows(box, report, "# scalar") == [("float64", [], 1, 8)]
    assert rows(box, report, "# with holes") == [("float32", [2, 3], 1, 52)]
    assert rows(box, report, "# deep") == [("int8", [2] * 9, 1, 512)]
    assert rows(box, report, "# from file") == [("int32", [100], 1, 400)]
    assert rows(box, report, "# raw") == [(None, None, 1, 400)]
    assert cpu(report)["array_bytes"] == 12 * 2520 + 8 + 52 + 512 + 400 + 400
    assert report["complete"]


def test_memory_shared_with_numpy_counts_once(box):
    box.python("""
        import numpy, torch
        from memtally import get_memory_allocated as live, largest_arrays

        own = torch.empty(100, 10)
        aliases = [torch.from_numpy(own.numpy()), torch.from_numpy(own.numpy()[50:])]
        aliases.append(torch.from_dlpack(own[10:]))
        assert live() == 4000
        del own
        assert live() == 4000
        del aliases
        assert live() == 0

        array = numpy.zeros((100, 10))
        tail = torch.from_numpy(array[50:])
        assert live() == 4000
        whole, again = torch.from_numpy(array), torch.as_tensor(array)
        (row,) = largest_arrays(5)
        assert (row.bytes, row.dtype, row.shape) == (8000, "float64", (100, 10))
        del whole, again, tail
        assert live() == 0

        moved = torch.from_numpy(array).share_memory_()
        (row,) = largest_arrays(5)
        assert (row.bytes, row.dtype, row.shape) == (8000, "float64", (100, 10))
        assert moved.is_shared()
        del moved
        assert live() == 0
    """)


def test_random_programs_agree_with_a_count_of_storages(box):
    box.python("""
        import copy, random, memtally, torch
        random.seed(7)
        shape = lambda: [random.randint(0, 5) for _ in range(random.randint(0, 4))]
        steps = [
            lambda t: torch.ones(shape(), dtype=random.choice([torch.float32, torch.int16])),
            lambda t: t + t,
            lambda t: t.flatten()[1:],
            lambda t: t.unsqueeze(0).transpose(0, -1).contiguous().squeeze(),
            lambda t: t.double(),
            lambda t: copy.deepcopy(t),
            lambda t: torch.cat([t.flatten()] * 2)[:50],
            lambda t: t.clone().resize_(shape()),
            lambda t: t.clone().share_memory_(),
        ]
        kept = [torch.ones(3)]
        for _ in range(3000):
            kept.append(random.choice(steps)(random.choice(kept)))
            if len(kept) > 30:
                del kept[random.randrange(30)]
            sizes = {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in kept}
            assert memtally.get_memory_allocated() == sum(sizes.values())
    """)


def test_compiled_code_is_counted_at_the_users_line(box):
    report = box.killed_python(
        """
        import torch
        doubled = torch.compile(lambda x: x @ x)
        x = torch.ones(64, 64)
        kept = [doubled(x) for _ in range(5)]
        """,
        env={"TORCHINDUCTOR_COMPILE_THREADS": "1"},
    )
    found = groups(report, kind="array", shape=[64, 64], file=str(box.folder / "program.py"))
    assert sum(group["count"] for group in found) == 6
    assert {group["line"] for group in found} <= {3, 4, 5}


def test_a_failed_allocation_keeps_what_was_alive(box):
    result = box.python(
        """
        import torch
        def work():
            held = torch.empty(1000, 1000)  # held
            torch.empty(1 << 30, 1 << 20)  # too large
        try:
            work()
        except RuntimeError:
            pass
        raise SystemExit(3)
        """,
        status=3,
    )
    report = box.report("--at", "failure")
    assert rows(box, report, "# held") == [("float32", [1000, 1000], 1, 4_000_000)]
    assert "4.0 PiB" in result.stderr
    assert f"program.py:{box.line_of('# too large')}" in result.stderr


def test_the_end_of_a_clean_run_is_before_the_interpreter_frees_everything(box):
    box.python("import torch; kept = torch.empty(5, 5)")
    assert rows(box, box.report(), "kept") == [("float32", [5, 5], 1, 100)]


def test_a_full_disk_harms_nothing_and_is_reported(box):
    program = box.script("""
        import memtally, torch, warnings
        warnings.simplefilter("ignore")
        with open("runs/filler", "wb", buffering=0) as filler:
            filler.write(bytes(16 << 20))
        kept = [torch.ones(4) for _ in range(20_000)]
        assert memtally.get_memory_allocated() == 320_000
    """)
    box.runs.mkdir()
    steps = 'mount -t tmpfs -o size=8m none runs && "$0" run -- "$1" "$2" && "$0" report --json'
    result = box.execute(
        *("unshare", "--map-root-user", "--mount", "sh", "-c", steps),
        *(MEMTALLY, sys.executable, program),
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (cpu(report)["array_bytes"], cpu(report)["array_count"]) == (320_000, 20_000)
    assert not report["complete"]
    assert any("No space left on device" in gap for gap in report["gaps"])
