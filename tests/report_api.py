"""libmemtally through ctypes, so that a test's script can put exactly what it likes in a record."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int64, c_size_t, c_uint32, c_uint64

KIB, MIB = 1 << 10, 1 << 20
KINDS = ["array", "heap", "mapping", "pool", "driver"]

library = ctypes.CDLL(os.environ["LIBRARY"])
library.memtally_span_begin.restype = c_int64
library.memtally_start(None)


class Frame(ctypes.Structure):
    _fields_ = [("file", c_char_p), ("function", c_char_p), ("line", c_uint32)]


class Description(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("dtype", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_size_t),
        ("label", c_char_p),
        ("frames", POINTER(Frame)),
        ("frame_count", c_size_t),
        ("module", c_char_p),
    ]


def encode(text):
    return None if text is None else os.fsencode(text)


def ledger(device, kind="array"):
    return library.memtally_ledger(encode(device), KINDS.index(kind))


def describe(dtype=None, shape=None, label=None, stack=(), module=None):
    frames = (Frame * len(stack))(*(Frame(encode(file), b"f", line) for file, line in stack))
    description = Description(
        ctypes.sizeof(Description),
        encode(dtype),
        None if shape is None else (c_int64 * len(shape))(*shape),
        len(shape or ()),
        encode(label),
        frames if stack else None,
        len(stack),
        encode(module),
    )
    return ctypes.byref(description)


def track(address, size, device="cpu", kind="array", **description):
    number = ledger(device, kind)
    arguments = c_uint64(address), c_uint64(size), describe(**description)
    assert library.memtally_track(number, *arguments) == 0


def untrack(address, device="cpu", kind="array"):
    assert library.memtally_untrack(ledger(device, kind), c_uint64(address)) == 0


def fail(size, device="cpu", **description):
    arguments = c_int64(size), describe(**description)
    assert library.memtally_report_failure(ledger(device), *arguments) == 0


def pool(device, in_use=-1, reserved=-1, limit=-1, largest_free=-1):
    figures = (c_int64 * 5)(40, in_use, reserved, limit, largest_free)
    assert library.memtally_report_pool(ledger(device), figures) == 0


def die():
    os.kill(os.getpid(), 9)
