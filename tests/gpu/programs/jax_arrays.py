import jax
import jax.numpy as jnp
from handshake import pause

device = jax.devices("gpu")[0]
kept = [jax.block_until_ready(jnp.full((1024, 1024), n, jnp.float32)) for n in range(10)]
pause(**device.memory_stats())
jnp.ones(device.memory_stats()["bytes_limit"] // 2, jnp.float32).block_until_ready()
