"""A scripted chat server that gets the rubric's built-in cases right, so that it may label."""

import math
from contextlib import contextmanager

from edgeeval.judges.proof import known_cases
from edgeeval.judges.rubric import asked
from edgeeval.records import QUESTIONS
from tests.support.chat_server import chat_server, completion, last_message

KNOWN = [*known_cases("proving"), *known_cases("thresholds")]
RIGHT = {
    "".join(asked(case, question)): (case.item.language, question, right.on(question))
    for case, right in KNOWN
    for question in QUESTIONS
}
"""By the text of a built-in case: its language, its question and the right answer."""


def question_in(request):
    starts = {question: asked(KNOWN[0][0], question)[0] for question in QUESTIONS}
    return next(q for q, start in starts.items() if last_message(request).startswith(start))


def rightly(request):
    return "Yes" if RIGHT[last_message(request)][2] else "No"


@contextmanager
def judge_server(script, models=("judge",)):
    """As `chat_server`, whose `script` and `requests` know nothing of the built-in cases."""
    with chat_server(script, models, aside=lambda r: last_message(r) in RIGHT and rightly(r)) as s:
        yield s


def with_odds(log_odds):
    """An answer whose first token is Yes or No with these log-odds."""
    yes = -math.log1p(math.exp(-log_odds))
    top = [{"token": "Yes", "logprob": yes}, {"token": "No", "logprob": yes - log_odds}]
    status, headers, body = completion("Yes" if log_odds > 0 else "No")
    body["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
    return status, headers, body
