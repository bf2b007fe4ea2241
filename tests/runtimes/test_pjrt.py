"""PJRT plugins: OpenXLA's CPU plugin, driven from C and from JAX."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from harness import BUILD, GIB, MIB, ROOT, groups
from jax_programs import COUNTING, RANDOM_PROGRAMS, TEMP_SPACE, program

FOLDER = Path(sysconfig.get_path("platlib")) / "xla_plugins" / "xla_cpu_pjrt"
PLUGIN = FOLDER / "xla_cpu_pjrt.so"
CC = ["cc", "-D_GNU_SOURCE", f"-I{FOLDER / 'include'}", f"-I{ROOT / 'include'}"]
TOTALS = ["1600", "2400", "800", "800", "1600", "800"]

REGISTER = f"""
from jax._src import xla_bridge
xla_bridge.register_plugin("plugged", priority=500, library_path={str(PLUGIN)!r})
assert jax.devices()[0].client is xla_bridge.backends()["plugged"]
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pjrt")
    sources = ROOT / "tests" / "pjrt"
    driver = [sources / "driver.c", f"-L{BUILD / 'lib'}", "-lmemtally", f"-Wl,-rpath,{BUILD}/lib"]
    linked = ["-DLINKED", f"-L{FOLDER}", f"-l:{PLUGIN.name}", f"-Wl,-rpath,{FOLDER}"]
    for name, options in {
        "driver": driver,
        "linked": driver + linked,
        "disguise.so": [sources / "disguise.c", "-shared", "-fPIC"],
    }.items():
        subprocess.run([*CC, "-o", folder / name, *options], check=True)
    return folder


def drive(box, program, plugin, disguise=""):
    result = box.run(program, plugin, env={"PLUGIN": str(PLUGIN), "DISGUISE": disguise})
    assert result.returncode == 0, result.stderr
    return result.stdout.split(), box.report()


def models_of(report):
    return {
        model["name"]: (model["compiles"], model["executions"], model["failures"])
        for model in report["processes"][0]["models"]
    }


@pytest.mark.parametrize("name", ["driver", "linked"])
def test_a_c_program_has_its_buffers_spans_and_failure_recorded(box, built, name):
    totals, report = drive(box, built / name, PLUGIN)
    assert totals == TOTALS
    (array,) = groups(report, kind="array")
    assert (array["device"], array["dtype"], array["shape"]) == ("cpu", "float32", [2, 100])
    assert array["operation"] == "twice"
    assert models_of(report) == {"twice": (1, 2, 0), "broken": (1, 0, 1)}
    assert "failed to allocate 256 TiB on cpu" in box.memtally("report").stdout
    assert report["complete"]


@pytest.mark.parametrize(("given", "hole"), [("", None), ("0", None), ("512", 512)])
def test_a_newer_accelerator_has_its_statistics_beside_the_arrays(box, built, given, hole):
    box.environment["LARGEST_HOLE"] = given
    totals, report = drive(box, built / "driver", built / "disguise.so", "accelerator")
    assert totals == TOTALS
    device = report["processes"][0]["devices"]["cuda:0"]
    assert device["array_bytes"] == 800
    assert device["pool_bytes_in_use"] == 1024
    assert (device["pool_bytes"], device["bytes_limit"]) == (MIB, GIB)
    assert device["largest_free_block_bytes"] == hole


def test_an_older_plugin_is_counted_as_far_as_its_table_goes(box, built):
    totals, report = drive(box, built / "driver", built / "disguise.so", "older")
    assert totals == TOTALS
    (gap,) = report["gaps"]
    assert "temp space" in gap


def test_an_unknown_version_runs_unharmed(box, built):
    totals, report = drive(box, built / "driver", built / "disguise.so", "unknown")
    assert set(totals) == {"0"}
    (gap,) = report["gaps"]
    assert "its version of the API is unknown" in gap


@pytest.mark.parametrize("watched", [True, False])
def test_under_jax_each_buffer_is_counted_once(box, watched):
    box.python(program(REGISTER, COUNTING), watched=watched)


def test_random_jax_programs_agree_with_a_count_of_distinct_pointers(box):
    box.python(program(REGISTER, "SEEDS = 5", RANDOM_PROGRAMS))


def test_under_jax_temp_space_and_spans_are_counted_once(box):
    report = box.killed_python(program(REGISTER, TEMP_SPACE))
    assert models_of(report)["median"] == (1, 1, 0)
    assert groups(report, kind="array", bytes=4 * MIB, line=box.line_of("x = jax.device_put"))
    assert not groups(report, kind="heap", bytes=4 * MIB)
    (temp,) = groups(box.report("--at", "peak"), role="temporary")
    assert (temp["operation"], temp["line"]) == ("median", box.line_of("wait(median"))


def test_watching_does_not_wait_for_an_execution(box):
    source = """
        forever = jax.jit(lambda x: jax.lax.while_loop(lambda y: y[0] < 2, jnp.sort, x))
        endless = forever(jnp.zeros(1 << 20))
        queued = endless + 1
        assert not queued.is_ready()
        assert rows() == [("cpu", 4 << 20, "float32", (1 << 20,))] * 2
    """
    report = box.killed_python(program(REGISTER, source))
    assert groups(report, kind="array", bytes=4 * MIB, line=box.line_of("queued ="))


def test_a_plugin_that_was_loaded_before_start_is_a_gap(box):
    source = f"""import jax, memtally{REGISTER}
memtally.start()
late = jax.device_put(jax.numpy.ones(200))
assert memtally.get_memory_allocated() == 800
assert "before memtally.start()" in memtally.gaps()[0]
"""
    box.python(source, watched=False)


FIELDS = {
    ("question", "Buffer_Dimensions_Args"): "object:buffer pointer:dims count:num_dims",
    ("question", "Error_Message_Args"): "object:error pointer:message count:message_size",
    ("on_ready", "Event_OnReady_Args"): "callback context:user_arg",
    ("client_create", "Client_Create_Args"): "client",
    ("program", "Program"): "code code_size format_size",
    ("compile", "Client_Compile_Args"): "client program",
    ("from_host", "Client_BufferFromHostBuffer_Args"): "data type dimensions:dims rank:num_dims "
    "semantics:host_buffer_semantics device memory buffer",
    ("uninitialized", "Client_CreateUninitializedBuffer_Args"): "dimensions:shape_dims "
    "type:shape_element_type device memory buffer",
    ("view", "Client_CreateViewOfDeviceBuffer_Args"): "data:device_buffer_ptr buffer",
    ("derive", "Buffer_CopyToMemory_Args"): "destination:dst_memory buffer:dst_buffer",
    ("derive", "AsyncHostToDeviceTransferManager_RetrieveBuffer_Args"): "buffer:buffer_out",
    ("execute", "LoadedExecutable_Execute_Args"): "arguments:argument_lists outputs:output_lists "
    "device_count:num_devices argument_count:num_args device:execute_device",
    ("memory_stats", "Device_MemoryStats_Args"): "bytes_in_use bytes_limit pool_bytes "
    "largest_free_block_bytes pool_bytes.is_set:pool_bytes_is_set",
    ("compiled_stats", "Executable_GetCompiledMemoryStats_Args"): "temp_bytes:temp_size_in_bytes",
    ("api", "Api"): "minor_version:pjrt_api_version.minor_version functions:PJRT_Error_Destroy",
}


def test_the_declarations_are_those_of_the_header(box):
    ours = (ROOT / "src" / "capture" / "pjrt" / "api.h").read_text()
    checks = [
        f"offsetof(PJRT_Api, PJRT_{name}) == offsetof(struct pjrt_api, functions[{place}])"
        for name, place in re.findall(r"X\((\w+), (\d+)\)", ours)
    ]
    assert len(checks) > 30
    for (struct, real_struct), fields in FIELDS.items():
        for names in (field.split(":") for field in fields.split()):
            real = f"offsetof(PJRT_{real_struct}, {names[-1]})"
            checks.append(f"offsetof(struct pjrt_{struct}, {names[0]}) == {real}")
    checks.append("pjrt_resource_exhausted == (int)PJRT_Error_Code_RESOURCE_EXHAUSTED")
    source = '#include "pjrt_c_api.h"\n#include "capture/pjrt/api.h"\n'
    source += "".join(f'_Static_assert({check}, "{check}");\n' for check in checks)
    result = box.execute(*CC, f"-I{ROOT / 'src'}", "-fsyntax-only", box.script(source, "api.c"))
    assert result.returncode == 0, result.stderr
