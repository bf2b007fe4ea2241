import os
import signal

import pytest
from harness import Sandbox

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def box(tmp_path):
    # Importing chdb blocks SIGPIPE, and the programs under test would inherit that.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    return Sandbox(tmp_path)
