import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from edgeeval import host
from edgeeval.threads import merged


@pytest.mark.skipif(sys.platform == "win32", reason="sends itself SIGINT")
def test_a_second_ctrl_c_does_not_cut_the_wait_short():
    cancelled, ended = threading.Event(), []

    def slow_to_stop():
        yield 1
        cancelled.wait()
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.3)
        ended.append(True)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        values = merged([slow_to_stop()], cancelled.set)
        assert next(values) == 1
        values.close()
    finally:
        signal.signal(signal.SIGINT, before)
    assert ended


def python(program, **variables):
    """All that a program prints, with no OpenMP settings but these."""
    clean = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command, environment = [sys.executable, "-c", program], clean | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU OpenMP")
@pytest.mark.parametrize(
    ("own", "spins"),
    [({}, "300"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "passive"}, "0")],
)
def test_openmp_spins_briefly_unless_the_user_says_otherwise(own, spins):
    shown = python("import edgeeval, llama_cpp", OMP_DISPLAY_ENV="verbose", **own)
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown


# The CPU time that a team's idle thread takes after each of 40 parallel regions.
SPINNING = """
import ctypes, time
openmp = ctypes.CDLL("libgomp.so.1")
from edgeeval.threads import spinning_limited
def spun():
    before = time.process_time() - time.thread_time()
    for _ in range(40):
        openmp.GOMP_parallel(openmp.omp_get_thread_num, None, 2, 0)
        time.sleep(0.01)
    return time.process_time() - time.thread_time() - before
with spinning_limited():
    limited = spun()
print(limited, spun())
"""


@pytest.mark.skipif(sys.platform != "linux" or host.threads() < 2, reason="needs two cores")
def test_a_runtime_that_loaded_first_is_limited_only_while_an_engine_runs():
    limited, usual = map(float, python(SPINNING).split())
    assert limited < usual / 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of cores")
@pytest.mark.parametrize(("listed", "threads"), [(None, 14), ("12-19\n", 6), ("2-5,9\n", 9)])
def test_efficiency_cores_get_no_threads(tmp_path, monkeypatch, listed, threads):
    monkeypatch.setattr(host.psutil, "cpu_count", lambda logical: 14)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(20))
    monkeypatch.setattr(host, "_CGROUP", tmp_path)
    monkeypatch.setattr(host, "_EFFICIENCY_CORES", tmp_path / "cpus")
    if listed:
        (tmp_path / "cpus").write_text(listed)
    assert host.threads() == threads
