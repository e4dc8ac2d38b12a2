import pytest

from edgeeval import host
from edgeeval.engines.sizing import by_context, fit_lanes, memory_needed
from edgeeval.errors import ResourceError
from edgeeval.records import Device, Request

SHAPE = (2**30, 2**17, 1024)


@pytest.mark.parametrize(
    ("room_for", "batch", "requests", "lanes"),
    [(64, None, 500, 16), (64, None, 5, 8), (15, None, 500, 8), (64, 20, 500, 24), (1, 1, 500, 1)],
)
def test_lanes_follow_the_job_and_the_memory(monkeypatch, room_for, batch, requests, lanes):
    monkeypatch.setattr(host, "free_memory", lambda: memory_needed(*SHAPE, room_for))
    assert fit_lanes(*SHAPE, batch, requests) == lanes


def test_short_memory_never_switches_the_schedule_by_itself(monkeypatch):
    monkeypatch.setattr(host, "free_memory", lambda: memory_needed(*SHAPE, 7))
    with pytest.raises(ResourceError, match="--batch 1"):
        fit_lanes(*SHAPE, None, 500)


def test_a_card_is_sized_by_its_own_memory_unless_it_has_none(monkeypatch):
    def lanes(free):
        return fit_lanes(*SHAPE, 32, 500, device=Device("cuda", "RTX 3060", "CUDA0", free))

    monkeypatch.setattr(host, "free_memory", lambda: memory_needed(*SHAPE, 16))
    assert [lanes(memory_needed(*SHAPE, room)) for room in (8, 64)] == [8, 32]
    assert lanes(None) == 16
    with pytest.raises(ResourceError, match="Too little memory on RTX 3060"):
        lanes(0)


def test_a_long_prompt_gets_a_context_of_its_own():
    requests = [Request((1,) * length, 64) for length in (10, 5000, 300)]
    assert by_context(requests, range(3)) == [(512, [0, 2]), (5120, [1])]
