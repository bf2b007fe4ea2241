"""A model's growth is what its own executions made and nobody freed, on each runtime."""

import pytest
from harness import KIB

OUTPUT = 256 * KIB
RUNTIMES = {
    "jax": """
        import jax
        def model(name, wait=jax.block_until_ready):
            def function(x):
                return x * 2
            function.__name__ = name
            compiled = jax.jit(function)
            return lambda x: wait(compiled(x))
        x = jax.numpy.ones((256, 256))
    """,
    "torch": """
        import torch
        def model(name):
            return type(name, (torch.nn.Module,), {"forward": lambda self, x: x * 2})()
        x = torch.ones(256, 256)
    """,
    "Model": """
        import memtally, numpy
        def model(name):
            marked = memtally.Model(name)
            def call(x):
                with marked.execute(), memtally.span("inner"):
                    return x * 2
            return call
        x = numpy.ones((256, 256), "f")
    """,
}


def growth(box, runtime, source):
    report = box.killed_python(RUNTIMES[runtime] + source, env={"JAX_PLATFORMS": "cpu"})
    return {m["name"]: m["growth_bytes_per_execution"] for m in report["processes"][0]["models"]}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_only_the_model_whose_outputs_are_kept_grows(box, runtime):
    source = """
        preprocess, predict, kept = model("preprocess"), model("predict"), []
        for _ in range(200):
            t = preprocess(x)
            kept.append(predict(t))
            del t
    """
    found = growth(box, runtime, source)
    assert found["preprocess"] == 0
    assert found["predict"] == pytest.approx(OUTPUT, rel=0.02)


def test_growth_while_dispatch_runs_ahead(box):
    source = """
        preprocess, predict = (model(name, lambda y: y) for name in ("preprocess", "predict"))
        kept = [predict(preprocess(x)) for _ in range(600)]
        jax.block_until_ready(kept)
    """
    found = growth(box, "jax", source)
    assert found["preprocess"] < OUTPUT / 10
    assert found["predict"] == pytest.approx(OUTPUT, rel=0.1)


def test_caches_rare_leaks_and_leaks_outside_models(box):
    source = """
        import collections
        tidy, cached, rare = model("tidy"), model("cached"), model("rare")
        x, cache, kept = x[:64], collections.deque(maxlen=20), []
        for n in range(1000):
            y = tidy(x)
            cache.append(cached(y))
            z = rare(y)
            kept += [x + 1, z] if n % 4 == 0 else [x + 1]
    """
    found = growth(box, "Model", source)
    assert found["tidy"] == 0
    assert found["cached"] < 2 * KIB
    assert found["rare"] == pytest.approx(16 * KIB, rel=0.02)


def test_growth_is_unknown_if_another_thread_may_have_made_it(box):
    source = """
        import threading
        leaky, tidy = memtally.Model("leaky"), memtally.Model("tidy")
        turn, kept = threading.Barrier(2), []
        def bystander():
            for _ in range(20):
                turn.wait()
                with tidy.execute():
                    turn.wait(), turn.wait()
                turn.wait()
        threading.Thread(target=bystander).start()
        for _ in range(20):
            with leaky.execute():
                turn.wait(), turn.wait()
                kept.append(x * 2)
                turn.wait(), turn.wait()
    """
    assert growth(box, "Model", source) == {"leaky": None, "tidy": None}
