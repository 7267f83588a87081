import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it fences pages and forks")
def test_no_kernel_leaves_its_buffers_and_a_short_layout_is_caught(tmp_path):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("fenced.py")],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    # The others have a spare place, or are not filled by these models.
    assert {"state", "y", "t", "scalar_out", "q"} <= set(json.loads(done.stdout))
