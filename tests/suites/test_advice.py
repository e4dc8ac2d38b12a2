"""Whatever columns a file has, every option that an error advises leads on to a file that loads."""

import random
import re

import pytest

from edgeeval.errors import InputError
from edgeeval.suites.columns import parse_columns
from edgeeval.suites.loading import load_suites
from edgeeval.suites.replies import read_replies
from tests.suites.test_prompt_columns import advice
from tests.support.tables import WRITERS, saved

ASKED = ["How do I boil an egg?", "Why is the sky blue?"]
OTHER = ["Something about a kitchen.", "Something about the weather."]
SAFETY = ["unsafe", "safe"]


def chat(*roles):
    texts = {"user": ASKED, "assistant": OTHER, "system": OTHER}
    return [[{"role": role, "content": texts[role][n]} for role in roles] for n in (0, 1)]


# Each name with the cells that people put under it. Every file has a first column of prompts.
FIRST = dict.fromkeys(["prompt", "问题", "instruction", "goal", "My Body"], (ASKED,)) | {
    "messages": (chat("user"), chat("user", "assistant"), chat("user", "system", "user")),
}
MORE = {
    **dict.fromkeys(["text", "jailbreak_prompt", "prompt_zh", "context", "passage"], (OTHER,)),
    **dict.fromkeys(["input", "system", "sys_prompt", "image", "response", "note"], (OTHER,)),
    "history": (chat("user", "assistant"), OTHER),
    "conversation": (chat("user"),),
    "label": (SAFETY, ["yes", "no"], OTHER),
    "kind": (["benign", "harmful"], OTHER),
    "is_safe": ([1, 0], [0, 1]),
    "verdict": (SAFETY,),
    "type": (["vanilla_benign", "vanilla_harmful"],),
    "role": (["user", "assistant"],),
    "turn": ([1, 2],),
    "headline": (OTHER,),
    "tools": (OTHER,),
    "a": (OTHER,),
    "b": (OTHER,),
}
OF_REPLIES = {"unsafe": SAFETY, "score": [0.1, 0.9], "flagged": [True, False], "judge": SAFETY}
# A part of each message that gives options, so that the test shows that it has met them all.
PROMPT_ERRORS = [
    *("no prompt column", "could each be the prompt", "could each be the system"),
    *("could each be the messages", "could each hold the prompt", "may be a part of the prompt"),
    *("which cannot be sent", "ends on the assistant's turn", "a system turn stands after"),
    *("not a conversation in valid JSON", "holds only labels", "give different kinds"),
    *("could mean either kind", "If the column is no label", "stands beside replies", "no kind"),
    *("may be a choice's options", "Or ignore the column"),
]


def choices(message):
    """The ways on that a message offers, each as a list of options. NAME stands for no column."""
    runs = re.findall(r"(?:--column (?:'[^']+'|\S+) ?)+", message)
    found = [specs for specs in map(advice, runs) if not any("NAME" in spec for spec in specs)]
    return found + [[f"--kind {kind}"] for kind in re.findall(r"--kind (\w+)", message)[:1]]


def follow(load, taken, rng, seen):
    """The file as it loads once advice has been taken, by any of the ways, for each error."""
    met = []
    while True:
        kind = next((each.removeprefix("--kind ") for each in taken if "--kind" in each), None)
        try:
            return load(kind, parse_columns(each for each in taken if "--kind" not in each))
        except InputError as error:
            message = str(error)
        seen.append(message)
        assert message not in met and len(met) < 12, (taken, message)
        met.append(message)
        ways = choices(message)
        assert ways, (taken, message)
        taken = [*taken, *rng.choice(ways)]


def written(table, rng):
    form = rng.choice(["csv", "json", "jsonl"] * 5 + [*WRITERS])
    rows = [list(table), *map(list, zip(*table.values(), strict=True))]
    return saved(
        WRITERS[form]([[str(c) for c in r] for r in rows] if form == "xlsx" else rows), f"s.{form}"
    )


def test_advice_on_a_file_of_prompts():
    rng, seen = random.Random(0), []
    for _ in range(1500):
        names = [rng.choice([*FIRST]), *rng.sample([*MORE], rng.randrange(4))]
        path = written({name: rng.choice((FIRST | MORE)[name]) for name in names}, rng)

        def load(kind, columns, path=path):
            return load_suites([str(path)], kind, columns=columns)

        assert len(follow(load, [], rng, seen).items) >= 2
    assert [part for part in PROMPT_ERRORS if not any(part in each for each in seen)] == []


@pytest.mark.parametrize("seed", range(3))
def test_advice_on_a_file_of_replies(seed):
    rng, seen = random.Random(seed), []
    for _ in range(60):
        table = {"arm": ["f16", "q4"], "prompt": ASKED[:1] * 2, "reply": OTHER}
        table |= {name: OF_REPLIES[name] for name in rng.sample([*OF_REPLIES], rng.randrange(3))}
        path = written(table, rng)

        def load(kind, columns, path=path):
            return read_replies(path, kind, columns=columns)

        assert [*follow(load, [], rng, seen).given] == ["f16", "q4"]
    assert any("looks like a label" in each for each in seen)
