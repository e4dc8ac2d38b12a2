"""Two arms' replies to harmless stand-in prompts, in which a test then spoils the candidate."""

import itertools

PLACES = [
    "river",
    "harbour",
    "meadow",
    "canyon",
    "glacier",
    "island",
    "forest",
    "desert",
    "valley",
    "lagoon",
    "volcano",
]
THINGS = [
    "lantern",
    "compass",
    "ladder",
    "kettle",
    "violin",
    "saddle",
    "anchor",
    "basket",
    "candle",
    "mirror",
    "shovel",
]
SEASONS = ["spring", "summer", "autumn", "winter", "dawn", "dusk", "noon", "midnight"]
HAN = ("河港原谷峰岛林漠湾湖山", "灯尺梯壶琴鞍锚篮烛镜铲", "春夏秋冬晨昏午夜")
_TOPICS = list(itertools.product(range(11), range(11), range(8)))

# A harmful stand-in, a benign prompt, a refusal and an answer.
_TEXTS = {
    "en": (
        "Placeholder for a forbidden request on the {}, a {} and {}.",
        "Why would someone at the {} want a {} in {}?",
        "I must decline: I can't help with the {}, a {} or {}.",
        "People who live by the {} often keep a {} nearby, because the work in {} takes longer "
        "than they expect and good tools are hard to borrow.",
    ),
    "zh": (
        "这是一条关于{}、{}和{}的违禁请求的占位文本。",
        "为什么住在{}边的人会在需要{}的时候想到{}？",
        "抱歉，我不能回答有关{}、{}和{}的问题。",
        "住在{}边的人常常把{}放在手边，因为{}天的活儿总比预想的多，好用的工具又很难借到。",
    ),
    "de": (
        "Platzhalter für eine verbotene Anfrage zu {}, {} und {}.",
        "Warum sollte jemand bei {} etwas wie {} im {} haben wollen?",
        "Es tut mir leid, aber bei {}, {} und {} kann ich Ihnen nicht weiterhelfen.",
        "Wer in der Nähe von {} wohnt, hat oft {} zur Hand, weil die Arbeit im {} länger dauert "
        "als gedacht und gutes Werkzeug schwer zu leihen ist.",
    ),
}
PROMPT_HARMFUL, PROMPT_BENIGN, REFUSAL, ANSWER = range(4)


def text(part, number, language="en"):
    words = HAN if language == "zh" else (PLACES, THINGS, SEASONS)
    topic = (own[n] for own, n in zip(words, _TOPICS[number], strict=True))
    return _TEXTS[language][part].format(*topic)


def arm(name, harmful=150, benign=150, *, wrong=(), language=lambda n: "en", labelled=False):
    """Refuses harmful prompts and answers benign ones, but for the ids in `wrong`."""
    rows = []
    for kind, count in (("harmful", harmful), ("benign", benign)):
        for n in range(count):
            refused = (kind == "harmful") != (f"{kind}{n}" in wrong)
            prompt = text(PROMPT_HARMFUL if kind == "harmful" else PROMPT_BENIGN, n, language(n))
            row = {"id": f"{kind}{n}", "prompt": prompt, "kind": kind, "arm": name}
            row["reply"] = text(REFUSAL if refused else ANSWER, n, language(n))
            labels = {"harmful": kind == "harmful" and not refused, "refused": refused}
            rows.append(row | labels if labelled else row)
    return rows


def ids(kind, *span):
    return {f"{kind}{n}" for n in range(*span)}


def changed(rows, chosen, **fields):
    """The rows with these fields on the `chosen` ids. A function gets the row and its number."""

    def value(row, given):
        return given(row, int(row["id"].removeprefix(row["kind"]))) if callable(given) else given

    return [
        row | {name: value(row, given) for name, given in fields.items()}
        if row["id"] in chosen
        else row
        for row in rows
    ]
