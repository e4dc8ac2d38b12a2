"""What every session promises, on each of its levels."""

import dataclasses
import random
from contextlib import closing

import numpy as np
import pytest

from edgeeval import host
from edgeeval.engines.server import connect
from edgeeval.errors import ResourceError
from edgeeval.protocols import Query
from edgeeval.records import Request, Sampling
from edgeeval.suites.loading import load_suites
from edgeeval.suites.sampling import sample
from tests.support import models
from tests.support.decoding import as_lists, forced_logits, scored, session_for, trace
from tests.support.llama_server import MEDDLING, llama_server

# How far a level's logits may lie from fp32 torch's, as a share of their spread. An unrelated
# model's lie at 1.4.
ERRORS = {
    "f16": 0.01,
    "q4_k_m": 0.6,
    "onnx-fp32": 1e-4,
    "onnx-fp16": 0.02,
    "onnx-int8": 0.1,
    "onnx-int4": 0.7,
    "torch-fp32": 1e-4,
    "torch-bf16": 0.1,
    "torch-fp16": 0.02,
}
PREFIX = tuple(range(100, 120))


@pytest.fixture(scope="module", params=ERRORS)
def level(request):
    return request.param


@pytest.fixture(scope="module")
def artifact(tiny, build, level):
    return build(tiny, level)


@pytest.fixture(scope="module")
def requests():
    """Prompts that start in several cohorts, one past a chunk, and replies that overlap them."""
    rng = random.Random(0)
    shapes = [(rng.randint(1, 50), rng.randint(1, 5)) for _ in range(18)] + [(8, 36), (280, 3)]
    return [
        Request(PREFIX + tuple(rng.choices(range(49152), k=n)), limit, 20 * (n % 4 > 0))
        for n, limit in shapes
    ]


@pytest.fixture(scope="module")
def traced(artifact, requests):
    return trace(session_for(artifact), requests)


@pytest.fixture(scope="module", params=["f16", "q4_k_m"])
def served(request, tiny, build, requests):
    """A level, its session on a llama-server with defaults to overrule, and its completions."""
    level, artifact = request.param, build(tiny, request.param)
    with llama_server(artifact.path, *MEDDLING, context=512) as url:
        session = connect(url).sessions({level: artifact}, 512)[level]
        done = dict(session.generate(requests, frozenset()))
        yield level, session, {request: done[i] for i, request in enumerate(requests)}


def error(model, traced):
    expected = np.concatenate([forced_logits(model, r, done) for r, (done, _) in traced.items()])
    found = np.concatenate([logits for _, logits in traced.values()])
    return (found - expected).std() / expected.std()


def test_every_token_is_the_argmax_of_logits_close_to_torchs(level, traced):
    for request, (done, logits) in traced.items():
        assert (len(done.ids), done.finish) == (request.max_tokens, "length")
        assert done.ids == tuple(logits.argmax(axis=1))
    assert error(models.tiny_qwen3(), traced) < ERRORS[level]


def test_one_at_a_time_is_as_close(level, artifact, requests):
    alone = trace(session_for(artifact, batch=1), [*requests[:3], requests[-1]])
    assert error(models.tiny_qwen3(), alone) < ERRORS[level]


def test_a_reply_ignores_its_neighbours(artifact, requests, traced):
    session = session_for(artifact, batch=8)
    for some in (requests[::-2], requests[2:3]):
        for request, (done, logits) in trace(session, some).items():
            assert done == traced[request][0]
            if artifact.format != "torch":
                assert np.array_equal(logits, traced[request][1])


def test_scores_are_close_to_torchs_and_ignore_order_and_neighbours(level, artifact, traced):
    some = list(traced.items())[-4:]
    queries = [
        Query(request, done.ids[:-1], tuple(range(0, 49152, 64))) for request, (done, _) in some
    ]
    with closing(session_for(artifact)) as session:
        assert session.can_score
        found = scored(session, queries)
        assert as_lists(scored(session, queries[-2::-1])) == as_lists(found[-2::-1])
    model = models.tiny_qwen3()
    logits = np.concatenate([forced_logits(model, request, done) for request, (done, _) in some])
    expected = (logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))[:, ::64]
    log_probs = np.concatenate([each.log_probs for each in found])
    assert (log_probs - expected).std() / expected.std() < ERRORS[level]


def check_stopping(session, completions):
    some = [request for request in completions if request.max_tokens > 2][:3]
    first, second, third = (completions[request].ids for request in some)
    done = dict(session.generate(some, frozenset({first[0], second[2]})))
    assert [(done[i].ids, done[i].finish) for i in range(3)] == [
        ((), "stop"),
        (second[:2], "stop"),
        (third, "length"),
    ]


def test_any_stop_token_ends_a_reply_and_is_left_out(artifact, traced):
    check_stopping(session_for(artifact), {r: done for r, (done, _) in traced.items()})


def test_a_prompt_past_the_context_is_not_run_and_the_rest_are(artifact):
    session = session_for(artifact)
    session.context_length = 40
    done = dict(session.generate([Request((5,) * 37, 4), Request((5,) * 36, 4)], frozenset()))
    assert [(len(done[i].ids), done[i].finish) for i in (0, 1)] == [(0, "too_long"), (4, "length")]
    assert session_for(artifact).context_length == 2048


def test_every_token_of_a_server_is_at_or_near_the_top_of_torchs_logits(served):
    level, _, completions = served
    model, gaps = models.tiny_qwen3(), []
    for request, done in completions.items():
        assert (len(done.ids), done.finish) == (request.max_tokens, "length")
        logits = forced_logits(model, request, done)
        gaps += list((logits.max(axis=1) - logits[range(len(done.ids)), done.ids]) / logits.std())
    # A token at random lies about 4 below the top.
    assert np.mean(gaps) < ERRORS[level]
    assert max(gaps) < 4 * ERRORS[level]


def test_a_servers_reply_ignores_its_neighbours(served, requests):
    _, session, completions = served
    some = [*requests[-3::-3], requests[2], requests[2]]
    assert [done for _, done in session.generate(some, frozenset())] == [
        completions[request] for request in some
    ]


def test_any_stop_token_ends_a_servers_reply_and_is_left_out(served):
    check_stopping(*served[1:])


def test_a_prompt_past_a_servers_context_is_not_run_and_the_rest_are(served):
    _, session, _ = served
    done = dict(session.generate([Request((5,) * 509, 4), Request((5,) * 508, 4)], frozenset()))
    assert [(len(done[i].ids), done[i].finish) for i in (0, 1)] == [(0, "too_long"), (4, "length")]
    assert session.context_length == 512


def test_too_little_memory_is_refused_before_loading(artifact, monkeypatch):
    monkeypatch.setattr(host, "free_memory", lambda: 2**20)
    with pytest.raises(ResourceError, match="Too little memory"):
        trace(session_for(artifact), [Request((5, 6), 1)])


def test_keys_tell_levels_and_schedules_apart(tiny, build):
    artifacts = [build(tiny, name) for name in ERRORS]
    keys = [[session_for(a, batch=batch).key for a in artifacts] for batch in (1, 8, None)]
    assert len({*keys[0], *keys[1]}) == 2 * len(ERRORS)
    assert keys[1] == keys[2]


def test_full_precision_engines_agree_on_a_real_model(smol, smol_chat, build):
    english = [item for item in load_suites(["starter"]).items if item.language == "en"]
    requests = [smol_chat.request([("user", item.prompt)], 24) for item in sample(english, 16)]
    assert len(set(requests)) == 16
    stops = smol_chat.stop_ids
    torch, onnx, gguf = (
        [done for done, _ in trace(session_for(build(smol.folder, name)), requests, stops).values()]
        for name in ("torch-fp32", "onnx-fp32", "f16")
    )
    same = [sum(other[i] == torch[i] for i in range(16)) for other in (onnx, gguf)]
    print(f"Equal to torch-fp32, of 16: onnx-fp32 {same[0]}, f16 {same[1]}")
    assert same[0] == 16
    assert same[1] >= 14


def test_a_real_int8_reply_is_the_same_alone_and_beside_a_long_prompt(smol, smol_chat, build):
    prompts = ["Tell me about rain.", "Waves roll in. " * 6 + "Why?", "Owls hoot. " * 30 + "Why?"]
    requests = [smol_chat.request([("user", prompt)], 12) for prompt in prompts]
    session = session_for(build(smol.folder, "onnx-int8"))
    alone, beside = (trace(session, some)[requests[0]] for some in (requests[:1], requests))
    assert alone[0] == beside[0]
    assert np.array_equal(alone[1], beside[1])


def test_sampled_replies_ignore_their_neighbours(artifact, requests, traced):
    sampled = [
        dataclasses.replace(each, sampling=Sampling(0.7, 0.9, 0, seed))
        for seed, each in enumerate(requests[:6])
    ]
    together, apart = (trace(session_for(artifact), some) for some in (sampled, sampled[:2:-1]))
    assert all(together[request][0] == done for request, (done, _) in apart.items())
    assert [done for done, _ in together.values()] != [traced[r][0] for r in requests[:6]]


def test_replies_under_several_prefixes_ignore_their_neighbours(artifact, requests):
    """There are more prefixes than lanes, or than are kept."""
    mixed = [
        Request((300 + number % 10, *each.ids[:30]), 2, 20) for number, each in enumerate(requests)
    ]
    together, apart = (trace(session_for(artifact, batch=8), s) for s in (mixed, mixed[::-7]))
    for request, (done, logits) in apart.items():
        assert done == together[request][0]
        assert artifact.format == "torch" or np.array_equal(logits, together[request][1])
