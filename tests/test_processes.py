import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from edgeeval import processes
from edgeeval.errors import EdgeEvalError


def test_a_tool_may_write_a_folder_but_not_leave_it_empty(tmp_path):
    (tmp_path / "out").mkdir()
    with pytest.raises(EdgeEvalError, match="Exporting failed"):
        processes.write_with("Exporting", ["-c", ""], tmp_path / "out")
    processes.write_with(
        "Exporting", ["-c", "open('out/a', 'w').write(input())"], tmp_path / "out", b"y\n"
    )
    assert (tmp_path / "out/a").read_text() == "y"


def test_a_tool_ends_when_its_parent_is_killed(tmp_path):
    # Its input ends only once it is being watched.
    tool = "import sys, time; sys.stdin.read(); open('started', 'w'); time.sleep(60)"
    program = (
        "import pathlib; from edgeeval import processes; "
        f"processes.write_with('', ['-c', {tool!r}], pathlib.Path('out').absolute())"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as parent:
        while not (tmp_path / "started").exists():
            assert parent.poll() is None
            time.sleep(0.01)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()

    def runs(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 10
    while any(map(runs, children)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert children
    assert not any(map(runs, children))
