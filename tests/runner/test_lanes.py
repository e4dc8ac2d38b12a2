"""A run's arms on one card decode the same number of replies together."""

import pytest

from edgeeval.engines import inspect, open_session
from edgeeval.engines.gguf import llama
from edgeeval.engines.sizing import memory_needed
from edgeeval.errors import ResourceError
from edgeeval.records import Arm, ArmSpec, Device, Request
from edgeeval.runner.arms import with_common_lanes

TOKENS = 256


@pytest.fixture
def planned(tiny_f16, tiny_q4):
    """The sessions of f16 and q4_k_m, on a card where f16 has room for so many lanes."""
    files = [inspect(path) for path in (tiny_f16, tiny_q4)]

    def planned(lanes, earlier=(), kind="metal", batch=None):
        free = memory_needed(files[0].bytes, files[0].kv_bytes_per_token, TOKENS, lanes)
        arms = [ArmSpec("arm", file, Device(kind, "Card", "CPU", free), batch) for file in files]
        return [open_session(arm) for arm in with_common_lanes(arms, TOKENS, earlier)]

    return planned


def lanes_of(sessions):
    return [session.settings.get("lanes") for session in sessions]


def test_the_largest_file_sets_the_number_and_it_is_in_the_key(planned):
    few, usual = planned(8), planned(16)
    assert (lanes_of(few), lanes_of(usual)) == ([8, 8], [16, 16])
    assert len({session.key for session in (*few, *usual)}) == 4
    assert lanes_of(planned(24, batch=32)) == [24, 24]
    assert lanes_of(planned(8, batch=1)) == [1, 1]
    assert lanes_of(planned(8, kind="cpu")) == [None, None]


def test_a_run_keeps_its_number_when_more_memory_is_free(planned):
    earlier = Arm("f16", format="gguf", device="metal", settings={"lanes": 8})
    assert [each.key for each in planned(64, [earlier])] == [each.key for each in planned(8)]


def test_a_card_that_has_lost_memory_stops_the_run_and_takes_no_fewer(planned, monkeypatch):
    session, shrunk = planned(16)[0], planned(8)[0].device
    monkeypatch.setattr(llama, "cards", lambda: [shrunk])
    with pytest.raises(ResourceError, match="or pass --batch 8"):
        list(session.generate([Request((5, 6), 3)], frozenset()))
