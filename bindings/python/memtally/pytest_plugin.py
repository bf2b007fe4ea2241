"""Memory budgets for tests: the markers `memtally_peak` and `memtally_no_leaks`."""

import gc
import re
from collections.abc import Generator

import pytest

from memtally import _memtally

UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}


def parse_size(size: object) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", str(size).lower())
    if not match or match[2] not in UNITS:
        raise ValueError(f"{size!r} is not a size such as 4096, '64 MiB' or '1.5 GB'")
    return int(float(match[1]) * UNITS[match[2]])


def memtally_peak(limit: int | str) -> int:
    """Fail if the test's arrays ever take more than `limit`, such as "64 MiB"."""
    return parse_size(limit)


def memtally_no_leaks(allow: int | str = 0) -> int:
    """Fail if arrays that the test made outlive it, beyond `allow` bytes."""
    return parse_size(allow)


def budgets_of(item: pytest.Item) -> list[int | None]:
    budgets: list[int | None] = []
    for read in (memtally_peak, memtally_no_leaks):
        marker = item.get_closest_marker(read.__name__)
        try:
            budgets.append(read(*marker.args, **marker.kwargs) if marker else None)
        except (TypeError, ValueError) as error:
            raise pytest.fail.Exception(f"{read.__name__}: {error}", pytrace=False) from None
    return budgets


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"memtally_peak(limit): {memtally_peak.__doc__}")
    config.addinivalue_line("markers", f"memtally_no_leaks(allow=0): {memtally_no_leaks.__doc__}")


def pytest_collection_finish(session: pytest.Session) -> None:
    """Starts before any fixture runs, and only if a test has a budget."""
    names = {marker.name for item in session.items for marker in item.iter_markers()}
    if names & {"memtally_peak", "memtally_no_leaks"} and not session.config.option.collectonly:
        _memtally.start()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    peak_limit, leak_limit = budgets_of(item)
    if peak_limit is None and leak_limit is None:
        return (yield)
    # Earlier garbage that was freed during the test would hide as much of its peak.
    gc.collect()
    _memtally.begin_window()
    try:
        result = yield
        if leak_limit is not None:
            gc.collect()
    finally:
        peak_bytes, at_peak, left_bytes, left = _memtally.end_window()
    problems = []
    if peak_limit is not None and peak_bytes > peak_limit:
        problems.append(
            f"Arrays peaked at {peak_bytes:,} bytes, over the limit of {peak_limit:,}.\n"
            f"At the peak, the test held {at_peak}"
        )
    if leak_limit is not None and left_bytes > leak_limit:
        allowed = f", over the {leak_limit:,} bytes allowed," if leak_limit else ""
        problems.append(f"The test left behind{allowed} {left}")
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)
    return result
