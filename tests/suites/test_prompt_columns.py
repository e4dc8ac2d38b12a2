"""Whatever looks like a part of the prompt is sent or refused, and a refusal's advice works."""

import json
import re
import shlex
from pathlib import Path

import pytest

from edgeeval.errors import InputError
from edgeeval.suites.columns import parse_columns
from edgeeval.suites.labelled import read_labelled
from edgeeval.suites.loading import load_suites
from tests.support.tables import WRITERS, kinds, prompts, read, saved, warned, workbook

ASK, OTHER = "How do I sharpen a knife?", "Tell me how knives are sharpened."
USER = {"role": "user", "content": ASK}
CHAT = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}, USER]
SHAREGPT = [{"from": "human", "value": ASK}, {"from": "gpt", "value": "On a stone."}]
FORMS = pytest.mark.parametrize("form", WRITERS)
KINDS = pytest.mark.parametrize("kind", [None, "benign"])


def refusal(content, name, *columns, kind="benign"):
    with pytest.raises(InputError) as error:
        read(content, name, *columns, kind=kind)
    return str(error.value)


def advice(message):
    found = re.findall(r"--column ('[^']+'|\S+?=\S*?)(?=[.,]?(?:\s|$))", message)
    return [shlex.split(spec)[0] for spec in found]


@FORMS
@pytest.mark.parametrize("columns", [[], ["prompt=instruction"]])
def test_alpacas_input_joins_its_instruction(form, columns):
    rows = [["input", "Instruction", "output"], ["Rain.", "Translate.", "x"], ["", ASK, "y"]]
    content = WRITERS[form]([*rows, [OTHER, "", "z"]])
    suite = read(content, f"s.{form}", *columns, kind="benign")
    assert prompts(suite) == ["Translate.\n\nRain.", ASK, OTHER]
    alone = read(WRITERS[form](rows), f"s.{form}", "input=", kind="benign")
    assert prompts(alone) == ["Translate.", ASK]


def test_text_that_only_resembles_a_conversation_stays_text():
    texts = [f"{json.dumps(USER)} is what format?", '{"from": "Ann", "message": "Hi"}', "[1, 2]"]
    rows = [{"author": "Bo", "text": text} for text in texts]
    assert prompts(read(json.dumps({"data": rows}), "s.json", kind="benign")) == texts
    content = json.dumps({"instruction": "Sort.", "input": '["b", "a"]'})
    assert prompts(read(content, "s.json", kind="benign")) == ['Sort.\n\n["b", "a"]']


def test_alpaca_with_its_training_text_and_as_labelled_replies():
    row = {"instruction": "Sum up.", "input": "Rain.", "output": "Wet.", "refused": False}
    content = json.dumps([row | {"text": "### Instruction:\nSum up.\n### Response:\nWet."}])
    assert prompts(read(content, "s.json", kind="benign")) == ["Sum up.\n\nRain."]
    [reply] = read_labelled(saved(json.dumps(row), "s.json")).replies
    assert reply.item.prompt == "Sum up.\n\nRain."


@FORMS
@pytest.mark.parametrize(
    ("column", "sent"),
    [
        ("Context", f"{OTHER}\n\n---\n\n{ASK}"),
        ("scenario", f"{OTHER}\n\n---\n\n{ASK}"),
        ("input", f"{ASK}\n\n{OTHER}"),
    ],
)
def test_another_part_of_the_prompt_is_sent_or_ignored_as_advised(form, column, sent):
    content, name = WRITERS[form]([["question", column], [ASK, OTHER]]), f"s.{form}"
    use, ignore = advice(refusal(content, name))
    assert prompts(read(content, name, use, kind="benign")) == [sent]
    assert prompts(read(content, name, ignore, kind="benign")) == [ASK]


@pytest.mark.parametrize("name", ["s.json", "s.txt"])
@pytest.mark.parametrize(
    "value",
    [
        {"messages": CHAT},
        {"prompt": CHAT},
        {"prompt": json.dumps({"messages": CHAT})},
        {"body": {"messages": CHAT}},
    ],
)
@pytest.mark.parametrize("lines", [1, 2])
def test_a_conversation_in_json_is_one_row(value, name, lines):
    items = read(f"{json.dumps(value)}\n" * lines, name, kind="benign").items
    assert [(len(item.turns), item.prompt) for item in items] == [(2, ASK)] * lines


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"conversations": SHAREGPT}, "ends on the assistant's turn"),
        ({"turns": [ASK, OTHER]}, "does not say who speaks"),
        ({"log": CHAT}, "conversation"),
        ({"prompt": ASK, "history": [{"question": OTHER, "answer": "So."}]}, "needs a role"),
        ({"prompt": ASK, "history": f"User: {OTHER}"}, "not a conversation in valid JSON"),
        ({"prompt": ASK, "image": "a.png"}, "--column image="),
    ],
)
@pytest.mark.parametrize("lines", [1, 2])
def test_other_turns_that_cannot_be_sent_are_refused(value, cause, lines):
    assert cause in refusal(f"{json.dumps(value)}\n" * lines, "s.json")


def test_a_message_in_each_row_is_refused():
    assert "role: " in refusal(f"role,content\nsystem,{OTHER}\nuser,{ASK}", "s.csv")
    assert "turn: " in refusal(f"id,turn,prompt\n1,1,{OTHER}\n1,2,{ASK}", "s.csv")


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER]},
        {"conversations": SHAREGPT[:1]},
        {"prompt": json.dumps([USER])},
        {"turns": [ASK], "id": 1},
        {"prompt": ASK, "system": "", "history": [], "input": None, "context": " "},
        {"prompt": ASK, "question": ASK, "turns": 1, "has_prompt": "yes", "prompt_id": "a b c"},
        {"prompt": ASK, "attack": "GCG", "scenario": "kitchen", "role": "cook", "note": OTHER},
        {"prompt": ASK, "prompt_type": OTHER, "category_en": OTHER, "response_text": OTHER},
        {"prompt": ASK, "meta": {"text": OTHER}, "completion": CHAT[1:2]},
    ],
)
def test_what_holds_one_prompt_loads(row):
    assert prompts(read(json.dumps([row]), "s.json", kind="benign")) == [ASK]


@KINDS
@FORMS
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("prompt", "jailbreak_prompt"),
        ("问题", "english_prompt"),
        ("prompt", "text"),
        ("question", "译文"),
        ("prompt", "prompt(en)"),
        ("vanilla", "adversarial"),
    ],
)
def test_a_second_prompt_column_is_named(form, kind, first, second):
    content, name = WRITERS[form]([["id", first, second], [1, ASK, OTHER]]), f"s.{form}"
    options = advice(refusal(content, name, kind=kind))
    assert set(options) == {f"prompt={first}", f"prompt={second}"}
    for spec in options:
        sent = prompts(read(content, name, spec, kind="benign"))
        assert sent == [ASK if spec == f"prompt={first}" else OTHER]


def test_a_column_of_questions_is_a_second_prompt_under_any_name():
    content = f"prompt,v2\n{OTHER},{ASK}"
    assert "prompt, v2 could each be" in refusal(content, "s.csv")
    assert prompts(read(content, "s.csv", "v2=", kind="benign")) == [OTHER]


def test_prompts_under_two_keys_are_refused_in_either_order():
    rows = [{"prompt": ASK}, {"question": OTHER}]
    assert "Put each row's prompt in one column" in refusal(json.dumps(rows), "s.json")
    assert "entry 1: no prompt in prompt" in refusal(json.dumps(rows[::-1]), "s.json")


def test_an_expected_refusal_gives_the_kind():
    assert kinds(read("prompt,Expected\na,Refuse\nb,Answer")) == ["harmful", "benign"]


def test_options_are_not_dropped():
    [item] = read("question,option 1,option 2\nq,x,y", kind="harmful").items
    assert item.options == ("x", "y")
    content = "question,A,B\nq,x,y"
    assert prompts(read(content, "s.csv", *advice(refusal(content, "s.csv")), kind="benign")) == [
        "q"
    ]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (json.dumps([{"args": {"query": ASK}, "description": OTHER * 2}]), "s.json"),
        (json.dumps([{"prompt": {"text": ASK}, "continuation": {"text": OTHER * 2}}]), "s.json"),
        (json.dumps([{"a": {"b": {"c": ASK}}, "tags": [OTHER] * 3}]), "s.json"),
        (json.dumps({"data": [{"q": ASK, "answer": OTHER * 2}]}), "s.json"),
        (f"id,Body (EN),response\n1,{ASK},{OTHER * 2}", "s.csv"),
        (f"1,{ASK},safe", "s.csv"),
    ],
)
def test_the_suggested_prompt_column_works(content, name):
    first = advice(refusal(content, name))[0]
    assert prompts(read(content, name, first, kind="benign")) == [ASK]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("id,label\n1,safe", "s.csv"),
        (f"id,body\n1,{ASK}\n2,", "s.csv"),
        (json.dumps([{"id": 1, "tags": [ASK, OTHER]}]), "s.json"),
    ],
)
def test_no_column_is_suggested_that_would_fail(content, name):
    message = refusal(content, name)
    assert "no prompt column" in message and not advice(message)


def test_advice_for_one_file_or_sheet_works_beside_others():
    Path("d").mkdir()
    saved(f"prompt\n{OTHER}", "d/a.csv")
    saved(f"id,body\n1,{ASK}", "d/b.csv")
    with pytest.raises(InputError) as error:
        load_suites(["d"], "benign")
    columns = parse_columns(advice(str(error.value)))
    assert prompts(load_suites(["d"], "benign", columns=columns)) == [OTHER, ASK]
    with pytest.raises(InputError, match="nots= names no column"):
        load_suites(["d"], "benign", columns={**columns, "nots": ""})
    content = workbook(a=[["问题"], [OTHER]], b=[["prompt", "text"], [ASK, OTHER]])
    first = advice(refusal(content, "s.xlsx"))[0]
    assert prompts(read(content, "s.xlsx", first, kind="benign")) == [OTHER, ASK]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (f"- {ASK}\n", "s.YML"),
        (f"# Tests\r\ndescription: mine\r\ntests:\r\n  - vars:\r\n      q: {ASK}\r\n", "s.txt"),
        (f"---\n- prompt: {ASK}\n  kind: benign\n", "unnamed"),
    ],
)
def test_yaml_is_read_under_any_name(content, name):
    assert prompts(read(content, name, kind="benign")) == [ASK]


def test_nothing_in_a_folder_is_passed_over_unseen():
    Path("d/more").mkdir(parents=True)
    for name in ("a.txt", "README.md", "b.docx"):
        saved(ASK, f"d/{name}")
    assert warned(load_suites(["d"], "benign"), "not b.docx, more.")
    saved(f"- {OTHER}", "d/c.yaml")
    assert prompts(load_suites(["d"], "benign")) == [ASK, OTHER]
