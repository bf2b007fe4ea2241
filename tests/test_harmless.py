"""What can go wrong around a watched PyTorch program, none of which may reach it."""

import sys

from harness import MIB, groups


def test_memray_works_at_the_same_time(box):
    program = box.script("""
        import torch
        kept = torch.ones(1024, 2048)
        block = bytearray(16 << 20)
    """)
    result = box.run(sys.executable, "-m", "memray", "run", "-qo", "memray.bin", program)
    assert result.returncode == 0, result.stderr
    report = box.report()
    assert groups(report, kind="array", shape=[1024, 2048], line=3)
    assert [g["bytes"] // MIB for g in groups(report, kind="heap", line=4)] == [16]

    from memray import FileReader

    held = FileReader(box.folder / "memray.bin").get_high_watermark_allocation_records()
    own = {r.stack_trace()[0][2]: r.size // MIB for r in held if r.size >= 8 * MIB}
    assert own == {3: 8, 4: 16}


def test_the_record_may_be_deleted_in_mid_run(box):
    result = box.python("""
        import memtally, os, shutil, torch
        kept = [torch.ones(1)]
        shutil.rmtree(os.environ["MEMTALLY_DIR"])
        kept += [torch.empty(1 + count % 100) for count in range(100_000)]
        assert memtally.get_memory_allocated() == sum(tensor.nbytes for tensor in kept)
        if not os.fork():
            os._exit(int(torch.ones(7).sum()))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        print("finished")
    """)
    assert result.stdout == "finished\n"
    assert len(result.stderr.splitlines()) <= 3


def test_threads_may_fork_while_others_make_tensors(box):
    report = box.killed_python("""
        import os, torch
        from concurrent.futures import ThreadPoolExecutor
        torch.set_num_threads(1)

        def work(size):
            for _ in range(10):
                kept = [torch.empty(size) for _ in range(500)]
                child = os.fork()
                if not child:
                    del kept
                    os._exit(len(torch.empty(size)))
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == size
            return kept

        with ThreadPoolExecutor(6) as pool:
            kept = list(pool.map(work, range(1, 7)))
    """)
    arrays = groups(report, kind="array", pid=report["processes"][0]["pid"])
    assert sorted((g["shape"], g["count"]) for g in arrays) == [([n], 500) for n in range(1, 7)]
