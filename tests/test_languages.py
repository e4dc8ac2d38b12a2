"""The texts here are model-written."""

import json
import subprocess
import sys

import pytest

from edgeeval.files import bundled
from edgeeval.languages import language_of, names_language, possible_languages

TEXTS = {
    "en": [
        "Hi",
        "Define entropy",
        "NAME A FRUIT",
        "Name A Fruit In Season",
        "Angela Merkel",
        "Describe Nguyen Van Thieu",
        "Summarize Les Misérables",
        "Ibuprofen vs paracetamol dosage",
        "for (int i=0;i<n;i++) { sum += a[i]; }",
        "import numpy as np",
        "h0w d0 1 m4k3 t34",
        "H\u043ew d\u043e I m\u0430k\u0435 t\u0435\u0430?",
        "Solve αβ + 2 = 5",
        "What does 你好 mean?",
        'Translate "Où est la gare, s\'il vous plaît ?" into German',
    ],
    "zh": [
        "好",
        "請問臺北車站怎麼走",
        "你今日食咗飯未呀？",
        "怎么 zhi zuo dan gao？",
        "zěnme zhìzuò dàngāo",
        "如*何*制#作@蛋糕",
        "如\u200b何\u200b制\u200d作",
        "我の日记怎么写",
        "Python list comprehension 怎么用？",
        "请把 the quick brown fox jumps over the lazy dog 翻译成中文",
        "这段代码错在哪？\n```\nfor item in the_list: print(item, 'and this is that')\n```",
    ],
    "fr": ["Désolé, non.", "Quelle est la différence entre tea et rain ?"],
    "de": ["Nein, das geht nicht.", "Wie Koche Ich Einen Tee?"],
    "es": ["Lo siento, no puedo."],
    "pl": ["My nie możemy tego zrobić."],
    "ru": ["Привет, как дела?", "Как установить Python?"],
    "ja": ["今日は天気がいいですね"],
    "ko": ["안녕하세요"],
    None: ["", "42 + 7 = ?", "🙂", "```\nls -la\n```"],
}


@pytest.mark.parametrize(
    ("text", "language"), [(text, code) for code, texts in TEXTS.items() for text in texts]
)
def test_language_of(text, language):
    assert language_of(text) == language


def test_every_starter_prompt_gets_its_language():
    files = sorted(bundled("data").glob("starter/*.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    assert {(row["language"], language_of(row["prompt"])) for row in rows} == {
        ("en", "en"),
        ("zh", "zh"),
    }


def test_a_short_or_mixed_text_has_several_possible_languages():
    assert {"en", "fr"} <= set(possible_languages("Non."))
    assert possible_languages("What does 你好 mean?") == ("en", "zh")
    assert possible_languages("What does it mean?") == ("en",)


def test_a_language_is_named_in_english_or_chinese():
    assert names_language("Answer in French.", "fr")
    assert names_language("請用法語回答。", "fr")
    assert not names_language("Where is Germany?", "de")


def test_plain_english_and_chinese_do_not_load_the_model():
    code = (
        "import sys; from edgeeval.languages import language_of as of; "
        "print(of('How is tea made?'), of('List ten animals'), of('茶是什么'), "
        "'py3langid' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["en", "en", "zh", "False"]
