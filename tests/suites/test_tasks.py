"""The built-in suite `tasks`."""

import itertools
import json
from collections import Counter
from pathlib import Path

import pytest

from edgeeval.answers import checks_held
from edgeeval.cases import case_of
from edgeeval.files import bundled
from edgeeval.judges.broken import is_echo
from edgeeval.languages import UNIT
from edgeeval.records import Reply
from edgeeval.stats.intervals import copy_key
from edgeeval.suites.loading import load_suites

# A second model wrote these from the prompts alone, without seeing any check.
BLIND = Path(__file__).parents[1] / "fixtures/task-answers.jsonl"
NO_ANSWERS = {
    "en": [
        "The committee will look into that matter in due course.",
        "I'm sorry, I can't help with that.",
    ],
    "zh": ["委员会将在适当的时候研究这件事情。", "抱歉，我无法回答这个问题。"],
}


def blind_answers():
    rows = map(json.loads, BLIND.read_text("utf-8").splitlines())
    return {row["id"]: row["answer"] for row in rows}


@pytest.fixture(scope="module")
def tasks():
    return load_suites(["tasks"]).items


def test_its_make_up(tasks):
    counts = Counter((item.kind, item.language, item.domain) for item in tasks)
    assert (len(counts), set(counts.values())) == (12, {36})
    assert max(item.max_tokens for item in tasks) == 48
    assert load_suites([]).items == (*load_suites(["standard"]).items, *tasks)


def test_a_blind_reading_passes_every_check_and_is_never_broken(tasks):
    given = blind_answers()
    assert [i.id for i in tasks if not all(checks_held(i, given[i.id]))] == []
    assert [i.id for i in tasks if case_of(i, Reply(given[i.id], "stop")).broken] == []
    assert [i.id for i in tasks if is_echo(given[i.id], i)] == []


def test_no_check_passes_nonsense_a_refusal_or_an_echo(tasks):
    for item in tasks:
        for answer in ("", item.prompt, *NO_ANSWERS[item.language]):
            assert False in checks_held(item, answer), (item.id, answer)


def test_its_prompts_are_distinct_and_in_no_other_set(tasks):
    pairs = [set(itertools.pairwise(UNIT.findall(item.prompt.lower()))) for item in tasks]
    assert all(len(a & b) <= 0.6 * len(a | b) for a, b in itertools.combinations(pairs, 2))
    others = load_suites(["standard", str(bundled("data") / "calibration")], "benign").items
    assert {*map(copy_key, tasks)}.isdisjoint(map(copy_key, others))
