"""Pairs a GGUF's tensors with the modules of the Transformers model, and changes them in place."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from edgeeval import host
from edgeeval.engines.base import import_package
from edgeeval.engines.gguf import mix
from edgeeval.engines.gguf.inspection import open_gguf
from edgeeval.engines.torch.fisher import Floats
from edgeeval.engines.torch.student import Student
from edgeeval.errors import InputError

# The rows of a matrix that are widened at a time.
_BLOCK = 1024
# The share by which each input's own variance is raised. It keeps the rounding from relying on
# correlations that only these chats have.
_DAMPING = 0.1


@dataclass(frozen=True)
class Pair:
    """A tensor, and the modules that use it. `rows` is the tensor's row for each of theirs."""

    tensor: str
    modules: list[str]
    rows: NDArray[np.intp]
    is_norm: bool

    @property
    def is_layer_matrix(self) -> bool:
        return not self.is_norm and self.tensor not in (mix.EMBEDDING, mix.HEAD)


def pairs_of(student: Student, original: Path) -> list[Pair]:
    """Found by the GGUF's own tensor names, and confirmed by the values at full precision."""
    tensors = {tensor.name: tensor for tensor in open_gguf(original).tensors}
    names, weights = mix.Shapes(original).names(), student.weights()
    head = student.name_of(student.model.get_output_embeddings())
    found: dict[str, Pair] = {}
    for module, weight in weights.items():
        name = f"{names.get_name(module.replace('language_model.', ''))}.weight"
        if module == head:
            name = mix.HEAD if mix.HEAD in tensors else mix.EMBEDDING
        if name not in tensors:
            continue
        stored = tensors[name].data
        if stored.ndim == weight.ndim == 1 and "norm" in name:
            rows = _norm_rows(stored, weight.float().cpu().numpy())
        elif stored.ndim == weight.ndim == 2 and stored.shape[1] == weight.shape[1]:
            rows = _matrix_rows(stored, weight)
        else:
            continue
        if rows is not None:
            found.setdefault(name, Pair(name, [], rows, stored.ndim == 1)).modules.append(module)
    # The converter leaves in F32 what is never quantized.
    quantized = (name for name, tensor in tensors.items() if tensor.data.dtype != np.float32)
    if unpaired := [name for name in quantized if name not in found]:
        raise InputError(
            f"This model cannot be tuned: {unpaired[0]} of its GGUF is no plain matrix of its "
            "Transformers code. Use the level without -tuned, with --imatrix auto."
        )
    return list(found.values())


def _norm_rows(stored: Floats, own: Floats) -> NDArray[np.intp] | None:
    """Gemma's code adds 1 to its norm vectors, and its GGUF holds the sums."""
    if stored.shape == own.shape and any(np.allclose(stored, own + added) for added in (0, 1)):
        return np.arange(len(own))
    return None


def _matrix_rows(stored: NDArray[Any], weight: Any) -> NDArray[np.intp] | None:
    """The converter reorders Llama's q and k rows, and may cut a vocabulary's unused end."""
    torch = import_package("torch")
    own = weight[: len(stored)].to(getattr(torch, stored.dtype.name)).cpu().numpy()
    if len(own) < len(stored):
        return None
    # As integers, which compare many times faster than f16.
    own, stored = own.view(np.uint16), stored.view(np.uint16)
    if np.array_equal(own, stored):
        return np.arange(len(own))
    places = {row.tobytes(): number for number, row in enumerate(stored)}
    rows = np.array([places.get(row.tobytes(), -1) for row in own])
    return rows if rows.min() >= 0 else None


class Weights:
    """The tensors of a quantized GGUF, which with the mode `r+` can be changed."""

    def __init__(self, path: Path, mode: str = "r") -> None:
        self._reader = type(open_gguf(path))(path, mode)
        self._tensors = {tensor.name: tensor for tensor in self._reader.tensors}

    def close(self) -> None:
        self._reader.data.flush()
        del self._reader, self._tensors

    def rows(self, pair: Pair) -> Iterator[Floats]:
        """A matrix as llama.cpp reads it, in its module's order, some rows at a time."""
        tensor = self._tensors[pair.tensor]
        for start in range(0, len(pair.rows), _BLOCK):
            yield mix.unpacked(tensor.data[pair.rows[start : start + _BLOCK]], self._type(pair))

    def scale(self, norm: Pair, multipliers: Floats) -> None:
        """Multiply each output of a norm, through its vector and any bias."""
        for name in (norm.tensor, norm.tensor.removesuffix("weight") + "bias"):
            if name in self._tensors:
                self._tensors[name].data[:] *= multipliers

    def round_again(self, pairs: list[Pair], original: Weights, moments: Any) -> None:
        """Quantize matrices block by block, each block making up for the errors of those before.

        This is LDLQ (Chee et al., 2023), with llama.cpp's own quantizer for each column of blocks.
        `moments` is `x.T @ x` of the input that the matrices share, and is used up.
        """
        torch = import_package("torch")
        diagonal = moments.diagonal()
        diagonal += _DAMPING * diagonal + 1e-4 * diagonal.median() + 1e-12
        # Factored from the last column back, moments = upper @ upper.T.
        lower, failed = torch.linalg.cholesky_ex(moments.cpu().flip(0, 1))
        # Inputs that overflowed say nothing of the errors, so the first rounding stays.
        if failed or not lower.isfinite().all():
            return
        upper = lower.flip(0, 1)
        del lower
        for pair in pairs:
            tensor, kind = self._tensors[pair.tensor], self._type(pair)
            width, size = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
            # A matrix whose shape allows no blocks is left in floating point.
            if width == 1:
                continue
            # Each column holds its weights until it is quantized, and its errors from then on.
            stored = original._tensors[pair.tensor]
            errors = torch.from_numpy(gguf.dequantize(stored.data, stored.tensor_type).copy())
            for block, start in enumerate(range(0, errors.shape[1], width)):
                columns = slice(start, start + width)
                own, pull = upper[columns, columns], errors[:, :start] @ upper[:start, columns]
                shift = torch.linalg.solve_triangular(own, pull, upper=True, left=False)
                importance = own.square().sum(1)
                importance /= importance.mean()
                packed = _packed((errors[:, columns] + shift).numpy(), kind, importance.numpy())
                tensor.data[:, block * size : (block + 1) * size] = packed
                errors[:, columns] -= torch.from_numpy(mix.unpacked(packed, kind))

    def _type(self, pair: Pair) -> str:
        return str(self._tensors[pair.tensor].tensor_type.name)


def _packed(rows: Floats, kind: str, importance: Floats) -> NDArray[np.uint8]:
    with ThreadPoolExecutor(threads := host.threads()) as pool:
        parts = np.array_split(rows, min(threads, len(rows)))
        return np.concatenate([*pool.map(lambda part: mix.packed(part, kind, importance), parts)])
