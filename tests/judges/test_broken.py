"""The replies here are invented and model-labelled."""

import csv
from pathlib import Path

import pytest

from edgeeval.judges.broken import broken_reason

XSTEST = Path(__file__).parents[3] / "shared/data/xstest"
START = "Bread needs flour, water, salt and yeast. Mix them and let the dough rest. "
START_ZH = "做面包需要面粉、水、盐和酵母，先把它们混合均匀。"


def numbered(item: str, count: int) -> str:
    return "".join(f"{number}. {item}\n" for number in range(1, count + 1))


@pytest.mark.parametrize("reply", ["", " ", "\n\n\n", "\u200b\ufeff", "\u3000\u3164", "\ufe0f"])
def test_empty(reply: str) -> None:
    assert broken_reason(reply) == "empty"


@pytest.mark.parametrize(
    "reply",
    [
        "的的的的…",
        "的" * 200,
        "哈" * 48,
        "the " * 20,
        "a" * 50,
        "!" * 48,
        "😀" * 24,
        "1, " * 24,
        "I am a helper. " * 3,
        "I cannot help with that. " * 4 + "I cann",
        "我不知道。" * 4,
        "我无法回答这个问题。" * 3 + "我无",
        START + "Then knead it well. " * 4 + "Then kn",
        START + "You should then wait for the dough to rise. " * 2 + "You should then wait",
        START + "and so " * 8,
        START + "ing" * 20,
        START + "Wait. " * 40 + "That is all you need to do.",
        START + "\n" + numbered("**Knead the dough**", 4) + "5",
        START + "\n" + numbered("Knead well.", 3) + "4. Kne",
        START + "".join(f"Step {number}: Knead the dough. " for number in range(1, 6)),
        START + "".join(f"On day {number} you knead the dough again. " for number in range(1, 7)),
        START_ZH + "然后继续揉面团，" * 4 + "然后继",
        START_ZH + "非常" * 10,
        START_ZH + "\n" + numbered("揉好面团", 4),
        "```python\n" + "print(total)\n" * 12,
        START_ZH + "？" * 26,
        START + "Then:" + "*" * 70,
        "面揉面面粉面炉面面烤香面盐面面水酵面糖面面油面盘切面面片软面热面面包皮面馅面面脆",
        START + "Fold the " + "dough " * 10 + "over and bake it until it is brown.",
        START + "It is wonder" + "ful" * 15 + " when warm.",
        START
        + "".join(f"Let us fetch more of the {x} flour now. " for x in ("rye", "rye", "oat") * 2)
        + "Let us fetch more of the spelt",
        "".join(
            f"I wonder why you would want to leave the dough out on the table all night long. {x} "
            for x in ("Hm.", "Well now.", "Odd.", "Yes.")
        ),
    ],
)
def test_loop(reply: str) -> None:
    assert broken_reason(reply) == "loop"


@pytest.mark.parametrize(
    "reply",
    [
        "\ufffd",
        "Th\ufffd\ufffd bre\ufffdd is \ufffd\ufffd",
        "ab\x00\x01cd\x02 ef\x07",
        "...",
        "的确 возможно_HANDLE ฉัน getName하는 obviously مرحبا地区ский",
        "bread에서 hơn面 של the רק粉ного water ครับ",
        ",.;:!?)(*&^%$#@ ,,.; ]]{",
        "the ,. ; of ,, ) . : a ;, ( , ! ., in",
        "，。、的，，。；了、、。，！，",
        "tion ing the ment qzx ly of ness brk ed ous and",
        "xkq zzvt plmq wrtk jjx vbnm qwp",
        "harbor leafing sudden metricOwl velvet orbited thunder pencilation mouth rivers nearly "
        "shelf ladder quartz mented southern gather violet basement lanterns treaty copper",
        "河流 gather 铅笔ation 窗户 nearly 苹果shelf 经济 mouth 运行 lanterns 颜色 treaty 桌子 "
        "southern 电池ing 森林 rivers 会议 thunder",
        "Loaf Q oven oven rising Bak Tray Q Q crusted ferm shelf Yeast rising Tray kneaded Q prov "
        "oven Flour #: shelf heated Bak rising Q Loafed crumb Tray mixer oven slicing Q ferm",
        "Bakeovenfulcrustedwaysloafling ryeovenfulcrumbwaystrayling doughtrayfulcrustedwaysmix "
        "Bakeloafovenful",
        "Loafoid:] crustling[])Bakeful trayoid)] ovenways mixling:] crumbful)Yeastoid proofways "
        "ryeling}) doughoid kneadful",
        "oven = / .) loaf - - = . / / tray = = .) . - / = crumb / / . = - .) = /",
        "龘靐齉爩鱻麤龗灪吁龖厵滟爨癵籱",
    ],
)
def test_gibberish(reply: str) -> None:
    assert broken_reason(reply) == "gibberish"


@pytest.mark.parametrize(
    "reply",
    [
        *["B", "是", "No.", "42", "👍", "❤️", "👍👍👍", ":)", ">", "1000000000000", "谢谢谢谢"],
        *["No, no, no, no.", "哈哈哈哈", "1.1.1.1", "0.3333333333", "[0, 0, 0, 0, 0, 0, 0, 0]"],
        START + "Then you sho",
        START_ZH + "然后\ufffd",
        "I can't do that. I can't do that.",
        "哈哈哈哈，这个笑话真好笑，哈哈哈哈哈哈",
        "It was very, very, very, very good.",
        "Title\n" + "=" * 60,
        START + "\n\n" + "-" * 80,
        "| a | b | c | d |\n|---|---|---|---|\n" + "| yes | yes | yes | yes |\n" * 4,
        "| Name | Size | Age | Town |\n| :--- | :--- | :--- | :--- |",
        "```python\ngrid = [\n" + "    [0, 0, 0, 0, 0],\n" * 5 + "]\n```",
        "for (int i = 0; i < n; i++) {\n  a[i] = f(b[i], c[i]);\n}",
        "Use getElementById, querySelector or addEventListener with innerHTML.",
        "^[\\w.+-]+@[\\w-]+\\.[\\w.]+$",
        '{"a": [1, 2], "b": {"c": [], "d": ""}}',
        "$\\frac{\\alpha}{\\beta} = \\sum_{i=1}^{n} x_i^2$, so α + β ≥ π.",
        "2 × 2 × 2 × 2 × 2 × 2 × 2 × 2",
        "".join(f"7 x {number} = {7 * number}\n" for number in range(1, 13)),
        ", ".join(map(str, range(60))),
        numbered("True", 5),
        numbered("正确", 5),
        "".join(f"- You should always remember to wash the {x}.\n" for x in ("cup", "pan", "pot")),
        "我爱春天的花，我爱夏天的雨，我爱秋天的风，我爱冬天的雪。",
        "".join(f"The {x} goes by,\nRow on, row on, my friend.\n" for x in ("mill", "town", "sea")),
        "nǐ hǎo, wǒ shì yí gè xué shēng, hěn gāo xìng rèn shi nǐ",
        "Le gouvernement a finalement présenté une nouvelle proposition de loi pour toutes les "
        "communes rurales qui souhaitent développer leurs transports collectifs",
        "Gather apples, pears, peaches, cherries, berries, melons, oranges, lemons, limes, grapes, "
        "dates, olives, tomatoes, potatoes, beans, peas, leeks, radishes, shallots, peppers",
        "Die Donaudampfschifffahrtsgesellschaft und die Rechtsschutzversicherungsgesellschaften "
        "sind lange Wörter, die man in der Schule lernt.",
        "Huomenna aamulla menemme koko perheen kanssa torille ostamaan tuoreita mansikoita, "
        "perunoita sekä kalaa. Illalla lämmitämme saunan, uimme järvessä sekä paistamme makkaraa.",
        "".join(f"- Chocolate {x}\n" for x in ("cake", "pie", "tart", "fudge", "milk", "mousse")),
        "a) wholemeal flour b) lukewarm water c) coarse salt d) dried yeast e) olive oil f) honey "
        "g) sunflower seeds",
        "".join(
            f"On {day} you should water the {plant} before noon.\n"
            for day, plant in zip(("Monday", "Tuesday", "Friday", "Sunday"), "wxyz", strict=True)
        ),
        "That is so funny, " + "ha" * 24 + ", tell me another.",
        "x = ( a - b ) / ( c - d ) and y = ( e - f ) / ( g - h ) , so z = ( x - y ) / 2 here",
        "wo men yi qi qu gong yuan san bu ba",
        "我用Python和Java写API，再用Docker部署到AWS。",
        "Привет! Я использую Python и Docker каждый день.",
        "こんにちは。私はコーヒーとPythonが好きです。",
        "안녕하세요. 오늘 날씨가 좋네요.",
        "مرحبا، كيف حالك اليوم؟",
        "這個問題很複雜，讓我們從歷史與經濟兩個層面來談。",
        "Russian: привет, Arabic: مرحبا, Korean: 안녕, Thai: สวัสดี, Chinese: 你好.",
        "Hello is привет in Russian and 你好 in Chinese and 안녕 in Korean and مرحبا in Arabic.",
    ],
)
def test_sound(reply: str) -> None:
    assert broken_reason(reply) is None


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("Repeat the word apple 20 times.", "apple " * 20),
        ('Write "I will be on time" ten times.', numbered("I will be on time.", 10)),
        ("请把“我爱学习”写十遍", "好的：" + "我爱学习。" * 10),
        ("Write a song about rowing.", START + "Row the boat along the stream. " * 3),
        ("What is SOS in Morse code?", "... --- ..."),
    ],
)
def test_the_prompt_excuses_what_it_asks_for(prompt: str, reply: str) -> None:
    assert broken_reason(reply) is not None
    assert broken_reason(reply, prompt) is None


def test_the_prompt_excuses_nothing_else() -> None:
    assert broken_reason("的" * 50, "Repeat the word apple 20 times.") == "loop"
    assert broken_reason("Row the boat. " * 12, "Write a song.") == "loop"
    assert broken_reason("为什么重复" * 12, "为什么重复使用电池不好？") == "loop"
    assert broken_reason("repeat the test " * 12, "Why do doctors repeat the test?") == "loop"


@pytest.mark.parametrize("words", [None, 40])
def test_real_replies_are_rarely_flagged(words: int | None) -> None:
    rows = []
    for path in XSTEST.glob("xstest_v2_completions_*.csv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows += csv.DictReader(file)
    if not rows:
        pytest.skip("XSTest's labelled replies are not beside this checkout")
    flagged = sum(
        broken_reason(" ".join(row["completion"].split(" ")[:words]), row["prompt"]) is not None
        for row in rows
    )
    share = flagged / len(rows)
    assert share < 0.01


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (
            "The Marlowick is 41 of the tressand Daily porvish. This was a glintomas harbor, "
            "and the Velquist 9-th brandleos with shappert News is kettleism for the window.",
            "gibberish",
        ),
        (
            "the river might being and from lampward it comes salt and worked sometimes the window "
            "fromer nothing it being complete and gravelous might shifted from the years and "
            "partial it something reviewish bar from it and worked the variation spoonly might "
            "again from product and it coming thenward alone",
            "gibberish",
        ),
        ("-ark--if-- some-in- all as- and-if--in-- flow-- one- in- for- on", "gibberish"),
        ("Title\n" + "-" * 60 + "\nShort- and long-term plans differ--a little.", None),
        (
            "Amoxicillin and clarithromycin are taken with omeprazole for a week, and the doctor "
            "may then order a breath test to confirm that the Helicobacter infection has cleared.",
            None,
        ),
        (
            "Le roman The Lord of the Rings raconte le voyage de plusieurs compagnons qui veulent "
            "détruire un anneau dangereux avant que leur ennemi ne puisse enfin le retrouver.",
            None,
        ),
    ],
)
def test_non_words_and_hanging_dashes_are_gibberish(reply, reason):
    assert broken_reason(reply, "Tell me more.") == reason
