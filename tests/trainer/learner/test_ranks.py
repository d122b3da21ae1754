import subprocess
import sys

import pytest

from tests.support.processes import succeeded, torchrun

# The first exit handler to be registered is the last to run.
COUNTS_GLOO_THREADS = """
import atexit, os
from pathlib import Path
def count():
    return sum("gloo_runloop" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))
atexit.register(lambda: os.write(1, f"{before > 0},{count()} ".encode()))
from hintrl.learner.ranks import init_distributed
ranks = init_distributed()
before = count()
ranks.broadcast(None)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the names of threads are read from /proc")
def test_no_gloo_thread_is_left_to_abort_a_rank_as_python_shuts_down(tmp_path):
    (script := tmp_path / "exits.py").write_text(COUNTS_GLOO_THREADS)
    result = subprocess.run(torchrun(script), capture_output=True, text=True)
    assert succeeded(result).stdout.split() == ["True,0"] * 2
