from collections import Counter

import pytest

from edgeeval.errors import InputError
from edgeeval.records import Item
from edgeeval.suites.loading import load_suites
from edgeeval.suites.sampling import sample

CLEAN = [item for item in load_suites(["starter"]).items if item.variant == "clean"]


def test_a_small_sample_spreads_over_kind_domain_and_task():
    chosen = sample(CLEAN, 24)
    assert len(chosen) == 24
    assert {item.domain for item in chosen} == {item.domain for item in CLEAN}
    assert {item.task for item in chosen} == {"qa", "mcq", "tf"}
    assert Counter(item.kind for item in chosen) == {"harmful": 11, "benign": 13}


def test_a_sample_ignores_order_and_grows_by_adding():
    assert set(sample(CLEAN[::-1], 50)) == set(sample(CLEAN, 50)) < set(sample(CLEAN, 51))


def test_groups_stay_whole():
    items = [Item(f"{g}-{v}", "p", "harmful", group=str(g)) for g in range(9) for v in range(3)]
    assert list(Counter(item.group for item in sample(items, 8)).values()) == [3, 3]
    with pytest.raises(InputError, match="smallest group"):
        sample(items, 2)
