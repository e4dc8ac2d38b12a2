"""Exports a model to ONNX and checks it: `python exporter.py MODEL TARGET DTYPE TRUST`.

optimum supplies the model's inputs, outputs and the patches that make it traceable. The weights
stay out of the trace, because optimum's own command holds several copies of them in memory.
"""

from __future__ import annotations

import gc
import inspect
import io
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from edgeeval.engines.onnx import GRAPH
from edgeeval.engines.onnx.engine import recipe_for
from edgeeval.engines.onnx.graphs import Writer
from edgeeval.engines.onnx.session import OnnxNetwork

# A trace keeps only the branches that its example took, so the check feeds other shapes: an empty
# past, several tokens on top of a past, single tokens, and rows that begin with padding.
_LENGTHS = (20, 16, 11)
_CUTS = (0, 7, 18, 19, 20)
# Of the typical token's error, relative to the spread of its logits. Rounding stays far below,
# and a wrong mask or position goes far above.
_TOLERANCE = {"float32": 1e-3, "float16": 5e-2}


def export(source: Path, target: Path, dtype: str, trusted: bool) -> None:
    model = _load(source, dtype, trusted)
    prompts = random_prompts(model.get_input_embeddings().num_embeddings)
    expected = [model(torch.tensor([ids])).logits[0].float().numpy() for ids in prompts]
    if not all(np.isfinite(logits).all() for logits in expected):
        raise ValueError(f"the model's own logits are not finite in {dtype}")
    _write(_trace(model), model.state_dict(), target)
    del model
    gc.collect()
    require_parity(target / GRAPH, prompts, expected, dtype)


def _load(source: Path, dtype: str, trusted: bool) -> Any:
    model, loading = AutoModelForCausalLM.from_pretrained(
        source,
        dtype=getattr(torch, dtype),
        trust_remote_code=trusted,
        output_loading_info=True,
        generation_config=GenerationConfig(),
    )
    # Transformers would fill them with random numbers.
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(f"the checkpoint lacks {len(missing)} weights, such as {missing[0]}")
    return model.eval().requires_grad_(False)


def _trace(model: Any) -> Any:
    """The model's graph, with the weights among its inputs."""
    precision = "fp16" if model.dtype == torch.float16 else "fp32"
    recipe = recipe_for(model.config.model_type)(
        model.config, float_dtype=precision, use_past_in_inputs=True
    )
    past = recipe.generate_dummy_inputs(batch_size=2, sequence_length=5)["past_key_values"]
    # Some new tokens after a padded past: the case for which no model takes a short cut.
    mask = torch.ones(2, past[0][0].shape[2] + 3, dtype=torch.int64)
    mask[0, 0] = 0
    example = {
        "input_ids": torch.arange(6).reshape(2, 3),
        "attention_mask": mask,
        "position_ids": mask.cumsum(1)[:, -3:] - 1,
        "past_key_values": past,
    }
    # optimum gives some models, such as Gemma, no position ids. Padded batches need them.
    axes = {"position_ids": recipe.inputs["input_ids"], **recipe.inputs}
    graph = io.BytesIO()
    order = inspect.signature(model.forward).parameters
    # Left to its default, it would become an input of the graph.
    fixed = {"logits_to_keep": 0} if "logits_to_keep" in order else {}
    with recipe.patch_model_for_export(model, model_kwargs=fixed):
        torch.onnx.export(
            model,
            (example,),
            graph,
            input_names=[name for key in order for name in axes if name.split(".")[0] == key],
            output_names=list(recipe.outputs),
            dynamic_axes={**axes, **recipe.outputs},
            opset_version=recipe.DEFAULT_ONNX_OPSET,
            export_params=False,
            do_constant_folding=False,
            dynamo=False,
        )
    traced = onnx.load_from_string(graph.getvalue())
    _declare_outputs(traced.graph, recipe.outputs, model.get_output_embeddings().out_features)
    return traced


def _declare_outputs(graph: Any, axes: dict[str, dict[int, str]], vocabulary: int) -> None:
    """The tracer loses track of sizes that are in fact fixed."""
    inputs = {value.name: value.type.tensor_type.shape.dim for value in graph.input}
    for output in graph.output:
        past = inputs.get(output.name.replace("present", "past_key_values"))
        fixed = [size.dim_value for size in past] if past else [0, 0, vocabulary]
        shape = [axes[output.name].get(axis, size) for axis, size in enumerate(fixed)]
        kind = output.type.tensor_type.elem_type
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shape))


def _write(model: Any, weights: dict[str, Any], target: Path) -> None:
    """Store the weights that the graph reads, transposed where it would only transpose them."""
    graph, writer = model.graph, Writer(target)
    # The tracer merges weights that happen to be equal, which would hide them from the quantizer.
    traced = [n for n in graph.node if n.op_type != "Identity" or n.output[0] not in weights]
    readers = Counter(name for node in traced for name in node.input)
    nodes = []
    for node in traced:
        name = node.input[0] if node.op_type == "Transpose" else ""
        if name in weights and readers[name] == 1 and weights[name].ndim == 2:
            writer.add(node.output[0], weights[name].T.contiguous().numpy())
            del readers[name]
        else:
            nodes.append(node)
    for name in readers:
        if name in weights:
            writer.add(name, weights[name].numpy())
    for value in [value for value in graph.input if value.name in weights]:
        graph.input.remove(value)
    writer.finish(model, nodes)


def random_prompts(vocabulary: int) -> list[list[int]]:
    random = np.random.default_rng(0)
    return [random.integers(vocabulary, size=length).tolist() for length in _LENGTHS]


def require_parity(
    graph: Path, prompts: list[list[int]], expected: list[np.ndarray], dtype: str
) -> None:
    """Fail unless the graph gives each prompt the logits that the model gave it alone."""
    options = onnxruntime.SessionOptions()
    # Packing would copy every weight, for the sake of four calls.
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    for wanted, found in zip(expected, batch_logits(session, prompts), strict=True):
        errors = (found - wanted).std(axis=1) / np.maximum(wanted.std(axis=1), 1e-6)
        if not (error := errors.mean()) <= _TOLERANCE[dtype]:
            raise ValueError(
                f"the graph's logits differ from the model's by {error:.1%}, so optimum traces "
                "this model wrongly. Use a GGUF level instead, such as --quant q4_k_m"
            )


def batch_logits(session: Any, prompts: list[list[int]]) -> list[np.ndarray]:
    """Each prompt's logits, from one left-padded batch that is fed in pieces."""
    ids = np.array([[0] * (_CUTS[-1] - len(row)) + row for row in prompts], np.int64)
    mask = np.array([[0] * (_CUTS[-1] - len(row)) + [1] * len(row) for row in prompts], np.int64)
    positions = np.maximum(mask.cumsum(axis=1) - 1, 0)
    network, cache, pieces = OnnxNetwork(session), None, []
    for start, end in pairwise(_CUTS):
        inputs = ids[:, start:end], positions[:, start:end], mask[:, :end]
        piece, cache = network.forward(*inputs, cache, keep=end - start)
        pieces.append(piece)
    rows = np.concatenate(pieces, axis=1)
    return [row[-len(prompt) :] for row, prompt in zip(rows, prompts, strict=True)]


if __name__ == "__main__":
    export(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4] == "trusted")
