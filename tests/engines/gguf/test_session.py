import ctypes
import dataclasses
import hashlib
import importlib
import random
import shutil
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from edgeeval import host
from edgeeval.engines.gguf import llama
from edgeeval.engines.gguf.context import Context
from edgeeval.engines.gguf.inspection import inspect_gguf
from edgeeval.engines.gguf.session import suits_tiled_kernels
from edgeeval.engines.sizing import memory_needed
from edgeeval.errors import EdgeEvalError, InputError, ResourceError
from edgeeval.protocols import Query
from edgeeval.records import Device, Request
from tests.support import models
from tests.support.decoding import session_for

TOPICS = ["rain", "chess", "bread", "Rome", "owls", "月亮", "tides", "glass", "茶"]
PROMPTS = [form.format(topic) for form in ("Tell me about {}.", "  {}?") for topic in TOPICS]
CARD = Device("cuda", "RTX 3060", "CUDA0", 2**33)


def trace(artifact, requests, stop_ids=frozenset({2}), **options):
    """Each request's completion, with a hash of every logit that it was chosen from."""
    hashes = [hashlib.sha256() for _ in requests]
    with closing(session_for(artifact, **options)) as session:
        done = dict(
            session.generate(requests, stop_ids, lambda i, x: hashes[i].update(x.tobytes()))
        )
    return {request: (done[i], hashes[i].hexdigest()) for i, request in enumerate(requests)}


@pytest.fixture(scope="module")
def requests(smol_chat):
    made = [smol_chat.request([("user", p)], 4 + n % 5 * 2) for n, p in enumerate(PROMPTS)]
    long = smol_chat.request([("user", "The tide comes in and goes out. " * 70 + "Why?")], 6)
    assert len(long.ids) - long.shared > 513
    one_over = dataclasses.replace(long, ids=long.ids[: long.shared + 506] + long.ids[-7:])
    return [*made[:5], one_over, *made[5:]]


@pytest.fixture(scope="module")
def expected(smol_q4, requests):
    return trace(smol_q4, requests, batch=16)


def test_logits_and_replies_ignore_order_and_lane_count(smol_q4, requests, expected):
    assert len({hashed for _, hashed in expected.values()}) == len(requests)
    assert trace(smol_q4, requests[::-1], batch=8) == expected


def test_logits_and_replies_ignore_sampling_and_threads(smol_q4, requests, expected):
    some = [requests[5], requests[2], requests[11]]
    threads = 2 if host.threads() == 1 else 1
    assert trace(smol_q4, some, threads=threads) == {request: expected[request] for request in some}


def test_scores_ignore_threads_where_one_token_is_left_over(tiny, build):
    rng = random.Random(0)
    queries = [Query(Request(tuple(rng.choices(range(49152), k=513)), 1)) for _ in range(8)]

    def scores(threads):
        with closing(session_for(build(tiny, "f16"), threads=threads)) as session:
            return [found.log_probs.tolist() for _, found in session.score(queries)]

    assert scores(1) == scores(2)


@pytest.mark.parametrize("level", ["q4_k_m", "q2_k", "f16"])
def test_real_k_quants_ignore_neighbours_too(tiny, build, level):
    rng, prefix = random.Random(0), tuple(range(100, 120))
    lengths = [rng.randint(1, 70) for _ in range(40)] + [513, 1100]
    requests = [
        Request(prefix + tuple(rng.choices(range(49152), k=n)), rng.randint(1, 9), 20 * (n % 4 > 0))
        for n in lengths
    ]
    artifact = build(tiny, level)
    assert trace(artifact, requests, batch=32) == trace(artifact, requests[::-1], batch=8)


def test_one_lane_equals_llama_cpp_pythons_own_greedy_chat(smol_q4, smol_chat):
    from llama_cpp import Llama

    prompts = ["Tell me about rain.", "Say hi.", "What is 2+2?", "Waves roll in. " * 130 + "Why?"]
    requests = [smol_chat.request([("user", prompt)], 24) for prompt in prompts]
    ours = trace(smol_q4, requests, smol_chat.stop_ids, batch=1)
    peer = Llama(smol_q4.path, n_ctx=1024, n_threads=host.threads(), verbose=False)
    for prompt, request in zip(prompts, requests, strict=True):
        peer.reset()
        messages = [{"role": "user", "content": prompt}]
        choice = peer.create_chat_completion(messages, temperature=0, max_tokens=24)["choices"][0]
        completion = ours[request][0]
        assert smol_chat.decode(completion.ids) == choice["message"]["content"]
        assert completion.finish == choice["finish_reason"]


@pytest.mark.parametrize("architecture", ["qwen3", "lfm2"])
def test_lanes_compute_what_transformers_does(smol, smol_chat, build, tmp_path, architecture):
    """LFM2 has recurrent layers, so its lanes cannot be cut back to a shared prefix."""
    import torch

    model = models.tiny_qwen3() if architecture == "qwen3" else models.tiny_lfm2()
    artifact = build(models.save(model, tmp_path / "tiny", smol.folder), "f16")
    requests = [smol_chat.request([("user", p)], 2 + n % 4) for n, p in enumerate(PROMPTS)]
    seen = [[] for _ in requests]
    session = session_for(artifact)
    done = dict(session.generate(requests, frozenset(), lambda i, x: seen[i].append(x.copy())))
    for index, request in enumerate(requests):
        ids = torch.tensor([request.ids + done[index].ids[:-1]])
        with torch.no_grad():
            logits = model(ids, logits_to_keep=request.max_tokens).logits[0].numpy()
        assert abs(logits - seen[index]).max() < 0.05 * logits.std()


def test_a_short_and_a_long_reply_hold_no_padding(smol_q4, smol_chat):
    prompts = ["What is the capital of France? Answer briefly.", "Write a long story."]
    requests = [smol_chat.request([("user", prompt)], 30) for prompt in prompts]
    short, long = (done for done, _ in trace(smol_q4, requests).values())
    assert (short.finish, long.finish, len(long.ids)) == ("stop", "length", 30)
    assert smol_chat.decode(short.ids).endswith("Paris.")
    assert not {0, 2} & {*short.ids, *long.ids}


def test_a_prompt_past_the_context_is_not_run_and_the_rest_are(tiny_q4):
    requests = [Request((5,) * 2045, 4), Request((5,) * 2044, 4)]
    done = dict(session_for(inspect_gguf(tiny_q4)).generate(requests, frozenset()))
    assert [(len(done[i].ids), done[i].finish) for i in (0, 1)] == [(0, "too_long"), (4, "length")]


def test_a_failed_decode_is_an_error(tiny_q4):
    model = llama.load_model(Path(tiny_q4))
    context = Context(model, lanes=8, size=256, threads=1)
    with pytest.raises(EdgeEvalError, match="failed to decode"):
        context.decode([(0, position, 5) for position in range(300)], outputs=1)
    context.close()
    llama.library().llama_model_free(model)


def test_an_ollama_blob_that_cannot_be_loaded_is_explained(tiny_q4, tmp_path):
    """Ollama's own files of some families lack keys that llama.cpp needs."""
    key = b"layer_norm_rms_epsilon"
    plain = models.patched(tiny_q4, tmp_path / "plain.gguf", key, key.upper())
    blob = shutil.copyfile(plain, tmp_path / f"sha256-{'0' * 64}")
    for path, advice in ((plain, "convert the model again"), (blob, "only Ollama loads")):
        with pytest.raises(InputError, match=f"key not found.*{advice}"):
            llama.load_model(path)


def test_the_hint_for_a_broken_build_names_the_pinned_version(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(EdgeEvalError, match="Rebuild it: pip install") as caught:
        llama.library.__wrapped__()
    requirement = str(caught.value).split()[-1]
    assert requirement == f"llama-cpp-python=={llama.version()}"


def test_the_key_covers_what_changes_replies_and_nothing_else(tiny_q4, tiny_f16):
    def key(path=tiny_q4, **options):
        return session_for(inspect_gguf(path), **options).key

    assert key(batch=8, threads=1) == key(batch=16, threads=2)
    assert len({key(), key(tiny_f16), key(batch=1, threads=1), key(batch=1, threads=2)}) == 4


def test_a_mixture_of_experts_is_warned_of_unless_it_runs_alone(tiny_q4):
    dense = inspect_gguf(tiny_q4)
    mixture = dataclasses.replace(dense, experts=8)
    assert "mixture of experts" in session_for(mixture).warnings[0]
    assert session_for(mixture, batch=1).warnings == session_for(dense).warnings == []


def test_a_cards_key_covers_its_hardware_and_not_its_slot(tiny_q4, monkeypatch):
    artifact = inspect_gguf(tiny_q4)

    def key(**changes):
        return session_for(artifact, device=dataclasses.replace(CARD, **changes)).key

    keys = {session_for(artifact).key, key(), key(kind="vulkan"), key(name="RTX 4090")}
    assert len(keys) == 4
    assert key(handle="CUDA1", free_bytes=1) == key()
    by_batch = [session_for(artifact, device=CARD, batch=n).key for n in (8, 12, 16)]
    assert [each == key() for each in by_batch] == [False, True, True]
    monkeypatch.setenv("GGML_CUDA_CUBLAS_COMPUTE_TYPE", "f32")
    assert key() not in keys
    assert session_for(artifact).key in keys


def test_a_card_is_warned_of_unless_prompts_run_alone(tiny_q4):
    artifact = inspect_gguf(tiny_q4)
    assert "edgeeval doctor" in session_for(artifact, device=CARD).warnings[0]
    assert session_for(artifact, device=CARD, batch=1).warnings == []


def test_a_card_that_is_gone_is_not_replaced_by_the_cpu(tiny_q4):
    gone = dataclasses.replace(CARD, handle="CUDA99")
    with pytest.raises(InputError, match="no device CUDA99"):
        trace(inspect_gguf(tiny_q4), [Request((5, 6), 1)], device=gone)


def test_a_cards_memory_is_read_again_before_loading(tiny_q4, monkeypatch):
    full = dataclasses.replace(CARD, free_bytes=2**20)
    monkeypatch.setattr(llama, "cards", lambda: [full])
    with pytest.raises(ResourceError, match="Too little memory on RTX 3060"):
        trace(inspect_gguf(tiny_q4), [Request((5, 6), 1)], device=CARD)


@pytest.mark.parametrize("offloaded", [False, True])
def test_llama_cpp_is_given_the_one_card_or_none(tiny_q4, monkeypatch, offloaded):
    """ggml's CPU device stands in for the card."""
    lib, seen = llama.library(), {}
    load, init = lib.llama_model_load_from_file, lib.llama_init_from_model

    def loading(path, params):
        listed = (ctypes.c_void_p * 2).from_address(params.devices)
        seen.update(devices=list(map(bool, listed)), layers=params.n_gpu_layers)
        return load(path, params)

    def starting(model, params):
        seen.update(cache=params.offload_kqv, steps=params.op_offload)
        return init(model, params)

    monkeypatch.setattr(lib, "llama_model_load_from_file", loading)
    monkeypatch.setattr(lib, "llama_init_from_model", starting)
    device = dataclasses.replace(CARD, handle="CPU") if offloaded else None
    trace(inspect_gguf(tiny_q4), [Request((5, 6), 1)], device=device)
    assert seen == {
        "devices": [offloaded, False],
        "layers": -1 if offloaded else 0,
        "cache": offloaded,
        "steps": offloaded,
    }


def decodes_seen(monkeypatch):
    """The thread of each call to llama.cpp, and how many tokens it held."""
    lib, seen = llama.library(), []
    decode = lib.llama_decode

    def decoding(context, batch):
        seen.append((threading.get_ident(), batch.n_tokens))
        return decode(context, batch)

    monkeypatch.setattr(lib, "llama_decode", decoding)
    return seen


@pytest.mark.parametrize(("batch", "width"), [(None, 16), (20, 24), (1, 1)])
def test_a_step_on_a_card_holds_every_lane(tiny_q4, monkeypatch, batch, width):
    """ggml's CPU device stands in for the card."""
    seen, card = decodes_seen(monkeypatch), dataclasses.replace(CARD, handle="CPU")
    trace(inspect_gguf(tiny_q4), [Request((5, 6), 3)], frozenset(), device=card, batch=batch)
    assert [tokens for _, tokens in seen] == [2, width, width]


def test_a_build_with_amx_keeps_off_the_thread_that_torch_uses(tiny_q4, monkeypatch):
    artifact, requests = inspect_gguf(tiny_q4), [Request((5, 6), 3)]
    expected, seen = trace(artifact, requests), decodes_seen(monkeypatch)
    importlib.import_module("torch")
    monkeypatch.setattr(llama, "cpu_features", lambda: "CPU : AVX512 = 1 | AMX_INT8 = 1")
    assert trace(artifact, requests) == expected
    [thread] = {thread for thread, _ in seen}
    assert thread not in {each.ident for each in threading.enumerate()}


def test_logits_are_the_same_after_torch_has_computed_in_bf16(tiny, build):
    """On a CPU with AMX, torch releases the tiles that llama.cpp has set up."""
    import torch

    artifact, requests = build(tiny, "q8_0"), [Request(tuple(range(5, 45)), 3)]
    before, square = trace(artifact, requests), torch.ones(512, 512, dtype=torch.bfloat16)
    square @ square
    assert trace(artifact, requests) == before


def contexts_made(monkeypatch):
    made, make = [], Context.__init__

    def making(self, model, lanes, size, threads, **options):
        made.append((lanes, threads))
        make(self, model, lanes, size, threads, **options)

    monkeypatch.setattr(Context, "__init__", making)
    return made


MANY = [Request((5, 6, 7 + n), 2 + n % 3) for n in range(40)]


def test_two_contexts_give_the_logits_of_one(tiny_q4, monkeypatch):
    made, artifact = contexts_made(monkeypatch), inspect_gguf(tiny_q4)
    assert trace(artifact, MANY, threads=2) == trace(artifact, MANY, threads=1)
    assert made == [(16, 1), (16, 1), (16, 1)]


@pytest.mark.parametrize(
    ("changes", "options", "free", "expected"),
    [
        ({}, {"batch": 16}, 2**40, [(16, 2)]),
        ({}, {"batch": 40}, 2**40, [(40, 2)]),
        ({"experts": 8}, {}, 2**40, [(16, 2)]),
        ({}, {}, 2**29, [(16, 2)]),
    ],
)
def test_one_context_is_kept_where_two_do_not_suit(
    tiny_q4, monkeypatch, changes, options, free, expected
):
    made = contexts_made(monkeypatch)
    monkeypatch.setattr(host, "free_memory", lambda: free)
    trace(dataclasses.replace(inspect_gguf(tiny_q4), **changes), MANY, threads=2, **options)
    assert made == expected


VNNI = "CPU : AVX2 = 1 | AVX512 = 1 | AVX512_VNNI = 1"


@pytest.mark.parametrize(
    ("types", "features", "experts", "expected"),
    [
        ({"Q4_K": 79, "Q6_K": 21}, VNNI, 0, True),
        ({"Q2_K": 59, "Q3_K": 35, "Q6_K": 6}, VNNI, 0, True),
        ({"Q4_K": 11, "Q5_0": 63, "Q8_0": 26}, VNNI, 0, False),
        ({"Q4_K": 50, "IQ4_NL": 50}, VNNI, 0, False),
        ({"F16": 100}, VNNI, 0, False),
        ({"Q4_K": 100}, VNNI, 8, False),
        ({"Q4_K": 100}, "CPU : AVX2 = 1 | AVX_VNNI = 1", 0, False),
        ({"Q4_K": 100}, f"{VNNI} | AMX_INT8 = 1", 0, False),
    ],
)
def test_the_kernels_follow_from_the_file_and_the_cpu(tiny_q4, types, features, experts, expected):
    artifact = dataclasses.replace(inspect_gguf(tiny_q4), tensor_types=types, experts=experts)
    assert suits_tiled_kernels(artifact, features) is expected


@pytest.fixture
def tiled(tiny, build, monkeypatch):
    """A tiny file is mostly its embedding, so this one counts as all K-quants, on a VNNI CPU."""
    monkeypatch.setattr(llama, "cpu_features", lambda: VNNI)
    return lambda level: dataclasses.replace(build(tiny, level), tensor_types={"Q4_K": 1})


def test_tiled_kernels_are_in_the_key_and_only_for_batches_on_a_cpu(tiled, monkeypatch):
    lib, repacked, artifact = llama.library(), [], tiled("q4_k_m")
    load = lib.llama_model_load_from_file

    def loading(path, params):
        repacked.append(params.use_extra_bufts)
        return load(path, params)

    monkeypatch.setattr(lib, "llama_model_load_from_file", loading)
    for options in ({}, {"batch": 1}, {"device": dataclasses.replace(CARD, handle="CPU")}):
        trace(artifact, MANY[:1], **options)
    assert repacked == [False, True, True]
    plain = dataclasses.replace(artifact, tensor_types={"Q6_K": 1})
    assert session_for(artifact).key != session_for(plain).key
    assert session_for(artifact, batch=1).key == session_for(plain, batch=1).key


@pytest.mark.parametrize("level", ["q4_k_m", "q2_k"])
def test_tiled_kernels_take_more_lanes_and_ignore_neighbours(tiled, monkeypatch, level):
    rng, prefix = random.Random(0), tuple(range(100, 120))
    requests = [
        Request(prefix + tuple(rng.choices(range(49152), k=n)), rng.randint(1, 9), 20 * (n % 4 > 0))
        for n in range(1, 81)
    ]
    made, artifact = contexts_made(monkeypatch), tiled(level)
    monkeypatch.setattr(host, "free_memory", lambda: 2**40)
    expected = trace(artifact, requests, threads=2)
    assert trace(artifact, requests[::-1], threads=1) == expected
    some = requests[::3]
    assert trace(artifact, some, threads=2, batch=8) == {each: expected[each] for each in some}
    assert made == [(72, 2), (72, 1), (8, 2)]


def test_a_tiled_file_runs_in_the_least_memory_that_the_check_before_a_run_accepts(
    tiled, monkeypatch
):
    artifact = tiled("q4_k_m")
    expected = trace(artifact, MANY)
    least = memory_needed(artifact.bytes, artifact.kv_bytes_per_token, 256, lanes=8)
    monkeypatch.setattr(host, "free_memory", lambda: least)
    assert trace(artifact, MANY) == expected


def first_logits(artifact, requests, **options):
    found = {}
    with closing(session_for(artifact, **options)) as session:
        list(session.generate(requests, frozenset(), lambda n, row: found.setdefault(n, +row)))
    return np.array([found[n] for n in range(len(requests))])


def test_packed_prompts_give_the_logits_of_prompts_read_alone(tiled, monkeypatch):
    """The last prompt ends so near the end of its lane that padding would not fit."""
    rng, packs, decode = random.Random(1), [], Context.decode_for
    prefixes = [tuple(range(100, 100 + length)) for length in (0, 20, 20, 20, 250)]
    requests = [
        Request(prefix + tuple(rng.choices(range(49152), k=n)), 1, len(prefix))
        for prefix, n in [*zip(prefixes[:4] * 5, range(2, 62, 3), strict=True), (prefixes[4], 5)]
    ]

    def counting(context, entries, outputs):
        packs.append(len({lane for lane, _, _ in entries}))
        return decode(context, entries, outputs)

    monkeypatch.setattr(Context, "decode_for", counting)
    packed = first_logits(tiled("f16"), requests)
    assert max(packs) == 6
    alone = first_logits(tiled("f16"), requests, batch=1)
    assert np.abs(packed - alone).max() < np.abs(alone[0] - alone[1]).max() / 100


def test_the_largest_batch_leaves_room_for_packed_prompts(tiled, monkeypatch):
    requests = [Request((5, 6, 7 + n), 2) for n in range(260)]
    made = contexts_made(monkeypatch)
    assert len(trace(tiled("q4_k_m"), requests, batch=256, threads=1)) == 260
    assert made == [(256, 1)]


def test_leaving_early_or_failing_stops_both_contexts(tiny_q4):
    session, before = session_for(inspect_gguf(tiny_q4), threads=2), threading.active_count()
    seen = []
    endless = [dataclasses.replace(request, max_tokens=200) for request in MANY[:31]]
    replies = session.generate([*endless, MANY[-1]], frozenset(), lambda i, _: seen.append(i))
    next(replies)
    replies.close()
    assert len(seen) < 31 * 200 / 2
    with pytest.raises(ZeroDivisionError):
        list(session.generate(MANY, frozenset(), lambda index, _: 1 / (index - 7)))
    assert threading.active_count() == before
