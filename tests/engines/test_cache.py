import os
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from edgeeval.engines import cache, inspect
from edgeeval.errors import EdgeEvalError
from tests.support.commands import COMMAND, cli_json


@pytest.fixture
def own_cache(tiny_q4, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_builders_at_once_build_once(tiny_q4, tmp_path):
    builds = []

    def write(target):
        builds.append(target)
        time.sleep(0.2)
        shutil.copyfile(tiny_q4, target)

    with ThreadPoolExecutor(3) as pool:
        made = list(
            pool.map(lambda _: cache.ensure(tmp_path / "a/q.gguf", write, inspect), range(3))
        )
    assert len(builds) == 1
    assert made[0] == made[1] == made[2]


def test_a_file_that_changed_in_the_cache_is_rebuilt(tiny_q4, tmp_path):
    path = tmp_path / "a/q.gguf"
    first = cache.ensure(path, lambda target: shutil.copyfile(tiny_q4, target), inspect)
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    assert cache.ensure(path, lambda target: shutil.copyfile(tiny_q4, target), inspect) == first


def test_a_short_write_that_reports_success_is_not_kept(tiny_q4, tmp_path):
    with pytest.raises(EdgeEvalError, match="incomplete"):
        cache.ensure(
            tmp_path / "a/q.gguf", lambda t: t.write_bytes(tiny_q4.read_bytes()[:-99]), inspect
        )
    assert not list((tmp_path / "a").glob("*gguf*"))


def test_a_killed_quantization_leaves_no_file_and_is_redone(tiny_f16, tiny_q4, own_cache):
    command = ["quantize", str(tiny_f16), "--quant", "q4_k_m"]
    with subprocess.Popen([*COMMAND, *command], start_new_session=True) as child:
        while not list(own_cache.glob("artifacts/*/.*.partial")):
            assert child.poll() is None
            time.sleep(0.01)
        os.killpg(child.pid, signal.SIGKILL)
    assert not [*own_cache.glob("artifacts/*/*.gguf"), *Path().glob("*.gguf")]
    assert cli_json(*command)["artifacts"][0]["sha256"] == inspect(tiny_q4).sha256
    assert not list(own_cache.glob("artifacts/*/.*.partial"))


def test_a_disk_that_fills_leaves_no_file_and_the_rerun_builds(tiny_f16, tiny_q4, own_cache):
    command = ["quantize", str(tiny_f16), "--quant", "q4_k_m"]
    done = subprocess.run(
        [*COMMAND, *command],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4 * 2**20, 4 * 2**20)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 4
    assert done.stderr.splitlines()[-1].startswith("Error: Quantizing to q4_k_m failed")
    assert not list(own_cache.glob("artifacts/*/*gguf*"))
    assert Path(cli_json(*command)["artifacts"][0]["path"]).read_bytes() == tiny_q4.read_bytes()
