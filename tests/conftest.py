import os

import pytest
from harness import Sandbox

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path)
