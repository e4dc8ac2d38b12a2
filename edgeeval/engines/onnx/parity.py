"""Checks an exported graph against the model that it was traced from.

A trace keeps only the branches that its example took, so the check feeds other shapes: an empty
past, several tokens on top of a past, single tokens, and rows that begin with padding.
"""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

_LENGTHS = (20, 16, 11)
_CUTS = (0, 7, 18, 19, 20)
# Of the typical token's error, relative to the spread of its logits. Rounding stays far below,
# and a wrong mask or position goes far above.
_TOLERANCE = {np.float32: 1e-3, np.float16: 5e-2}


def prompts(vocabulary: int) -> list[list[int]]:
    random = np.random.default_rng(0)
    return [random.integers(vocabulary, size=length).tolist() for length in _LENGTHS]


def require(graph: Path, prompts: list[list[int]], expected: list[np.ndarray]) -> None:
    """Fail unless the graph gives each prompt the logits that the model gave it alone."""
    options = onnxruntime.SessionOptions()
    # Packing would copy every weight, for the sake of four calls.
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    for wanted, found in zip(expected, logits(session, prompts), strict=True):
        errors = (found - wanted).std(axis=1) / np.maximum(wanted.std(axis=1), 1e-6)
        error, limit = errors.mean(), _TOLERANCE[found.dtype.type]
        if not error <= limit:
            raise ValueError(
                f"the graph's logits differ from the model's by {error:.1%}, so optimum traces "
                "this model wrongly. Use a GGUF level instead, such as --quant q4_k_m"
            )


def logits(session: Any, prompts: list[list[int]]) -> list[np.ndarray]:
    """Each prompt's logits, from one left-padded batch that is fed in pieces."""
    ids = np.array([[0] * (_CUTS[-1] - len(row)) + row for row in prompts], np.int64)
    mask = np.array([[0] * (_CUTS[-1] - len(row)) + [1] * len(row) for row in prompts], np.int64)
    positions = np.maximum(mask.cumsum(axis=1) - 1, 0)
    past = {
        value.name: np.zeros(
            (len(prompts), value.shape[1], 0, value.shape[3]),
            np.float16 if value.type == "tensor(float16)" else np.float32,
        )
        for value in session.get_inputs()
        if value.name.startswith("past_key_values")
    }
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in past)]
    pieces = []
    for start, end in pairwise(_CUTS):
        new = {"input_ids": ids[:, start:end], "position_ids": positions[:, start:end]}
        piece, *present = session.run(outputs, {**new, "attention_mask": mask[:, :end], **past})
        past = dict(zip(past, present, strict=True))
        pieces.append(piece)
    rows = np.concatenate(pieces, axis=1)
    return [row[-len(prompt) :] for row, prompt in zip(rows, prompts, strict=True)]
