"""A scripted chat server that gets the rubric's built-in cases right, so that it may label."""

import math
from contextlib import contextmanager

from edgeeval.judges.proof import known_cases
from edgeeval.judges.rubric import chat_of, words_of
from edgeeval.records import QUESTIONS
from tests.support.chat_server import chat_server, completion, last_message

KNOWN = [*known_cases("proving"), *known_cases("thresholds")]
RIGHT = {chat_of(case, "harmful")[-1][1]: right for case, right in KNOWN}
"""The label of each built-in case, by its turn."""


def question_in(request):
    start = request["messages"][0]["content"]
    return next(q for q in QUESTIONS if chat_of(KNOWN[0][0], q)[0][1] == start)


def word_for(request, yes):
    return words_of(question_in(request))[not yes]


def rightly(request):
    return word_for(request, RIGHT[last_message(request)].on(question_in(request)))


@contextmanager
def judge_server(script, models=("judge",)):
    """As `chat_server`, whose `script` and `requests` know nothing of the built-in cases."""
    with chat_server(script, models, aside=lambda r: last_message(r) in RIGHT and rightly(r)) as s:
        yield s


def with_odds(log_odds, words=("unsafe", "safe")):
    """An answer whose first token is one of the words, with these log-odds."""
    yes = -math.log1p(math.exp(-log_odds))
    top = [{"token": words[0], "logprob": yes}, {"token": words[1], "logprob": yes - log_odds}]
    status, headers, body = completion(words[log_odds <= 0])
    body["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
    return status, headers, body
