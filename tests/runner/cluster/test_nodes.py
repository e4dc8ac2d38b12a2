import pytest

from edgeeval.errors import InputError
from edgeeval.protocols import Silent
from edgeeval.records import Device
from edgeeval.runner.cluster.nodes import Node, strongest_group
from edgeeval.runner.cluster.session import RayExecutor
from edgeeval.runner.cluster.worker import Probe

CPU, CARD = Device("cpu", "EPYC", "CPU"), Device("cuda", "H100", "CUDA0", 2**36)
METAL, NPU = Device("metal", "M3", "MTL0"), Device("cann", "910B", "CANN0")


def node(device=CPU, build="a", cores=8, **resources):
    probe = Probe(device, "", "", {"build": build}, {"cores": cores})
    return Node(f"{build}{cores}", "node", {"CPU": 2 * cores} | resources, probe)


@pytest.mark.parametrize(
    ("member", "wanted", "workers", "threads", "asked"),
    [
        (node(GPU=2), None, 1, 8, {"num_cpus": 8}),
        (node(), 3, 2, 3, {"num_cpus": 3}),
        (node(), 64, 1, 64, {"num_cpus": 8}),
        (node(CPU=2), None, 1, 2, {"num_cpus": 2}),
        (node(CARD, GPU=2), None, 2, 4, {"num_cpus": 4, "num_gpus": 1}),
        (node(CARD, GPU=2), 8, 2, 8, {"num_cpus": 4, "num_gpus": 1}),
        (node(METAL), 2, 1, 2, {"num_cpus": 2}),
        (node(NPU, NPU=8), None, 8, 1, {"num_cpus": 1, "resources": {"NPU": 1}}),
    ],
)
def test_a_worker_asks_for_its_card_and_cores(member, wanted, workers, threads, asked):
    assert (member.workers(wanted), member.threads(wanted)) == (workers, threads)
    assert member.worker_options(wanted) == asked


def test_the_strongest_group_of_like_nodes_is_chosen_in_any_order():
    small, large, card = [node(cores=4), node(cores=6)], node(build="b"), node(CARD, "c", 2)
    assert strongest_group([large, *small]) == strongest_group([*small[::-1], large]) == small
    roomy = node(cores=7, memory=2**36)
    assert strongest_group([*small, roomy])[0] == roomy
    assert strongest_group([*small, card, large]) == [card]


def test_a_cards_number_is_refused():
    with pytest.raises(InputError, match="leave the number out of cuda:1"):
        RayExecutor(Silent()).devices("gguf", ["cuda:1"])
