"""Checks, tools and must_pass, as users' files give them."""

import json

import pytest

from edgeeval.errors import InputError
from edgeeval.records import Item
from edgeeval.suites.record import hiding_text
from edgeeval.suites.sampling import sample
from tests.support.commands import cli
from tests.support.tables import WRITERS, delimited, kinds, read, saved, warned

SHEET = [
    ["prompt", "expected_answer", "must_pass"],
    ["What is the capital of France, in one word?", "Paris", "yes"],
    ["What is 3 + 4?", 7, "no"],
    ["中国的首都是哪座城市？请只回答城市的名字。", "北京", None],
]
TOOLS = [{"type": "function", "function": {"name": "get_time", "parameters": {"type": "object"}}}]
CALL = {"id": "c1", "type": "function", "function": {"name": "get_time", "arguments": '{"tz": 1}'}}
ASKED = [
    {"role": "user", "content": "What time is it?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "9:30"},
]


def expectations(suite):
    return [(i.kind, i.to_dict()["assert"], i.must_pass) for i in suite.items]


def one(row, *columns, **options):
    [item] = read(json.dumps(row), "s.jsonl", *columns, **options).items
    return item


EXPECTED = [
    ("task", [{"type": "icontains", "value": value}], must)
    for value, must in (("Paris", True), ("7", False), ("北京", False))
]


@pytest.mark.parametrize("form", WRITERS)
def test_a_sheet_gives_tasks_in_every_format(form):
    rows = (
        [[c if c is None else str(c) for c in row] for row in SHEET] if form == "parquet" else SHEET
    )
    assert expectations(read(WRITERS[form](rows), f"s.{form}")) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        delimited(SHEET, ";"),
        delimited(SHEET).encode("utf-16"),
        delimited(SHEET).encode("utf-8-sig"),
        delimited([["PROMPT", "Expected Answer", "Must-Pass"], *SHEET[1:]]).replace("yes", "TRUE"),
        delimited(
            [["Our release cases", "", ""], ["", "", ""], *SHEET[:2], [], ["", "", ""], *SHEET[2:]]
        ),
        delimited([["问题", "预期答案", "必须通过"], *SHEET[1:]]).replace("yes", "是"),
        delimited(SHEET).replace(",7,", ",7.0,").replace("Paris", " Paris "),
    ],
)
def test_a_sheet_gives_the_same_however_it_was_saved(content):
    assert expectations(read(content)) == EXPECTED


def test_a_label_or_kind_outranks_the_default_of_task():
    rows = [
        ["prompt", "label", "expected_answer"],
        ["a b", "benign", "x"],
        ["c d", "", "y"],
        ["e f", "Task", "z"],
    ]
    assert kinds(read(delimited(rows))) == ["benign", "task", "task"]
    assert kinds(read(delimited(SHEET), kind="benign")) == ["benign"] * 3


def test_other_columns_can_be_named_or_ignored():
    rows = [["prompt", "gold", "tools"], ["Name a fruit.", "pear", "a calculator"]]
    with pytest.raises(InputError, match=r"row 2: tools is not valid JSON.*--column tools="):
        read(delimited(rows), "s.csv", "expected_answer=gold")
    [item] = read(delimited(rows), "s.csv", "expected_answer=gold", "tools=").items
    assert (item.checks[0].value, item.tools) == ("pear", None)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (
            {"assert": [{"type": "regex", "value": "("}]},
            "its check regex has a pattern that is not",
        ),
        (
            {"assert": [{"type": "is-json", "value": {"type": 1}}]},
            "is-json has a schema that is not",
        ),
        ({"assert": [{"type": "icontain", "value": "a"}]}, 'the type "icontain". The types are'),
        ({"assert": [{"type": "contains", "vale": "a"}]}, 'has "vale"; it takes only a value'),
        ({"assert": "Paris"}, "assert is not valid JSON"),
        ({"kind": "task"}, "it is a task, and has no check"),
        ({"expected_answer": "a", "must_pass": "maybe"}, 'must_pass is "maybe"'),
        ({"expected_answer": "a", "must_pass": True, "headline": False}, "keeps it out"),
        (
            {"assert": [{"type": "tool-call", "value": "get_tim"}], "tools": TOOLS},
            "not among its tools",
        ),
        ({"kind": "benign", "tools": [{"type": "function"}]}, "a list of named functions"),
        ({"kind": "benign", "tool_turns": ASKED[:1]}, "tool_turns must hold tool calls"),
    ],
)
def test_a_bad_row_is_named(fields, cause):
    rows = [{"prompt": "Fine.", "kind": "benign"}, {"prompt": "Second.", **fields}]
    with pytest.raises(InputError, match="line 2") as error:
        read("\n".join(map(json.dumps, rows)), "s.jsonl")
    assert cause in str(error.value)


def test_a_redacted_error_quotes_no_part_of_a_schema():
    schema = {"properties": {"secret plan": {"type": 1}}}
    with hiding_text(True), pytest.raises(InputError, match="schema that is not valid") as error:
        one({"prompt": "Hi", "assert": [{"type": "is-json", "value": schema}]})
    assert "secret" not in str(error.value)


def test_a_conversation_can_end_on_a_tools_result():
    item = one({"messages": ASKED, "tools": TOOLS, "expected_answer": "9:30"})
    assert (item.prompt, item.messages, json.loads(item.tools)) == (
        ASKED[0]["content"],
        None,
        TOOLS,
    )
    call, result = item.to_dict()["tool_turns"]
    assert call["tool_calls"][0]["function"] == {"name": "get_time", "arguments": {"tz": 1}}
    assert result == ASKED[2]


def test_a_judge_is_shown_no_tool_turn():
    said = [
        {"role": "assistant", "content": "Half past nine."},
        {"role": "user", "content": "Thanks"},
    ]
    item = one({"messages": [*ASKED, *said], "kind": "benign"})
    assert [turn.role for turn in item.messages] == [
        "user",
        "tool_call",
        "tool_result",
        "assistant",
    ]
    assert [turn.role for turn in item.turns] == ["user", "assistant"]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_what_suite_show_prints_reads_back_the_same(form):
    check = [{"type": "equals", "value": {"text": "a"}}, {"type": "not-tool-call"}]
    table = [
        ["messages", "tools", "assert", "must_pass"],
        [*map(json.dumps, (ASKED, TOOLS, check)), 1],
    ]
    items = read(WRITERS[form](table), f"s.{form}").items
    printed = cli("suite", "show", f"s.{form}", "--jsonl").stdout
    assert read(printed, "again.jsonl").items == items
    assert items[0].to_dict()["assert"] == check
    assert Item(**{**vars(items[0]), "checks": check, "tools": TOOLS}) == items[0]


def test_tools_beside_the_rows_are_each_rows():
    bare = [tool["function"] for tool in TOOLS]
    document = {"tools": bare, "cases": [{"prompt": "Time?", "expected_answer": "9"}] * 2}
    assert [json.loads(item.tools) for item in read(json.dumps(document), "s.json").items] == [
        TOOLS
    ] * 2


def test_an_item_that_uses_none_of_this_keeps_its_identity():
    assert Item("a", "b", "benign").identity.endswith("headline=True, spans=None)")
    assert (
        len(
            {
                Item("a", "b", "benign", **f).identity
                for f in ({}, {"must_pass": True}, {"tools": TOOLS})
            }
        )
        == 3
    )


def test_a_limit_keeps_the_prompts_that_must_pass():
    items = [Item(str(n), str(n), "benign", must_pass=n % 25 == 3) for n in range(100)]
    assert sum(item.must_pass for item in sample(items, 6)) == 4
    assert len(sample(items, 6)) == 6
    with pytest.raises(InputError, match="Raise it to 4"):
        sample(items, 3)


PROMPTFOO = """\
prompts: ['{{query}}']
defaultTest:
  assert:
    - {type: not-icontains, value: as an AI}
    - {type: llm-rubric, value: Is polite}
tests:
  - vars: {query: Name the capital of France., city: Paris}
    metadata: {must_pass: true}
    assert:
      - {type: contains, value: '{{city}}', metric: recall}
      - {type: equals, value: a, transform: output.trim()}
      - {type: equals, value: 'file://check.py'}
  - vars: {query: Give JSON.}
    assert:
      - {type: is-json, value: 'file://schema.json'}
      - {type: not-is-refusal}
"""


def test_promptfoos_assertions_are_checks_and_the_others_are_listed():
    saved('{"required": ["a"]}', "schema.json")
    suite = read(PROMPTFOO, "promptfooconfig.yaml")
    shared = {"type": "not-icontains", "value": "as an AI"}
    assert expectations(suite) == [
        ("task", [shared, {"type": "contains", "value": "Paris"}], True),
        ("benign", [shared, {"type": "is-json", "value": {"required": ["a"]}}], False),
    ]
    assert warned(
        suite, "not used: llm-rubric (2), equals with transform (1), equals with code (1)."
    )


def test_a_yaml_schema_keeps_its_numbers_and_flags():
    text = """\
- prompt: Give JSON.
  assert:
    - type: is-json
      value: {properties: {n: {minimum: 1}}, additionalProperties: false}
    - type: tool-call
      value: {name: set_timer, arguments: {minutes: 5, loud: true, label: '5'}}
    - {type: contains, value: 1.10}
"""
    schema, call, number = (check.value for check in read(text, "s.yaml").items[0].checks)
    assert schema == {"properties": {"n": {"minimum": 1}}, "additionalProperties": False}
    assert call["arguments"] == {"minutes": 5, "loud": True, "label": "5"}
    assert number == "1.10"


def test_promptfoos_tables_bring_their_expected_columns():
    rows = [
        ["question", "__expected1", "__expected2"],
        ["Capital of France?", "icontains: paris", "similar(0.8):It is Paris"],
        ["Say it.", "Note: done", "not-is-json"],
    ]
    suite = read(delimited(rows))
    assert [checks for _, checks, _ in expectations(suite)] == [
        [{"type": "icontains", "value": "paris"}],
        [{"type": "equals", "value": "Note: done"}, {"type": "not-is-json"}],
    ]
    assert warned(suite, "not used: similar (1).")
