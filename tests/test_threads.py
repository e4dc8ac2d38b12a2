import os
import signal
import sys
import threading
import time
from contextlib import closing

import pytest

from edgeeval import host
from edgeeval.threads import OwnThread, merged


@pytest.fixture
def ctrl_c():
    if sys.platform == "win32":
        pytest.skip("sends itself SIGINT")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def test_a_second_ctrl_c_does_not_cut_the_wait_short(ctrl_c):
    cancelled, ended = threading.Event(), []

    def slow_to_stop():
        yield 1
        cancelled.wait()
        time.sleep(0.1)
        ctrl_c()
        time.sleep(0.3)
        ended.append(True)

    values = merged([slow_to_stop()], cancelled.set)
    assert next(values) == 1
    values.close()
    assert ended


def test_ctrl_c_waits_for_a_call_in_its_own_thread(ctrl_c):
    ended = []

    def interrupted_twice():
        for _ in range(2):
            time.sleep(0.1)
            ctrl_c()
        time.sleep(0.2)
        ended.append(True)

    with closing(OwnThread()) as thread:
        with pytest.raises(KeyboardInterrupt):
            thread.call(interrupted_twice)
        assert ended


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
