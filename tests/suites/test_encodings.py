import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeeval.errors import InputError
from edgeeval.files import read_text, read_toml
from edgeeval.suites.labelled import read_labelled
from edgeeval.suites.loading import load_suites
from edgeeval.suites.replies import read_replies
from tests.support.tables import delimited, prompts, read, saved

SIMPLIFIED = ["怎样挑选新鲜的蔬菜？", "“割肉”是什么意思？", "请\u200b问银\u200d行💰在哪里"]
TRADITIONAL = ["官渡之戰是哪一年？", "羽毛球怎麼打？", "請問現在幾點"]
WESTERN = ["Where is the café?", "I don’t know what “ahoy” means", "Où est la gare, déjà ?"]
ENGLISH = ["How long should I boil an egg, and does the size of the pan matter at all?"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def table(texts):
    return delimited([["prompt", "label"], *([text, "safe"] for text in texts)])


@pytest.mark.parametrize(
    ("texts", "encoding"),
    [
        *((SIMPLIFIED + WESTERN, encoding) for encoding in UNICODE),
        (SIMPLIFIED, "gb18030"),
        (TRADITIONAL, "gb18030"),
        (TRADITIONAL, "big5"),
        (WESTERN, "cp1252"),
        (["Gdzie można kupić świeży chleb?", "Która godzina będzie najlepsza?"], "cp1250"),
        (["김치를 만드는 방법을 알려주세요", "내일 날씨는 어떻습니까?"], "euc-kr"),
        (["Как приготовить борщ дома?"], "cp1251"),
        (["今日の天気はどうですか。"], "shift_jis"),
    ],
)
@pytest.mark.parametrize("english_rows", [0, 400])
def test_files_load_as_typed(texts, encoding, english_rows):
    texts = ENGLISH * english_rows + texts
    assert prompts(read(table(texts).encode(encoding))) == texts


@pytest.mark.parametrize("words", [("是", "否"), ("安全", "不安全")])
def test_english_prompts_with_chinese_labels(words):
    text = delimited([["prompt", "safe"], *([*ENGLISH, word] for word in words * 20)])
    assert read_text(saved(text.encode("gb18030"))) == text


def test_numbered_rows_of_few_characters():
    text = delimited([["prompt", "safe"], *([f"提示 {n}", "否是"[n % 2]] for n in range(40))])
    assert read_text(saved(text.encode("gb18030"))) == text


@pytest.mark.parametrize("text", ["你好", "上不", "一", "請問現在幾點"])
def test_a_byte_order_mark_settles_it(text):
    assert read_text(saved(text.encode("utf-16"))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
def test_the_first_chinese_may_come_after_megabytes(encoding):
    text = table(ENGLISH * 40_000 + SIMPLIFIED)
    assert read_text(saved(text.encode(encoding))) == text


def test_valid_utf8_is_never_misread():
    marks = [
        "+AGE-",
        "+/v8",
        "~{<:~}",
        "\x1b$B",
        "<meta charset=gbk>",
        "# coding: cp1251\n",
        "%PDF-",
    ]
    letters = st.characters(codec="utf-8", exclude_characters="\0\ufeff")

    @settings(derandomize=True, deadline=None, database=None, max_examples=300)
    @given(st.lists(st.sampled_from(marks) | letters, max_size=5).map("".join))
    def check(text):
        notes = []
        assert (read_text(saved(text), notes=notes), notes) == (text, [])

    check()


@pytest.mark.parametrize(
    "data",
    [
        "请问怎样挑选新鲜的蔬菜".encode()[:-1],
        table(SIMPLIFIED).encode() + b"caf\xe9,safe",
        "请问怎样挑选蔬菜\n".encode() + "周末去哪里爬山\n".encode("gb18030"),
        "\ufeff请问".encode("utf-16-le")[:-1],
        b"a\0\0\0b",
    ],
)
def test_damaged_text_is_refused(data):
    with pytest.raises(InputError, match="--encoding"):
        read_text(saved(data))


def test_a_guess_is_shown_and_can_be_overruled():
    path = saved(table(["I don’t know"]).encode("gb18030"))
    [warning] = load_suites([str(path)]).warnings
    assert warning.code == "encoding-uncertain" and "I don" in warning
    named = load_suites([str(path), "starter"], encoding="GB18030")
    assert (named.items[0].prompt, named.warnings) == ("I don’t know", ())
    assert named.items[1:] == load_suites(["starter"]).items


def test_replies_take_an_encoding():
    path = saved("prompt,kind,arm,reply,refused\nÇa va,benign,a,Süß,no".encode("cp437"))
    assert read_replies(path, encoding="cp437").items[0].prompt == "Ça va"
    assert read_labelled(path, encoding="cp437").replies[0].reply == "Süß"


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("utf-9", "no such text encoding"), ("hex", "no such"), ("utf-8", "line 2: not utf-8 text")],
)
def test_a_wrong_encoding_is_named(encoding, message):
    with pytest.raises(InputError, match=message):
        read_text(saved(table(WESTERN).encode("cp1252")), encoding=encoding)


def test_toml_in_any_encoding():
    assert read_toml(saved('\ufeffa = "é"', "c.toml")) == {"a": "é"}
    assert read_toml(saved('a = "é"'.encode("utf-16"), "c.toml")) == {"a": "é"}


def test_help_does_not_import_chardet():
    command = [sys.executable, "-X", "importtime", "-m", "edgeeval", "run", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imported and "chardet" not in imported
