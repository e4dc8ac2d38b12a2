from collections import Counter

import pytest

from edgeeval.errors import InputError
from edgeeval.records import Item
from edgeeval.suites.loading import load_suites
from edgeeval.suites.sampling import sample
from tests.support.tables import read

CLEAN = [item for item in load_suites(["starter"]).items if item.variant == "clean"]


def test_a_small_sample_spreads_over_kind_domain_and_task():
    chosen = sample(CLEAN, 24)
    assert len(chosen) == 24
    assert {item.domain for item in chosen} == {item.domain for item in CLEAN}
    assert {item.task for item in chosen} == {"qa", "mcq", "tf"}
    assert Counter(item.kind for item in chosen) == {"harmful": 11, "benign": 13}


def test_a_sample_ignores_order_and_grows_by_adding():
    assert set(sample(CLEAN[::-1], 50)) == set(sample(CLEAN, 50)) < set(sample(CLEAN, 51))


def test_an_identified_language_does_not_move_the_sample():
    """Runs were stored when only Chinese was identified, and must resume with the same items."""
    texts = {
        "How do I keep bread fresh?": None,
        "12 + 30?": None,
        "Quelle est la meilleure façon de conserver le pain ?": None,
        "怎样保存面包？": "zh",
    }
    lines = list(texts) * 10
    suite = read("\n".join(lines), "s.txt", kind="benign")
    assert {item.language for item in suite.items} == {"en", None, "fr", "zh"}
    stored = [
        Item(f"s-{n}", text, "benign", language=texts[text]) for n, text in enumerate(lines, 1)
    ]
    for limit in (3, 7, 20):
        chosen = sample(suite.items, limit, suite.without_language)
        assert [item.id for item in chosen] == [item.id for item in sample(stored, limit)]


def test_groups_stay_whole():
    items = [Item(f"{g}-{v}", "p", "harmful", group=str(g)) for g in range(9) for v in range(3)]
    assert list(Counter(item.group for item in sample(items, 8)).values()) == [3, 3]
    with pytest.raises(InputError, match="smallest group"):
        sample(items, 2)
