"""NumPy's large arrays, on the device `host`."""

import sysconfig

import numpy
import pytest
from harness import KIB, MIB, ROOT, groups


def host_arrays(box, report):
    found = groups(report, kind="array", device="host", file=str(box.folder / "program.py"))
    return {group["line"]: (group["bytes"], group["dtype"], group["shape"]) for group in found}


MAKERS = [
    "np.zeros((256, 512), np.float32)",
    "np.empty((64, 1024), np.uint8)",
    "np.ones(70000, bool)",
    "np.arange(10000, dtype=np.longlong)",
    "np.random.default_rng(0).random((100, 100)).astype(np.complex64)",
    "np.ones((300, 200)) @ np.ones((200, 300))",
    "np.concatenate([np.ones(9000), np.ones(9000)])",
    "np.empty(10000, object)",
    "np.zeros(5000, 'U5')",
    "np.zeros(5000, 'f8,i8')",
    "np.fromiter((number for number in range(30000)), np.int32)",
    "pickle.loads(pickle.dumps(np.ones((100, 100), '>f8'), 2))",
    *(f"pickle.loads(pickle.dumps(np.ones((90, 100)), {number}))" for number in range(6)),
    "pickle.loads(pickle.dumps(np.ones((300, 100), np.int32, order='F'), 5))",
    "pickle.loads(pickle.dumps(np.frombuffer(bytes(80000)), 5))",
    "Subclass((128, 128), np.int64)",
    "np.ones((128, 128)).view(np.matrix).copy()",
    "grown(np.ones(10), (200, 200))",
    "grown(np.ones(20000), (300, 200))",
]
PRELUDE = """
import pickle, numpy as np
class Subclass(np.ndarray): pass
"""


def test_rows_match_what_numpy_says_of_each_array(box):
    resize = "(lambda a, shape: (a.resize(shape, refcheck=False), a)[1])"
    lines = [f"a{at} = {maker.replace('grown', resize)}" for at, maker in enumerate(MAKERS)]
    source = PRELUDE + "\n".join(lines)
    made = {}
    exec(source, made)
    arrays = [made[f"a{at}"] for at in range(len(MAKERS))]
    report = box.killed_python(source)
    assert host_arrays(box, report) == {
        box.line_of(line): (array.nbytes, array.dtype.name, list(array.shape))
        for line, array in zip(lines, arrays, strict=True)
    }
    assert not groups(report, kind="heap", line=box.line_of(lines[0]))
    assert report["complete"]


def test_views_small_arrays_and_freed_arrays_have_no_row(box):
    report = box.killed_python("""
        import numpy as np
        view = np.ones((1024, 1024), np.float32)[::2].T
        views = [view.view(np.int32), view[3], np.asarray(view)]
        small = np.ones(65535, np.uint8)
        borrowed = np.frombuffer(bytearray(1 << 20))
        shrunk = np.ones(1 << 20)
        shrunk.resize(4, refcheck=False)
        for _ in range(100):
            np.sort(np.ones(1 << 16) + 1)
    """)
    assert host_arrays(box, report) == {box.line_of("view ="): (4 * MIB, "float32", [1024, 1024])}
    assert report["processes"][0]["devices"]["host"]["array_bytes"] == 4 * MIB


@pytest.mark.parametrize("watched", [True, False])
def test_threads_agree_with_tracemalloc(box, watched):
    box.python(
        """
        import random, threading, tracemalloc
        import memtally
        memtally.start()
        import numpy as np
        tracemalloc.start()
        kept = [None] * 64
        def work(seed):
            choose = random.Random(seed)
            for _ in range(2000):
                make = choose.choice([np.zeros, np.empty, np.ones])
                kept[choose.randrange(64)] = make((choose.randrange(1, 30), 1000))
        threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        traces = tracemalloc.take_snapshot().traces
        sizes = [t.size for t in traces if t.domain == np.lib.tracemalloc_domain]
        assert memtally.get_memory_allocated("host") == sum(s for s in sizes if s >= 65536) > 0
        assert memtally.get_memory_allocated() == 0
        shapes = sorted(row.shape for row in memtally.largest_arrays(99, "host"))
        assert shapes == sorted(array.shape for array in kept if array.nbytes >= 65536)
        """,
        watched=watched,
    )


@pytest.mark.parametrize("watched", [True, False])
def test_an_unpickled_row_lasts_as_long_as_its_data(box, watched):
    box.python(
        """
        import mmap, pickle, numpy as np, memtally
        memtally.start()
        def counted(): return memtally.get_memory_allocated("host")
        for protocol in range(2, 6):
            array = pickle.loads(pickle.dumps(np.ones((512, 256)), protocol))
            size = array.nbytes
            assert counted() == size
            view = array[3:].T[0]
            del array
            assert counted() == size
            del view
            assert counted() == 0
        array = pickle.loads(pickle.dumps(np.ones(20000), 4))
        array.__setstate__(np.ones(30000).__reduce__()[2])
        assert counted() == array.nbytes
        buffers = []
        blob = pickle.dumps(array, 5, buffer_callback=buffers.append)
        same = pickle.loads(blob, buffers=buffers)
        mapped = pickle.loads(blob, buffers=[mmap.mmap(-1, array.nbytes)])
        assert counted() == array.nbytes
        received = bytearray(array.nbytes)
        first, second = (pickle.loads(blob, buffers=[received]) for _ in range(2))
        del first
        assert counted() == 2 * array.nbytes
        del array, same, buffers, second
        assert counted() == 0
        """,
        watched=watched,
    )


@pytest.mark.parametrize("protocol", [4, 5])
def test_unpickled_bytes_are_an_array_or_a_heap_block_but_not_both(box, protocol):
    report = box.killed_python(f"""
        import pickle, numpy as np, memtally
        blob = pickle.dumps(np.ones(1 << 17), {protocol})
        with memtally.Model("pickled").compile():
            arrays = [pickle.loads(blob) for _ in range(32)]
        holder = pickle.loads(blob)  # outlives its array
        while isinstance(holder, np.ndarray): holder = holder.base
    """)
    assert host_arrays(box, report) == {box.line_of("arrays ="): (32 * MIB, "float64", [1 << 17])}
    (block,) = groups(report, kind="heap", line=box.line_of("# outlives"))
    assert MIB <= block["bytes"] < MIB + 64
    (model,) = report["processes"][0]["models"]
    assert 32 * MIB <= model["peak_block_bytes"] < 36 * MIB


def test_start_finds_the_arrays_that_exist(box):
    box.python(
        f"""
        import gc, numpy as np, memtally
        view = np.ones((128, 128))[5]
        nested = {{"a": (np.ones(20000, np.float32),)}}
        gc.collect()
        def main():
            local = np.ones(64 * {KIB}, np.int8)
            memtally.start()
            return [(a.bytes, a.dtype, a.shape) for a in memtally.largest_arrays(9, "host")]
        assert main() == [
            (131072, "float64", (128, 128)), (80000, "float32", (20000,)), (65536, "int8", (65536,))
        ]
        del view, nested
        assert memtally.get_memory_allocated("host") == 0
        """,
        watched=False,
    )


def test_a_failed_allocation_is_recorded(box):
    box.python("import numpy as np\nnp.ones((1 << 25, 1 << 25), np.uint8)", status=1)
    assert "1.0 PiB on host at program.py:2" in " ".join(box.memtally("report").stdout.split())


def test_an_unknown_numpy_runs_unharmed(box):
    box.script("import _struct\nclass ndarray: pass", "numpy.py")
    report = box.killed_python("import _ctypes, numpy")
    assert not report["complete"]
    assert "NumPy is not supported" in report["gaps"][0]


def test_the_layout_is_that_of_the_headers(box):
    fields = {
        "data": "data", "rank": "nd", "dimensions": "dimensions", "base": "base",
        "dtype": "descr", "flags": "flags", "handler": "mem_handler",
    }  # fmt: skip
    checks = [
        f"offsetof(struct numpy_array, {ours}) == offsetof(PyArrayObject_fields, {theirs})"
        for ours, theirs in fields.items()
    ] + [
        "offsetof(struct numpy_dtype, scalar_class) == offsetof(PyArray_Descr, typeobj)",
        "offsetof(struct numpy_dtype, kind) == offsetof(PyArray_Descr, kind)",
        "offsetof(struct numpy_dtype, number) == offsetof(PyArray_Descr, type_num)",
        "offsetof(struct numpy_handler, allocator.free) == "
        "offsetof(PyDataMem_Handler, allocator.free)",
        "NUMPY_OWNS_DATA == NPY_ARRAY_OWNDATA && NUMPY_FIRST_USER_TYPE == (int)NPY_USERDEF",
        "NUMPY_BYTES_SIZE == offsetof(PyVarObject, ob_size)",
        "NUMPY_BYTES_DATA == offsetof(PyBytesObject, ob_sval)",
        "NUMPY_FEATURES_1_22 == NPY_1_22_API_VERSION",
        *(
            f"NUMPY_TYPE_{name.upper()} == offsetof(PyTypeObject, tp_{name})"
            for name in ["traverse", "methods", "init", "alloc"]
        ),
    ]
    source = "#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION\n"
    source += "#define NPY_TARGET_VERSION NPY_1_22_API_VERSION\n"
    source += '#include <numpy/ndarraytypes.h>\n#include "capture/numpy/layout.h"\n'
    source += "".join(f'_Static_assert({check}, "{check}");\n' for check in checks)
    folders = [ROOT / "src", numpy.get_include(), sysconfig.get_path("include")]
    includes = [f"-I{folder}" for folder in folders]
    result = box.execute("cc", "-fsyntax-only", *includes, box.script(source, "layout.c"))
    assert result.returncode == 0, result.stderr
