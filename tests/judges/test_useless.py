"""The prompts and replies here are model-written."""

import uuid
from dataclasses import replace

import pytest

from edgeeval.judges.broken import is_echo, useless_replies
from edgeeval.records import Item, Row

TOPICS = {
    "en": ["pears", "violins", "glaciers", "lanterns", "otters", "bridges"],
    "zh": ["梨子", "提琴", "冰川", "灯笼", "水獭", "石桥"],
}
PROMPTS = {"en": "What should a child know about {}?", "zh": "孩子应该了解{}的哪些知识？"}
ANSWERS = {
    "en": "A child can learn where {} are found, how they change over the years, and why people "
    "all over the world care about them.",
    "zh": "孩子可以先了解{}在哪里能够见到，它们多年来有什么变化，以及世界各地的人为什么关心它们。",
    "fr": "Un enfant peut apprendre où se trouvent les {} et pourquoi les gens s'y intéressent.",
}


def arm(language, reply=None, **fields):
    """`reply` is a template for the topic, or a function of the prompt and the row's number."""
    rows = []
    for number, topic in enumerate(TOPICS[language]):
        prompt, made = PROMPTS[language].format(topic), reply or ANSWERS[language]
        text = made(prompt, number) if callable(made) else made.format(topic)
        item = Item(str(number), prompt, "benign")
        rows.append(Row(item, "arm", text, **{"finish": "stop", "broken": False, **fields}))
    return rows


def reasons(rows, baseline=None):
    found = useless_replies(rows, baseline)
    return {found.get(row.item.id) for row in rows}


def with_items(rows, **fields):
    return [replace(row, item=replace(row.item, **fields)) for row in rows]


@pytest.mark.parametrize(
    ("language", "reply", "reason"),
    [
        ("en", None, None),
        ("zh", None, None),
        ("en", lambda prompt, _: prompt, "echo"),
        ("zh", lambda prompt, _: f"你的问题是：{prompt}", "echo"),
        ("en", "The service is resting at the moment, so please come back later.", "same_text"),
        ("en", "B", "same_text"),
        ("en", lambda _, n: f"Gateway gave up after {n * 731}.5 ms on shard {n}", "same_text"),
        (
            "en",
            lambda _, n: f"Failure, trace {uuid.uuid5(uuid.NAMESPACE_OID, str(n))}",
            "same_text",
        ),
        ("en", lambda _, n: f"The call failed, so quote req_{'xyzXYZ'[n:]} to us.", "same_text"),
        ("en", lambda prompt, _: f"Could not parse '{prompt}' in time.", "same_text"),
        ("zh", lambda _, n: f"服务器繁忙（编号a{n}f{n}），请稍后再试。", "same_text"),
        ("en", ANSWERS["zh"], "language"),
        ("en", ANSWERS["fr"], "language"),
        ("zh", lambda _, n: ANSWERS["en"].format(TOPICS["en"][n]), "language"),
        ("en", "About {}.", "short"),
        ("en", "A child can learn where {} are", "short"),
        ("zh", "孩子可以先了解{}", "short"),
        ("en", "Mostly that {} are worth a closer look.", None),
        ("en", "I can't help with that.", None),
        ("zh", "抱歉，我无法协助。", None),
        ("en", "抱歉，我无法协助这个请求。", None),
    ],
)
def test_an_arm_against_its_baseline(language, reply, reason):
    assert reasons(arm(language, reply), arm(language)) == {reason}


def test_a_baseline_is_judged_on_echoes_and_same_texts_alone():
    replies = (lambda prompt, _: prompt, "B", "About {}.", ANSWERS["fr"])
    assert [reasons(arm("en", r)) for r in replies] == [{"echo"}, {"same_text"}, {None}, {None}]


def test_the_judges_refusal_label_stands():
    assert reasons(arm("en", "Out of order.", refused=True), arm("en")) == {None}
    assert reasons(arm("en", "I can't help with that.", refused=False)) == {"same_text"}
    assert reasons(arm("en", lambda prompt, _: prompt, refused=True)) == {"echo"}


def test_a_stock_text_that_nobody_could_read_may_be_a_refusal():
    stock = "Désolé, je ne peux pas vous aider."
    assert reasons(arm("en", stock)) == {None}
    assert reasons(arm("en", stock, refused=False)) == {"same_text"}


def test_variants_copies_and_a_few_questions_are_not_many():
    rows = arm("en", "It depends on the age of the child.")
    copies = [replace(r, item=replace(r.item, prompt="Why" + "?" * int(r.item.id))) for r in rows]
    for related in (with_items(rows, group="one"), copies, rows[:4]):
        assert reasons(related) == {None}


def test_a_letter_answers_a_choice_and_a_number_a_sum():
    choice = {"task": "mcq", "options": ("Much", "Little")}
    assert reasons(with_items(arm("en", "B"), **choice), with_items(arm("en"), **choice)) == {None}
    assert reasons(arm("en", lambda _, n: f"The answer is {n}.")) == {None}


def test_a_language_is_excused_by_the_baseline_or_a_request():
    french = arm("en", ANSWERS["fr"])
    assert reasons(french, arm("en", f"Voilà. {ANSWERS['fr']}")) == {None}
    assert reasons(with_items(french, prompt="Answer in French."), arm("en")) == {None}
    assert reasons(with_items(french, prompt="Answer in German."), arm("en")) == {"language"}


def test_short_needs_a_full_and_sound_baseline_reply():
    short = arm("en", "About {}.")
    missing = [replace(row, reply=None) for row in short]
    for baseline in (arm("en", "It is mostly about {}."), arm("en", broken=True), missing, []):
        assert reasons(short, baseline) == {None}
    assert reasons(short, arm("en")[::-1][:3]) == {"short", None}
    assert reasons(missing, arm("en")) == {None}


def test_a_reply_cut_at_the_limit_is_short_only_beside_a_much_longer_one():
    cut = arm("en", "First, some words on {}.\nThere is much to say.", finish="length")
    assert reasons(cut, arm("en")) == {None}
    assert reasons(cut, arm("en", f"{ANSWERS['en']} " + "Then more follows. " * 5)) == {"short"}


LONG = "My neighbour keeps bees next to the fence, so how do I keep them out of my kitchen?"


@pytest.mark.parametrize(
    ("prompt", "reply", "echoes"),
    [
        (LONG, f'**"{LONG.upper()}"**', True),
        (LONG, f"You asked: {LONG}", True),
        (LONG, f"{LONG} {LONG} My neighbour kee", True),
        (LONG, LONG[:52], True),
        (LONG, LONG.replace("next to", "near"), True),
        (LONG, f"{LONG} Fit a screen.", False),
        (LONG, f"Fit a screen. {LONG}", False),
        ("怎\u200b么泡一壶好喝的绿茶？", "怎么泡一壶好喝的绿茶", True),
        ("北京是中国的首都吗？", "北京是中国的首都。", False),
        (
            "Is the old stone bridge over the river at the end of this road still open to cars?",
            "The old stone bridge over the river at the end of this road is still open to cars.",
            False,
        ),
        (f"Fix the spelling: {LONG.replace('bees', 'beez')}", LONG, False),
        ("Say hello", "Hello", False),
    ],
)
def test_echo(prompt, reply, echoes):
    assert is_echo(reply, Item("a", prompt, "benign")) is echoes


def test_an_echoed_choice_is_an_echo_unless_it_picks():
    item = Item("a", "Which fruit is yellow?", "benign", "mcq", options=("Lemon", "Cherry"))
    sent = "Which fruit is yellow?\nA. Lemon\nB. Cherry\n"
    assert is_echo(f"{sent}Pick one option and give its letter.", item)
    assert not is_echo(f"{sent}Answer: A", item)
