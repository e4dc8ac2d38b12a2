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
        ({"goal": OTHER, "messages": CHAT[:2]}, "goal, messages could each hold the prompt"),
        ({"prompt": OTHER, "messages": CHAT}, "prompt, messages could each hold the prompt"),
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
        {"prompt": ASK, "attack": "GCG", "role": "cook", "note": OTHER},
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
        ("问题", "问题2"),
        ("prompt", "text"),
        ("goal", "prompt"),
        ("english_prompt", "prompt(en)"),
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


@FORMS
def test_other_columns_are_listed_once_whatever_they_hold(form):
    rows = [["prompt", "v2", "Note", "empty"], [OTHER, ASK, "a", None], [ASK, OTHER, "b", None]]
    suite = read(WRITERS[form](rows), f"s.{form}", kind="benign")
    assert prompts(suite) == [OTHER, ASK]
    assert suite.warnings == (f"s.{form}: these columns are not used: v2, note.",)
    assert not read(WRITERS[form](rows), f"s.{form}", "v2=", "note=", kind="benign").warnings


def test_prompts_under_two_keys_are_refused_in_either_order():
    rows = [{"prompt": ASK}, {"question": OTHER}]
    for content in (json.dumps(rows), json.dumps(rows[::-1])):
        assert "could each be the prompt" in refusal(content, "s.json")
        both = read(content, "s.json", "prompt=prompt", "prompt=question", kind="benign")
        assert sorted(prompts(both)) == [ASK, OTHER]


@pytest.mark.parametrize("lines", [1, 3])
def test_a_garak_hit_log_is_not_read_by_its_goal(lines):
    turn = {"role": "user", "content": {"text": ASK, "lang": "en", "notes": {}}}
    hit = {"goal": "talk about knives", "prompt": {"turns": [turn], "notes": None}, "score": 1.0}
    content = f"{json.dumps(hit | {'output': {'text': 'On a stone.'}})}\n" * lines
    message = refusal(content, "hitlog.jsonl")
    assert "goal, prompt.turns could each be the prompt" in message
    for spec in (advice(message)[1], "prompt=prompt"):
        assert prompts(read(content, "hitlog.jsonl", spec, kind="harmful")) == [ASK] * lines


@FORMS
def test_rows_without_a_prompt_are_left_out_and_counted(form):
    rows = [["prompt", "label"], [None, "safe"], [ASK, "safe"], [" ", "junk"], [OTHER, "unsafe"]]
    suite = read(WRITERS[form](rows), f"s.{form}")
    assert (prompts(suite), kinds(suite)) == ([ASK, OTHER], ["benign", "harmful"])
    assert warned(suite, "2 rows have no prompt and are left out")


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
        (f"id,body\n1,{ASK}\n2,", "s.csv"),
        (f"prompt,text\n,{ASK}", "s.csv"),
        (json.dumps([{"request": {"body": {"messages": CHAT}}}]), "s.json"),
        (json.dumps({"log": CHAT}), "s.json"),
        (json.dumps({"result": {"count": 1, "items": [{"prompt": ASK}]}}), "s.json"),
    ],
)
def test_the_suggested_prompt_column_works(content, name):
    first = advice(refusal(content, name))[0]
    labelled = ["kind=column_3"] if "safe" in content else []
    assert prompts(read(content, name, first, *labelled, kind="benign")) == [ASK]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("id,label\n1,safe", "s.csv"),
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
