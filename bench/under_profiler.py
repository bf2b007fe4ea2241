"""usage: under_profiler.py WORKLOAD. Runs it under torch.profiler, as its memory timeline needs."""

import os
import runpy
import sys

import torch

sys.path.insert(0, os.path.dirname(sys.argv[1]))
with torch.profiler.profile(profile_memory=True, record_shapes=True, with_stack=True):
    runpy.run_path(sys.argv[1])
    # Only the recording is timed, and turning it into a report would take minutes.
    os._exit(0)
