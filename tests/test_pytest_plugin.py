"""The budget markers, in a pytest of their own with real tensors."""

import sys
from xml.etree import ElementTree

import pytest
from harness import MIB, Sandbox

TESTS = """
import memtally, numpy, pytest, torch

MIB = 1 << 20
kept = []

@pytest.fixture
def weights():
    return torch.ones(32 * MIB, dtype=torch.uint8)

def test_unmarked_with_a_higher_peak():
    kept.append(torch.ones(5, 5))
    torch.empty(200 * MIB, dtype=torch.uint8)

@pytest.mark.memtally_peak("12 MiB")
@pytest.mark.memtally_no_leaks
def test_at_the_limit(weights):
    a = torch.ones(1024, 1024)
    b = a + a
    c = a + b
    cycle = [c]
    cycle.append(cycle)

@pytest.mark.memtally_peak("11.9MiB")
def test_over_the_limit(weights):
    early = torch.ones(7, 7); del early
    a = torch.ones(1024, 1024)  # first
    b = torch.ones(1024, 1024, dtype=torch.float64)  # second
    del a, b
    for _ in range(100):
        late = torch.ones(9, 9)

@pytest.mark.memtally_no_leaks
def test_leaks():
    kept.clear()
    kept.append(torch.ones(5, 5))  # leaked

@pytest.mark.memtally_no_leaks(allow=100)
def test_leaks_within_its_allowance():
    kept.append(torch.ones(5, 5))

@pytest.mark.memtally_peak(MIB)
@pytest.mark.memtally_no_leaks
def test_numpy():
    kept.append(numpy.ones((512, 512)))  # on the host

@pytest.fixture
def table():
    array = numpy.ones(MIB)
    return array, [torch.from_numpy(array[:1000])]

@pytest.mark.memtally_peak(0)
@pytest.mark.memtally_no_leaks
def test_shared():
    array = numpy.ones(MIB // 2)  # shared
    parts = [torch.from_numpy(part) for part in (array[:9], array[5:99], array[1000:])]
    kept.extend([*parts, torch.from_dlpack(array)])

@pytest.mark.memtally_peak(0)
@pytest.mark.memtally_no_leaks
def test_wraps_a_fixture(table):
    kept.append(torch.from_numpy(table[0][5000:]))

@pytest.mark.memtally_peak("4 MiB")
def test_agrees_with_a_span():
    with memtally.span("shared") as span:
        tensor = torch.from_numpy(numpy.ones(MIB // 2))
    assert span.peak_bytes == tensor.nbytes

@pytest.mark.memtally_peak(0)
def test_after_sharing(table):
    table[1].clear()
    for _ in range(20):
        torch.from_numpy(numpy.ones(MIB // 8))
    small = torch.from_numpy(numpy.ones(100))
    own = [torch.empty(MIB, dtype=torch.uint8) for _ in range(3)]

@pytest.mark.memtally_peak(0)
def test_fails_by_itself():
    assert torch.ones(3).sum() == 4

@pytest.mark.memtally_peak("12 potatoes")
def test_bad_size():
    pass

@pytest.mark.memtally_peak
def test_no_size():
    pass

@pytest.mark.memtally_peak("1 kB")
class TestInherited:
    def test_method(self):
        torch.ones(251)
"""


def run_pytest(box, source):
    box.script(source, "test_budgets.py")
    arguments = "-p", "memtally.pytest_plugin", "--strict-markers", "--junitxml=results.xml"
    box.execute(
        sys.executable, "-m", "pytest", *arguments, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )
    cases = ElementTree.parse(box.folder / "results.xml").iter("testcase")
    return {case.get("name"): " ".join("".join(case.itertext()).split()) for case in cases}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return Sandbox(tmp_path_factory.mktemp("budgets"))


@pytest.fixture(scope="module")
def failures(suite):
    return run_pytest(suite, TESTS)


def line(suite, comment):
    return f"test_budgets.py:{suite.line_of(comment, 'test_budgets.py')}"


def test_those_within_their_budgets_pass(failures):
    assert {name for name, failure in failures.items() if not failure} == {
        "test_unmarked_with_a_higher_peak",
        "test_at_the_limit",
        "test_leaks_within_its_allowance",
        "test_wraps_a_fixture",
        "test_agrees_with_a_span",
    }


def test_a_peak_lists_the_tensors_of_its_own_moment(suite, failures):
    assert failures["test_over_the_limit"] == (
        "Arrays peaked at 12,582,912 bytes, over the limit of 12,478,054. "
        "At the peak, the test held 12.0 MiB in 2 arrays: "
        f"8.0 MiB cpu float64 [1024, 1024] {line(suite, '# second')} "
        f"4.0 MiB cpu float32 [1024, 1024] {line(suite, '# first')}"
    )


def test_a_leak_is_found_though_the_total_is_level(suite, failures):
    assert failures["test_leaks"] == (
        f"The test left behind 100 B in 1 array: 100 B cpu float32 [5, 5] {line(suite, '# leaked')}"
    )


def test_numpy_arrays_count(suite, failures):
    row = f"2.0 MiB host float64 [512, 512] {line(suite, '# on the host')}"
    assert failures["test_numpy"].count(row) == 2


def test_shared_bytes_count_once(suite, failures):
    held = f"4.0 MiB in 1 array: 4.0 MiB host float64 [524288] {line(suite, '# shared')}"
    assert failures["test_shared"] == (
        "Arrays peaked at 4,194,304 bytes, over the limit of 0. "
        f"At the peak, the test held {held} The test left behind {held}"
    )
    assert f"peaked at {3 * MIB + 800:,} bytes" in failures["test_after_sharing"]


def test_bytes_that_jax_shares_count_once(box):
    source = """
        import jax, numpy, pytest
        @pytest.mark.memtally_peak(0)
        def test_put():
            array = numpy.ones(1 << 22, numpy.uint8)
            aligned = array[-array.ctypes.data % 64 :]
            put = jax.device_put(aligned)
            assert put.unsafe_buffer_pointer() == aligned.ctypes.data
    """
    assert "peaked at 4,194,304 bytes" in run_pytest(box, source)["test_put"]


def test_a_class_can_carry_the_marker(failures):
    assert "1,004 bytes, over the limit of 1,000" in failures["test_method"]


def test_the_tests_own_failure_comes_first(failures):
    assert "AssertionError" in failures["test_fails_by_itself"]
    assert "peaked" not in failures["test_fails_by_itself"]


def test_a_bad_marker_is_named(failures):
    assert "'12 potatoes' is not a size" in failures["test_bad_size"]
    assert "'limit'" in failures["test_no_size"]


def test_with_no_marker_nothing_is_recorded(box):
    assert run_pytest(box, "def test_plain(): pass") == {"test_plain": ""}
    assert not box.runs.exists()
