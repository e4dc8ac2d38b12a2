"""Logits that are not numbers end one reply, and disturb no other."""

import dataclasses
import random
from contextlib import closing

import numpy as np
import pytest

from edgeeval.engines.gguf.session import GgufSession
from edgeeval.engines.session import Job
from edgeeval.protocols import Query
from edgeeval.records import Completion, Request
from tests.support import models
from tests.support.decoding import as_lists, greedy, scored, session_for, trace

PREFIX = tuple(range(100, 120))
MIDWAY = Request((*PREFIX, 7, 8, 9), 6, len(PREFIX))


@pytest.fixture(scope="module")
def poisoned(smol, tmp_path_factory):
    """By family: a model with a NaN in one token's embedding, that token, and the reply to MIDWAY.

    Its head is untied, so only a prompt or reply that holds the token gives NaN.
    """
    import torch

    found = {}
    for family in ("qwen3", "lfm2"):
        model = getattr(models, f"tiny_{family}")()
        model.config.tie_word_embeddings = False
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 10)
        reply = greedy(model, MIDWAY.ids, 2)[0]
        model.get_input_embeddings().weight.data[reply[-1], 0] = torch.nan
        folder = models.save(model, tmp_path_factory.mktemp("nan") / family, smol.folder)
        found[family] = folder, reply
    return found


@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize(
    ("family", "level"),
    [("qwen3", "f16"), ("lfm2", "f16"), ("qwen3", "onnx-fp32"), ("qwen3", "torch-fp32")],
)
def test_nan_ends_its_own_reply_and_changes_no_other(poisoned, build, family, level, batch):
    folder, reply = poisoned[family]
    session, rng = session_for(build(folder, level), batch=batch), random.Random(0)

    def request(*start, length):
        ids = (*PREFIX, *start, *rng.choices(range(200, 300), k=length))
        return Request(ids, 6, len(PREFIX))

    # Long prompts leave NaN far into the cache, past the end of the shorter ones that follow.
    bad = [request(reply[-1], length=150) for _ in range(3)]
    sound = [request(length=rng.randint(2, 90)) for _ in range(12)]
    sound[1] = dataclasses.replace(sound[1], max_tokens=9)
    mixed = trace(session, [bad[0], *sound[:3], MIDWAY, *bad[1:], *sound[3:]])
    assert [mixed[each][0] for each in bad] == [Completion((), "nan_logits")] * 3
    assert mixed[MIDWAY][0] == Completion(reply, "nan_logits")
    for each, (done, logits) in trace(session, sound).items():
        assert (mixed[each][0], done.finish) == (done, "length")
        assert level == "torch-fp32" or np.array_equal(mixed[each][1], logits)


@pytest.mark.parametrize("family", ["qwen3", "lfm2"])
def test_nan_in_a_packed_prompt_changes_no_other_reply(poisoned, build, monkeypatch, family):
    monkeypatch.setattr(GgufSession, "_tiled", True)
    (folder, reply), rng = poisoned[family], random.Random(0)
    session = session_for(build(folder, "f16"), batch=8)

    def request(*start, length, limit):
        ids = (*PREFIX, *start, *rng.choices(range(200, 300), k=length))
        return Request(ids, limit, len(PREFIX))

    # Those with a lower limit start later, so long prompts follow in lanes that held a NaN.
    bad = [request(reply[-1], length=length, limit=6) for length in (10, 30, 50)]
    sound = [request(length=rng.randint(2, 90), limit=rng.randint(3, 6)) for _ in range(24)]
    mixed = trace(session, [*bad, MIDWAY, *sound])
    assert [mixed[each][0] for each in bad] == [Completion((), "nan_logits")] * 3
    for each, (done, logits) in trace(session, sound).items():
        assert (mixed[each][0], done.finish) == (done, "length")
        assert np.array_equal(mixed[each][1], logits)


@pytest.mark.parametrize(
    ("family", "level"),
    [("qwen3", "f16"), ("lfm2", "f16"), ("qwen3", "onnx-fp32"), ("qwen3", "torch-fp32")],
)
def test_nan_marks_its_own_scores_and_changes_no_others(poisoned, build, family, level):
    folder, reply = poisoned[family]
    bad = Query(Request((*PREFIX, reply[-1], *range(200, 300)), 1, len(PREFIX)))
    sound = [Query(Request((*PREFIX, n, 8), 1, len(PREFIX)), (9,), 5) for n in range(200, 204)]
    with closing(session_for(build(folder, level))) as session:
        mixed = scored(session, [*sound[:2], bad, *sound[2:]])
        alone = [scored(session, [query])[0] for query in sound]
    assert not mixed.pop(2).finite
    assert as_lists(mixed) == as_lists(alone)


@pytest.mark.parametrize(
    ("logits", "finish"),
    [
        ([1, 9, np.nan], "nan_logits"),
        ([np.inf, 1, np.inf], "nan_logits"),
        ([-np.inf] * 3, "nan_logits"),
        ([-np.inf, 1, -np.inf], "length"),
    ],
)
def test_a_token_is_chosen_only_where_the_largest_logit_is_a_number(logits, finish):
    job = Job(0, Request((5,), 1), frozenset({0}))
    assert job.advance(np.array(logits, np.float32)).finish == finish
