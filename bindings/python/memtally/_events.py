"""Python's idioms for the observer's settings and its queue."""

import os
from collections.abc import Mapping
from typing import Any

from memtally import _memtally


def configure(**settings: int | str | Mapping[str, object]) -> None:
    """Changes the observer's settings, such as sample_loads=100 or tags={"region": "eu"}."""
    for name, value in settings.items():
        _memtally.set_setting(name, _as_text(value))


def _as_text(value: int | str | Mapping[str, object]) -> str:
    if isinstance(value, Mapping):
        tags = [f"{key}={text}" for key, text in value.items()]
        if any("=" in key for key in value) or any("," in tag for tag in tags):
            raise ValueError("a tag cannot hold a comma, nor its key an equals sign")
        return ",".join(tags)
    if isinstance(value, float):
        raise TypeError(f"give {value} as a string or an int: as a float, 1.10 would be 1.1")
    return str(int(value) if isinstance(value, bool) else value)


def take_events() -> list[dict[str, Any]]:
    """The events that have not been taken or written yet, oldest first."""
    return list(iter(_memtally.next_event, None))


def write_events(path: str | os.PathLike[str]) -> int:
    """Appends the events that have not been taken or written, as JSON Lines. Returns how many."""
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        return _memtally.write_events(file.fileno())
