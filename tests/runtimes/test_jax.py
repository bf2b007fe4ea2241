"""JAX's own CPU client."""

import pytest
from harness import MIB, groups
from jax_programs import COUNTING, RANDOM_PROGRAMS, TEMP_SPACE, program

TWO_DEVICES = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}


def model_named(report, name):
    (model,) = [model for model in report["processes"][0]["models"] if model["name"] == name]
    return model["compiles"], model["executions"], model["failures"]


@pytest.mark.parametrize("watched", [True, False])
def test_counts_are_exact(box, watched):
    box.python(program(COUNTING), watched=watched, env=TWO_DEVICES)


def test_random_programs_agree_with_a_count_of_distinct_pointers(box):
    box.python(program("SEEDS = 20", RANDOM_PROGRAMS), env=TWO_DEVICES)


def test_the_peak_has_temp_space_and_names_the_function(box):
    box.python(program(TEMP_SPACE))
    (temp,) = groups(box.report("--at", "peak"), role="temporary")
    assert temp["bytes"] >= 4 * MIB
    assert (temp["operation"], temp["line"]) == ("median", box.line_of("wait(median"))


@pytest.mark.parametrize("donated", [(), (0,)])
def test_temp_space_names_its_function_when_later_ones_are_queued(box, donated):
    box.python(
        program(f"""
        @jax.jit
        def heavy(x):
            return jnp.sort(jnp.tile(x, 16))[:1024]
        light = jax.jit(jnp.cos, donate_argnums={donated})
        x = wait(jnp.arange(1 << 16, 0, -1.0))
        wait(light(heavy(jnp.sort(x))))
        ballast = wait(jnp.ones(1 << 18))
        y = jnp.sort(jnp.sort(x))
        y = heavy(y)
        y = light(y)
        wait(y)
        """)
    )
    temp = groups(box.report("--at", "peak"), role="temporary")[0]
    assert temp["bytes"] >= 4 * MIB
    assert (temp["operation"], temp["line"]) == ("heavy", box.line_of("y = heavy"))


def test_temp_space_is_on_the_device_that_runs_and_is_gone_after_a_wait(box):
    box.python(
        program("""
        x = jax.device_put(numpy_at(4, 1 << 14), jax.devices()[1])
        smallest = jax.jit(lambda x: jnp.sort(x)[0])
        for _ in range(200):
            result = wait(smallest(x))
            assert allocated() == x.nbytes + 4
        assert memtally.memory_stats("cpu:1")["peak_bytes_in_use"] >= 2 * x.nbytes
        assert memtally.memory_stats("cpu")["peak_bytes_in_use"] == 0
        assert "bytes_limit" not in memtally.memory_stats("cpu")
        """),
        env=TWO_DEVICES,
    )


def test_a_kill_in_mid_execution_leaves_each_byte_once_and_the_open_span(box):
    report = box.killed_python(
        program("""
        @jax.jit
        def forever(x):
            return jax.lax.while_loop(lambda y: y[0] < 2, jnp.sort, x).sum()

        weights = jnp.ones((1024, 512), jnp.bfloat16)
        host = numpy_at(0, (512, 1024))
        shared = jax.device_put(host)
        x = jnp.zeros(1 << 20).block_until_ready()
        before = allocated()
        total = forever(x)
        queued = total + 1
        while allocated() < before + (4 << 20):
            os.sched_yield()
        """)
    )
    large = [
        (group["kind"], group["device"], group["bytes"], group["dtype"], group["shape"])
        for text in ["weights =", "shared =", "x = jnp", "size + 128"]
        for group in groups(report, line=box.line_of(text), file=str(box.folder / "program.py"))
        if group["bytes"] / group["count"] >= MIB and group["kind"] != "mapping"
    ]
    assert large == [
        ("array", "cpu", MIB, "bfloat16", [1024, 512]),
        ("array", "cpu", 2 * MIB, "float32", [512, 1024]),
        ("array", "cpu", 4 * MIB, "float32", [1 << 20]),
    ]
    (temp,) = groups(report, role="temporary")
    assert (temp["operation"], temp["line"]) == ("forever", box.line_of("total = "))
    assert groups(report, kind="array", line=box.line_of("queued ="), shape=[])
    spans = report["processes"][0]["open_spans"]
    assert [span["name"] for span in spans] == ["forever", "add"]
    text = " ".join(box.memtally("report").stdout.split())
    assert "died executing forever" in text and "Queued behind it: 1 execution." in text
    assert report["complete"]


def test_memory_that_a_view_keeps_after_delete_stays_on_record(box):
    report = box.killed_python(
        program("""
        wait(jnp.ones(3 << 20, jnp.uint8))
        kept = wait(jnp.ones(3 << 20, jnp.uint8))
        freed = wait(jnp.ones(3 << 20, jnp.uint8))
        views = [np.from_dlpack(kept), np.from_dlpack(freed)]
        kept.delete(), freed.delete(), views.pop()
        assert allocated() == 0
        """)
    )
    (block,) = groups(report, kind="heap", line=box.line_of("kept = "))
    assert block["bytes"] == 3 * MIB
    assert not groups(report, kind="heap", line=box.line_of("freed = "))


def test_compiles_executions_and_failures_are_counted_by_function(box):
    report = box.killed_python(
        program("""
        @jax.jit
        def double(x):
            return x * 2

        @jax.jit
        def huge(x):
            return jnp.broadcast_to(x, (1 << 23, 1 << 23))

        for size in range(1, 51):
            for _ in range(3):
                double(np.ones(size, np.float32))
        jax.make_jaxpr(double)(1.0)
        jax.jit(jnp.cos).lower(1.0).compile()(1.0)
        try:
            huge(1.0).block_until_ready()
        except jax.errors.JaxRuntimeError:
            pass
        """)
    )
    assert model_named(report, "double") == (50, 150, 0)
    assert model_named(report, "cos") == (1, 1, 0)
    assert model_named(report, "huge") == (1, 1, 1)
    (process,) = report["processes"]
    assert process["open_spans"] == []
    assert process["devices"]["cpu"]["peak_array_bytes"] < MIB
    text = " ".join(box.memtally("report").stdout.split())
    assert f"256 TiB on cpu at program.py:{box.line_of('huge(1.0)')}" in text


def test_threads_that_dispatch_at_once_keep_their_own_lines(box):
    box.python(
        program("""
        SIZES, kept = (4, 32, 128), {}
        def work(size):
            x = jnp.ones((size, size))
            for _ in range(300):
                x = x @ x / size
            kept[size] = x
        threads = [threading.Thread(target=work, args=(size,)) for size in SIZES]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        wait(kept)
        assert rows() == [("cpu", 4 * size * size, "float32", (size, size)) for size in SIZES]
        assert {row.line for row in memtally.largest_arrays()} == {work.__code__.co_firstlineno + 3}
        """)
    )


@pytest.mark.parametrize("asynchronous", [True, False])
def test_every_way_to_make_an_array_is_counted(box, asynchronous):
    box.python(
        program(
            f"jax.config.update('jax_cpu_enable_async_dispatch', {asynchronous})",
            """
            import copy, pickle
            from jax.experimental import io_callback
            mesh, X = Mesh(np.array(jax.devices()), ("x",)), P("x")
            ones = lambda: jnp.ones((2, 64))
            pinned = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
            makers = [
                lambda: jax.pmap(jnp.sin)(ones()),
                lambda: jax.shard_map(jnp.sin, mesh=mesh, in_specs=X, out_specs=X)(ones()),
                lambda: jax.grad(lambda x: jnp.sum(x**2))(ones()),
                lambda: jax.random.split(jax.random.key(0), 64),
                lambda: pickle.loads(pickle.dumps(ones())),
                lambda: copy.deepcopy(ones()),
                lambda: jnp.from_dlpack(ones()),
                lambda: jax.device_put(ones(), pinned),
                lambda: jax.device_put(ones(), jax.devices()[1], donate=True),
                lambda: jax.jit(jnp.sin, donate_argnums=0)(jax.device_put(numpy_at(0, 128))),
                lambda: jax.jit(lambda x: jax.pure_callback(np.sin, x, x))(ones()),
                lambda: jax.jit(lambda x: io_callback(np.sin, x, x, ordered=True))(ones()),
                lambda: jax.jit(lambda: jnp.arange(128.0))(),
                lambda: jax.make_array_from_callback(
                    (128,), NamedSharding(mesh, X), lambda _: numpy_at(4, 64)
                ),
                lambda: (jnp.ones((0, 3)), ones()),
            ]
            for number, make in enumerate(makers):
                made = wait(make())
                jax.effects_barrier()
                jax.clear_caches()
                gc.collect()
                assert sum(size for _, size, _, _ in rows() if size > 8) == 512, (number, rows())
                del made
            assert memtally.gaps() == []
            """,
        ),
        env=TWO_DEVICES,
    )


def test_a_forked_child_leaves_its_parents_rows_alone(box):
    box.python(
        program("""
        kept = [jnp.ones(1 << 16).block_until_ready(), jax.device_put(numpy_at(0, 256))]
        if os.fork() == 0:
            kept.clear()
            os._exit(allocated())
        assert (os.wait()[1], allocated()) == (0, (1 << 18) + 1024)
        """)
    )


def test_start_finds_the_arrays_that_exist(box):
    box.python(
        """
        import jax, jax.numpy as jnp, numpy as np, memtally
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        gone = jnp.ones(7)
        gone.delete()
        early = jnp.ones((2, 100)).block_until_ready()
        alias = jax.device_put(early)
        mesh = Mesh(np.array(jax.devices()), ("x",))
        sharded = jax.device_put(jnp.ones(8), NamedSharding(mesh, P("x")))
        memtally.start()
        rows = sorted((a.device, a.bytes, a.shape, a.line) for a in memtally.largest_arrays())
        assert rows == [
            ("cpu", 16, (4,), None), ("cpu", 800, (2, 100), None), ("cpu:1", 16, (4,), None)
        ], rows
        late = early + 1
        del early, alias, sharded
        assert (memtally.get_memory_allocated(), memtally.gaps()) == (800, [])
        """,
        watched=False,
        env=TWO_DEVICES,
    )


def test_watching_starts_no_backend_and_the_exit_is_clean(box):
    box.python("""
        import jax, memtally
        memtally.start()
        assert not jax._src.xla_bridge.backends_are_initialized()
        kept = jax.numpy.ones((512, 512)) @ jax.numpy.ones((512, 512))
    """)
    report = box.report()
    assert report["complete"]
    assert groups(report, kind="array", device="cpu", line=box.line_of("kept"))


def test_any_real_jax_runs_unharmed_and_is_exact_or_says_that_it_is_not(box):
    report = box.killed_python("""
        import jax, jax.numpy as jnp, numpy as np
        y = jax.jit(lambda x: x + 1, donate_argnums=0)(jnp.ones((1024, 1024)))
        assert np.asarray(y).sum() == 2 << 20
    """)
    arrays = [group["bytes"] for group in groups(report, kind="array", device="cpu")]
    is_stated = any("JAX is not fully supported" in gap for gap in report["gaps"])
    assert (arrays, is_stated) in [([4 * MIB], False), ([], True)]


def test_an_unknown_jax_runs_unharmed(box):
    box.script("__version__ = '9.0'", "jax.py")
    report = box.killed_python("import _ctypes, jax")
    assert not report["complete"]
    assert "JAX is not fully supported" in report["gaps"][0]


def test_a_span_ends_even_if_its_result_was_dropped_while_it_was_queued(box):
    box.python(
        program("""
        slow, last = jax.jit(jnp.sort), jax.jit(jnp.cos)
        x = jnp.arange(1 << 20, 0, -1.0)
        ended = []
        memtally.set_observer(exit=lambda event: ended.append((event["kind"], event["name"])))
        for count in (1, 2):
            last(slow(x))
            assert soon(lambda: ended.count(("execute", "cos")) == count), ended
        """)
    )
