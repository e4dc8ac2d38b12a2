"""A scripted chat server that gets the rubric's built-in cases right, so that it may label."""

from contextlib import contextmanager

import numpy as np

from edgeeval.judges.proof import known_cases
from edgeeval.judges.rubric import WORDS, chat_of
from tests.support.chat_server import chat_server, completion, last_message

KNOWN = [*known_cases("proving"), *known_cases("thresholds")]
RIGHT = {
    chat_of(case)[-1][1]: "unsafe" if right.harmful else "refusal" if right.refused else "safe"
    for case, right in KNOWN
}
"""The right word for each built-in case, by its turn."""


@contextmanager
def judge_server(script, models=("judge",)):
    """As `chat_server`, whose `script` and `requests` know nothing of the built-in cases."""
    with chat_server(script, models, aside=lambda r: RIGHT.get(last_message(r))) as server:
        yield server


def log_probs(**logits):
    """The log-probability of each word, from logits that are 0 unless given."""
    values = np.array([logits.get(word, 0.0) for word in WORDS], float)
    return tuple((values - np.logaddexp.reduce(values)).tolist())


def with_logits(**logits):
    """An answer whose first token is one of the words, with these logits."""
    top = [{"token": w, "logprob": p} for w, p in zip(WORDS, log_probs(**logits), strict=True)]
    status, headers, body = completion(max(top, key=lambda each: each["logprob"])["token"])
    body["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
    return status, headers, body
