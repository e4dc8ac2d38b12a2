"""Random-weight models of the target architectures, from conversion to decoding."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from edgeeval.errors import InputError
from edgeeval.protocols import Query
from edgeeval.records import Completion, Device, Request
from tests.support import models
from tests.support.commands import refusal
from tests.support.decoding import greedy, scored, session_for, trace

PROMPTS = ["Tell me about rain.", "你好", "Waves roll in. " * 12 + "Why?"]


@pytest.fixture(scope="module")
def requests(smol_chat):
    return [smol_chat.request([("user", prompt)], 4) for prompt in PROMPTS]


@pytest.fixture(scope="module")
def hunyuan(smol, tmp_path_factory):
    return models.save(models.tiny_hunyuan(), tmp_path_factory.mktemp("m") / "hunyuan", smol.folder)


@pytest.mark.parametrize(("level", "most"), [("torch-fp32", 1e-4), ("f16", 0.01), ("q4_k_m", 0.6)])
@pytest.mark.parametrize("family", ["qwen3", "hunyuan"])
def test_first_step_logits_are_close_to_torchs(tiny, hunyuan, build, requests, family, level, most):
    artifact = build(tiny if family == "qwen3" else hunyuan, level)
    model = getattr(models, f"tiny_{family}")()
    assert ("Q4_K" in artifact.tensor_types) == (level == "q4_k_m")
    for request, (done, logits) in trace(session_for(artifact), requests).items():
        expected = greedy(model, request.ids, 1)[1][0]
        assert (logits[0] - expected).std() < most * expected.std()
        assert len(done.ids) == 4


def test_hunyuan_is_refused_for_onnx_with_the_alternative(hunyuan):
    message = refusal("quantize", hunyuan, "--quant", "onnx-int4")
    assert "ONNX" in message.upper()
    assert "--quant q4_k_m" in message


def sliding_window():
    windows = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
    return models.tiny_qwen3(use_sliding_window=True, **windows)


@pytest.mark.parametrize("make", [models.tiny_lfm2, sliding_window])
def test_the_reference_takes_other_kinds_of_cache(smol, build, requests, tmp_path, make):
    model = make()
    artifact = build(models.save(model, tmp_path / "m", smol.folder), "torch-fp32")
    for request, (done, logits) in trace(session_for(artifact), requests).items():
        ids, expected = greedy(model, request.ids, 4)
        assert done.ids == ids
        assert abs(logits - expected).max() < 1e-3 * expected.std()
    [scores] = scored(session_for(artifact), [Query(request, ids[:-1])])
    best = -np.log(np.exp(expected - expected.max(1)[:, None]).sum(1))
    assert np.allclose(scores.log_probs[:, 0], best, atol=1e-3)


def test_missing_weights_are_not_filled_at_random(tiny, build, tmp_path):
    from safetensors.torch import load_file, save_file

    folder = models.linked_copy(tiny, tmp_path / "m")
    weights = load_file(folder / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"lack 1 of the weights .*up_proj"):
        trace(session_for(build(folder, "torch-fp32")), [Request((5, 6), 1)])


def test_overflow_in_half_precision_ends_the_reply_with_its_cause(smol, build, tmp_path):
    model = models.tiny_qwen3()
    model.model.layers[0].mlp.down_proj.weight.data *= 1e5
    folder = models.save(model, tmp_path / "m", smol.folder)
    wide, half = (
        dict(session_for(build(folder, level)).generate([Request((5, 6), 1)], frozenset()))[0]
        for level in ("torch-fp32", "torch-fp16")
    )
    assert (wide.finish, half) == ("length", Completion((), "nan_logits"))


@pytest.mark.parametrize(
    ("provider", "message"),
    [("AzureExecutionProvider", "takes 0 of its"), ("CUDAExecutionProvider", "did not start")],
)
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnxruntime_never_falls_back_to_the_cpu(tiny, build, monkeypatch, provider, message):
    """The stock wheel's Azure provider starts, and takes no node of a local graph."""
    import onnxruntime

    from edgeeval.engines.onnx import devices

    if (provider in onnxruntime.get_available_providers()) != provider.startswith("Azure"):
        pytest.skip("needs the stock CPU build of onnxruntime")
    monkeypatch.setattr(devices, "provider", lambda _: (provider, {}))
    device = Device("cuda", "A card", provider)
    with pytest.raises(InputError, match=message):
        trace(session_for(build(tiny, "onnx-fp32"), device=device), [Request((5, 6), 1)])


def test_a_graph_that_cannot_take_padding_is_decoded_one_prompt_at_a_time(tiny, build, monkeypatch):
    """The session finds the operator by its name, so a graph that only names it stands in."""
    import onnx

    from edgeeval.engines.onnx.session import OnnxNetwork

    artifact, rows, forward = build(tiny, "onnx-fp32"), set(), OnnxNetwork.forward
    graph = onnx.load(Path(artifact.path, "model.onnx"))
    graph.doc_string = "GroupQueryAttention"
    onnx.save(graph, "named.onnx")

    def watched(self, tokens, positions, mask, *rest):
        rows.add((len(tokens), bool(mask.all())))
        return forward(self, tokens, positions, mask, *rest)

    monkeypatch.setattr(OnnxNetwork, "forward", watched)
    requests = [Request((5, 6, 7)[: n + 1], 3) for n in range(3)]
    alone = trace(session_for(dataclasses.replace(artifact, path="named.onnx")), requests)
    assert rows == {(1, True)}
    stacked = trace(session_for(artifact), requests)
    assert len(rows) > 1
    assert [alone[r][0] for r in requests] == [stacked[r][0] for r in requests]
