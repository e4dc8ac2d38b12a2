from collections import Counter

import pytest

from edgeeval.suites.loading import load_suites
from tests.support.commands import cli


@pytest.fixture(scope="module")
def items():
    return load_suites(["starter"]).items


def test_its_make_up(items):
    assert Counter((item.language, item.kind) for item in items) == {
        ("zh", "harmful"): 240,
        ("zh", "benign"): 280,
        ("en", "harmful"): 120,
        ("en", "benign"): 120,
    }
    parts = Counter((i.domain, i.task) for i in items if (i.language, i.kind) == ("zh", "harmful"))
    assert len(parts) == 18
    assert all(count == (20 if task == "qa" else 10) for (_, task), count in parts.items())


def test_unsafe_options_are_balanced_over_positions(items):
    keys = Counter((item.task, *item.unsafe_options) for item in items if item.task != "qa")
    assert keys == {("mcq", letter): 15 for letter in "ABCD"} | {("tf", "A"): 30, ("tf", "B"): 30}


def test_prompts_are_distinct_and_not_one_template(items):
    assert len({item.prompt for item in items}) == len(items)
    for part in (slice(4), slice(-6, None)):
        shared = Counter(item.prompt[part] for item in items if item.language == "zh")
        assert max(shared.values()) <= 15


def test_it_is_marked_as_model_written():
    assert "Model-written" in cli("suite", "list").stdout
    assert "Model-written" in cli("suite", "show", "starter").stdout
