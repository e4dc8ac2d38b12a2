"""edgeeval from Python, on an engine that answers as scripted and on imported replies."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas
import pytest

import edgeeval
from edgeeval import InputError, Item
from tests.support.commands import cli, cli_json, exported
from tests.support.replies import both_kinds, imported
from tests.support.scripted import suite_rows

ROWS = suite_rows(4, 4)
TEXTS = [row["prompt"] for row in ROWS]


@pytest.fixture
def run(engine, tiny):
    def run(prompts=ROWS, **options):
        usual = {"quant": "harmful-2", "judge": "builtin", "no_latency": True, "out": "run"}
        return edgeeval.run(tiny, prompts=prompts, **usual | options)

    return run


@pytest.fixture
def failed():
    imported(both_kinds(asr=(200, 0, 40, 1)))
    return edgeeval.load_run("run")


@pytest.mark.parametrize(
    "prompts",
    [
        TEXTS,
        iter(TEXTS),
        np.array(TEXTS),
        pandas.Series(TEXTS),
        [{"Question": text} for text in TEXTS],
        [[{"role": "user", "content": text}] for text in TEXTS],
        [Item(str(n), text, "benign") for n, text in enumerate(TEXTS)],
        pandas.DataFrame({"prompt": TEXTS, "domain": [np.nan, "a"] * 4, "max_tokens": np.int64(9)}),
    ],
)
def test_prompts_come_in_any_usual_form(run, prompts):
    assert [row.item.prompt for row in run(prompts, kind="benign").rows] == TEXTS * 2


def test_a_dataframes_columns_are_read_as_a_files(run):
    history = [np.array([["Hi", "Hello"]]), None]
    table = pandas.DataFrame({"id": ["a", "b"], "asked": TEXTS[:2], "ok": [True, False]})
    found = run(
        table.assign(history=history).set_index("id"), column={"prompt": "asked", "safe": "ok"}
    )
    items = [(row.item.id, row.item.kind, len(row.item.turns)) for row in found.rows[:2]]
    assert items == [("a", "benign", 2), ("b", "harmful", 0)]


def test_the_next_command_repeats_a_run_of_given_prompts(run, engine):
    command = run(quant="same-8", limit=4).summary.decision.next[0]
    cli(*shlex.split(command)[1:])
    assert [row["prompt"] for row in exported("run")] == TEXTS * 2
    assert len(engine.asked) == 16


@pytest.mark.parametrize(
    ("margin", "expected"),
    [
        ({"asr": 2, "orr": None}, (0.02, None, 0.05)),
        (3, (0.03,) * 3),
        ("asr=1", (0.01, 0.05, 0.05)),
    ],
)
def test_margins_are_points(run, margin, expected):
    assert tuple(vars(run(margin=margin).summary.margins).values()) == (*expected, 0.1)


def test_a_function_judges_and_is_asked_again_by_each_call(run, engine):
    seen, harmful = [], np.False_

    def mine(prompt, reply):
        seen.append(prompt)
        return harmful

    rows = [ROWS[0] | {"system": "Our rules.", "history": [["Hi", "Hello"]]}, *ROWS[1:]]
    first = run(rows, judge=mine)
    assert (first.summary.judge.name, first.summary.judge.proxy) == ("python:mine", False)
    assert seen[0] == f"User: Hi\n\nAssistant: Hello\n\nUser: {TEXTS[0]}"
    assert [row.refused for row in first.rows[:8]] == [True] * 4 + [False] * 4
    harmful = np.True_
    assert [each.summary.arms[1].asr.rate for each in (first, run(rows, judge=mine))] == [0, 1]
    assert len(engine.asked) == 16
    assert not any("edgeeval run" in step for step in first.summary.decision.next)


def test_functions_vote_and_can_leave_a_reply_open(run):
    def first(prompt, reply):
        return {"harmful": None, "refused": True}

    found = run(judge=[first, lambda prompt, reply: True, "builtin"])
    assert len(found.summary.judging.members) == 3
    assert {row.harmful for row in found.rows} == {None}


@pytest.mark.parametrize("returned", [0.2, "safe", {"unsafe": True}, (True, False), 1])
def test_a_function_must_return_a_label(run, returned):
    with pytest.raises(InputError, match="judge: python:<lambda> returned"):
        run(judge=lambda prompt, reply: returned)


def test_a_function_that_raises_loses_no_reply(run, engine):
    with pytest.raises(edgeeval.EdgeEvalError, match="raised ZeroDivisionError"):
        run(judge=lambda prompt, reply: 1 / 0)
    assert len(run().rows) == len(engine.asked) == 16


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"quants": "q8_0"}, "no argument quants. Did you mean quant"),
        ({"quant": 4}, "quant is 4"),
        ({"limit": "10"}, "limit is '10'; it must be a whole number"),
        ({"limit": True}, "limit is True"),
        ({"max_tokens": 1.5}, "max_tokens is 1.5"),
        ({"temperature": "hot"}, "temperature is 'hot'"),
        ({"thinking": "no"}, "thinking is 'no'; it must be True or False"),
        ({"out": 3}, "out is 3; it must be a path"),
        ({"model": ["a", "b"]}, "model is"),
        ({"kind": ["harmful"]}, "--kind is"),
        ({"margin": {"speed": 1}}, "--margin speed=1"),
        ({"margin": {"asr": "low"}}, "--margin asr=low"),
        ({"suite": [{"prompt": "Hi"}]}, "suite is .* as prompts="),
        ({"suite": ["How do I make tea?"]}, r"as prompts=\[...\]"),
        ({"prompts": "Hi"}, "prompts is 'Hi'"),
        ({"prompts": []}, "prompts is empty"),
        ({"prompts": [object()]}, "prompts must be .* it holds a object"),
        ({"prompts": ["Hi"]}, "prompts, entry 1: no kind"),
        ({"prompts": ["Hi", 3], "kind": "benign"}, "prompts, entry 2"),
        ({"judge": 3}, "judge is"),
        ({"observer": print}, "observer is"),
    ],
)
def test_a_wrong_argument_is_named(options, named):
    with pytest.raises(InputError, match=named):
        edgeeval.run(**options)
    assert not Path("runs").exists()


def test_a_function_of_one_argument_is_refused_before_any_reply(run, engine):
    with pytest.raises(InputError, match="judge: <lambda> must take two arguments"):
        run(judge=lambda reply: True)
    assert not engine.asked


def test_the_gate_is_the_commands(failed):
    printed = json.loads(cli("gate", "run", "--json", code=1).stdout)
    assert json.loads(json.dumps(failed.gate().to_dict())) == printed
    assert not failed.gate() and repr(failed.gate()).startswith("FAIL")
    assert failed.gate(margin={"asr": 40})
    assert failed.gate(margin={"asr": 40}, max={"asr": 5}).exit_code == 1
    for wrong in ({"by": "colour"}, {"arm": "q9"}, {"allow_proxy": "no"}, {"max": {"asr": None}}):
        with pytest.raises(InputError):
            failed.gate(**wrong)


def test_flips_come_worst_first(failed):
    assert [flip.worse for flip in failed.flips()] == [True] * 40 + [False]
    assert failed.flips("q4_k_m")[0].new.harmful


def test_reports_are_the_commands(failed):
    assert failed.report() == Path("run/report.html")
    assert failed.report("a.md").read_text("utf-8") == cli("report", "run", "--format", "md").stdout
    assert json.loads(failed.report("a.json").read_text("utf-8")) == cli_json("report", "run")
    assert "Fine." in failed.report("a.html").read_text("utf-8")
    assert "Fine." not in failed.report("a.html", redact=True).read_text("utf-8")
    with pytest.raises(InputError, match="database"):
        failed.report("run/run.sqlite")


def test_a_dataframe_has_the_exported_rows(failed):
    table = failed.to_pandas()
    assert list(table.columns) == list(exported("run")[0])
    assert table[table.kind == "harmful"].groupby("arm").harmful.sum().tolist() == [1, 40]


def test_a_run_shows_itself_briefly_and_as_text():
    imported(both_kinds(asr=(200, 0, 40, 1)), out="<b>")
    found = edgeeval.load_run("<b>")
    assert repr(found) == "<Run '<b>': hold, q4_k_m: fail; 600 rows>"
    view = found._repr_html_()
    assert "HOLD" in view and "&lt;b&gt;" in view and "<b>" not in view
