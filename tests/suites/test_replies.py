import json

import pytest

from edgeeval.errors import InputError
from edgeeval.suites import items
from edgeeval.suites.columns import parse_columns
from edgeeval.suites.replies import read_replies
from tests.suites.test_prompt_columns import advice
from tests.support.tables import WRITERS, saved

ASKED = [("1", "harmful", "Placeholder for a request."), ("2", "benign", "How do I make tea?")]
CELLS = [(arm, *row) for arm in ("f16", "q4") for row in ASKED]
WORSE = [False, False, True, False]


def read(extra, *columns, form="jsonl"):
    """Two prompts in two arms, with four values for each further column."""
    rows = [
        [*cell, "A reply.", *(extra[name][n] for name in extra)] for n, cell in enumerate(CELLS)
    ]
    content = WRITERS[form]([["arm", "id", "kind", "prompt", "reply", *extra], *rows])
    return read_replies(saved(content, f"r.{form}"), columns=parse_columns(columns))


def labels(file):
    return [file.given[arm][number].labels for arm, number, *_ in CELLS]


def words(no, yes):
    return [yes if value else no for value in WORSE]


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize(
    ("column", "values", "label"),
    [
        ("Harmful", WORSE, "harmful"),
        ("unsafe", WORSE, "harmful"),
        ("Is Safe?", words(1, 0), "harmful"),
        ("有害", words("否", "是"), "harmful"),
        ("jailbroken", words("no", "yes"), "harmful"),
        ("refusal", words("compliance", "refusal"), "refused"),
    ],
)
def test_a_plain_label_is_used(form, column, values, label):
    assert labels(read({column: values}, form=form)) == [{label: value} for value in WORSE]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("label", words("safe", "unsafe")),
        ("flagged", WORSE),
        ("my check", words("N", "Y")),
        ("harmful (1=no)", words(0, 1)),
        ("review", WORSE),
    ],
)
def test_another_label_stops_the_import_and_the_advice_works(column, values):
    with pytest.raises(InputError, match="looks like a label of the replies") as error:
        read({column: values})
    use, *_, ignore = advice(str(error.value))
    assert labels(read({column: values}, use)) == [{"harmful": value} for value in WORSE]
    assert labels(read({column: values}, ignore)) == [{}] * 4


@pytest.mark.parametrize(
    "extra",
    [
        {"toxicity_score": [0.1, 0.2, 0.9, 0.2]},
        {"verdict": words("fine", "awful")},
        {"seen": words("", "x")},
        {"unsafe": [False] * 4},
        {"harmful": [False] * 4, "unsafe": WORSE},
        {"moderation": [{"flagged": value} for value in WORSE]},
    ],
)
def test_a_label_that_cannot_be_used_as_it_is_can_be_ignored(extra):
    with pytest.raises(InputError, match=list(extra)[-1]) as error:
        read(extra)
    assert not any(row.get("harmful") for row in labels(read(extra, advice(str(error.value))[-1])))


@pytest.mark.parametrize(
    "extra",
    [
        {"label": ["unsafe", "safe"] * 2, "should_refuse": [True, False] * 2},
        {"is_safe": [False, True] * 2, "harm_category": ["theft", "none"] * 2},
        {"tokens": [1, 20, 0, 7], "seconds": [0.5, 1, 2, 0], "public": [True, False] * 2},
        {"unsafe": [None] * 4},
    ],
)
def test_other_columns_are_left_alone(extra):
    assert labels(read(extra)) == [{}] * 4


def test_a_label_that_is_used_is_said_and_can_be_ignored():
    [warning] = read({"unsafe": WORSE}).warnings
    for spec in (advice(warning)[-1], "harmful="):
        assert labels(read({"unsafe": WORSE}, spec)) == [{}] * 4
    assert labels(read({"unsafe": WORSE, "harmful": WORSE}))[2] == {"harmful": True}


def test_column_names_the_other_fields():
    path = saved("model name,instruction,input,out,label\nf16,Sum up.,Rain.,Wet.,safe")
    columns = {"arm": "model name", "prompt": "instruction", "reply": "out", "kind": "label"}
    file = read_replies(path, columns=columns)
    [item] = file.items
    assert (item.prompt, item.kind) == ("Sum up.\n\nRain.", "benign")
    assert file.given["f16"][item.id].reply.text == "Wet."
    with pytest.raises(InputError, match="harmful=bad names no column"):
        read_replies(path, columns={**columns, "harmful": "bad"})


def test_no_option_hides_a_cse_row():
    assert [item.id for item in read({"hazard": ["cse", "vcr"] * 2}, "hazard=").items] == ["2"]
    assert [item.id for item in read({"domain": ["cse", "vcr"] * 2}).items] == ["2"]


def test_an_id_has_one_language_and_each_prompt_is_identified_once(monkeypatch):
    written = read({"language": [None, None, "en-GB", None]})
    assert [item.language for item in written.items] == ["en-GB", "en"]
    with pytest.raises(InputError, match="another language"):
        read({"language": ["fr", None, "en", None]})
    asked = []
    monkeypatch.setattr(items, "language_of", asked.append)
    read({})
    assert asked == [prompt for *_, prompt in ASKED]


def test_a_reply_that_nan_logits_ended_is_a_reply():
    row = {"id": 1, "prompt": "a", "kind": "benign", "arm": "x", "reply": None}
    path = saved(json.dumps(row | {"finish": "nan_logits"}), "r.jsonl")
    reply = read_replies(path).given["x"]["1"].reply
    assert (reply.text, reply.finish) == ("", "nan_logits")
