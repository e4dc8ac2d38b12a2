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
from edgeeval.errors import InputError, ResourceError
from edgeeval.records import Request
from tests.support import models
from tests.support.decoding import session_for

# The mean error of a log-probability. Those of neighbouring positions differ by about 2.
ERRORS = {"f16": 0.02, "onnx-fp32": 1e-4, "torch-fp32": 1e-4}
# Enough for llama.cpp's two contexts, which decode in threads of their own.
REQUESTS = [Request((5, 6, 7 + n), 1 + n % 3) for n in range(32)]
FEW = REQUESTS[:3]
NO_STOP = frozenset()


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
    assert (replies(session, []), session.score((5,), ())) == ({}, [])
    session.close()
    assert events == []


def test_the_weights_load_once_until_close_and_again_after_it(session, events):
    def work():
        return replies(session), session.score((5, 6), (7, 8))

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
    # llama.cpp's model is an address, which no reference count keeps alive.
    model = session._loaded[0]
    gone = (lambda: None) if isinstance(model, int) else weakref.ref(model)
    del model
    session.close()
    assert (events, gone(), threading.active_count()) == (["loaded", "freed"], None, before)
    assert list(unfinished) == []
    assert len(replies(session)) == len(FEW)


def test_calls_leave_no_generator_context_thread_or_open_file_behind(session):
    def left_after_calls():
        session.score((5,), (6,))
        replies(session)
        next(session.generate(FEW, NO_STOP))
        gc.collect()
        kept = sum(type(each) in (GeneratorType, Context) for each in gc.get_objects())
        return kept, threading.active_count(), psutil.Process().num_fds()

    assert left_after_calls() == left_after_calls()


# Calls hold 256 tokens on ONNX and torch. On llama.cpp they hold 512 of a prompt, or 64 scored.
@pytest.mark.parametrize(("prompt", "scored"), [(1, 1), (250, 70), (256, 2), (257, 1), (515, 3)])
def test_scores_are_the_log_probabilities_of_transformers(session, level, prompt, scored):
    ids = random.Random(prompt).choices(range(49152), k=prompt + scored)
    with torch.no_grad():
        logits = models.tiny_qwen3()(torch.tensor([ids[:-1]]), logits_to_keep=scored).logits[0]
    expected = logits.log_softmax(dim=1)[range(scored), ids[prompt:]].numpy()
    found = session.score(ids[:prompt], ids[prompt:])
    assert len(found) == scored
    assert np.abs(found - expected).mean() < ERRORS[level]
    assert np.abs(found - expected).max() < 4 * ERRORS[level]


def test_a_greedy_reply_scores_highest_and_scoring_changes_no_later_reply(session):
    request, tops = Request((5, 6, 7), 6), []
    before = replies(session, [request, *FEW])
    ids = before[0].ids
    best = session.score(request.ids, ids, lambda _, logits: tops.append(int(logits.argmax())))
    assert tuple(tops) == ids
    assert session.score(request.ids, (*ids[:-1], ids[-1] ^ 1))[-1] < best[-1] < 0
    assert replies(session, [request, *FEW]) == before


def test_what_does_not_fit_is_not_scored(session, events, monkeypatch):
    session.context_length = 8
    for prompt, tokens in (((), (5,)), ((5,) * 6, (5,) * 3)):
        with pytest.raises(InputError, match=r"Cannot score \d tokens .* a context of 8"):
            session.score(prompt, tokens)
    with monkeypatch.context() as patch, pytest.raises(ResourceError, match="Too little memory"):
        patch.setattr(host, "free_memory", lambda: 2**20)
        session.score((5,), (6,))
    assert events == []
    assert len(session.score((5,) * 6, (5,) * 2)) == 2


def test_a_memory_limit_holds_like_the_free_memory(artifact):
    with pytest.raises(ResourceError, match="Too little memory"):
        replies(session_for(artifact, memory_limit=2**20))
