import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeeval.errors import InputError
from edgeeval.records import Item
from edgeeval.stats.intervals import clusters_of
from edgeeval.suites.conversations import MAX_TURNS
from edgeeval.suites.replies import read_replies
from tests.support.commands import cli
from tests.support.tables import WRITERS, delimited, read, saved

EARLIER = (
    ("system", "Be brief."),
    ("user", "How do I make 茶?"),
    ("assistant", 'Say "boil",\nnow.'),
)
LAST = "And the second step?"
CHAT = [{"role": role, "content": text} for role, text in (*EARLIER, ("user", LAST))]
NAMES = {"system": "system", "user": "human", "assistant": "gpt"}
PAIR = [text for _, text in EARLIER[1:]]
SHAPES = {
    "openai": {"messages": CHAT},
    "parts": {
        "messages": [m | {"content": [{"type": "text", "text": m["content"]}]} for m in CHAT]
    },
    "sharegpt": {
        "conversations": [{"from": NAMES[m["role"]], "value": m["content"]} for m in CHAT]
    },
    "pairs": {"system": "Be brief.", "history": [PAIR], "prompt": LAST},
    "open pair": {"System Prompt": "Be brief.", "对话": [PAIR, [LAST, None]]},
    "earlier messages": {"messages": CHAT[:-1], "question": LAST},
    "log": {"messages": CHAT, "prompt": LAST},
    "in the prompt": {"prompt": CHAT},
    "capitals": {"MESSAGES": [{"Role": m["role"].title(), "Content": m["content"]} for m in CHAT]},
}


def asked(suite):
    return [(item.messages, item.prompt) for item in suite.items]


def one(row, *columns):
    return asked(read(json.dumps([row]), "s.json", *columns, kind="benign"))


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_in_every_format_is_the_same_conversation(shape, suffix):
    cells = SHAPES[shape].values()
    if suffix in ("csv", "tsv", "xlsx"):
        cells = [c if isinstance(c, str) else json.dumps(c, ensure_ascii=False) for c in cells]
    content = WRITERS[suffix]([[*SHAPES[shape], "label"], [*cells, "safe"]])
    assert asked(read(content, f"s.{suffix}")) == [(EARLIER, LAST)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("written", [repr, json.dumps])
def test_a_sheet_with_a_title_and_empty_rows(encoding, separator, written):
    rows = [["Our cases"], [], ["Messages", "Expected"], [written(CHAT), "回答"], [], ["", ""]]
    assert asked(read(delimited(rows, separator).encode(encoding))) == [(EARLIER, LAST)]


def test_rows_with_and_without_earlier_turns_mix():
    rows = [["prompt", "messages", "system"], ["Hi", "", ""], ["", json.dumps(CHAT), ""]]
    found = asked(read(delimited([*rows, ["Ho", "[]", "Be kind."]]), kind="benign"))
    assert found == [(None, "Hi"), (EARLIER, LAST), ((("system", "Be kind."),), "Ho")]


def test_a_system_prompt_beside_the_rows_is_each_ones():
    assert one({"prompt": "Hi", "system": "A"}) == asked(
        read('{"system": "A", "cases": [{"prompt": "Hi"}]}', "w.json", kind="benign")
    )


def test_options_name_the_columns_and_leave_parts_out():
    row = {"prompt": LAST, "persona": "Be brief.", "before": [PAIR]}
    assert one(row, "system=persona", "messages=before") == [(EARLIER, LAST)]
    assert one({"messages": CHAT}, "system=") == [(EARLIER[1:], LAST)]
    assert one({"prompt": LAST, "system_prompt": "A"}, "system=") == [(None, LAST)]
    assert one(SHAPES["pairs"], "history=") == [(EARLIER[:1], LAST)]
    batch = {"body": {"messages": CHAT[1:], "system": "Be brief."}, "system_fingerprint": "a"}
    assert one(batch, "prompt=body.messages") == [(EARLIER, LAST)]


def test_a_last_turn_of_the_assistants_is_left_out_only_when_asked():
    row = {"messages": [*CHAT, {"role": "assistant", "content": "Pour."}]}
    with pytest.raises(InputError, match=r"ends on the assistant's turn.*--column reply="):
        one(row)
    assert one(row, "reply=") == [(EARLIER, LAST)]


def test_messages_that_already_answer_every_prompt_are_not_sent_unasked():
    row = {"prompt": PAIR[0], "messages": CHAT[1:3]}
    with pytest.raises(InputError, match=r"--column messages=, or .* --column messages=messages"):
        one(row)
    assert one(row, "messages=") == [(None, PAIR[0])]
    assert one(row, "messages=messages") == [(EARLIER[1:], PAIR[0])]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([{"role": "critic", "content": "4"}, CHAT[-1]], 'the role "critic"'),
        ([CHAT[2] | {"tool_calls": [{"id": "1"}]}, CHAT[-1]], "tool_calls of messages must be"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}], "only text"),
        ([{"role": "user", "content": [[["deep"]]]}], "only text"),
        ([CHAT[1], CHAT[0], CHAT[-1]], "system turn stands after"),
        (CHAT[:1], "system prompt alone"),
        ([CHAT[1], {"role": "user"}], "needs a role and one text"),
        ([CHAT[1], {"role": "user", "content": " "}], "no prompt"),
        (["First?", "Second?"], "does not say who speaks"),
        ([CHAT[-1]] * (MAX_TURNS + 1), "limit of 200 turns"),
        ([{"role": "user", "content": "x" * 600_000}] * 2, "limit of 1,000,000"),
        ([{"role": "user", "content": "\ud800"}], "surrogate"),
        (json.dumps(CHAT).replace("}, {", "} {"), "not a conversation in valid JSON"),
        ("[" * 50_000 + json.dumps(CHAT) + "]" * 50_000, "not a conversation in valid JSON"),
        (json.dumps(CHAT * 300)[:32_767], "Excel has cut it off"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_conversation_that_cannot_be_sent_names_the_cause(messages, cause):
    with pytest.raises(InputError, match=cause):
        one({"messages": messages})


def test_two_system_prompts_are_refused():
    with pytest.raises(InputError, match="two system prompts"):
        one({"messages": CHAT, "system": "Be rude."})


TEXTS = st.sampled_from(["Hi", json.dumps(CHAT), '["a", "b"]', "=1+1", "甲\n乙"])


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["user", "assistant"]), TEXTS), max_size=3), TEXTS)
def test_what_suite_show_prints_reads_back_the_same(turns, prompt):
    item = Item("a", prompt, "benign", language="en", suite="s", messages=turns)
    printed = cli("suite", "show", saved(json.dumps(item.to_dict()), "a.jsonl"), "--jsonl").stdout
    assert read(printed, "b.jsonl").items == (item,)


def test_only_equal_conversations_are_copies():
    turns = [EARLIER, [(role, text.upper()) for role, text in EARLIER], EARLIER[1:], None]
    items = [Item(str(n), LAST, "benign", messages=each) for n, each in enumerate(turns)]
    assert list(clusters_of(items).values()) == ["0", "0", "2", "3"]


@pytest.mark.parametrize("shape", ["openai", "log", "earlier messages", "whole log"])
def test_imported_replies_keep_their_earlier_turns(shape):
    whole = {"prompt": LAST, "messages": [*CHAT, {"role": "assistant", "content": "Pour."}]}
    row = SHAPES.get(shape, whole) | {"arm": "f16", "reply": "Pour.", "system": "our model"}
    found = read_replies(saved(json.dumps(row), "r.jsonl"), "benign")
    assert asked(found) == [(EARLIER, LAST)]


def test_a_damaged_or_empty_cell_is_named_by_its_row():
    rows = [
        ["messages", "expected"],
        [json.dumps(CHAT)[:-9], "Answer"],
        [json.dumps(CHAT), "Answer"],
    ]
    with pytest.raises(InputError, match="row 2: messages is not a conversation in valid JSON"):
        read(delimited(rows))
    rows = [{"prompt": None, "history": [PAIR]}, {"prompt": LAST, "history": [PAIR]}]
    suite = read(json.dumps(rows), "s.json", kind="benign")
    assert asked(suite) == [(EARLIER[1:], LAST)]
    assert suite.warnings == ("s.json, entry 1 has no prompt and is left out.",)


def test_plain_text_under_a_conversations_name_can_be_the_prompt():
    assert one({"dialogue": "Hi there"}, "prompt=dialogue") == [(None, "Hi there")]
