"""A jitted function that does nothing but make many tiny arrays."""

import sys
import timeit

import jax
import jax.numpy as jnp
from timing import measure

ARRAYS, STEPS = 100, 20
x = jnp.ones(4)


@jax.jit
def fan_out(x: jax.Array) -> list[jax.Array]:
    return [x + number for number in range(ARRAYS)]


def step() -> None:
    fan_out(x)[-1].block_until_ready()


if "--alone" in sys.argv:
    print(min(timeit.repeat(step, number=STEPS, repeat=50)))
else:
    measure(step, steps_per_turn=STEPS)
