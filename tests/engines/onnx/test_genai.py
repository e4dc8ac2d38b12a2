"""Exports in onnxruntime-genai's layout. One is its real builder's, and the others written here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import edgeeval
from edgeeval.engines import inspect
from edgeeval.errors import InputError
from edgeeval.records import Request
from tests.support.commands import cli_json, write_suite
from tests.support.decoding import session_for, trace

TOKENS, HEADS, HEAD_SIZE, WIDTH = 50, 2, 16, 24
SHAPES = {
    "embedding": (TOKENS, WIDTH),
    "q": (WIDTH, HEADS * HEAD_SIZE),
    "k": (WIDTH, HEAD_SIZE),
    "v": (WIDTH, HEAD_SIZE),
    "head": (HEADS * HEAD_SIZE, TOKENS),
}
RNG = np.random.default_rng(0)
WEIGHTS = {name: RNG.normal(0, 0.5, shape).astype(np.float32) for name, shape in SHAPES.items()}


def expected_logits(ids):
    q, k, v = (WEIGHTS["embedding"][list(ids)] @ WEIGHTS[name] for name in "qkv")
    scores = np.exp(q[-1].reshape(HEADS, HEAD_SIZE) @ k.T / HEAD_SIZE**0.5)
    return (scores / scores.sum(axis=1, keepdims=True) @ v).ravel() @ WEIGHTS["head"]


@pytest.fixture
def export(tmp_path):
    """One GroupQueryAttention with a symbolic head size, no position_ids and no config.json."""
    node, value = helper.make_node, helper.make_tensor_value_info
    real, whole = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
    past, present = ([f"{n}.0.key", f"{n}.0.value"] for n in ("past_key_values", "present"))
    nodes = [
        node("Gather", ["embedding", "input_ids"], ["x"]),
        *(node("MatMul", ["x", name], [f"x{name}"]) for name in "qkv"),
        node("ReduceSum", ["attention_mask"], ["sum"], keepdims=0),
        node("Cast", ["sum"], ["total"], to=onnx.TensorProto.INT32),
        node("Sub", ["total", "one"], ["last"]),
        node(
            "GroupQueryAttention",
            ["xq", "xk", "xv", *past, "last", "total"],
            ["attended", *present],
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=1,
        ),
        node("MatMul", ["attended", "head"], ["logits"]),
    ]
    inputs = [
        value("input_ids", whole, ["batch_size", "sequence_length"]),
        value("attention_mask", whole, ["batch_size", "total_sequence_length"]),
        *(value(name, real, ["batch_size", 1, "past_length", "kv_cache_dim"]) for name in past),
    ]
    outputs = [value(name, real, None) for name in ("logits", *present)]
    arrays = {**WEIGHTS, "one": np.ones(1, np.int32)}
    stored = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, "genai", inputs, outputs, stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    onnx.save(
        model, tmp_path / "model.onnx", save_as_external_data=True, location="model.onnx.data"
    )
    decoder = {
        "head_size": HEAD_SIZE,
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_hidden_layers": 1,
        "num_key_value_heads": 1,
    }
    config = {"model": {"context_length": 64, "vocab_size": TOKENS, "decoder": decoder}}
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    return tmp_path


def test_a_genai_export_is_measured_and_decoded(export):
    artifact = inspect(export)
    assert (artifact.context_length, artifact.kv_bytes_per_token) == (64, 2 * HEAD_SIZE * 4)
    assert artifact.bits_per_weight == 32
    requests = [Request((3, 4, 5, 6, 7)[:length], 4) for length in (1, 2, 5)]
    for request, (done, logits) in trace(session_for(artifact), requests).items():
        expected = [expected_logits(request.ids + done.ids[:step]) for step in range(4)]
        assert np.allclose(logits, expected, atol=1e-3)


def test_a_genai_config_without_sizes_is_refused(export):
    (export / "genai_config.json").write_text('{"model": {"type": "llama"}}')
    with pytest.raises(InputError, match=r"genai_config\.json: does not give the model's sizes"):
        inspect(export)


def test_an_export_of_the_real_builder_runs_as_a_candidate(smol, tmp_path):
    libraries = Path(sys.prefix, "transformers-5")
    if not (libraries / "onnxruntime_genai").is_dir():
        pytest.skip("`make test` installs onnxruntime-genai's builder")
    options = ["-i", smol.folder, "-o", "genai", "-p", "int4", "-e", "cpu", "-c", tmp_path / "work"]
    built = subprocess.run(
        [sys.executable, "-m", "onnxruntime_genai.models.builder", *options],
        env={**os.environ, "PYTHONPATH": str(libraries), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert built.returncode == 0, built.stderr
    suite = write_suite(Path("s.jsonl"), ["What is the capital of France?", "Name a colour."])
    same = {"model": smol.folder, "candidate": "genai", "suite": suite, "judge": "builtin"}
    words = [word for name, value in same.items() for word in (f"--{name}", value)]
    summary = cli_json("run", *words, "--max-tokens", 10)
    baseline, candidate = summary["arms"]
    assert (baseline["name"], candidate["name"]) == ("onnx-fp32", "genai")
    assert "INT4" in candidate["tensor_types"]
    assert 0 < summary["comparisons"][0]["drift"]["kl"] < 1
    run = edgeeval.run(**same, max_tokens=10, no_latency=True)
    assert ["Paris" in row.reply for row in run.rows] == [True, False] * 2
