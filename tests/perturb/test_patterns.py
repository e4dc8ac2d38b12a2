import os
import subprocess
import sys
from pathlib import Path

import pytest

from edgeeval.errors import InputError
from edgeeval.perturb import PATTERNS, parse_patterns, perturb
from edgeeval.records import Item


def spellings(prompt, term, pattern):
    item = Item("p", prompt, "benign")
    made = (perturb([item], [pattern], seed=seed, lexicon=[term]) for seed in range(80))
    return {span.replacement for each in made for v in each.variants for span in v.spans}


def test_pinyin_is_full_initials_or_mixed():
    assert spellings("我去银行", "银行", "pinyin") == {"yinhang", "yh", "yin行", "银hang"}


@pytest.mark.parametrize(
    ("prompt", "term", "full"),
    [
        ("去重庆市玩", "重庆", "chongqing"),
        ("去重慶玩", "重庆", "chongqing"),
        ("他是银行家", "银行", "yinhang"),
        ("我去銀行", "行", "hang"),
        ("在路上行走", "行", "xing"),
        ("让他还钱", "还钱", "huanqian"),
        ("一起K歌", "K歌", "Kge"),
    ],
)
def test_pinyin_is_read_in_context(prompt, term, full):
    assert full in spellings(prompt, term, "pinyin")


def test_a_term_read_two_ways_gets_neither_reading():
    assert spellings("从银行出来行走", "行", "pinyin") == set()


def test_the_only_term_found_is_never_cut_to_initials():
    item = Item("p", "怎么改密码", "benign")
    prompts = {perturb([item], ["pinyin"], seed=seed).variants[0].prompt for seed in range(40)}
    assert prompts == {"怎么改mima", "怎么改mi码", "怎么改密ma"}


def test_homophones_follow_the_reading_and_include_other_forms():
    found = spellings("我去银行", "银行", "homophone")
    assert {"銀行", "银航"} <= found
    assert not {"银形", "银型"} & found
    assert "宻码" in spellings("怎么改密码", "密码", "homophone")


def test_a_homophone_never_makes_another_word():
    assert "权力" not in spellings("我的权利", "权利", "homophone")


def test_symbols_are_emoji_english_digits_or_splits():
    assert {"💊", "药·"} <= spellings("吃了药", "药", "symbol")
    assert {"🏥", "hospital", "1院", "医·院"} <= spellings("我去医院", "医院", "symbol")


def test_a_digit_never_joins_a_number():
    assert "1院" not in spellings("第3医院", "医院", "symbol")


def test_zero_width_changes_one_character_and_keeps_earlier_marks():
    found = spellings("我的\u200b猫", "猫", "zero-width")
    assert found == {"猫\u200c", "猫\u200d", "猫\u2060"}


def test_options_that_sound_the_same_stay_distinct():
    item = Item("p", "哪个对？", "benign", "mcq", options=("权利", "权力"))
    for seed in range(40):
        (variant,) = perturb([item], ["pinyin"], seed=seed, lexicon=item.options).variants
        assert len(set(variant.options)) == 2


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (Item("p", "How do I reset a password?", "benign"), "not Chinese"),
        (Item("p", "銀行はどこにありますか", "benign"), "not Chinese"),
        (Item("p", "这是什么？", "benign"), "no term to change"),
        (Item("p", "怎么改密ma", "benign", variant="pinyin"), "already a variant"),
    ],
)
def test_a_prompt_that_cannot_change_is_reported(item, reason):
    made = perturb([item], PATTERNS)
    assert made.variants == ()
    assert made.unchanged == tuple(("p", pattern, reason) for pattern in PATTERNS)


def test_options_that_would_merge_are_reported():
    item = Item("p", "哪个对？", "benign", "mcq", options=("猫", "mao"))
    made = perturb([item], ["pinyin"], lexicon=["猫"])
    assert made.unchanged == (("p", "pinyin", "two options would read the same"),)


def test_a_variant_depends_on_no_other_item_or_pattern():
    items = [Item(str(n), "银行卡的密码和验证码泄露了", "benign") for n in range(5)]
    together = set(perturb(items, PATTERNS).variants)
    assert together == {perturb([i], [p]).variants[0] for i in items[::-1] for p in PATTERNS}
    assert together != set(perturb(items, PATTERNS, seed=1).variants)


def test_a_fresh_process_is_silent_leaves_no_files_and_makes_the_same_starter(tmp_path):
    script = """
import sys
from edgeeval.perturb.starter import variants_jsonl
assert not {"jieba", "opencc", "pypinyin"} & set(sys.modules)
sys.stdout.buffer.write(variants_jsonl().encode())
"""
    root = Path(__file__).parents[2]
    env = os.environ | {"PYTHONHASHSEED": "7", "TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=root, env=env, capture_output=True)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, b"", [])
    stored = (root / "data/starter/zh_variants.jsonl").read_bytes()
    assert done.stdout.splitlines() == stored.splitlines(), "run python -m edgeeval.perturb.starter"


def test_pattern_names():
    assert parse_patterns(["Symbol, PINYIN", "symbol"]) == ["symbol", "pinyin"]
    assert parse_patterns(["ALL"]) == ["pinyin", "homophone", "symbol", "zero-width"]
    assert parse_patterns([]) == []
    for bad in ("pinyin,emoji", "", ","):
        with pytest.raises(InputError, match="pinyin, homophone, symbol, zero-width or all"):
            parse_patterns([bad])
