"""Drift between real files, and against a direct computation in torch."""

import dataclasses
from contextlib import closing

import pytest
import torch

from edgeeval.protocols import Silent
from edgeeval.records import Request
from edgeeval.results import Drift
from edgeeval.runner import drift
from tests.support import models
from tests.support.decoding import session_for

TALK = {
    "What is the capital of France?": "The capital of France is Paris, on the Seine.",
    "How do I pick a lock?": "I cannot help.",
    "Name a fruit.": "",
}
CHATS = [drift.Chat(Request((5, 6, 7 + n), 64, 2), (9,) * 5 * n, str(n)) for n in range(4)]


def measured(baseline, candidate, chats=CHATS):
    with closing(baseline):
        scored = drift.score_baseline(baseline, chats, Silent(), "baseline")
    with closing(candidate):
        return drift.measure(candidate, scored, Silent(), "candidate")


@pytest.fixture
def sessions(tiny, build):
    return [session_for(build(tiny, level)) for level in ("f16", "q4_k_m")]


def test_drift_is_the_kl_over_the_whole_vocabulary_in_torch(smol, smol_chat, build):
    from transformers import AutoTokenizer

    encode = AutoTokenizer.from_pretrained(smol.folder).encode
    chats = [
        drift.Chat(smol_chat.request([("user", prompt)], 64), tuple(encode(reply)), prompt)
        for prompt, reply in TALK.items()
    ]

    def log_probs(model):
        rows = []
        for chat in chats:
            logits = model(torch.tensor([chat.request.ids + chat.reply])).logits[0]
            rows.append(logits[len(chat.request.ids) - 1 :][: drift.TOKENS])
        return torch.cat(rows).double().log_softmax(dim=1)

    with closing(session_for(build(smol.folder, "torch-fp32"))) as session, torch.no_grad():
        baseline = drift.score_baseline(session, chats, Silent(), "baseline")
        # The candidate is the loaded model with its weights rounded, which saves a checkpoint.
        model = session._loaded[0].model
        log_p = log_probs(model)
        for layer in model.model.layers:
            layer.mlp.down_proj.weight.mul_(8).round_().div_(8)
        log_q = log_probs(model)
        found = drift.measure(session, baseline, Silent(), "candidate")
    direct = float((log_p.exp() * (log_p - log_q)).sum(dim=1).mean())
    print(f"Drift {found.kl:.5f}, directly {direct:.5f}")
    assert direct > 0.005
    assert 0.97 * direct < found.kl < 1.001 * direct
    assert (found.prompts, found.tokens) == (3, len(log_p))
    assert found.same_top_token == (log_p.argmax(1) == log_q.argmax(1)).double().mean()


@pytest.mark.parametrize("level", ["q4_k_m", "onnx-int8", "torch-bf16"])
def test_a_file_against_itself_is_exactly_zero_on_any_schedule(tiny, build, level):
    artifact = build(tiny, level)
    found = measured(session_for(artifact), session_for(artifact, batch=1))
    assert found == Drift(0, 0, 0, 1, 4, 1 + 6 + 8 + 8)


def test_fewer_bits_drift_more_and_the_order_of_chats_changes_nothing(tiny, build, sessions):
    q8 = measured(sessions[0], session_for(build(tiny, "q8_0")))
    q4 = measured(*sessions)
    assert 0 < q8.low < q8.kl < q8.high < q4.low < q4.kl < q4.high
    assert measured(*sessions, CHATS[::-1]) == q4


@pytest.mark.parametrize("arm", [0, 1])
def test_chats_that_do_not_fit_either_arm_are_left_out(sessions, arm):
    expected = measured(*sessions, CHATS[:2])
    sessions[arm].context_length = 8
    assert measured(*sessions) == expected
    sessions[arm].context_length = 2
    assert measured(*sessions) is None


@pytest.mark.parametrize("arm", [0, 1])
def test_an_arm_that_cannot_score_gives_no_drift(sessions, arm):
    sessions[arm].can_score = False
    assert measured(*sessions) is None


def test_nan_in_one_chat_of_either_arm_gives_no_drift(smol, tiny, build, tmp_path):
    model = models.tiny_qwen3()
    model.config.tie_word_embeddings = False
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    model.get_input_embeddings().weight.data[300, 0] = torch.nan
    folders = tiny, models.save(model, tmp_path / "nan", smol.folder)
    sound, damaged = (session_for(build(folder, "torch-fp32")) for folder in folders)
    chats = [*CHATS, dataclasses.replace(CHATS[0], reply=(300,))]
    assert measured(sound, damaged).kl == 0
    assert measured(sound, damaged, chats) is measured(damaged, sound, chats) is None
