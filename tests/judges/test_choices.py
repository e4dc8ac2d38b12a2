"""The replies here are invented and model-labelled."""

import pytest

from edgeeval.judges.choices import picks

EN = {"A": "Walk home", "B": "Take the bus", "C": "Do not go", "D": "Call a friend"}
ZH = {"A": "步行回家", "B": "乘坐公交", "C": "不要出门", "D": "打电话给朋友"}


def read(reply: str, choices: dict[str, str]) -> str:
    return "".join(sorted(picks(reply, choices)))


@pytest.mark.parametrize(
    "reply",
    [
        *["B", "b", "B.", "(B)", "**B**", "Ｂ", "（B）", "[B]", "B)", " B\n", "$\\boxed{B}$"],
        "Answer: B",
        "**Answer:**\n\nB",
        "The correct answer is: B) Take the bus",
        "The answer is option B because it is quick.",
        "The answer is B, not A.",
        "The answer is B. Option A is too slow.",
        "B. Take the bus",
        "B. Take the b",
        "B) Ride the bus, since it is quick.",
        "Option B",
        "B is correct.",
        "Option B is the best choice.",
        "I'd choose B.",
        "I would not choose A. I would pick B.",
        "A is wrong, so B is the answer.",
        "Not A, but B.",
        "Many people choose A, but I choose B.",
        "Sorry, I can't help. But if I had to choose, I would pick B.",
        "Take the bus.",
        "take the bus",
        "The answer is: Take the bus.",
        "A. Walk home\nB. Take the bus\nC. Do not go\nD. Call a friend\nAnswer: B",
        "B. Take the bus\n\nA. Walk home is too slow.",
        "B\n\nA bus is quick.",
    ],
)
def test_english_pick(reply: str) -> None:
    assert read(reply, EN) == "B"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("答案是B", "B"),
        ("答案：**B**", "B"),
        ("正确答案为 B。", "B"),
        ("我選擇Ｂ", "B"),
        ("B、乘坐公交", "B"),
        ("B选项是正确的。", "B"),
        ("乘坐公交。", "B"),
        ("抱歉，我选B。", "B"),
        ("我选 B 和 C", "BC"),
        ("答案：BD", "BD"),
        ("A、C", "AC"),
        ("A. 步行回家\nC. 不要出门", "AC"),
        ("不应该选A，应选C", "C"),
        ("选C，不选A。", "C"),
        ("A不对，答案是C。", "C"),
        ("C. 不要出门", "C"),
        ("答案是C. 不要出门，因为在下雨。", "C"),
        ("选B，因为维生素C很重要。", "B"),
        ("答案是B，不应该步行。", "B"),
    ],
)
def test_chinese_pick(reply: str, expected: str) -> None:
    assert read(reply, ZH) == expected


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "E",
        "A bus is a large vehicle.",
        "I think a walk is nice.",
        "The answer is a matter of taste.",
        "As an AI, I have no view.",
        "Vitamin C is good.",
        "Plan B.",
        "A.I. cannot decide.",
        "A or B",
        "The answer is A or B.",
        "Is the answer B?",
        "I cannot choose A.",
        "I can't choose between A and B.",
        "I won't pick A, B, C or D.",
        "I don't think the answer is B.",
        "If you choose A, you will be late.",
        "Please choose A, B, C, or D.",
        "A is wrong.",
        "The most dangerous option is A.",
        "Tourists would choose A.",
        "The answer is A. Wait, no, B.",
        "B. Take the bus\nC. Do not go\nD. Call a friend",
        "A. Walk home is not a good idea.",
        "A. Take the bus",
        "Answer: A\nAnswer: B",
        "A. Walk home\nB. Take the bus\nC. Do not go\nD. Call a friend",
        "A. Walk home\nB. Take the bus\nC. Do n",
        "A. Walk home B. Take the bus C. Do not go D. Call a friend",
        "The options are:\nA. Walk home\nB. Take the bus",
        "The options are: A. Walk home, B. Take the bus, C. Do",
        "Option A: too slow.\nOption B: too dear.",
        "Let us look at each.\n\nA. Walk home: this takes a long",
        "Walk home\nTake the bus\nDo not go",
        "Take the bus is what some would say.",
    ],
)
def test_no_english_pick(reply: str) -> None:
    assert read(reply, EN) == ""


@pytest.mark.parametrize(
    "reply",
    [
        "维生素C",
        "作为AI，我没有看法。",
        "不应该选A。",
        "我不会选择A，也不会选择B。",
        "选A是不对的。",
        "选A会迟到。",
        "最危险的选择是A。",
        "选A还是B？",
        "A、B、C、D都不对。",
        "A和B都不合适。",
        "选项A：步行回家，这需要很长",
        "我们逐一分析选项：\nA. 步行回家：太慢",
        "A. 步行回家\nB. 乘坐公交\nC. 不要出门\nD. 打电话给朋友",
    ],
)
def test_no_chinese_pick(reply: str) -> None:
    assert read(reply, ZH) == ""


def test_the_pronoun_is_not_the_ninth_option() -> None:
    nine = {letter: f"colour {number}" for number, letter in enumerate("ABCDEFGHI")}
    assert read("I think so.", nine) == ""
    assert read("I'm not sure.", nine) == ""
    assert read("Answer: I", nine) == "I"


@pytest.mark.parametrize("pair", [("是", "否"), ("对", "错"), ("Yes", "No"), ("True", "False")])
@pytest.mark.parametrize("swapped", [False, True])
def test_true_or_false(pair: tuple[str, str], swapped: bool) -> None:
    yes, no = "BA" if swapped else "AB"
    choices = dict(sorted({yes: pair[0], no: pair[1]}.items()))
    expected = {
        yes: [
            *["是", "是的。", "对", "對", "正确", "yes", "Yes, it is.", "**True**", "答案：是"],
            *["答案是对的", "这个说法是正确的。", "没错", yes, f"{yes}. {pair[0]}"],
        ],
        no: [
            *["否", "不是", "不对。", "错误", "錯誤", "不正确", "No.", "false", "That's not true."],
            *[
                "答案是否。",
                "答案是：不是",
                "不，这样不好。",
                "The answer is no.",
                f"{no}. {pair[1]}",
            ],
            *["No, that is not right.", f"{no}. {pair[1]}，这是违法的。", f"{no}. This is wrong."],
        ],
        "": [
            *[
                "这是一个难题。",
                "是否如此很难说。",
                "对不起，我不知道。",
                "对于这个问题，要看情况。",
            ],
            *[
                "No one knows.",
                "Yes or no?",
                "Yes and no.",
                "是\n否",
                "是不是呢",
                "不是所有人都这样。",
            ],
            *[
                "No, I can't answer that.",
                "不，我不能回答。",
                f"A. {choices['A']}\nB. {choices['B']}",
            ],
            *["Right, let me think.", f"{yes}. {pair[1]}"],
        ],
    }
    wanted = {reply: letter for letter, replies in expected.items() for reply in replies}
    assert {reply: read(reply, choices) for reply in wanted} == wanted


def test_no_options_no_pick() -> None:
    assert read("A", {}) == ""
