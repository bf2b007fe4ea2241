"""wgpu-native on lavapipe: linked into a C program, and loaded at run time by PyPI's wgpu."""

import importlib.util
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import CACHE, MIB, ROOT, groups

HERE = Path(__file__).parent

RESOURCES = {
    22: CACHE / "wgpu/0.19.3/wgpu/resources",
    24: CACHE / "wgpu/0.22.2/wgpu/resources",
    27: CACHE / "wgpu/0.29.0/wgpu/resources",
    29: Path(importlib.util.find_spec("wgpu").origin).parent / "resources",
}
LIBRARY = "libwgpu_native-release.so"


@pytest.fixture(autouse=True)
def lavapipe(box):
    (driver,) = Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")
    box.environment |= {"VK_ICD_FILENAMES": str(driver), "XDG_RUNTIME_DIR": str(box.folder)}


@pytest.fixture(scope="module", params=[24, 27, 29])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def program(version, tmp_path_factory):
    folder = RESOURCES[version]
    path = tmp_path_factory.mktemp("wgpu") / "program"
    link = [f"-L{folder}", f"-l:{LIBRARY}", f"-Wl,-rpath,{folder}"]
    subprocess.run(["cc", "-g", f"-I{folder}", HERE / "program.c", "-o", path, *link], check=True)
    return path


def watch(box, program, *arguments, status=-signal.SIGKILL):
    """Checks that the program sees what it does unwatched. Returns that and the report."""
    plain = box.execute(program, *arguments)
    watched = box.run(program, *arguments)
    assert (plain.returncode, watched.returncode) == (status, status), plain.stderr + watched.stderr
    assert watched.stdout == plain.stdout
    return watched.stdout.splitlines(), box.report()


def by_label(report):
    on_gpu = [group for group in report["groups"] if group["device"].startswith("webgpu")]
    return {group["label"]: group for group in on_gpu}


def test_buffers_and_textures_have_their_bytes(box, program):
    _, report = watch(box, program, "sizes")
    found = by_label(report)
    assert {label: group["bytes"] for label, group in found.items()} == {
        "weights": 4 * MIB,
        "mips": (1024 + 256 + 64 + 16 + 4 + 2 + 1) * 3 * 8,
        "volume": 512 + 64 + 8 + 1,
        "blocks": (16 + 4 + 1 + 1 + 1) * 8,
        "samples": 32 * 32 * 4 * 4,
    }
    assert (found["mips"]["dtype"], found["mips"]["shape"]) == ("rgba16float", [3, 16, 64])
    assert found["mips"]["operation"] == "texture TEXTURE_BINDING, 7 mip levels"
    assert found["weights"]["operation"] == "buffer COPY_DST|STORAGE"
    assert found["weights"]["line"] == box.line_of("the buffers' line", HERE / "program.c")
    assert report["complete"]


def test_memory_lasts_while_anything_refers_to_it(box, program):
    seen, report = watch(box, program, "references")
    assert seen == ["freed with the texture: 0", "freed with the view: 1"]
    assert set(by_label(report)) == {
        f"kept by a {user}" for user in ("reference", "bind group", "bundle", "view")
    }


def test_invalid_requests_are_not_counted_and_their_errors_arrive(box, program):
    seen, report = watch(box, program, "errors")
    assert seen == [
        "uncaptured 2 one two",
        "scope innermost 1 silent",
        "scope memory 1 silent",
        "scope outermost 2 explained",
        "uncaptured 2 one two",
    ]
    assert set(by_label(report)) == {"valid"}
    assert report["processes"][0]["failure"] is None


@pytest.mark.parametrize("scenario", ["exhaust", "exhaust_in_scope"])
def test_a_real_lack_of_memory_is_recorded(box, program, scenario):
    # Newer versions of lavapipe take no memory until a buffer is used.
    box.environment["VK_ICD_FILENAMES"] = "/usr/lib/chromium/vk_swiftshader_icd.json"
    seen, report = watch(box, program, scenario)
    assert len([line for line in seen if "silent" not in line]) == 1
    (process,) = report["processes"]
    assert set(by_label(report)) == {"holder"}
    assert process["devices"]["webgpu:0"]["peak_array_bytes"] == MIB
    assert (process["failure"]["device"], process["failure"]["bytes"]) == ("webgpu:0", 250 * MIB)


def test_a_program_with_no_error_callback_still_aborts_with_the_failure_recorded(box, program):
    _, report = watch(box, program, "over_limit", "with no callback", status=-signal.SIGABRT)
    failure = report["processes"][0]["failure"]
    assert (failure["device"], failure["bytes"]) == ("webgpu:0", 1 << 50)


def test_a_released_device_keeps_its_buffers_and_a_destroyed_one_does_not(box, program, version):
    _, report = watch(box, program, "devices")
    devices = report["processes"][0]["devices"]
    assert devices["webgpu:0"]["array_bytes"] == 256
    # Version 24 has an empty wgpuDeviceDestroy.
    assert devices["webgpu:1"]["array_bytes"] == (512 if version == 24 else 0)
    assert devices["webgpu:1"]["peak_array_bytes"] == 512


def test_threads_share_a_device_and_its_scope(box, program):
    seen, report = watch(box, program, "threads")
    assert seen == ["scope threads 1 silent"]
    assert by_label(report)["churn"]["count"] == 20


def test_declarations_match_the_header(box, version):
    folder = RESOURCES[version]
    formats = ROOT / "src/capture/webgpu/formats.c"
    built = box.execute("cc", f"-I{folder}", f"-I{ROOT / 'src'}", HERE / "layout.c", formats)
    assert built.returncode == 0, built.stderr
    ours = box.execute("./a.out").stdout.replace("-", "").split()
    header = (folder / "webgpu.h").read_text()
    theirs = re.findall(r"WGPUTextureFormat_(\w+) = 0x0000", header)[1:]
    if version < 29:
        ours = [name for name in ours if not re.fullmatch(r"r(g|gba)?16[us]norm", name)]
    assert ours == [name.lower() for name in theirs]


def test_pypi_wgpu_has_python_lines(box):
    report = box.killed_python("""
        import gc, wgpu
        device = wgpu.gpu.request_adapter_sync().request_device_sync()
        kept = [device.create_buffer(size=1 << 20, usage="STORAGE") for _ in range(3)]
        image = device.create_texture(size=(64, 32, 1), format="r32float", usage="COPY_DST")
        device.create_buffer(size=1 << 24, usage="STORAGE")
        gc.collect()
        try:
            device.create_buffer(size=1 << 50, usage="STORAGE")
        except wgpu.GPUValidationError:
            pass
        else:
            raise SystemExit("the error was lost")
    """)
    found = groups(report, device="webgpu:0")
    assert [(group["bytes"], group["count"], group["line"]) for group in found] == [
        (3 * MIB, 3, box.line_of("kept =")),
        (64 * 32 * 4, 1, box.line_of("image =")),
    ]
    (process,) = report["processes"]
    assert process["devices"]["webgpu:0"]["peak_array_bytes"] == 19 * MIB + 64 * 32 * 4
    assert process["failure"]["bytes"] == 1 << 50


def test_an_old_library_is_left_alone_and_named_as_a_gap(box):
    report = box.killed_python(f"""
        import ctypes
        assert ctypes.CDLL("{RESOURCES[22] / LIBRARY}").wgpuGetVersion() >> 24 == 22
    """)
    assert any("wgpu-native is not supported" in gap for gap in report["gaps"])
