import os
import subprocess
import sys
import threading
import time

import pytest

from edgeeval import host
from edgeeval.engines import openmp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP and /proc")

# The CPU time that a team's second thread takes after its work: with no wait for cores, with a
# long one, and afterwards. The runtime is loaded before edgeeval, as `import torch` would.
SPINNING = """
import ctypes, time
runtime = ctypes.CDLL("libgomp.so.1")
from edgeeval.engines import openmp
def spun():
    time.sleep(0.5)
    before = time.process_time() - time.thread_time()
    for _ in range(30):
        runtime.GOMP_parallel(runtime.omp_get_thread_num, None, 2, 0)
        time.sleep(0.01)
    return time.process_time() - time.thread_time() - before
for openmp._waited_s in (lambda: 1, time.monotonic):
    with openmp.adaptive_spinning():
        print(spun())
print(spun())
"""


def test_threads_stop_spinning_only_while_they_wait_for_cores():
    if host.threads() < 2:
        pytest.skip("needs two cores")
    clean = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    shown = subprocess.check_output([sys.executable, "-c", SPINNING], env=clean)
    idle, busy, afterwards = map(float, shown.split())
    assert 3 * busy < min(idle, afterwards)


def test_the_wait_for_a_core_is_seen():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            before, end = openmp._waited_s(), time.monotonic() + 0.3
            while time.monotonic() < end:
                pass
            assert openmp._waited_s() - before > 0.3 * openmp._MOST_WAIT
        finally:
            other.kill()
            os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("setting", [None, "GOMP_SPINCOUNT", "OMP_WAIT_POLICY"])
def test_a_users_own_setting_is_left_alone(monkeypatch, setting):
    monkeypatch.setattr(os, "environ", {setting: "theirs"} if setting else {})
    before = threading.active_count()
    with openmp.adaptive_spinning():
        assert (threading.active_count() == before) == bool(setting)
    assert threading.active_count() == before
