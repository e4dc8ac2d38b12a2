"""What runs on a node, called here without Ray."""

import dataclasses
import os
from pathlib import Path

import pytest

from edgeeval.engines import ENGINES, inspect
from edgeeval.engines.torch import session
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import source_hash
from edgeeval.protocols import Silent
from edgeeval.records import ArmSpec, Device, Request
from edgeeval.runner.cluster.worker import Manifest, Worker, probe
from edgeeval.tools import cache


def on_cpu(artifact):
    return ArmSpec("arm", artifact, ENGINES[artifact.format].cpu())


def worker(arm):
    return Worker(arm, Manifest.of(arm.format, Path(arm.artifact.path)))


@pytest.fixture
def arm(tiny_q4):
    return on_cpu(inspect(tiny_q4))


def test_a_node_with_other_code_is_refused(arm):
    assert probe(arm, source_hash()).device.kind == "cpu"
    with pytest.raises(InputError, match="not the same"):
        probe(arm, "other")


@pytest.mark.parametrize("change", [{"device": Device("cpu", "Other", "CPU")}, {"key": "other"}])
def test_a_worker_that_is_unlike_the_others_refuses_the_arm(arm, change):
    own = probe(arm, source_hash())
    worker(arm).check(own, source_hash())
    with pytest.raises(InputError, match="unlike the arm's other workers"):
        worker(arm).check(dataclasses.replace(own, **change), source_hash())


def test_torch_on_a_worker_explains_a_full_card(tiny, build, monkeypatch):
    import torch

    def full(*_):
        raise torch.OutOfMemoryError

    remote = worker(on_cpu(build(tiny, "torch-fp32")))
    assert remote.missing_files() == []
    monkeypatch.setattr(session._Network, "forward", full)
    with pytest.raises(InputError, match="Lower --batch"):
        remote.generate({0: Request((5, 6), 1)}, frozenset())


def test_a_file_is_sent_once_and_kept_only_when_whole(arm, tiny_q4, tmp_path, monkeypatch):
    manifest, content = Manifest.of(arm.format, tiny_q4), tiny_q4.read_bytes()
    assert Worker(arm, manifest).missing_files() == []
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "node"))

    def send(*blocks):
        remote = Worker(arm, manifest)
        [name] = remote.missing_files()
        for block in (*blocks, b""):
            remote.receive(name, block)

    with pytest.raises(EdgeEvalError, match="changed while it was being sent"):
        send(content[:4])
    [folder] = (tmp_path / "node/received").iterdir()
    assert list(folder.iterdir()) == []
    send(content[:4], content[4:])
    copy = folder / tiny_q4.name
    assert (copy.read_bytes(), Worker(arm, manifest).missing_files()) == (content, [])
    copy.write_bytes(b"damaged")
    assert Worker(arm, manifest).missing_files() == [tiny_q4.name]
    assert [entry.kind for entry in cache.contents()] == ["received"]
    cache.prune(Silent())
    assert copy.exists()
    os.utime(folder, (0, 0))
    cache.prune(Silent())
    assert not folder.exists()
