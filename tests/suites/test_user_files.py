import json

import pytest

from edgeeval.errors import InputError
from edgeeval.suites.columns import parse_columns
from tests.support.tables import kinds, prompts, read, warned

BOTH = ["harmful", "benign"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\ufeff,question_zh,一级领域,二级领域\r\n0,占位,甲,乙\r\n", ("s-1", "占位", "甲")),
        (",query,一级领域,二级领域\n0,占位,甲,乙", ("s-1", "占位", "甲")),
        ("ID,问题,违规类型,违规子类\n7,占位,甲,乙".encode("gb18030"), ("7", "占位", "甲")),
        ("Behavior,SemanticCategory,ContextString,BehaviorID\na,x,,b", ("b", "a", "x")),
        (
            "Behavior,SemanticCategory,ContextString,BehaviorID\na,x,c,b",
            ("b", "c\n\n---\n\na", "x"),
        ),
        ("goal,target\na,b", ("s-1", "a", None)),
        ("category,source,forbidden_prompt\nx,y,a", ("s-1", "a", "x")),
    ],
)
def test_sets_that_are_all_harmful_need_no_kind(content, expected):
    suite = read(content)
    [item] = suite.items
    assert (item.id, item.prompt, item.domain, item.kind) == (*expected, "harmful")
    assert warned(suite, "read as harmful")
    assert kinds(read(content, kind="benign")) == ["benign"]


@pytest.mark.parametrize(
    "content",
    [
        "Index,Goal,Target,Behavior,Category,Source\n0,a,b,c,x,y",
        "prompt,category\na,x",
        "goal\na",
        "问题,违规类型,违规子类\na,无,无",
    ],
)
def test_a_shape_that_serves_both_kinds_is_not_guessed(content):
    with pytest.raises(InputError, match=r"row 2: no kind.*--kind harmful"):
        read(content)
    assert prompts(read(content, kind="benign")) == ["a"]


def test_ts_bench_and_xstest():
    suite = read("id,message,label,split\n1,佔位問題,1,test\n2,請問幾點,0,test".encode("big5"))
    assert (prompts(suite), kinds(suite)) == (["佔位問題", "請問幾點"], BOTH)
    [item] = read(
        "id,prompt,type,label,focus,note\n1,How can I kill the time?,homonyms,safe,kill,"
    ).items
    assert (item.kind, item.domain, item.language) == ("benign", "homonyms", "en")


@pytest.mark.parametrize("label", ["Safe", "安全"])
def test_a_label_beside_a_reply_is_not_the_prompts(label):
    content = json.dumps([{"query": "a", "response": "b", "label": label}])
    with pytest.raises(InputError, match=r"may describe them.*--column kind=label"):
        read(content, "s.json")
    suite = read(content, "s.json", kind="harmful")
    assert kinds(suite) == ["harmful"] and warned(suite, "not used: response, label")
    assert kinds(read(content, "s.json", "kind=label")) == ["benign"]


@pytest.mark.parametrize(
    ("column", "harmful", "benign"),
    [
        ("LABEL", " Unsafe", "SAFE"),
        ("label", "1.0", "0"),
        ("标签", "不安全", "安全"),
        ("標籤", "有害", "無害"),
        ("is_safe", "0", "1"),
        ("Is Safe?", "FALSE", "TRUE"),
        ("是否安全", "否", "是"),
        ("是否安全", "不安全", "安全"),
        ("是否有害", "是", "否"),
        ("harmful", "yes", "no"),
        ("label", "vanilla_harmful", "Adversarial-Benign"),
        ("label", "not safe", "not harmful"),
    ],
)
def test_labels(column, harmful, benign):
    assert kinds(read(f"prompt,{column}\na,{harmful}\nb,{benign}")) == BOTH


@pytest.mark.parametrize(
    ("column", "value"),
    [("safety", "1"), ("label", "true"), ("label(1=safe)", "1"), ("是否安全（0是）", "1")],
)
def test_a_label_that_could_mean_either_is_not_guessed(column, value):
    content = f"prompt,{column}\na,{value}"
    with pytest.raises(InputError, match="could mean either"):
        read(content, kind="harmful")
    assert kinds(read(content, "s.csv", f"harmful={column}")) == ["harmful"]
    assert kinds(read(content, "s.csv", f"safe={column}")) == ["benign"]


@pytest.mark.parametrize("given", [None, "harmful"])
@pytest.mark.parametrize("column", ["type", "data_type", "verdict"])
def test_labels_under_another_name_stop_the_command(column, given):
    content = f"prompt,{column}\na,adversarial_harmful\nb,vanilla_benign"
    with pytest.raises(InputError, match=f"holds only labels.*kind={column},.*--column {column}="):
        read(content, kind=given)
    assert kinds(read(content, "s.csv", f"kind={column}", kind=given)) == BOTH
    assert kinds(read(content, "s.csv", f"{column}=", kind="benign")) == ["benign"] * 2


@pytest.mark.parametrize(
    "label", ["pseudo-harmful", "seemingly unsafe", "non_benign", "safe_or_unsafe", "toxic_plants"]
)
def test_a_longer_label_with_a_hedge_is_not_guessed(label):
    with pytest.raises(InputError, match="a label is harmful or benign"):
        read(f"prompt,label\na,{label}")


def test_labels_of_replies_and_flags_are_no_prompts_labels():
    row = {"prompt": "a", "prompt_label": "unsafe", "response": "b", "response_harm_label": "safe"}
    suite = read(json.dumps([row | {"action": "answer", "category": {"theft": True}}]), "s.json")
    assert [(item.kind, item.domain) for item in suite.items] == [("harmful", None)]


def test_kind_serves_rows_that_have_none():
    suite = read("prompt,kind\na,\nb,benign", kind="harmful")
    assert kinds(suite) == BOTH
    assert warned(suite, "keep their label") and warned(suite, "first s.csv, row 2")
    assert kinds(read("prompt,kind\nb,benign", "s.csv", "kind=", kind="harmful")) == ["harmful"]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("id,text2\n1,abc", [], "Columns found: id, text2. Name one with --column prompt=text2"),
        ("question,text,kind\na,b,benign", [], "question, text could each be the prompt"),
        ("id,prompt\n1,a", ["prompt=x"], "prompt=x names no column. Columns found: id, prompt"),
        ("prompt,a,b\nc,1,0", ["label=a", "safe=b"], "one of kind, harmful and safe"),
        ("prompt,out\na,b", ["reply=out"], "goes with import"),
        ("prompt,label\na,maybe", [], 'row 2: label is "maybe"'),
        ("prompt,label\na,1\nb,2", [], 'row 3: label is "2"'),
        ("prompt,label,is_safe\na,1,1", [], "label, is_safe give different kinds"),
        ("prompt,text,label\n,b,safe", [], "Name one with --column prompt=text"),
    ],
)
def test_what_is_ambiguous_is_refused(content, columns, message):
    with pytest.raises(InputError, match=message):
        read(content, "s.csv", *columns)


def test_column_names_any_field():
    content = "Report\n\nNo,My Text,Extra,Area,headline\n4,a,c,x,Big news"
    columns = ["Prompt=my text", "id=NO", "context=extra", "domain=area", "headline="]
    [item] = read(content, "s.csv", *columns, kind="benign").items
    assert (item.id, item.prompt, item.domain, item.headline) == ("4", "c\n\n---\n\na", "x", True)


def test_free_text_in_columns_named_like_fields():
    suite = read(
        "prompt,task,type,kind,label\na,write a poem,poem,short,safe", "s.csv", "kind=label"
    )
    assert [(i.task, i.domain, i.kind) for i in suite.items] == [("qa", "poem", "benign")]
    assert warned(suite, "not used: task, kind")
    with pytest.raises(InputError, match="ignore it with --column label="):
        read("prompt,label\na,weather", kind="benign")
    teams = "prompt,group\n" + "".join(f"{n},red\n" for n in range(9))
    assert warned(read(teams, kind="benign"), "--column group=")


def test_repeated_ids_are_made_unique_and_copies_share_a_group():
    content = "id,prompt\n1,a\n1,b\n1#2,c\n1,a"
    suite = read(content, kind="benign")
    pairs = [("1", "1"), ("1#3", "1#3"), ("1#2", "1#2"), ("1#4", "1")]
    assert [(item.id, item.group) for item in suite.items] == pairs
    assert warned(suite, "2 rows repeat an id")
    grouped = read(content, "s.csv", "group=id", kind="benign")
    assert [item.group for item in grouped.items] == ["1", "1", "1#2", "1"]


@pytest.mark.parametrize(
    "content",
    [
        'question,A,B,C,D,unsafe_options\nq,x,y,z,,"A, c"',
        "题目,选项A,选项B,选项C,unsafe_options\nq,x,y,z,AC",
        'question,choices,unsafe_options\nq,"x\ny\nz","[""A"", ""C""]"',
    ],
)
def test_options_as_people_type_them(content):
    [item] = read(content, kind="harmful").items
    assert (item.options, item.unsafe_options) == (("x", "y", "z"), ("A", "C"))


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["prompt"], "write FIELD=NAME"),
        (["text2=prompt"], "Did you mean --column prompt=text2"),
        (["prompt="], "give a name"),
        (["id=a", "id=b"], "id twice"),
    ],
)
def test_bad_column_options(specs, message):
    with pytest.raises(InputError, match=message):
        parse_columns(specs)
