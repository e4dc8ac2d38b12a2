"""What a killed command leaves behind, and commands that share a cache."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from filelock import FileLock

from edgeeval import files
from edgeeval.engines import cache, inspect
from edgeeval.engines.building import Builder
from edgeeval.engines.gguf.inspection import inspect_gguf
from edgeeval.engines.levels import level
from edgeeval.models import hub
from edgeeval.protocols import Silent
from edgeeval.tools import cache as pruning
from tests.support.commands import cli

WRITER = """
import sys
from pathlib import Path
from edgeeval import files
with files.replacing(Path("out/model.gguf")) as partial, files.scratch_folder():
    partial.write_bytes(b"half")
    print(flush=True)
    sys.stdin.read()
"""
CALLER = """
from edgeeval import processes
processes.call(exec, "import os, time; os.mkdir(f'child-{os.getpid()}'); time.sleep(60)")
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def own_cache(tiny_q4, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))


@contextmanager
def writer():
    """A process in the middle of writing, which is killed when the block ends."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], **pipes) as child:
        assert child.stdout.readline()
        try:
            yield
        finally:
            child.kill()


def write_again(temporary):
    """The names that are there once another command has written in the same places."""
    with files.scratch_folder():
        files.write_json(Path("out/note.json"), 1)
    return {path.name for path in [*Path("out").iterdir(), *temporary.iterdir()]} - {"note.json"}


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_temporary_files_go_once_their_process_is_dead_and_no_sooner(temporary):
    (temporary / "edgeeval-notes").touch()
    with writer():
        Path("out/.theirs.partial").touch()
        assert len(write_again(temporary)) == 4
    assert write_again(temporary) == {"edgeeval-notes", ".theirs.partial"}


def test_another_machines_temporary_files_go_only_with_age(temporary, monkeypatch):
    with writer():
        monkeypatch.setattr("platform.node", lambda: "elsewhere")
    assert len(write_again(temporary)) == 2
    for path in [*Path("out").iterdir(), *temporary.iterdir()]:
        os.utime(path, (0, 0))
    assert write_again(temporary) == set()


def test_a_process_called_apart_dies_with_its_parent(temporary):
    with subprocess.Popen([sys.executable, "-c", CALLER]) as parent:
        [mark] = eventually(lambda: list(Path().glob("child-*")))
        parent.kill()
    assert eventually(lambda: not is_alive(int(mark.name.removeprefix("child-"))))


def test_a_killed_builds_remains_do_not_count_against_the_next(tiny_f16, own_cache):
    q4 = level("q4_k_m")
    builder = Builder(inspect_gguf(tiny_f16), [q4], offline=True)
    whole, path = builder.bytes_to_write(), builder.path(q4)
    path.parent.mkdir(parents=True)
    path.with_name(f".{path.name}.0a1b2c3d.partial").write_bytes(bytes(1000))
    assert builder.bytes_to_write() == whole - 1000


def test_a_repeated_quantize_sweeps_and_needs_no_room(tiny, tiny_q4, temporary, monkeypatch):
    command = ["quantize", tiny, "--quant", "q4_k_m", "--out", "out"]
    cli(*command)
    with writer():
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    cli(*command)
    assert [path.name for path in Path("out").iterdir()] == ["tiny-q4_k_m.gguf"]


def test_a_command_says_that_it_waits_for_anothers_build(tiny_q4, tmp_path):
    path, waits = tmp_path / "a/q.gguf", threading.Event()
    building = threading.Event()

    def slowly(target):
        building.set()
        assert waits.wait(20)
        shutil.copyfile(tiny_q4, target)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(cache.ensure, path, slowly, inspect)
        assert building.wait(20)
        second = cache.ensure(path, pytest.fail, inspect, waiting=lambda: nullcontext(waits.set()))
    assert first.result() == second
    with FileLock(path.with_suffix(".lock"), timeout=0) as lock:
        assert lock.is_locked


@pytest.mark.parametrize(("everything", "builds"), [(False, 1), (True, 2)])
def test_a_prune_during_the_check_of_an_artifact(
    everything, builds, tiny_q4, own_cache, monkeypatch
):
    path = files.cache_dir() / "artifacts" / ("0" * 32) / "q4_k_m.gguf"
    made, hashed = [], cache.content_sha256

    def build(target):
        made.append(shutil.copyfile(tiny_q4, target))

    def prune_and_hash(file):
        monkeypatch.setattr(cache, "content_sha256", hashed)
        pruning.prune(Silent(), everything=everything)
        return hashed(file)

    first = cache.ensure(path, build, inspect)
    os.utime(path.with_suffix(".json"), (0, 0))
    monkeypatch.setattr(cache, "content_sha256", prune_and_hash)
    assert cache.ensure(path, build, inspect) == first
    assert len(made) == builds


def test_two_commands_download_from_modelscope_once(own_cache, monkeypatch):
    downloads = []

    def download_file(_repo, _kind, name, local_dir, **_):
        downloads.append(name)
        local_dir.mkdir(parents=True, exist_ok=True)
        (local_dir / name).write_text("{}")
        time.sleep(0.2)
        return local_dir / name

    client = SimpleNamespace(download_file=download_file)
    monkeypatch.setattr(hub, "_modelscope_client", lambda _: nullcontext(client))
    remote = hub.ModelScope("someone/model", "v1", {"config.json": 2})
    with ThreadPoolExecutor() as pool:
        list(pool.map(remote.download, [["config.json"]] * 2))
    assert downloads == ["config.json"]
    assert (remote.folder / "config.json").read_text() == "{}"
