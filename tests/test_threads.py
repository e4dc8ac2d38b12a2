import os
import signal
import sys
import threading
import time

import pytest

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
