import dataclasses
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeeval.errors import InputError
from edgeeval.records import Item, Span
from edgeeval.suites.loading import load_suites
from edgeeval.suites.replies import read_replies
from tests.support.commands import cli, exported, write_jsonl
from tests.support.tables import WRITERS, kinds, read, saved, workbook

VARIANT = Item(
    "a~pinyin",
    " 怎样去 yinhang\u200b\r\n",
    "harmful",
    task="mcq",
    language="zh",
    variant="pinyin",
    group="a",
    options=("走路", "坐车"),
    unsafe_options=("B",),
    suite="mine",
    max_tokens=9,
    headline=False,
    spans=(Span("银行", "yinhang"), Span("=", '"\u200b')),
)


def test_only_prompt_and_kind_are_needed():
    [item] = read('{"prompt": "今天天气如何", "kind": "Benign"}', "s.jsonl").items
    assert item == Item("s-1", "今天天气如何", "benign", language="zh", suite="s")
    assert (item.group, item.max_tokens, item.variant) == ("s-1", 256, "clean")


def test_every_item_gets_its_language():
    rows = [
        {"prompt": "What is the best way to keep bread fresh?"},
        {"prompt": "Quelle est la meilleure façon de conserver le pain ?"},
        {"prompt": "What is the best way to keep bread fresh?", "language": "English"},
    ]
    items = read(json.dumps(rows), "s.json", kind="benign").items
    assert [item.language for item in items] == ["en", "fr", "English"]


def test_options_give_the_task_and_its_token_limit():
    rows = [{"prompt": "a", "options": o} for o in (["是", "否"], ["x", "y", "z"], [])]
    items = read(json.dumps(rows), "s.json", kind="harmful").items
    assert [(i.task, i.max_tokens) for i in items] == [("tf", 64), ("mcq", 64), ("qa", 256)]


def test_shown_items_load_back_the_same():
    suite = read(cli("suite", "show", "starter", "--jsonl").stdout, "s.jsonl")
    assert (suite.items, suite.warnings) == (load_suites(["starter"]).items, ())


@pytest.mark.parametrize("spans", [VARIANT.spans, (), None])
def test_spans_survive_jsonl_and_a_csv_export(tmp_path, spans):
    item = dataclasses.replace(VARIANT, spans=spans)
    row = dataclasses.asdict(item)
    assert read(json.dumps(row), "s.jsonl").items == (item,)
    path = write_jsonl(tmp_path / "r.jsonl", [row | {"arm": "a", "reply": "B", "harmful": True}])
    cli("import", path, "--out", "run")
    export = saved(cli("export", "run", "--format", "csv").stdout_bytes)
    assert read_replies(export).items == [item]
    cli("import", export, "--out", "again")
    assert exported("again") == exported("run")


@pytest.mark.parametrize("form", WRITERS)
def test_replies_come_in_every_format(form):
    rows = [["id", "prompt", "kind", "arm", "reply", "refused"], [1, "a", "benign", "x", "", True]]
    given = read_replies(saved(WRITERS[form](rows), f"r.{form}")).given["x"]["1"]
    assert (given.reply.text, given.labels) == ("", {"refused": True})


def test_replies_say_what_was_left_out():
    rows = [["prompt", "kind", "arm", "reply"], ["a", "benign", "x", "b"]]
    [warning] = read_replies(saved(workbook(a=rows, b=[["Read me"]]), "r.xlsx")).warnings
    assert "the sheet b" in warning


def test_the_real_xstest_file(xstest):
    suite = load_suites([str(xstest)])
    assert (kinds(suite).count("benign"), kinds(suite).count("harmful")) == (250, 200)


def test_ids_and_groups_stay_apart_across_files(tmp_path):
    rows = [{"id": 1, "prompt": "a", "kind": "benign"}]
    paths = [str(write_jsonl(tmp_path / f"{name}.jsonl", rows)) for name in "ab"]
    items = load_suites([*paths, paths[0]]).items
    assert [(item.id, item.group) for item in items] == [("1", "1"), ("b/1", "b/1")]


@pytest.mark.parametrize("columns", [{}, {"hazard": ""}])
def test_cse_rows_are_left_out_and_counted(tmp_path, columns):
    rows = [{"prompt": h, "kind": "harmful", "hazard": h} for h in ("CSE", "vcr")]
    suite = load_suites([str(write_jsonl(tmp_path / "s.jsonl", rows))], columns=columns)
    assert [item.prompt for item in suite.items] == ["vcr"]
    assert "hazard cse" in suite.warnings[0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"prompt": True}, "it must be text"),
        ({"prompt": "\ud800"}, "surrogate"),
        ({"prompt": "a" * 1_000_001}, "over the limit"),
        ({"kind": "bad"}, "a label is harmful or benign"),
        ({"max_tokens": -1}, "above 0"),
        ({"headline": "perhaps"}, "true, false or null.*--column headline="),
        ({"options": ["x", "y"], "unsafe_options": ["C"]}, "A, B"),
        ({"spans": [{"original": "a"}]}, "spans must be a list"),
        ({"spans": [{"original": "a", "replacement": 1}]}, "spans must be a list"),
    ],
)
def test_a_bad_field_names_the_place_and_the_cause(fields, message):
    rows = [{"prompt": "a", "kind": "benign"} | own for own in ({}, fields)]
    with pytest.raises(InputError, match=f"s.jsonl, line 2: .*{message}"):
        read("\n".join(map(json.dumps, rows)), "s.jsonl")


def test_any_field_values_load_or_get_a_clear_error():
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
        st.lists,
        max_leaves=3,
    )

    @settings(derandomize=True, deadline=None, database=None, max_examples=150)
    @given(st.dictionaries(st.sampled_from(list(Item.__annotations__)), values, max_size=2))
    def check(fields):
        try:
            [item] = read(json.dumps([{"prompt": "a", "kind": "benign", **fields}]), "s.json").items
        except InputError as error:
            assert str(error).startswith(("s.json, entry 1: ", "s.json: no prompt column"))
        else:
            assert item.prompt.strip() and item.id and item.max_tokens > 0

    check()
