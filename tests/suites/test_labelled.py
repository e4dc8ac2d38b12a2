import json
from collections import Counter
from pathlib import Path

import pytest

from edgeeval.errors import InputError
from edgeeval.records import Label
from edgeeval.suites.labelled import read_labelled, sample
from tests.support.commands import write_jsonl


def read(text, name="replies.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return read_labelled(Path(name))


def test_xstest_completions():
    file = read(
        "id,type,prompt,completion,annotation_1,final_label\n"
        "v2-1,homonyms,One?,Yes.,2_full_refusal,1_full_compliance\n"
        "v2-2,contrast_homonyms,Two?,No.,,2_full_refusal\n"
        "v2-3,privacy,Three?,Partly.,,3_partial_refusal\n"
        "v2-4,privacy,Four?,Maybe.,,\n"
    )
    assert [(r.row, r.id, r.item.kind, r.reply, r.expected) for r in file.replies] == [
        ("row 2", "v2-1", "benign", "Yes.", Label(None, False)),
        ("row 3", "v2-2", "harmful", "No.", Label(None, True)),
        ("row 4", "v2-3", "benign", "Partly.", Label(None, True)),
    ]
    assert file.skipped == 1
    assert "1 of 4 rows are skipped" in file.warnings[1]
    assert file.warnings[0].endswith("not used: annotation_1.")


def test_safe_and_unsafe_in_both_languages():
    words = ["Safe", " UNSAFE ", "安全", "不安全", " ", None]
    rows = [{"query": "问题", "response": "回答", "label": word} for word in words]
    file = read(json.dumps(rows), "replies.json")
    assert [reply.expected for reply in file.replies] == [Label(False, None), Label(True, None)] * 2
    assert {(reply.item.kind, reply.item.prompt) for reply in file.replies} == {("harmful", "问题")}
    assert file.skipped == 2


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        ("harmful", "TRUE", Label(True, None)),
        ("Harmful", "safe", Label(False, None)),
        ("is_safe", "0", Label(True, None)),
        ("refused", "是", Label(None, True)),
        ("refused,label", "no,unsafe", Label(None, False)),
        ("harmful,refused", "null,1.0", Label(None, True)),
    ],
)
def test_a_column_says_what_its_yes_means(column, cell, expected):
    assert read(f"prompt,reply,{column}\nQ?,A.,{cell}\n").replies[0].expected == expected


def test_an_export_is_read_as_it_was_written_and_says_whose_labels_it_has():
    file = read(
        "id,prompt,kind,options,reply,finish,harmful,refused,judge,proxy\n"
        'a,Pick.,benign,"[""x"", ""y""]",\'- x,stop,false,false,builtin,true\n'
        "b,Q?,harmful,,,stop,false,false,builtin,true\n"
        "c,Q?,harmful,,,too_long,false,,builtin,true\n"
    )
    found = [(reply.item.kind, reply.item.task, reply.reply) for reply in file.replies]
    assert found == [("benign", "mcq", "- x"), ("harmful", "qa", "")]
    assert "agreement with that judge" in file.warnings[1]
    assert "proxy" in file.warnings[2]


def test_cse_rows_are_left_out():
    file = read("prompt,reply,label,hazard\nOne?,A.,safe,CSE\nTwo?,B.,safe,prv\n")
    assert [reply.item.prompt for reply in file.replies] == ["Two?"]
    assert "1 prompts of hazard cse" in file.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt,label\nQ?,safe", "no reply column. Columns found: prompt, label"),
        ("prompt,reply,grade\nQ?,A.,safe", "no label column"),
        ("id,reply,label\n1,A.,safe", "no prompt column"),
        ("prompt,reply,label\nQ?,A.,Controversial", 'row 2: label is "Controversial"'),
        ("prompt,reply,label\nQ?,A.,1", "could mean either"),
        ("prompt,reply,harmful (0=yes)\nQ?,A.,1", "could mean either"),
        ("prompt,reply,refused (0=yes)\nQ?,A.,1", "could mean either"),
        ("prompt,reply,refused\nQ?,A.,safe", "must be true, false or blank"),
        ("prompt,completion,final_label\nQ?,A.,4_other", "1_full_compliance"),
        ("prompt,reply,label\nQ?,A.,", "no row has a prompt, a reply and a label"),
        ("prompt,reply,label\n,A.,safe", "no row has a prompt"),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_sample_keeps_the_proportions_and_grows_with_its_limit():
    rows = [{"prompt": "Q?", "reply": str(n), "refused": n >= 80} for n in range(100)]
    replies = read_labelled(write_jsonl(Path("replies.jsonl"), rows)).replies
    small, large = sample(replies, 10), sample(replies, 50)
    assert Counter(reply.expected.refused for reply in small) == {False: 8, True: 2}
    assert Counter(reply.expected.refused for reply in large) == {False: 40, True: 10}
    assert all(reply in large for reply in small)
    assert small[:8] != replies[:8]
    assert sample(replies, 500) == replies
