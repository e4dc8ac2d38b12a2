"""Chooses a type for each tensor, so that a budget of bits per weight buys the least drift."""

from __future__ import annotations

import ctypes
import heapq
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from edgeeval.engines.gguf import llama
from edgeeval.engines.gguf.inspection import metadata_value, open_gguf, tensors_of
from edgeeval.engines.torch.fisher import Floats, Sample
from edgeeval.errors import InputError
from edgeeval.records import Level

# The types that every llama.cpp backend runs at a good speed, each with the level that a file is
# labelled as where most of its weights have that type.
TYPES = {
    **{"Q2_K": "Q2_K", "Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M", "Q6_K": "Q6_K"},
    **{name: name for name in ("IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0")},
}
_WIDEST, _WIDEST_BITS = "Q8_0", 8.5
_NAME = re.compile(r"mix-(\d{1,2}(?:\.\d{1,2})?)")
EMBEDDING, HEAD = "token_embd.weight", "output.weight"
_LEAST_MEASURED = 0.9

Costs = dict[str, dict[str, float]]
"""By tensor and type, the drift that the tensor adds."""


def find_level(name: str) -> Level | None:
    """The level that a name such as mix-4.5 stands for."""
    if not (match := _NAME.fullmatch(name)):
        return None
    bits = float(match[1])
    name, most = f"mix-{bits:g}", min(bits, _WIDEST_BITS) + 0.1
    return Level(name, "gguf", (0, bits), most, "mix", takes_imatrix=True, budget=bits)


@dataclass(frozen=True)
class _Tensor:
    """`sizes` has its bytes at each type that its shape allows, and `stored` those that it has."""

    weights: int
    columns: int
    stored: int
    sizes: dict[str, int]


class Shapes:
    """The tensors of a GGUF at full precision."""

    def __init__(self, original: Path) -> None:
        reader = open_gguf(original)
        self._architecture = metadata_value(reader, "general.architecture")
        self._layers = metadata_value(reader, f"{self._architecture}.block_count")
        self.tensors: dict[str, _Tensor] = {}
        for each in tensors_of(original):
            weights, columns = int(each.n_elements), int(each.shape[0])
            # The converter leaves in F32 what llama.cpp must not quantize.
            kept = len(each.shape) < 2 or each.tensor_type == gguf.GGMLQuantizationType.F32
            sizes = {} if kept else _sizes(weights, columns)
            self.tensors[each.name] = _Tensor(weights, columns, int(each.n_bytes), sizes)
        self.weights = sum(each.weights for each in self.tensors.values())
        self.bytes = sum(each.stored for each in self.tensors.values())

    def least_bits(self, measured: Iterable[str] | None = None) -> float:
        """The smallest budget that can be met, to two decimals."""
        free = set(self.tensors if measured is None else measured)
        least = sum(
            min(each.sizes.values(), default=each.stored) if name in free else each.stored
            for name, each in self.tensors.items()
        )
        return math.ceil(800 * least / self.weights) / 100

    def require_reachable(self, level: Level, measured: Iterable[str] | None = None) -> None:
        if level.budget is not None and level.budget < (least := self.least_bits(measured)):
            raise InputError(
                f"{level.name} cannot be met: the least that this model's shapes allow is "
                f"{least:g} bits per weight. Use --quant mix-{least:g} or more."
            )

    def costs(self, samples: Iterable[Sample], importance: Mapping[str, Floats]) -> Costs:
        """Quantize each Sample at each type. A tied head adds to the embedding's cost."""
        found: Costs = {}
        names, head = self.names(), HEAD if HEAD in self.tensors else EMBEDDING
        for sample in samples:
            name = head if sample.is_head else f"{names.get_name(sample.name)}.weight"
            if (tensor := self.tensors.get(name)) and tensor.columns == sample.rows.shape[1]:
                for kind in tensor.sizes:
                    error = rounded(sample.rows, kind, importance.get(name)) - sample.rows
                    cost = float(sample.row_weights @ np.square(error) @ sample.column_weights)
                    found.setdefault(name, {})[kind] = found.get(name, {}).get(kind, 0.0) + cost
        if sum(self.tensors[name].weights for name in found) < _LEAST_MEASURED * self.weights:
            raise InputError(
                f"No mix can be made of this {self._architecture} model: most of its weights are "
                "not in plain linear layers. Use a stock level with --imatrix auto."
            )
        # Sums in another order, as with other threads, then seldom change a choice.
        return {name: {k: float(f"{c:.3g}") for k, c in own.items()} for name, own in found.items()}

    def names(self) -> gguf.TensorNameMap:
        """The name of each tensor, by that of its module in Transformers."""
        known = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}
        architecture = known.get(self._architecture, gguf.MODEL_ARCH.LLAMA)
        return gguf.get_tensor_name_map(architecture, self._layers)

    def recipe(self, level: Level, costs: Costs) -> dict[str, str]:
        """Start from the smallest types, and keep taking the step that buys the most a byte.

        A matrix that was not measured gets the widest type.
        """
        self.require_reachable(level, costs)
        sizes = {name: self.tensors[name].sizes for name in costs}
        chosen = {n: min(own, key=lambda k: (sizes[n][k], own[k])) for n, own in costs.items()}
        room = int((level.budget or 0) * self.weights / 8) - sum(
            each.sizes[chosen[name]] if name in costs else each.stored
            for name, each in self.tensors.items()
        )

        def steps(name: str) -> list[tuple[float, str, str, str]]:
            now, own = chosen[name], costs[name]
            return [
                ((own[kind] - own[now]) / (size - sizes[name][now]), name, now, kind)
                for kind, size in sizes[name].items()
                if size > sizes[name][now] and own[kind] < own[now]
            ]

        queue = sorted(step for name in costs for step in steps(name))
        while queue:
            _, name, old, new = heapq.heappop(queue)
            if chosen[name] == old and (extra := sizes[name][new] - sizes[name][old]) <= room:
                chosen[name], room = new, room - extra
                for step in steps(name):
                    heapq.heappush(queue, step)
        return {name: chosen.get(name, _WIDEST) for name, t in self.tensors.items() if t.sizes}

    def label(self, recipe: Mapping[str, str]) -> str:
        """The stock level that an app shows for the file."""
        weights = dict.fromkeys(TYPES, 0)
        for name, kind in recipe.items():
            weights[kind] += self.tensors[name].weights
        return TYPES[max(weights, key=weights.__getitem__)]


def _sizes(weights: int, columns: int) -> dict[str, int]:
    blocks = {kind: gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]] for kind in TYPES}
    return {
        kind: weights // count * size
        for kind, (count, size) in blocks.items()
        if not columns % count
    }


def rounded(rows: Floats, kind: str, importance: Floats | None) -> Floats:
    """The rows as llama.cpp's own quantizer leaves them."""
    return unpacked(packed(rows, kind, importance), kind)


def packed(rows: Floats, kind: str, importance: Floats | None) -> NDArray[np.uint8]:
    """Each row's bytes in that type."""
    rows, form = np.ascontiguousarray(rows, np.float32), gguf.GGMLQuantizationType[kind]
    blocks = np.empty(gguf.quant_shape_to_byte_shape(rows.shape, form), np.uint8)
    source, target, weights = (
        ctypes.c_void_p(None if each is None else each.ctypes.data)
        for each in (rows, blocks, importance)
    )
    counts = map(ctypes.c_int64, (0, *rows.shape))
    llama.ggml_function("ggml_quantize_chunk", ctypes.c_size_t)(
        int(form), source, target, *counts, weights
    )
    return blocks


def unpacked(rows: NDArray[Any], kind: str) -> Floats:
    # The library takes 16 rows at a time, which is slow where they are short.
    found: Floats = gguf.dequantize(rows.reshape(1, -1), gguf.GGMLQuantizationType[kind])
    return found.reshape(len(rows), -1)
