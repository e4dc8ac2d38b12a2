"""When a Session holds its weights, and what it scores, on each engine."""

import gc
import random
import threading
import weakref
from contextlib import closing, contextmanager
from types import GeneratorType

import numpy as np
import psutil
import pytest
import torch

from edgeeval import host
from edgeeval.engines.gguf.context import Context
from edgeeval.errors import ResourceError
from edgeeval.protocols import Query
from edgeeval.records import Request
from tests.support import models
from tests.support.decoding import scored, session_for

# The mean error of a log-probability. Those of neighbouring positions differ by about 2.
ERRORS = {"f16": 0.02, "onnx-fp32": 1e-4, "torch-fp32": 1e-4}
# Enough for llama.cpp's two contexts, which decode in threads of their own.
REQUESTS = [Request((5, 6, 7 + n), 1 + n % 3) for n in range(32)]
FEW = REQUESTS[:3]
NO_STOP = frozenset()
QUERIES = [Query(request, (8,)) for request in FEW]


@pytest.fixture(scope="module", params=ERRORS)
def level(request):
    return request.param


@pytest.fixture(scope="module")
def artifact(tiny, build, level):
    return build(tiny, level)


@pytest.fixture
def session(artifact):
    with closing(session_for(artifact, threads=2)) as opened:
        yield opened


@pytest.fixture
def events(session, monkeypatch):
    """Each time that the Session's real weights are loaded or freed."""
    seen, load = [], session._load

    @contextmanager
    def watched():
        with load() as model:
            seen.append("loaded")
            yield model
        seen.append("freed")

    monkeypatch.setattr(session, "_load", watched)
    return seen


def replies(session, requests=FEW):
    return dict(session.generate(requests, NO_STOP))


def test_nothing_loads_until_it_is_used(session, events):
    assert session.key and session.engine and session.settings and session.warnings == []
    assert replies(session, [Request((5,) * 2048, 1)])[0].finish == "too_long"
    assert (replies(session, []), scored(session, [])) == ({}, [])
    assert scored(session, [Query(Request((5,) * 2048, 1), (6,))]) == [None]
    session.close()
    assert events == []


def test_the_weights_load_once_until_close_and_again_after_it(session, events):
    def work():
        return replies(session), [each.log_probs.tolist() for each in scored(session, QUERIES)]

    first = work()
    assert (work(), events) == (first, ["loaded"])
    session.close()
    session.close()
    assert events == ["loaded", "freed"]
    assert (work(), events) == (first, ["loaded", "freed", "loaded"])


def test_close_ends_an_unfinished_call_and_frees_the_weights(session, events):
    before = threading.active_count()
    # The long prompt has a pass of its own, which must not start on weights that are gone.
    unfinished = session.generate([*REQUESTS, Request((5,) * 1100, 1)], NO_STOP)
    next(unfinished)
    unscored = session.score(QUERIES)
    next(unscored)
    # llama.cpp's model is an address, which no reference count keeps alive.
    model = session._loaded[0]
    gone = (lambda: None) if isinstance(model, int) else weakref.ref(model)
    del model
    session.close()
    assert (events, gone(), threading.active_count()) == (["loaded", "freed"], None, before)
    assert list(unfinished) == list(unscored) == []
    assert len(replies(session)) == len(FEW)


def test_calls_leave_no_generator_context_thread_or_open_file_behind(session):
    def left_after_calls():
        scored(session, QUERIES)
        next(session.score(QUERIES))
        replies(session)
        next(session.generate(FEW, NO_STOP))
        gc.collect()
        kept = sum(type(each) in (GeneratorType, Context) for each in gc.get_objects())
        return kept, threading.active_count(), psutil.Process().num_fds()

    assert left_after_calls() == left_after_calls()


# Calls hold 256 tokens on ONNX and torch. On llama.cpp they hold 512, of which 64 are scored.
@pytest.mark.parametrize(
    ("prompt", "shared", "count"),
    [(1, 1, 1), (250, 0, 70), (256, 1, 2), (257, 0, 1), (511, 0, 3), (515, 513, 3)],
)
def test_scores_are_the_log_probabilities_of_transformers(session, level, prompt, shared, count):
    ids = tuple(random.Random(prompt).choices(range(49152), k=prompt + count))
    with torch.no_grad():
        logits = models.tiny_qwen3()(torch.tensor([ids[:-1]]), logits_to_keep=count).logits[0]
    expected = logits.log_softmax(dim=1)[range(count), ids[prompt:]].numpy()
    query = Query(Request(ids[:prompt], 1, shared), ids[prompt:-1], np.c_[list(ids[prompt:])])
    [found] = scored(session, [query])
    assert found.log_probs.shape == (count, 1)
    assert np.abs(found.log_probs[:, 0] - expected).mean() < ERRORS[level]
    assert np.abs(found.log_probs[:, 0] - expected).max() < 4 * ERRORS[level]


def test_a_greedy_reply_scores_highest_and_scoring_changes_no_later_reply(session):
    request = Request((5, 6, 7), 6)
    before = replies(session, [request, *FEW])
    [found] = scored(session, [Query(request, before[0].ids[:-1])])
    assert tuple(found.top) == tuple(found.ids[:, 0]) == before[0].ids
    assert replies(session, [request, *FEW]) == before


def test_a_shared_prefix_is_evaluated_once(session, monkeypatch):
    scored(session, QUERIES[:1])
    counts, model = [], session._loaded[0]
    owner, name = (Context, "decode") if isinstance(model, int) else (type(model), "forward")
    real = getattr(owner, name)

    def counted(self, tokens, *rest, **options):
        counts.append(len(tokens) if owner is Context else tokens.size)
        return real(self, tokens, *rest, **options)

    monkeypatch.setattr(owner, name, counted)
    scored(session, [Query(Request((n % 2,) * 50 + (n, 7), 1, 50), (8,)) for n in range(6)])
    assert sum(counts) == 2 * 50 + 6 * 3


def test_what_does_not_fit_is_not_scored(session, events, monkeypatch):
    session.context_length = 8
    with monkeypatch.context() as patch, pytest.raises(ResourceError, match="Too little memory"):
        patch.setattr(host, "free_memory", lambda: 2**20)
        scored(session, QUERIES)
    assert events == []
    over, full = scored(session, [Query(Request((5,) * 6, 99), (5,) * n) for n in (3, 2)])
    assert (over, len(full.top)) == (None, 3)


def test_a_memory_limit_holds_like_the_free_memory(artifact):
    with pytest.raises(ResourceError, match="Too little memory"):
        replies(session_for(artifact, memory_limit=2**20))
