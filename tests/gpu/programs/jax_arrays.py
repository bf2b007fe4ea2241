"""Makes ten arrays, with a kernel unless given `copy`, and then asks for more than the pool."""

import os
import sys
import time

import memtally
import numpy
from handshake import pause

if "SIMULATED_GPUS" in os.environ:
    import simulated_jax  # noqa: F401
import jax

device = jax.devices("gpu")[0]
kept = [jax.device_put(numpy.ones((1024, 1024), "float32"), device) for _ in range(10)]
if "copy" in sys.argv:
    kept = [jax.device_put(numpy.ones(array.shape, "float32"), device) for array in kept]
else:
    kept = [array + 1 for array in kept]
jax.block_until_ready(kept)
# JAX frees in the background, and memtally reads the pool's figures only with the next buffer.
while device.memory_stats()["bytes_in_use"] > 41 << 20:
    time.sleep(0.01)
jax.device_put(numpy.ones(1, "float32"), device).block_until_ready()
limit = memtally.memory_limit()
pause(room=limit.remaining_bytes, where=limit.where, **device.memory_stats())
too_much = device.memory_stats()["bytes_limit"] + (2 << 20)
if "copy" in sys.argv:
    jax.device_put(numpy.zeros(too_much, "uint8"), device).block_until_ready()
else:
    jax.numpy.ones((too_much // 4096, 1024), "float32").block_until_ready()
