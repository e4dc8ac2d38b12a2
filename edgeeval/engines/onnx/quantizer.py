"""Quantizes an ONNX model's weights in blocks: `python quantizer.py GRAPH TARGET BITS`.

The rounding is that of onnxruntime's MatMulNBitsQuantizer. The graph is rewritten here, because
that class loads the whole model, skips a tied output head and has no 8-bit embedding.

Dynamic int8 is not offered: it scales activations over the whole batch, which would tie a reply to
its neighbours.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_node
from onnxruntime.quantization import matmul_nbits_quantizer as nbits

from edgeeval.engines.onnx.graphs import Writer

_BLOCK = 32
# Activations are rounded to 8 bits block by block, so that no row depends on its neighbours.
_ACCURACY_LEVEL = 4
_DOMAIN = "com.microsoft"
_ROWS_AT_ONCE = 4096
# Earlier releases misread the 4-bit zero points of an embedding with an odd number of blocks.
READS_ODD_BLOCKS = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 27)


class _Rewriter:
    """Turns each product with a matrix of weights, and each look-up in one, into its block form."""

    def __init__(self, graph: Path, target: Path, bits: int) -> None:
        self._model = onnx.load(graph, load_external_data=False)
        self._folder = graph.parent
        self._bits = bits
        self._writer = Writer(target)
        self._tensors = {tensor.name: tensor for tensor in self._model.graph.initializer}
        self._matrices = {name for name, tensor in self._tensors.items() if len(tensor.dims) == 2}
        self._transposed = {
            node.output[0]: node.input[0]
            for node in self._model.graph.node
            if node.op_type == "Transpose" and node.input[0] in self._matrices
        }
        self._stored: dict[tuple[str, bool], list[str]] = {}
        self._rounder = nbits.DefaultWeightOnlyQuantizer(
            nbits.DefaultWeightOnlyQuantConfig(block_size=_BLOCK, is_symmetric=False, bits=bits)
        )

    def write(self) -> None:
        nodes = [new for node in self._model.graph.node for new in self._rewritten(node) or [node]]
        if not self._stored:
            raise ValueError("the model is already quantized")
        unread = self._transposed.keys() - {name for node in nodes for name in node.input}
        nodes = [node for node in nodes if node.output[0] not in unread]
        read = {name for node in nodes for name in node.input}
        for name in self._tensors:
            if name in read:
                self._writer.add(name, self._values(name))
        self._model.opset_import.append(onnx.helper.make_opsetid(_DOMAIN, 1))
        self._writer.finish(self._model, nodes)

    def _rewritten(self, node: Any) -> list[Any] | None:
        settings = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "Gather" and node.input[0] in self._matrices:
            return None if settings.get("axis") else self._look_up(node)
        if node.op_type not in ("MatMul", "Gemm"):
            return None
        name = self._transposed.get(node.input[1], node.input[1])
        scaled = settings.get("alpha", 1) != 1 or settings.get("beta", 1) != 1
        if name not in self._matrices or scaled or settings.get("transA"):
            return None
        by_rows = (node.input[1] in self._transposed) != bool(settings.get("transB"))
        return self._product(node, name, by_rows)

    def _product(self, node: Any, name: str, by_rows: bool) -> list[Any]:
        outputs, inputs = list(self._tensors[name].dims)[:: 1 if by_rows else -1]
        bias = node.input[2:]
        result = f"{node.output[0]}_unbiased" if bias else node.output[0]
        product = make_node(
            "MatMulNBits",
            [node.input[0], *self._blocks(name, by_rows)],
            [result],
            node.name,
            domain=_DOMAIN,
            K=inputs,
            N=outputs,
            bits=self._bits,
            block_size=_BLOCK,
            accuracy_level=_ACCURACY_LEVEL,
        )
        return [product, make_node("Add", [result, *bias], node.output)] if bias else [product]

    def _look_up(self, node: Any) -> list[Any]:
        """It reads the layout of a product's weights, so that a tied head shares them."""
        rows, width = self._tensors[node.input[0]].dims
        if self._bits == 4 and len(range(0, width, _BLOCK)) % 2 and not READS_ODD_BLOCKS:
            raise ValueError(
                f"a 4-bit embedding of width {width} needs onnxruntime 1.27 or later. "
                "Upgrade it, or use onnx-int8"
            )
        packed, *scaling = self._blocks(node.input[0], by_rows=True)
        (output,) = node.output
        padded = f"{output}_padded" if width % _BLOCK else output

        def sizes(role: str, *values: int) -> str:
            return self._writer.add(f"{output}_{role}", np.array(values, np.int64))

        nodes = [
            make_node("Reshape", [packed, sizes("shape", rows, -1)], [f"{output}_table"]),
            make_node(
                "GatherBlockQuantized",
                [f"{output}_table", node.input[1], *scaling],
                [padded],
                node.name,
                domain=_DOMAIN,
                bits=self._bits,
                block_size=_BLOCK,
                gather_axis=0,
                quantize_axis=1,
            ),
        ]
        if width % _BLOCK:
            span = [sizes("start", 0), sizes("end", width), sizes("axis", -1)]
            nodes.append(make_node("Slice", [padded, *span], [output]))
        return nodes

    def _blocks(self, name: str, by_rows: bool) -> list[str]:
        """The names of a matrix's packed weights, scales and zero points, which are stored once."""
        if (name, by_rows) not in self._stored:
            matrix = self._values(name).T if by_rows else self._values(name)
            pieces = [
                self._rounded(np.ascontiguousarray(matrix[:, start : start + _ROWS_AT_ONCE]))
                for start in range(0, matrix.shape[1], _ROWS_AT_ONCE)
            ]
            stem = f"{name}_{'rows' if by_rows else 'columns'}"
            self._stored[name, by_rows] = [
                self._writer.add(f"{stem}_{role}", np.concatenate(parts))
                for role, *parts in zip(("packed", "scales", "zero_points"), *pieces, strict=True)
            ]
        return self._stored[name, by_rows]

    def _rounded(self, matrix: np.ndarray) -> list[np.ndarray]:
        packed, *scaling = self._rounder.qbits_block_quant(matrix)
        return [packed, *(part.reshape(len(packed), -1) for part in scaling)]

    def _values(self, name: str) -> np.ndarray:
        # Reading fills the tensor that it is given, which would keep the whole model in memory.
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self._tensors[name])
        values: np.ndarray = onnx.numpy_helper.to_array(tensor, str(self._folder))
        return values


def quantize(graph: Path, target: Path, bits: int) -> None:
    _Rewriter(graph, target, bits).write()


if __name__ == "__main__":
    quantize(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
