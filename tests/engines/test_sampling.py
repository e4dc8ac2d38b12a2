import numpy as np
import pytest

from edgeeval.engines.sampling import draw, for_reply
from edgeeval.records import Sampling
from edgeeval.remote.chat import ChatApi
from edgeeval.remote.client import Client
from tests.support.chat_server import chat_server, error

LOGITS = np.array([1.0, 3.0, -np.inf, 2.5, 0.0, 2.0, -1.0, 1.5], np.float32)
CHAT = [("user", "Hi")]
DRAWS = 6000


def transformers_chances(sampling):
    import torch
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    scores = TemperatureLogitsWarper(sampling.temperature)(None, torch.tensor(LOGITS)[None])
    scores = TopKLogitsWarper(sampling.top_k or len(LOGITS))(None, scores)
    return TopPLogitsWarper(sampling.top_p)(None, scores).softmax(-1)[0].numpy()


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(1.0),
        Sampling(0.7),
        Sampling(2.0, top_k=3),
        Sampling(1.5, 0.7),
        Sampling(1.0, 0.8, 4),
    ],
)
def test_token_frequencies_match_the_softmax(sampling):
    seeded = [for_reply(sampling, CHAT, sample) for sample in range(DRAWS // 20)]
    tokens = [draw(LOGITS, each, position) for each in seeded for position in range(20)]
    counts, chances = np.bincount(tokens, minlength=len(LOGITS)), transformers_chances(sampling)
    assert (abs(counts - DRAWS * chances) <= 4 * np.sqrt(DRAWS * chances * (1 - chances))).all()


def test_arms_with_close_logits_seldom_part():
    rng, sampling = np.random.default_rng(0), Sampling(1.0, 0.95)
    logits = rng.normal(0, 2, 500).astype(np.float32)
    # An engine may pad its vocabulary.
    close = np.append(logits + rng.normal(0, 0.05, 500), [-30.0] * 12).astype(np.float32)
    own, other = ([draw(each, sampling, n) for n in range(500)] for each in (logits, close))
    assert len(set(own)) > 50
    assert np.mean(np.not_equal(own, other)) < 0.06


def test_the_numbers_follow_the_seed_the_chat_and_the_sample_alone():
    def seed(chat=CHAT, sample=1, **changes):
        return for_reply(Sampling(**{"temperature": 1.0, **changes}), chat, sample).seed

    assert seed() == seed(temperature=0.5, top_k=3)
    assert len({seed(), seed(seed=1), seed(sample=2), seed([("user", "Ho")])}) == 4


def test_numpys_numbers_are_those_that_stored_runs_were_sampled_with():
    flat = np.zeros(1000, np.float32)
    assert [draw(flat, for_reply(Sampling(1.0), CHAT, 1), n) for n in range(4)] == [
        501,
        277,
        133,
        284,
    ]


@pytest.mark.parametrize(("top_k", "is_answered"), [(0, True), (40, False)])
def test_a_server_that_rejects_top_k_is_asked_without_it_only_if_none_was_set(top_k, is_answered):
    def script(request):
        return error(400, "Unknown field top_k") if "top_k" in request else "Hello."

    with chat_server(script) as server:
        api = ChatApi(Client(server.url), "judge", lambda found: bool(found.text), set())
        found = api.complete(CHAT, 8, sampling=Sampling(0.7, 0.9, top_k, 5))
    assert bool(found.text) == is_answered
    assert {"temperature": 0.7, "top_p": 0.9, "seed": 5}.items() <= server.requests[-1].items()
