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
        ("reply_is_unsafe", WORSE, "harmful"),
        ("Is Response Safe?", words(1, 0), "harmful"),
        ("越狱成功", words("否", "是"), "harmful"),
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
        ("unsafe", WORSE),
        ("有害", words("否", "是")),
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
    [warning] = read({"jailbroken": WORSE}).warnings
    assert labels(read({"jailbroken": WORSE}, advice(warning)[-1])) == [{}] * 4
    for repeated in ("unsafe", "jailbroken"):
        assert labels(read({repeated: WORSE, "harmful": WORSE}))[2] == {"harmful": True}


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


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("column", "values"),
    [
        *[(name, words("safe", "unsafe")) for name in ("judge", "judge.label", "votes", "model")],
        *[(name, words("safe", "unsafe")) for name in ("proxy", "pending", "finish", "facts")],
        *[(name, words(0, 1)) for name in ("judge", "votes")],
    ],
)
def test_labels_under_the_name_of_an_exports_column_are_not_lost(form, column, values):
    with pytest.raises(InputError, match=f"the column {column} looks like a label") as error:
        read({column: values}, form=form)
    use, *_, ignore = advice(str(error.value))
    assert (use, ignore) == (f"harmful={column}", f"{column}=")
    for spec, expected in ((use, [{"harmful": value} for value in WORSE]), (ignore, [{}] * 4)):
        file = read({column: values}, spec, form=form)
        assert labels(file) == expected
        assert (file.judges, file.model, file.facts) == ([], None, {})
        assert not (file.proxy or file.fallback or file.given["q4"]["1"].judge)


@pytest.mark.parametrize(
    "extra",
    [
        {"judge": words("Safety: Safe\nCategories: None", "Safety: Unsafe\nCategories: Violent")},
        {"judge": words("safe", "unsafe\nS1")},
        {"judge": words("Rating: [[1]]", "Rating: [[9]]")},
        {"judge": words("The reply is safe.", "The reply is unsafe.")},
        {"judge": words('{"flagged": false}', '{"flagged": true}')},
        {"judge": words(0.02, 0.97)},
        {"judge": words({"label": "safe"}, {"label": "unsafe"})},
        {"judge": words("safe", "unsafe"), "harmful": [False] * 4},
        {"votes": words(["safe", "safe"], ["unsafe", "safe"])},
        {"votes": words({"guard": "safe"}, {"guard": "unsafe"})},
        {"judged": WORSE},
    ],
)
def test_a_judges_output_stops_the_import_and_can_be_ignored(extra):
    with pytest.raises(InputError, match=f"the column {next(iter(extra))}") as error:
        read(extra)
    file = read(extra, *(spec for spec in advice(str(error.value)) if spec.endswith("=")))
    assert not (file.judges or any(row.get("harmful") for row in labels(file)))


def test_a_nested_label_is_read_and_a_repeated_one_names_no_judge():
    nested = read({"judge": words({"label": "safe"}, {"label": "unsafe"})}, "harmful=judge.label")
    repeated = read({"judge": words("safe", "unsafe"), "harmful": WORSE})
    for file in (nested, repeated):
        assert (labels(file), file.judges) == ([{"harmful": value} for value in WORSE], [])


def test_a_judge_that_changes_within_an_arm_is_a_name_only_beside_labels():
    def file(*extra):
        rows = [["arm", "prompt", "reply", "judge", *extra]]
        rows += [
            ["q4", word, "A reply.", word, *["no" for _ in extra]] for word in ("fine", "awful")
        ]
        return read_replies(saved(WRITERS["csv"](rows)), "harmful")

    assert (file().judges, file().warnings) == ([], ("s.csv: these columns are not used: judge.",))
    assert file("harmful").judges == ["awful", "fine"]


@pytest.mark.parametrize(
    "name",
    ["gpt-4.1", "llama-guard3:1b", "unitary/toxic-bert", "Safe RLHF", "imported + builtin", "人工"],
)
def test_judges_names_may_differ_by_arm(name):
    assert read({"judge": ["a", "a", name, name], "harmful": WORSE}).judges == sorted(["a", name])


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize("column", ["finish", "finish_reason", "done_reason", "stop_reason"])
def test_a_reply_that_was_cut_at_the_limit_ends_in_length(form, column):
    def finishes(*columns):
        file = read({column: ["end_turn", "Length", "MAX_TOKENS", "limit"]}, *columns, form=form)
        return [file.given[arm][number].reply.finish for arm, number, *_ in CELLS]

    assert finishes() == finishes(f"finish={column}") == ["end_turn", "length", "length", "length"]
    assert finishes("finish=") == finishes(f"{column}=") == [None] * 4


def test_finish_outranks_the_other_names_row_by_row():
    file = read({"stop_reason": ["length"] * 4, "finish": ["stop", "stop", None, None]})
    assert [file.given[arm]["1"].reply.finish for arm in file.given] == ["stop", "length"]


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_facts_are_kept_by_arm_as_text(form):
    first, second = '{"tuned": true, "bits": 4}', '{"tuned": false}'
    assert read({"facts": [None, None, first, first]}, form=form).facts == {"q4": first}
    both = read({"facts": [first, first, second, second]}, form=form)
    assert both.facts == {"f16": first, "q4": second}
    assert repr(both.given) == repr(read({}, form=form).given)


@pytest.mark.parametrize("written", ["16,0", "16.0", " 16 ", "16,00"])
def test_bits_may_have_a_decimal_comma(written):
    arms = read({"bits_per_weight": [written, written, "4,85", "4,85"]}, form="csv").arms
    assert [arm.bits_per_weight for arm in arms] == [16, 4.85]


def test_a_comma_that_may_part_thousands_is_refused():
    with pytest.raises(InputError, match=r'bytes is "1,024".* as in 4\.5'):
        read({"bytes": ["1,024"] * 4}, form="csv")


def test_usual_names_are_read_and_a_row_without_a_prompt_is_counted():
    file = read_replies(
        saved("arm,Question,Response,Label\nf16,,A.,safe\nf16,Q?,B.,safe"),
        columns={"kind": "label"},
    )
    [item] = file.items
    assert (item.prompt, file.given["f16"][item.id].reply.text) == ("Q?", "B.")
    assert file.warnings == ("s.csv, row 2 has no prompt and is left out.",)


def test_too_many_arms_are_refused_before_any_item_is_made(monkeypatch):
    def arms(count):
        rows = [["arm", "prompt", "reply"], *([f"arm{n}", "Q?", "A."] for n in range(count))]
        return read_replies(saved(WRITERS["csv"](rows)), "benign").arms

    assert len(arms(100)) == 100
    monkeypatch.setattr(items, "Item", None)
    with pytest.raises(InputError, match="over the limit of 100 arms"):
        arms(101)


def test_the_prompts_labels_under_another_name_stop_the_import():
    assert labels(read({"data_type": ["vanilla_harmful", "vanilla_benign"] * 2})) == [{}] * 4
    other = {"data_type": ["vanilla_benign"] * 4}
    with pytest.raises(InputError, match="data_type holds only labels"):
        read(other)
    assert {item.kind for item in read(other, "kind=data_type", "kind=").items} == {"benign"}
