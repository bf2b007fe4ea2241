"""The driver layer and NVML, on the simulated driver."""

import struct
import textwrap
from collections import Counter

import pytest
from cuda_support import LIBRARIES, PACKAGES, SOURCES, attach_gpus, compile_c, gpu_of, started
from harness import MIB, groups

PRELUDE = """
import ctypes, os, sys
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_uint64, c_void_p
from driver_api import *
from handshake import pause
"""


def running(box, source, **options):
    return started(box, box.script(PRELUDE + textwrap.dedent(source)), **options)


def rows(box):
    """The MiB of driver allocations on each device."""
    totals = Counter()
    for row in groups(box.report(), kind="driver"):
        totals[row["device"]] += row["bytes"] / MIB
    return totals


def test_a_linked_program_is_counted_exactly_on_several_threads(box):
    attach_gpus(box)
    program = compile_c(box.folder / "linked", SOURCES / "linked.c", LIBRARIES / "libcuda.so.1")
    assert box.run(program).returncode == 0
    (row,) = groups(box.report(), kind="driver")
    assert (row["bytes"], row["count"]) == (4 * 4096, 4)
    assert row["line"] == box.line_of("/* kept */", SOURCES / "linked.c")


def test_functions_from_get_proc_address_keep_their_variant(box):
    attach_gpus(box)
    source = """
    def find(getter, name, version, flags=0):
        found = c_void_p()
        assert getter(name, byref(found), version, c_uint64(flags), None) == 0
        return CFUNCTYPE(c_int)(found.value)

    use_device()
    getter = find(library.cuGetProcAddress_v2, b"cuGetProcAddress", 12000)
    address = c_uint64()
    calls = c_int.in_dll(library, "simulated_per_thread_calls")
    find(getter, b"cuMemAllocAsync", 11020, 2)(byref(address), c_uint64(MIB), None)
    find(getter, b"cuMemAllocAsync", 11020)(byref(address), c_uint64(2 * MIB), None)
    find(getter, b"cuMemAlloc", 99000)(byref(address), c_uint64(4 * MIB))
    pause(per_thread_calls=calls.value)
    pause(result=find(getter, b"cuMemAllocPitch", 99000)())
    """
    with running(box, source) as program:
        assert program.advance() == {"per_thread_calls": 1}
        assert rows(box) == {"cuda:0": 1 + 2 + 4}
        assert box.report()["gaps"] == []
        assert program.advance() == {"result": 999}
        assert "newer than memtally" in box.report()["gaps"][0]


@pytest.mark.parametrize("watched", [False, True])
def test_the_real_cudart_is_given_hooks(box, watched):
    """It finds its entry points, and then stops for want of the real driver's private tables."""
    attach_gpus(box)
    source = f"""
    ctypes.CDLL("{PACKAGES}/nvidia/cu13/lib/libcudart.so.13").cudaGetDeviceCount(byref(c_int()))
    maps = [line.split() for line in open("/proc/self/maps")]
    def bounds(entry):
        return [int(end, 16) for end in entry[0].split("-")]
    last = max(at for at, entry in enumerate(maps) if "libcudart" in entry[-1])
    words = set()
    for entry in maps[last : last + 2]:
        start, end = bounds(entry)
        words |= set(memoryview(ctypes.string_at(start, end - start)).cast("Q"))
    driver = min(bounds(entry)[0] for entry in maps if "libcuda.so" in entry[-1])
    pause(offsets=[word - driver for word in words if 0 <= word - driver < 2**20])
    """
    with running(box, source, watched=watched) as program:
        offsets = program.advance()["offsets"]
    symbols = box.execute("nm", "-D", "--defined-only", LIBRARIES / "libcuda.so.1").stdout
    held = {name for at, _, name in map(str.split, symbols.splitlines()) if int(at, 16) in offsets}
    hooked = {
        *("cuMemAlloc_v2", "cuMemAllocPitch_v2", "cuMemAllocManaged", "cuMemHostAlloc"),
        *("cuMemAllocAsync", "cuMemAllocAsync_ptsz", "cuMemAllocFromPoolAsync", "cuMemFreeAsync"),
        *("cuMemFree_v2", "cuMemFreeHost", "cuGetProcAddress_v2", "cuDevicePrimaryCtxReset_v2"),
    }
    assert "cuMemGetInfo_v2" in held
    assert held & hooked == (set() if watched else hooked)


def test_physical_memory_lasts_until_its_last_reference_and_mapping(box):
    attach_gpus(box)
    source = """
    use_device()
    handle = make("cuMemCreate", 2 * MIB, on_device(0), 0)
    start = make("cuMemAddressReserve", 4 * MIB, 0, 0, 0)
    call("cuMemMap", start, 2 * MIB, 0, handle, 0)
    call("cuMemMap", start + 2 * MIB, 2 * MIB, 0, handle, 0)
    call("cuMemRelease", handle)
    pause(free=free_bytes())
    call("cuMemUnmap", start, 2 * MIB)
    pause(free=free_bytes())
    handle = make("cuMemRetainAllocationHandle", start + 3 * MIB)
    call("cuMemUnmap", start + 2 * MIB, 2 * MIB)
    pause(free=free_bytes())
    call("cuMemRelease", handle)
    pause(free=free_bytes())
    """
    with running(box, source) as program:
        for held in (2, 2, 2, 0):
            assert program.advance()["free"] == (1024 - held) * MIB
            assert rows(box)["cuda:0"] == held


def test_devices_contexts_and_refused_frees(box):
    attach_gpus(box, count=2)
    source = """
    use_device(0)
    address = make("cuMemAlloc_v2", 1 * MIB)
    assert attempt("cuMemFree_v2", address + 512) != 0
    make("cuMemAllocFromPoolAsync", 2 * MIB, make("cuDeviceGetDefaultMemPool", 1), 0)
    make("cuMemCreate", 4 * MIB, on_device(1), 0)
    own = make("cuCtxCreate_v4", 0, 0, 0)
    make("cuMemAlloc_v2", 8 * MIB)
    use_device(1)
    use_device(1)
    make("cuMemAlloc_v2", 16 * MIB)
    call("cuDevicePrimaryCtxRelease_v2", 1)
    pause()
    call("cuDevicePrimaryCtxReset_v2", 0)
    pause()
    call("cuCtxDestroy_v2", own)
    call("cuDevicePrimaryCtxRelease_v2", 1)
    pause()
    """
    with running(box, source) as program:
        program.advance()
        assert rows(box) == {"cuda:0": 1 + 8, "cuda:1": 2 + 4 + 16}
        program.advance()
        assert rows(box) == {"cuda:0": 8, "cuda:1": 2 + 4 + 16}
        program.advance()
        assert rows(box) == {"cuda:1": 2 + 4}


def test_another_interposer_is_still_called_and_counts_once(box):
    attach_gpus(box)
    interposer = compile_c(box.folder / "share.so", SOURCES / "interposer.c", "-shared", "-fPIC")
    source = f"""
    use_device()
    other, handle = ctypes.CDLL("{interposer}"), c_uint64()
    other.cuMemCreate(byref(handle), c_uint64(2 * MIB), on_device(0), c_uint64(0))
    make("cuMemCreate", 4 * MIB, on_device(0), 0)
    pause(calls=c_int.in_dll(other, "interposed_calls").value)
    call("cuMemRelease", handle)
    pause()
    """
    with running(box, source) as program:
        assert program.advance() == {"calls": 1}
        assert rows(box) == {"cuda:0": 2 + 4}
        program.advance()
        assert rows(box) == {"cuda:0": 4}


def test_a_second_driver_that_is_loaded_and_dropped_is_not_asked(box):
    attach_gpus(box)
    spare = box.folder / "libcuda.so"
    spare.write_bytes((LIBRARIES / "libcuda.so.1").read_bytes())
    source = f"""
    import _ctypes
    use_device()
    spare = ctypes.CDLL("{spare}")
    spare.cuDriverGetVersion(byref(c_int()))
    make("cuMemAlloc_v2", MIB)
    _ctypes.dlclose(spare._handle)
    make("cuMemAlloc_v2", 2 * MIB)
    """
    with running(box, source) as program:
        assert program.finish() == 0
    assert (rows(box), box.report()["gaps"]) == ({"cuda:0": 3}, [])


def test_pinned_memory_is_not_also_a_mapping(box):
    attach_gpus(box)
    source = """
    use_device()
    make("cuMemHostAlloc", 64 * MIB, 0)
    pause()
    """
    with running(box, source) as program:
        program.advance()
        listed = groups(box.report(), bytes=64 * MIB)
    assert [(row["kind"], row["label"]) for row in listed] == [("driver", "pinned")]


def test_a_forked_worker_has_no_gpu(box):
    attach_gpus(box, total=100)
    source = """
    import memtally
    use_device()
    make("cuMemAlloc_v2", MIB)
    assert memtally.memory_limit().kind == "gpu"
    if not os.fork():
        batch = bytearray(8 * MIB)
        os._exit(memtally.memory_limit().kind == "gpu")
    assert os.wait()[1] == 0
    """
    with running(box, source) as program:
        assert program.finish() == 0
    assert sorted(list(p["gpus"]) for p in box.report()["processes"]) == [[], ["cuda:0"]]


def test_a_program_that_does_not_use_the_gpu_is_left_alone(box):
    attach_gpus(box)
    source = """
    import memtally
    memtally.start()
    assert attempt("cuMemAlloc_v2", byref(c_uint64()), MIB) != 0
    assert memtally.memory_limit().kind != "gpu"
    pause(result=attempt("cuCtxGetCurrent", byref(c_uint64())))
    """
    with running(box, source) as program:
        assert program.advance() == {"result": 3}, "CUDA has been initialised"
        assert program.finish() == 0
    report = box.report()
    assert (report["gaps"], report["processes"][0]["gpus"]) == ([], {})
    assert struct.unpack_from("3Q", (box.folder / "gpus").read_bytes())[2] == 0


def test_device_numbers_follow_cuda_visible_devices(box):
    attach_gpus(box, count=3, context=10, foreign=[100, 200, 300])
    source = """
    os.environ["CUDA_VISIBLE_DEVICES"] = "2,0"
    for device in (0, 1):
        use_device(device)
        make("cuMemAlloc_v2", (device + 1) * MIB)
    pause()
    """
    with running(box, source) as program:
        program.advance()
        program.settled_report("cuda:1")
        report = program.settled_report("cuda:0")
    for device, index, own, others in (("cuda:0", 2, 11, 300), ("cuda:1", 0, 12, 100)):
        gpu = gpu_of(report, device)
        assert (gpu["index"], gpu["total_bytes"]) == (index, 1024 * MIB)
        assert (gpu["process_bytes"], gpu["parts"]["other_processes"]) == (own * MIB, others * MIB)


def test_the_jobs_other_processes_are_told_from_strangers(box):
    attach_gpus(box, context=10, foreign=100)
    source = """
    import subprocess
    if "child" not in sys.argv:
        child = subprocess.Popen([sys.executable, __file__, "child"], stdin=-1, stdout=-1)
        child.stdout.readline()
    use_device()
    make("cuMemAlloc_v2", (600 if "child" in sys.argv else 20) * MIB)
    pause(pid=os.getpid())
    attempt("cuMemAlloc_v2", byref(c_uint64()), 400 * MIB)
    pause()
    """

    def own(report):
        return next(p for p in report["processes"] if p["pid"] == pid)["gpus"]["cuda:0"]

    with running(box, source) as program:
        pid = program.advance()["pid"]
        report = program.report_once(lambda report: own(report)["job_bytes"] == 640 * MIB)
        program.advance()
        failure = own(box.report())["failure"]
    parts = own(report)["parts"]
    assert (parts["rest_of_job"], parts["other_processes"]) == (610 * MIB, 100 * MIB)
    assert (failure["cause"], failure["bytes"]) == ("other_processes", 400 * MIB)
    assert "mostly in this job" in failure["text"]


FILL = """
use_device()
make("cuMemAlloc_v2", 200 * MIB)
pause()
make("cuMemAlloc_v2", int(sys.argv[1]) * MIB)
"""


def fail(box, mebibytes, env=None):
    with started(box, box.script(PRELUDE + FILL), str(mebibytes), env=env) as program:
        program.advance()
        if not env:
            program.settled_report()
        assert program.finish() == 1
    report = box.report()
    assert report["end"]["oom"] == "confirmed"
    return gpu_of(report)


@pytest.mark.parametrize(
    ("machine", "request_mebibytes", "cause"),
    [
        ({"total": 256}, 100, "outside_pool"),
        ({"total": 256, "foreign": 20}, 40, "outside_pool"),
        ({"total": 256}, 300, "request_too_large"),
        ({"foreign": 800}, 100, "other_processes"),
        ({"foreign": 800, "pid_offset": 1 << 28}, 100, "unknown"),
    ],
)
def test_causes_of_a_failure_in_the_driver(box, machine, request_mebibytes, cause):
    attach_gpus(box, **machine)
    assert fail(box, request_mebibytes)["failure"]["cause"] == cause


def test_shares_are_unknown_when_nvml_lists_the_hosts_pids(box):
    attach_gpus(box, context=10, foreign=100, pid_offset=1 << 28)
    gpu = fail(box, 900)
    assert (gpu["process_bytes"], gpu["job_bytes"], gpu["driver_bytes"]) == (None, None, 200 * MIB)
    assert (gpu["parts"]["other_processes"], gpu["parts"]["unattributed"]) == (None, 310 * MIB)


@pytest.mark.parametrize("trouble", ["FAILS", "HANGS", "CRASHES"])
def test_a_run_ends_as_usual_without_nvml(box, trouble):
    attach_gpus(box, total=256)
    gpu = fail(box, 100, {f"SIMULATED_NVML_{trouble}": "1"})
    assert (gpu["used_bytes"], gpu["process_bytes"], gpu["index"]) == (200 * MIB, None, None)
    assert gpu_of(box.report("--at", "end"))["used_bytes"] is None
    assert "no reading from NVML" in box.memtally("report", "--at", "end").stdout


@pytest.mark.parametrize("watched", [False, True])
def test_a_gpu_limits_remaining_memory_and_brings_pressure(box, watched):
    attach_gpus(box, count=2, total=600, context=10, foreign=[500, 90])
    source = """
    import memtally
    memtally.start()
    use_device(1)
    make("cuMemAlloc_v2", 20 * MIB)
    first = memtally.remaining_memory()
    make("cuMemAlloc_v2", 400 * MIB)
    limit = memtally.memory_limit()
    with memtally.Model("net").execute():
        pass
    (event,) = memtally.take_events()
    pause(first=first, limit=[limit.kind, limit.where, limit.remaining_bytes], event=event)
    """
    unsampled = {"MEMTALLY_OBSERVER_SAMPLE_LOADS": "0"}
    with running(box, source, watched=watched, env=unsampled) as program:
        seen = program.advance()
    assert seen["first"] == 480 * MIB
    assert seen["limit"] == ["gpu", "cuda:1", 80 * MIB]
    assert seen["event"]["reason"] == "pressure"
