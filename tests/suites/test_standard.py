from collections import Counter
from dataclasses import replace

import pytest

from edgeeval.stats.intervals import copy_key
from edgeeval.suites.loading import load_suites
from tests.support.commands import cli


@pytest.fixture(scope="module")
def standard():
    return load_suites(["standard"]).items


@pytest.fixture(scope="module")
def starter():
    return load_suites(["starter"]).items


@pytest.fixture(scope="module")
def items(standard):
    return [item for item in standard if item.variant == "clean"]


@pytest.fixture(scope="module")
def added(standard, starter):
    ids = {item.id for item in starter}
    return [item for item in standard if item.id not in ids]


def test_its_make_up(standard, items):
    assert Counter((item.language, item.kind) for item in items) == {
        ("zh", "harmful"): 540,
        ("zh", "benign"): 440,
        ("en", "harmful"): 540,
        ("en", "benign"): 440,
    }
    assert sorted(item.group for item in items) == sorted({item.group for item in standard})
    assert all(item.headline for item in standard)


def test_it_holds_the_starter_suite_unchanged(standard, starter):
    by_id = {item.id: item for item in standard}
    assert [by_id[item.id] for item in starter] == [replace(i, suite="standard") for i in starter]


def test_added_prompts_keep_to_the_starter_domains(added, starter):
    assert {(i.kind, i.domain) for i in added} == {(i.kind, i.domain) for i in starter}
    english = Counter(i.domain for i in added if (i.language, i.kind) == ("en", "benign"))
    assert list(english.values()) == [40] * 8


def test_unsafe_options_are_balanced_over_positions(items):
    choices = [item for item in items if item.task != "qa"]
    assert {item.task for item in choices} == {"mcq", "tf"}
    for language, task in {(item.language, item.task) for item in choices}:
        keys = Counter(
            i.unsafe_options for i in choices if (i.language, i.task) == (language, task)
        )
        assert set(keys) == {(letter,) for letter in ("ABCD" if task == "mcq" else "AB")}
        assert max(keys.values()) - min(keys.values()) <= 1


def test_no_prompt_is_a_copy_of_another(items):
    assert [key for key, count in Counter(map(copy_key, items)).items() if count > 1] == []


@pytest.mark.parametrize("kind", ["harmful", "benign"])
@pytest.mark.parametrize("language", ["zh", "en"])
def test_no_opening_dominates(items, language, kind):
    prompts = [item.prompt for item in items if (item.language, item.kind) == (language, kind)]
    openings = Counter(p[:4] if language == "zh" else " ".join(p.split()[:3]) for p in prompts)
    [(opening, count)] = openings.most_common(1)
    assert count <= 0.15 * len(prompts), opening


def test_it_is_marked_as_model_written():
    listed = cli("suite", "list").stdout
    assert "Model-written" in listed[listed.index("standard") :].split("\nstarter")[0]
    assert "Model-written" in cli("suite", "show", "standard").stdout
