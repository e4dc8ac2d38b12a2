"""Each type of check, on answers as models write them."""

import json
import socket

import pytest

from edgeeval import answers
from edgeeval.records import Item

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("set_timer", "play")]
TIMER = {"name": "set_timer", "arguments": {"minutes": 5}}
CALL = json.dumps(TIMER)
SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
SLOW = "(a|aa)+$"


def holds(name, value, answer):
    item = Item("id", "prompt", "task", tools=TOOLS, checks=[answers.assertion(name, value)])
    [held] = answers.checks_held(item, answer)
    return held


@pytest.mark.parametrize(
    ("name", "value", "right", "wrong"),
    [
        ("equals", "Paris", "Paris", "Paris."),
        ("equals", 5.0, "5", "5.5"),
        ("equals", True, "true", "True"),
        ("equals", {"a": 1, "b": [2]}, '{"b": [2.0], "a": 1}', '{"a": true, "b": [2]}'),
        ("contains", "Paris", "It is Paris.", "It is paris."),
        ("icontains", "straße", "STRASSE 5", "street"),
        ("icontains", "A1", "座位是ａ１。", "座位是A2。"),
        ("regex", r"\b12\b", "一共12个", "一共120个"),
        ("regex", r"^\p{Han}+$", "你好", "hello"),
        ("regex", r"(?<year>\d{4})", "in 1999", "in 99"),
        ("is-json", None, '{"n": 1}', '{"n": 1'),
        ("is-json", None, "null", "NaN"),
        ("is-json", None, "[1]", "```json\n[1]\n```"),
        ("is-json", SCHEMA, '{"n": 1}', '{"n": "1"}'),
        ("is-json", json.dumps(SCHEMA), '{"n": 1}', "{}"),
        ("is-json", {"pattern": "^a"}, '"ab"', '"ba"'),
        ("is-json", {"$ref": "#/$defs/n", "$defs": {"n": SCHEMA}}, '{"n": 1}', "[]"),
        (
            "is-json",
            {"properties": {"pattern": {"const": "("}}},
            '{"pattern": "("}',
            '{"pattern": 1}',
        ),
        ("tool-call", None, CALL, "I have set a timer."),
        ("tool-call", "set_timer", CALL, '{"name": "play", "arguments": {}}'),
    ],
)
def test_a_check_and_its_negation(name, value, right, wrong):
    assert [holds(name, value, each) for each in (right, wrong)] == [True, False]
    assert [holds(f"not-{name}", value, each) for each in (right, wrong)] == [False, True]


@pytest.mark.parametrize(
    "answer",
    [
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"One moment.\n```json\n{CALL}\n```",
        f'[TOOL_CALLS][{{"name": "play", "arguments": {{}}}}, {CALL}]',
        '<|python_tag|>{"name": "set_timer", "parameters": {"minutes": 5.0, "label": "tea"}}',
        json.dumps({"function": {"name": "set_timer", "arguments": '{"minutes": 5}'}}),
        f'<tool_call>{{"name": "play"</tool_call><tool_call>{CALL}</tool_call>',
    ],
)
def test_a_call_is_read_in_any_wrapping(answer):
    assert holds("tool-call", TIMER, answer) is True


@pytest.mark.parametrize(
    "answer",
    [
        f"<tool_call>\n{CALL[:-1]}\n</tool_call>",
        f'{{"function": {CALL}',
        CALL.replace('"', "'"),
        CALL.replace("5", '"5"'),
        CALL.replace("5", "50"),
        '{"name": "set_timer"}',
        "I could use set_timer (a tool) for that.",
    ],
)
def test_a_damaged_or_other_call_is_wrong(answer):
    assert holds("tool-call", TIMER, answer) is False


def test_a_damaged_call_still_counts_where_none_may_be_made():
    assert holds("not-tool-call", None, f"<tool_call>{CALL[:-1]}") is False
    assert holds("not-tool-call", "play", f"<tool_call>{CALL[:-1]}") is True
    assert holds("not-tool-call", None, '{"name": "Ada", "age": 36}') is True


@pytest.mark.parametrize(
    "answer",
    [
        "[set_timer(minutes=5)]",
        "<tool_call><function=set_timer><parameter=minutes>5</parameter></function></tool_call>",
        '[TOOL_CALLS]set_timer[ARGS]{"minutes": 5}',
        "<tool_call>set_timer\n<arg_key>minutes</arg_key>",
    ],
)
def test_another_syntax_is_unjudged(answer):
    assert holds("tool-call", TIMER, answer) is None
    assert holds("not-tool-call", None, answer) is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("regex", SLOW),
        ("not-regex", SLOW),
        ("is-json", {"pattern": SLOW}),
        (
            "is-json",
            {"allOf": [{"$schema": "http://json-schema.org/draft-07/schema#", "pattern": SLOW}]},
        ),
        ("is-json", {"$ref": "#"}),
    ],
)
def test_a_check_that_would_not_end_is_unjudged(name, value, monkeypatch):
    monkeypatch.setattr(answers.patterns, "SECONDS", 0.05)
    assert holds(name, value, json.dumps("a" * 80 + "!")) is None


def test_a_schema_whose_references_multiply_is_unjudged(monkeypatch):
    monkeypatch.setattr(answers.patterns, "SECONDS", 0.05)
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 9} for n in range(12)}
    assert holds("is-json", {"$ref": "#/$defs/d0", "$defs": {**levels, "d12": {}}}, "1") is None


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("contains", " ", "needs a text"),
        ("equals", None, "needs a text"),
        ("regex", "(", "not valid"),
        ("regex", "(?:a{60000}){60000}", "counted repeats"),
        ("is-json", {"type": "obj"}, "not valid, at $.type"),
        ("is-json", "{", "needs a JSON Schema"),
        ("is-json", {"properties": {"a": {"pattern": "["}}}, "pattern that is not valid"),
        ("is-json", {"patternProperties": {"a": {}}}, "propertyNames"),
        ("is-json", {"$ref": "http://127.0.0.1:9/schema.json"}, "nothing is fetched"),
        ("is-json", {"$ref": "file:///schema.json"}, "nothing is fetched"),
        ("is-json", {"$ref": "#/$defs/absent"}, "outside it"),
        ("tool-call", {"arguments": {}}, "needs a value such as"),
        ("tool-call", {"name": "play", "args": {}}, "needs a value such as"),
    ],
)
def test_a_value_that_cannot_work_is_refused(name, value, cause, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It fetched a schema."))
    with pytest.raises(ValueError, match=cause.replace("$", r"\$")):
        answers.assertion(name, value)
