import dataclasses
import os
import threading

import pytest

from edgeeval.engines.gguf.inspection import inspect_gguf
from edgeeval.engines.torch import session
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import source_hash
from edgeeval.protocols import Silent
from edgeeval.records import Device, Request
from edgeeval.runner.cluster import nodes, parcels, worker
from edgeeval.runner.cluster.backlog import Backlog
from edgeeval.runner.cluster.executor import Cluster
from edgeeval.runner.executors import LOCAL, Recipe
from edgeeval.tools import cache

CPU, CARD = Device("cpu", "EPYC", "CPU"), Device("cuda", "H100", "CUDA0", 2**36)


def node(device=CPU, likeness="a", cores=8, **resources):
    offer = nodes.Offer(device, likeness, {"cores": cores})
    return nodes.Node(f"{likeness}{cores}", "10.0.0.1", {"CPU": 2 * cores} | resources, offer)


@pytest.mark.parametrize(
    ("member", "wanted", "workers", "threads", "asked"),
    [
        (node(GPU=2), None, 1, 8, {"num_cpus": 8}),
        (node(), 3, 2, 3, {"num_cpus": 3}),
        (node(), 64, 1, 64, {"num_cpus": 8}),
        (node(CPU=2), None, 1, 2, {"num_cpus": 2}),
        (node(CARD, GPU=2), None, 2, 4, {"num_cpus": 4, "num_gpus": 1}),
        (node(CARD, GPU=2), 8, 2, 8, {"num_cpus": 4, "num_gpus": 1}),
        (node(Device("metal", "M3", "MTL0")), 2, 1, 2, {"num_cpus": 2}),
        (
            node(Device("cann", "910B", "CANN0"), NPU=8),
            None,
            8,
            1,
            {"num_cpus": 1, "resources": {"NPU": 1}},
        ),
    ],
)
def test_a_worker_asks_for_its_card_cores_and_memory(member, wanted, workers, threads, asked):
    assert (member.workers(wanted), member.threads(wanted)) == (workers, threads)
    assert member.requests(threads, 2**30) == {**asked, "memory": 2**30}


def test_the_strongest_set_of_like_nodes_is_chosen_in_any_order():
    small, large, card = [node(cores=4), node(cores=6)], node(likeness="b"), node(CARD, "c", 2)
    assert nodes.alike([large, *small]) == nodes.alike([*small[::-1], large]) == small
    roomy = node(cores=7, memory=2**36)
    assert nodes.alike([*small, roomy])[0] == roomy
    assert nodes.alike([*small, card, large]) == [card]


def test_a_cards_number_is_refused():
    with pytest.raises(InputError, match="leave the number out of cuda:1"):
        Cluster(None, Silent()).devices("gguf", ["cuda:1"])


def test_a_node_with_other_code_is_refused():
    assert nodes.survey(source_hash(), "gguf", "cpu").device.kind == "cpu"
    with pytest.raises(InputError, match="not the same"):
        nodes.survey("other", "gguf", "cpu")


def test_shares_shrink_and_one_that_comes_back_goes_to_a_waiting_worker():
    backlog = Backlog(range(100), workers=2, least=8, most=40)
    shares = [backlog.draw() for _ in range(5)]
    assert [len(share) for share in shares] == [40, 30, 15, 8, 7]
    drawn = []
    waiting = threading.Thread(target=lambda: drawn.extend(iter(backlog.draw, [])))
    waiting.start()
    backlog.give_back(shares[-1])
    while not drawn:
        waiting.join(0.01)
    backlog.close()
    waiting.join()
    assert drawn == [list(range(93, 100))]


@pytest.fixture
def recipe(tiny_q4):
    return Recipe(inspect_gguf(tiny_q4), *LOCAL.devices("gguf", ["cpu"]))


def test_a_worker_on_unlike_hardware_refuses_the_arm(recipe):
    own = worker.identify(recipe)
    worker.Worker(recipe, None).check(own)
    with pytest.raises(InputError, match="unlike the arm's other workers"):
        worker.Worker(recipe, None).check(dataclasses.replace(own, hardware="H100"))


def test_torch_on_a_worker_explains_a_full_card(tiny, build, monkeypatch):
    import torch

    def full(*_):
        raise torch.OutOfMemoryError

    recipe = Recipe(build(tiny, "torch-fp32"), *LOCAL.devices("torch", ["cpu"]))
    with parcels.packed(recipe) as parcel:
        remote = worker.Worker(recipe, parcel)
        remote.load(2**32)
        monkeypatch.setattr(session._Network, "forward", full)
        remote.start([Request((5, 6), 1)], frozenset())
        with pytest.raises(InputError, match="Lower --batch"):
            remote.take()


def test_a_file_is_sent_once_and_kept_only_when_whole(recipe, tiny_q4, tmp_path, monkeypatch):
    with parcels.packed(recipe) as parcel:
        assert (parcel.home(), parcels.wanted(parcel)) == (tiny_q4.parent, [])
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "node"))

    def send(blocks):
        remote = worker.Worker(recipe, parcel)
        [name] = remote.wanted()
        for block in blocks:
            remote.receive(name, block)

    with pytest.raises(EdgeEvalError, match="changed while it was being sent"):
        send([b"GGUF", b""])
    assert list(parcel.home().iterdir()) == []
    send(parcel.blocks(tiny_q4.name))
    copy = parcel.home() / tiny_q4.name
    assert (copy.read_bytes(), parcels.wanted(parcel)) == (tiny_q4.read_bytes(), [])
    copy.write_bytes(b"damaged")
    assert parcels.wanted(parcel) == [tiny_q4.name]
    assert [entry.kind for entry in cache.contents()] == ["received"]
    cache.prune(Silent())
    assert copy.exists()
    os.utime(copy.parent, (0, 0))
    cache.prune(Silent())
    assert not copy.parent.exists()
