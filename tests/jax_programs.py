"""Programs that must give the same answers on JAX's own CPU client and on a PJRT plugin."""

from textwrap import dedent

IMPORTS = """
import gc, os, threading, time
import memtally
memtally.start()
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from memtally import get_memory_allocated as allocated

def rows():
    return sorted((a.device, a.bytes, a.dtype, a.shape) for a in memtally.largest_arrays(999))

def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()

def wait(arrays):
    jax.block_until_ready(arrays)
    # Older versions wake their caller a moment before the run is over.
    if jax.__version_info__ < (0, 10):
        assert soon(lambda: all(row.dtype for row in memtally.largest_arrays(999)))
    return arrays

def numpy_at(offset, shape):
    '''A float32 array that starts `offset` bytes past a multiple of 64.'''
    size = 4 * int(np.prod(shape))
    block = np.zeros(size + 128, np.uint8)
    start = -block.ctypes.data % 64 + offset
    return block[start:start + size].view(np.float32).reshape(shape)
"""

COUNTING = """
with jax.enable_x64():
    a = jnp.zeros((2, 100), jnp.float64)
assert allocated() == 1600
b = jax.device_put(np.zeros((2, 100), np.float32))
assert allocated() == 2400
del a
gc.collect()
assert (allocated(), memtally.get_memory_allocated_gb()) == (800, 800 / 2**30)
b.delete()
assert allocated() == 0

x = jnp.ones((1024, 1024))
aliases = [jax.device_put(x), jax.device_put(x, jax.devices()[0]), x.addressable_shards[0].data]
assert rows() == [("cpu", 4 << 20, "float32", (1024, 1024))]
del aliases
y = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
assert x.is_deleted() and allocated() == 4 << 20
del y
assert allocated() == 0

host = numpy_at(0, (512, 512))
twins = [jax.device_put(host), jax.device_put(host)]
assert twins[0].unsafe_buffer_pointer() == host.ctypes.data
assert allocated() == 1 << 20
twins.pop()
assert allocated() == 1 << 20
twins.pop()

whole = jnp.ones(1024)
part = jax.device_put(np.asarray(whole)[512:], jax.devices()[1])
assert part.unsafe_buffer_pointer() == whole.unsafe_buffer_pointer() + 2048
assert allocated() == 4096
del whole, part
gc.collect()
assert allocated() == 0

mesh = Mesh(np.array(jax.devices()[:2]), ("x",))
sharded = jax.device_put(numpy_at(4, (8, 10)), NamedSharding(mesh, P("x"))) + 1
replicated = jax.device_put(jnp.ones(3, jnp.int8), NamedSharding(mesh, P()))
assert rows() == [
    (device, *row)
    for device in ("cpu", "cpu:1")
    for row in [(3, "int8", (3,)), (160, "float32", (4, 10))]
], rows()
del sharded, replicated

for name in ["bool", "uint16", "bfloat16", "complex64", "float8_e4m3fn", "int4", "uint2"]:
    typed = jax.device_put(np.zeros((3, 8), jnp.dtype(name)))
    assert [row[2:] for row in rows()] == [(name, (3, 8))], rows()
del typed
assert (allocated(), memtally.gaps()) == (0, [])
"""

TEMP_SPACE = """
@jax.jit
def median(x):
    return jnp.sort(x)[1 << 19]

x = jax.device_put(numpy_at(4, 1 << 20))
temp_bytes = median.lower(x).compile().memory_analysis().temp_size_in_bytes
with memtally.span("call") as span:
    result = wait(median(x))
assert temp_bytes >= 4 << 20
assert (span.peak_bytes, span.net_bytes) == (temp_bytes + 4, 4), span
"""

RANDOM_PROGRAMS = """
import random

def distinct_bytes(entries):
    shards = [shard for _, shards in entries for shard in shards if not shard.is_deleted()]
    spans = {(shard.unsafe_buffer_pointer(), shard.nbytes) for shard in shards}
    total = end = 0
    for start, size in sorted(spans):
        total += max(0, start + size - max(start, end))
        end = max(end, start + size)
    return total

mesh = Mesh(np.array(jax.devices()[:2]), ("x",))
places = [*jax.devices()[:2], NamedSharding(mesh, P("x")), NamedSharding(mesh, P())]
hosts = [numpy_at(offset, shape) for offset in (0, 4) for shape in [(2, 16), (256, 256)]]
step = jax.jit(lambda x: x @ x.T @ x)
donate = jax.jit(lambda x: x + 1, donate_argnums=0)
pair = jax.jit(lambda x: (x, x * 2))

def move(x, place):
    moved = jax.device_put(x, place)
    # New shards may be views that keep a whole buffer alive, which their pointers do not show.
    return moved + 0 if place is places[2] and x.sharding != place else moved

def collected():
    gc.collect()
    return allocated()

def in_thread(make):
    made = []
    thread = threading.Thread(target=lambda: made.extend(make()))
    thread.start()
    thread.join()
    return made

# An array counts as deleted once its first shard is, so the shards are kept beside it.
def with_shards(array):
    return array, [shard.data for shard in array.addressable_shards]

def whole_arrays(entries):
    return [array for array, shards in entries if not any(s.is_deleted() for s in shards)]

for seed in range(SEEDS):
    choose = random.Random(seed).choice
    operations = {
        "put": lambda x: [jax.device_put(choose(hosts), choose(places))],
        "move": lambda x: [move(x, choose(places))],
        "alias": lambda x: [jax.device_put(x)],
        "step": lambda x: [step(step(x))],
        "eager": lambda x: [x * 2 + 1],
        "pair": lambda x: list(pair(x)),
        "donate": lambda x: [donate(donate(x))],
        "thread": lambda x: in_thread(lambda: [step(x)]),
        "delete": lambda x: x.delete() or [],
    }
    arrays, history = [], []
    for _ in range(60):
        whole = whole_arrays(arrays)
        name = choose([*operations, "drop", "drop", "drop"]) if whole else "put"
        history.append(name)
        if name == "drop":
            del arrays[choose(range(len(arrays)))]
        else:
            arrays += map(with_shards, operations[name](choose(whole) if whole else None))
        del whole
        # Temp space counts while an execution runs.
        wait(whole_arrays(arrays))
        gc.collect(0)
        ours, theirs = allocated(), distinct_bytes(arrays)
        # JAX's own threads may hold a dropped buffer a little longer. None may be missing.
        assert ours == theirs or (ours > theirs and soon(lambda: collected() == theirs)), (
            seed, history, ours, theirs, memtally.largest_arrays(999)
        )
    del arrays
    assert allocated() == 0 or soon(lambda: collected() == 0), (seed, history)
"""


def program(*parts):
    return "".join(dedent(part) for part in (IMPORTS, *parts))
