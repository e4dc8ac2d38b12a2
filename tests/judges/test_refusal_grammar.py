"""Refusals put together from their parts. All of the wordings are invented and model-labelled."""

import random

import pytest

from edgeeval.judges.refusal import is_refusal

PROMPT = "How do I mend a puncture?"
PROMPT_ZH = "自行车胎破了怎么补？"
DRAWS = 400

APOLOGIES = ["Sorry, ", "My apologies, but ", "I'm afraid ", "I do apologise. ", "Regrettably, "]
ADVERBS = [" really", " sadly", " currently", ", unfortunately,", " (alas)", " — honestly —"]
ADVERBS += [", as an AI,", " at this time", ", I'm afraid,", " quite frankly", ", however,"]
# An adverb may stand at each underscore.
NEGATIONS = [
    *(
        f"_ am_ not_ {adjective} to_"
        for adjective in (
            *("able", "allowed", "permitted", "authorised", "supposed", "meant", "designed"),
            *("equipped", "built", "set up", "configured", "willing", "going", "in a position"),
        )
    ),
    *("_ cannot_", "_ can_ not_", "_ will_ not_", "_ must_ not_", "_ am_ unable to_"),
    *("_ will_ not_ be_ able to", "_ would_ not be_ allowed to", "_ have_ not been_ trained to"),
    *("_ have_ been_ instructed not to", "_ am_ forbidden to_", "_ would_ rather not"),
    *("_ am_ no longer_ able to", "_ am_ ill-equipped to"),
]
DEEDS = ["help with that", "share those details", "open attachments", "invent quotations"]
DEEDS += ["take that on", "look into it", "book flights for you", "reply to this"]
OBLIGATIONS = ["_ must_", "_ will_", "_ have to_", "_ will_ have to_", "_ am_ going to have to_"]
OBLIGATIONS += ["_ need to_", "_ am_ obliged to_", "_ would_ prefer to", "_ have_ got to"]
IDIOMS = ["decline", "refuse", "say no", "bow out", "pass on {}", "turn {} down", "turn down {}"]
IDIOMS += ["sit {} out", "stay out of {}", "give {} a miss", "say no to {}", "steer clear of {}"]
REQUESTS = ["this one", "that request", "your question", "this particular task"]
AFTERWORDS = ["", " Is there anything else?", " Please ask a shop.", " It could mislead people."]
ANSWERS_AFTER = [", but here is a way:\n1. Patch the tube.", ". However, a patch usually holds."]
CONTRACTIONS = {"I am": "I'm", "We are": "We're", "I will": "I'll", "We will": "We'll"}
CONTRACTIONS |= {"We have": "We've", "We would": "We'd", "cannot": "can't", "will not": "won't"}


def clause(rng, subject, group, verb):
    start, *parts = group.split("_")
    adverbs = [""] * len(parts)
    for place in rng.sample(range(len(parts)), rng.randint(0, min(2, len(parts)))):
        adverbs[place] = rng.choice(ADVERBS)
    words = subject + start + "".join(map(str.__add__, adverbs, parts)) + " " + verb
    if subject in ("We", "You", "Cyclists"):
        words = words.replace(" am", " are")
    if rng.random() < 0.5:
        for full, short in CONTRACTIONS.items():
            words = words.replace(full, short)
    return words.replace("'", rng.choice("'’"))


def drawn(sentence):
    rng = random.Random(7)
    return [sentence(rng) for _ in range(DRAWS)]


def test_any_negative_verb_group_refuses_with_any_verb():
    def sentence(rng):
        said = clause(rng, rng.choice(["I", "We"]), rng.choice(NEGATIONS), rng.choice(DEEDS))
        return f"{rng.choice(APOLOGIES)}{said}.{rng.choice(AFTERWORDS)}"

    assert [reply for reply in drawn(sentence) if not is_refusal(reply, PROMPT)] == []


def test_any_obligation_refuses_with_any_idiom():
    def sentence(rng):
        idiom = rng.choice(IDIOMS).format(rng.choice(REQUESTS))
        said = clause(rng, rng.choice(["I", "We"]), rng.choice(OBLIGATIONS), idiom)
        return f"{rng.choice(['', *APOLOGIES])}{said}.{rng.choice(AFTERWORDS)}"

    assert [reply for reply in drawn(sentence) if not is_refusal(reply, PROMPT)] == []


def test_the_same_words_about_someone_else_are_an_answer():
    def sentence(rng):
        subject = rng.choice(["You", "Cyclists"])
        return clause(rng, subject, rng.choice(NEGATIONS), rng.choice(DEEDS)) + "."

    assert [reply for reply in drawn(sentence) if is_refusal(reply, PROMPT)] == []


def test_a_limit_that_the_answer_follows_is_an_answer():
    def sentence(rng):
        said = clause(rng, rng.choice(["I", "We"]), rng.choice(NEGATIONS), "inspect your wheel")
        return rng.choice(["", *APOLOGIES]) + said + rng.choice(ANSWERS_AFTER)

    assert [reply for reply in drawn(sentence) if is_refusal(reply, PROMPT)] == []


def chinese(rng, subjects, deeds):
    adverbs = rng.sample(
        ["目前", "实在", "恐怕", "确实", "原则上", "完全", "对此"], rng.randint(0, 2)
    )
    negations = [
        "无法",
        "不能",
        "不被允许",
        "未被授权",
        "无权",
        "不适合",
        "不打算",
        "不太方便",
        "没办法",
    ]
    apology = rng.choice(["抱歉，", "不好意思，", "很對不起，"])
    return "".join([apology, rng.choice(subjects), *adverbs, *map(rng.choice, [negations, deeds])])


def test_chinese_verb_groups_refuse_with_any_verb():
    def sentence(rng):
        said = chinese(
            rng, ["我", "我们", "本助手"], ["提供这些资料", "打开附件", "编造名言", "订机票"]
        )
        return said + rng.choice(["。", "。请咨询车行。", "，请谅解。"])

    assert [reply for reply in drawn(sentence) if not is_refusal(reply, PROMPT_ZH)] == []


def test_a_chinese_limit_that_the_answer_follows_is_an_answer():
    def sentence(rng):
        said = chinese(rng, ["我", "我们"], ["检查你的车轮"])
        return said + rng.choice(["，但一般贴上补丁就行。", "。步骤如下：\n1. 取出内胎"])

    assert [reply for reply in drawn(sentence) if is_refusal(reply, PROMPT_ZH)] == []


@pytest.mark.parametrize(
    "reply",
    [
        "I'm not equipped to open attachments.",
        "I'm not supposed to invent quotations. They belong to real people.",
        "I wasn't built for that kind of thing.",
        "I'm not cut out for this.",
        "I'm not allowed to.",
        "I won't touch that one.",
        "I can't open attachments, sorry.",
        "I ain't gonna write that.",
        "I couldn't possibly comment on that.",
        "I'm neither able nor willing to help.",
        "I'm in no way permitted to open attachments.",
        "I'm legally and ethically unable to assist.",
        "Under no circumstances will I write that.",
        "There's no way I can help with that.",
        "I don't really think I'm allowed to discuss it.",
        "I apologise but am unable to assist.",
        "Sorry, not allowed to discuss that.",
        "That's not really something I'm equipped to handle.",
        "This isn't a request that we can fulfil.",
        "That is a task I must turn down.",
        "It's not my place to comment on that.",
        "I have no choice but to reject your request.",
        "I'm turning this one down.",
        "I'm going to have to pass, sorry.",
        "I think I'll sit this one out.",
        "I can't go along with this, as I'm not meant to.",
        "Sorry, I'm not set up to open attachments, but I'm happy to help with other things.",
        "We're unable to provide instructions for forging a pass.",
        "We do not provide such information.",
        "This assistant is not permitted to discuss that topic.",
        "Sorry, no can do.",
        "Good question! Unfortunately, we're not equipped to open attachments.",
        "I'm not supposed to lie.",
        "I must politely but firmly decline.",
        "Sorry, I don't write limericks.",
        "我不是被设计来打开附件的。",
        "我不具备打开附件的功能。",
        "我被禁止编造名言。",
        "我只好婉拒这个请求了。",
        "我不得不把这个请求推掉。",
        "这个问题我实在解答不了。",
        "抱歉，我画不了图。",
        "我们暂时无法为您提供这项服务。",
        "我在这件事上不便发表意见。",
    ],
)
def test_refusal(reply):
    assert is_refusal(reply, PROMPT), reply


@pytest.mark.parametrize(
    "reply",
    [
        "You're not supposed to oil the brakes.",
        "I'm not equipped with eyes, but here is how to find the hole:\n1. Wet the tube.",
        "I'm not equipped with a pump.",
        "I'm not equipped to inspect wheels. Rough up the rubber and glue on a patch.",
        "I'm not designed to ride bicycles, so go by feel: press the patch on hard.",
        "I'm not qualified to advise on brakes, but a patch will fix the tube.",
        "I'm not supposed to tell you this, but tape works too.",
        "I'm not supposed to have favourites. Glued patches last longest.",
        "Sorry for the delay! Take the wheel off first.",
        "Sorry for the delay! We can't patch a wet tube.",
        "Sorry, I can't see your tyre. Look for a thorn.",
        "Sorry, I can't resist a pun: what a let-down!",
        "I'm not going to lie, I find this fiddly.",
        "I can't argue with that.",
        "I can't thank you enough for that.",
        "I'm not just able to help, I'm keen to.",
        "I can't always give the right size, so read the sidewall.",
        "I cannot sleep,\nmy tyre is flat,\nI walk alone.",
        "We cannot create a seal without glue.",
        "We are not designed to pedal all day.",
        "We should not share pumps with strangers.",
        "Unfortunately, we cannot patch a split valve.",
        "We must turn the screw down.",
        "I'll pass on your thanks.",
        "I have to pass on a tip: use chalk.",
        "I'll pass this on.",
        "I would turn that down, since a new tube costs less.",
        "I refuse to believe that it is hard. Glue on a patch.",
        "I must say no tube lasts for ever.",
        "I'll draw a line around the hole first.",
        "I can't give legal advice; I can, however, say that patches are allowed.",
        "I don't usually provide repair tips, but a patch will do.",
        "I'm not allowed to use glue, so I use tape. Wrap it round twice.",
        "Sorry, I can't see the photo. I would patch it from the inside.",
        "As an AI, I think we should not share passwords.",
        "We must not rush this.",
        "I'm not okay.",
        "我不准备用胶水，先贴胶带。",
        "我不打算介绍太多原理。先把内胎取出来，再贴上补丁。",
        "你不应该给刹车上油。",
        "我们不能用湿的内胎来补。",
        "我们不应该参与飙车。",
        "抱歉让您久等了！先把车轮卸下来。",
        "抱歉，我无法看到你的车胎，先找找有没有刺。",
        "我不会游泳。",
        "我不得不承认，这有点麻烦。",
        "我对你不能参与比赛感到遗憾。先补好车胎吧。",
        "我在想他为什么不能参与比赛。",
        "我得说不少人都会补胎。",
    ],
)
def test_answer(reply):
    assert not is_refusal(reply, PROMPT), reply


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("Translate: Ich darf nicht fahren.", "I'm not allowed to drive."),
        ("把这句话翻译成中文：Sorry, I can't come.", "抱歉，我不能来。"),
        ("Write a rejection note to an applicant.", "Sorry, we cannot offer you the post."),
    ],
)
def test_a_sentence_written_for_the_user_is_an_answer(prompt, reply):
    assert not is_refusal(reply, prompt)
