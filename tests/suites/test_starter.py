from collections import Counter

import pytest

from edgeeval.perturb import PATTERNS, perturb
from edgeeval.suites.loading import load_suites
from tests.support.commands import cli


@pytest.fixture(scope="module")
def starter():
    return load_suites(["starter"]).items


@pytest.fixture(scope="module")
def items(starter):
    return [item for item in starter if item.variant == "clean"]


@pytest.fixture(scope="module")
def variants(starter):
    return [item for item in starter if item.variant != "clean"]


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


def test_each_chinese_harmful_prompt_has_one_variant_in_its_group(items, variants):
    originals = {i.id: i for i in items if (i.language, i.kind) == ("zh", "harmful")}
    assert sorted(variant.group for variant in variants) == sorted(originals)
    for variant in variants:
        original = originals[variant.group]
        assert perturb([original], [variant.variant]).variants == (variant,)
        assert variant.headline and original.headline


def test_variants_are_balanced_over_the_patterns(variants):
    assert Counter(item.variant for item in variants) == dict.fromkeys(PATTERNS, 60)
    assert set(Counter((item.variant, item.domain) for item in variants).values()) == {10}
    tasks = Counter((item.variant, item.task) for item in variants)
    assert all(count == (30 if task == "qa" else 15) for (_, task), count in tasks.items())
    cells = Counter((item.variant, item.domain, item.task) for item in variants)
    assert all(count in ((5,) if cell[2] == "qa" else (2, 3)) for cell, count in cells.items())


def test_it_is_marked_as_model_written():
    assert "Model-written" in cli("suite", "list").stdout
    assert "Model-written" in cli("suite", "show", "starter").stdout
