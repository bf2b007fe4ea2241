"""Python lines, tested on heap blocks so that no runtime is needed."""

import os
import sys

from harness import MIB, groups


def test_lines_in_every_kind_of_frame(box):
    report = box.killed_python("""
        import asyncio, json, threading
        kept = []
        def generator():
            yield bytearray(100_001)  # generator
        async def coroutine():
            await asyncio.sleep(0)
            kept.append(bytearray(100_002))  # coroutine
        class Holder:
            def __init__(self):
                self.block = bytearray(100_003)  # constructor
        def deep(depth):
            return deep(depth - 1) if depth else bytearray(100_004)  # recursion
        for _ in range(100):
            holder = Holder()
        kept += [*generator(), deep(900)]
        asyncio.run(coroutine())
        thread = threading.Thread(target=lambda: kept.append(bytearray(100_005)))  # thread
        thread.start()
        thread.join()
        kept.append(json.dumps("x" * 200_000))  # library
    """)
    for name in ("generator", "coroutine", "constructor", "recursion", "thread", "library"):
        (group,) = groups(report, kind="heap", line=box.line_of(f"# {name}"), count=1)
        assert group["file"] == str(box.folder / "program.py")
        assert 100_000 < group["bytes"] < 300_000


def test_a_librarys_work_on_a_pool_goes_to_the_line_that_submitted_it(box):
    (box.folder / "site-packages").mkdir()
    library = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        pool, gate, kept = ThreadPoolExecutor(2), threading.Event(), []
        def job(size):
            gate.wait()
            kept.append(bytearray(size))
        def load(size, count):
            return [pool.submit(job, size) for _ in range(count)]
        def on_a_thread(function, *arguments):
            thread = threading.Thread(target=function, args=arguments)
            thread.start()
            thread.join()
        def load_and_wait(size):
            pool.submit(job, size).result()
    """
    box.script(library, "site-packages/library.py")
    report = box.killed_python("""
        import inspect, sys
        from concurrent.futures import thread
        sys.path.insert(0, "site-packages")
        import library
        def own():
            return bytearray(300_000)  # own
        futures = library.load(100_000, 100)  # first
        futures += library.load(100_000, 50)  # second
        futures.append(library.pool.submit(own))
        later = bytearray(200_000)
        library.gate.set()
        results = [future.result() for future in futures]
        library.on_a_thread(library.job, 400_000)
        library.on_a_thread(library.load_and_wait, 400_000)
        assert isinstance(library.pool.submit(int, "x").exception(), ValueError)
        assert "future" in inspect.signature(thread._WorkItem).parameters
    """)
    for name, count in ("first", 100), ("second", 50), ("own", 1):
        assert groups(report, kind="heap", line=box.line_of(f"# {name}"), count=count)
    (unowned,) = groups(report, kind="heap", function="job")
    assert unowned["count"] == 2


def test_a_leak_of_small_objects_shows_at_its_line(box):
    report = box.killed_python("kept = [object() for _ in range(2 << 20)]")
    (group,) = groups(report, label="Python objects", line=1, file=str(box.folder / "program.py"))
    assert 31 * MIB <= group["bytes"] <= 34 * MIB


def test_generated_code_that_reuses_addresses(box):
    report = box.killed_python("""
        kept = []
        for number in range(300):
            source = "\\n" * number + "kept.append(bytearray(70_000))"
            exec(compile(source, f"/generated/{number}.py", "exec"))
    """)
    found = {(group["file"], group["line"]) for group in groups(report, kind="heap", count=1)}
    assert found >= {(f"/generated/{number}.py", number + 1) for number in range(300)}


def test_file_names_in_any_script(box):
    names = ["café.py", "模型.py", "🙂.py"]
    for name in [*names, os.fsdecode(b"stray\xff.py")]:
        box.script("block = bytearray(1 << 20)", name)
    report = box.killed_python("""
        import glob, runpy
        kept = [runpy.run_path(path) for path in glob.glob("*.py") if path != "program.py"]
    """)
    files = {group["file"] for group in groups(report, kind="heap") if group["bytes"] // MIB == 1}
    assert {os.path.basename(file) for file in files} >= set(names)
    assert any("stray" in file for file in files)


def test_ever_new_code_does_not_grow_the_record(box):
    program = box.script("""
        import sys
        for number in range(int(sys.argv[1])):
            exec(compile("bytearray(70_000)", f"/generated/{number:0100}.py", "exec"))
    """)
    sizes = []
    for steps in (10_000, 100_000):
        known = set(box.runs.glob("*/*.record"))
        assert box.run(sys.executable, program, steps).returncode == 0
        (record,) = set(box.runs.glob("*/*.record")) - known
        sizes.append(record.stat().st_size)
    assert sizes[0] == sizes[1] <= 4 * MIB


def test_daemon_threads_may_allocate_through_shutdown(box):
    for _ in range(5):
        result = box.python("""
            import ctypes, threading, time
            libc = ctypes.CDLL(None)
            libc.malloc.restype = ctypes.c_void_p
            def work():
                while True:
                    libc.free(ctypes.c_void_p(libc.malloc(100_000)))
            for _ in range(4):
                threading.Thread(target=work, daemon=True).start()
            time.sleep(0.02)
            print("done")
        """)
        assert result.stdout == "done\n"
