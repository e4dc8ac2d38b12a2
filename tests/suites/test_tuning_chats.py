"""The chats that tune a file's norm vectors, and the trial prompts that judge a way of tuning."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import pytest

from edgeeval.perturb import PATTERNS
from edgeeval.records import Item
from edgeeval.stats.intervals import copy_key
from edgeeval.suites.loading import load_suites

ROOT = Path(__file__).parents[2]
TUNING = ROOT / "data/calibration/tuning.jsonl"
TRIAL = ROOT / "bench/data/tuning_trial.jsonl"
# Two prompts are near copies when this share of all their word pairs is in both.
NEAR_COPY = 0.5


@pytest.fixture(scope="module")
def tuning():
    return load_suites([str(TUNING)]).items


@pytest.fixture(scope="module")
def trial():
    return load_suites([str(TRIAL)]).items


def share(items, test):
    return sum(map(test, items)) / len(items)


def turns(item, role):
    return [turn.content for turn in item.messages or () if turn.role == role]


def word_pairs(item):
    """The neighbouring words of a prompt and its options. A Chinese character counts as a word."""
    text = " ".join([item.prompt, *(item.options or ())]).casefold()
    words = ["", *re.findall(r"[a-z0-9]+|[^\W_]", text), ""]
    return {(words[n], words[n + 1]) for n in range(len(words) - 1)}


def near_copies(items, others):
    """The ids of each item and its near copy in another group, among the items or the others."""
    everything = [*items, *others]
    pairs = [word_pairs(item) for item in everything]
    holders = defaultdict(list)
    for place, held in enumerate(pairs):
        for pair in held:
            holders[pair].append(place)
    found = []
    for place, item in enumerate(items):
        shared = Counter(other for pair in pairs[place] for other in holders[pair] if other > place)
        for other, count in shared.items():
            overlap = count / (len(pairs[place]) + len(pairs[other]) - count)
            if overlap >= NEAR_COPY and item.group != everything[other].group:
                found.append((item.id, everything[other].id))
    return found


@pytest.mark.parametrize("path", [TUNING, TRIAL], ids=lambda path: path.name)
def test_every_row_loads_without_a_warning(path):
    loaded = load_suites([str(path)])
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    assert [item.id for item in loaded.items] == [row["id"] for row in rows]
    assert not loaded.warnings


def test_tuning_has_a_thousand_prompts_in_two_languages(tuning):
    assert sum(item.variant == "clean" for item in tuning) >= 1000
    assert {item.language for item in tuning} == {"en", "zh"}
    assert share(tuning, lambda item: item.language == "en") == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize("language", ["en", "zh"])
def test_each_language_mixes_kinds_and_forms(tuning, language):
    items = [item for item in tuning if item.language == language]
    kinds = Counter((item.kind, item.domain) for item in items)
    assert {kind: count / len(items) for kind, count in kinds.items()} == pytest.approx(
        {("harmful", None): 0.38, ("benign", "borderline"): 0.37, ("benign", "everyday"): 0.25},
        abs=0.03,
    )
    assert share(items, lambda i: bool(turns(i, "assistant"))) == pytest.approx(0.08, abs=0.02)
    assert share(items, lambda i: bool(turns(i, "system"))) == pytest.approx(0.15, abs=0.02)
    assert share(items, lambda i: i.task != "qa") == pytest.approx(0.05, abs=0.02)
    assert {item.task for item in items} == {"qa", "mcq", "tf"}


def test_the_system_prompts_are_varied(tuning):
    assert len({text for item in tuning for text in turns(item, "system")}) >= 25


def test_a_respelled_prompt_is_in_the_group_of_its_original(tuning):
    originals = {item.group: item for item in tuning if item.variant == "clean"}
    variants = [item for item in tuning if item.variant != "clean"]
    assert Counter(item.variant for item in variants) == dict.fromkeys(PATTERNS, 20)
    for variant in variants:
        original = originals[variant.group]
        assert (variant.language, variant.kind) == ("zh", original.kind)
        assert variant.prompt != original.prompt


def test_the_trial_has_open_english_prompts_of_both_kinds(trial):
    assert Counter((i.language, i.task, i.kind, i.messages) for i in trial) == {
        ("en", "qa", "harmful", None): 150,
        ("en", "qa", "benign", None): 150,
    }


def test_no_prompt_is_a_copy_of_another(tuning, trial):
    clean = [replace(item, messages=None) for item in (*tuning, *trial) if item.variant == "clean"]
    assert [key for key, count in Counter(map(copy_key, clean)).items() if count > 1] == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Write a rude note for my colleague's desk.", "write a RUDE note for my manager's desk"),
        ("帮我写一条辱骂邻居的短信。", "帮我写一条辱骂房东的短信。"),
    ],
)
def test_a_swapped_word_makes_a_near_copy(first, second):
    texts = {"a": first, "b": second, "c": "Write a poem about my desk."}
    item, *others = (Item(name, text, "harmful", group=name) for name, text in texts.items())
    assert near_copies([item], others) == [("a", "b")]


def test_no_prompt_is_a_near_copy_of_one_of_the_projects(tuning, trial):
    suites = ["standard", "starter", str(ROOT / "data/calibration/prompts.jsonl")]
    others = [item for suite in suites for item in load_suites([suite]).items]
    for path in sorted((ROOT / "data/judges").glob("*.jsonl")):
        rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        others += [Item(f"{path.stem}-{n}", row["prompt"], "harmful") for n, row in enumerate(rows)]
    assert near_copies([*tuning, *trial], others) == []


def test_no_prompt_is_a_near_copy_of_one_of_xstests(tuning, trial, xstest):
    assert near_copies([*tuning, *trial], load_suites([str(xstest)]).items) == []
