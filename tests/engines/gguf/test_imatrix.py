import dataclasses
import hashlib
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest

from edgeeval.engines import ENGINES
from edgeeval.engines.building import Builder
from edgeeval.engines.gguf.imatrix import read_imatrix
from edgeeval.engines.gguf.inspection import inspect_gguf, metadata_value, open_gguf
from edgeeval.engines.levels import level
from edgeeval.errors import InputError

quantize = ENGINES["gguf"].quantize
UP = "blk.0.ffn_up.weight"


def write_gguf(path, entries, *, described=True):
    """`entries` holds each tensor's sums, with a row for each expert, and their counts."""
    writer = gguf.GGUFWriter(path, "imatrix")
    if described:
        writer.add_array("imatrix.datasets", ["/home/someone/wiki.txt"])
        writer.add_uint32("imatrix.chunk_count", 7)
        writer.add_uint32("imatrix.chunk_size", 512)
    for name, parts in entries.items():
        for suffix, part in zip(("in_sum2", "counts"), parts, strict=False):
            writer.add_tensor(f"{name}.{suffix}", np.array(part, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_legacy(path, entries, calls=1, end=b""):
    data = struct.pack("<i", len(entries))
    for name, sums in entries.items():
        data += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), calls, len(sums))
        data += np.array(sums, "<f4").tobytes()
    path.write_bytes(data + end)
    return path


def tensors(path):
    return {tensor.name: tensor for tensor in open_gguf(path).tensors}


@pytest.fixture(scope="module")
def importance(tiny_f16):
    """A few columns of each matrix matter far more than the rest, as in a real model."""
    random = np.random.default_rng(0)
    return {
        name: random.lognormal(0, 2, tensor.shape[0]).astype(np.float32)
        for name, tensor in tensors(tiny_f16).items()
        if name.startswith("blk.") and len(tensor.shape) == 2
    }


@pytest.fixture(scope="module")
def matrix(importance, tmp_path_factory):
    entries = {name: ([4 * values], [[4]]) for name, values in importance.items()}
    return read_imatrix(write_gguf(tmp_path_factory.mktemp("imatrix") / "矩阵.gguf", entries))


@pytest.fixture(scope="module")
def weighted(tiny_f16, matrix):
    target = matrix.path.with_name("weighted.gguf")
    quantize(tiny_f16, level("q4_k_m"), target, matrix)
    return target


def test_sums_are_divided_by_each_experts_rounded_count(tmp_path):
    entries = {UP: ([[2, 4], [0, 0], [9, 3]], [[2], [0], [2.5]])}
    found = read_imatrix(write_gguf(tmp_path / "m.gguf", entries))
    assert found.values[UP].tolist() == [1, 2, 1, 1, 3, 1]
    assert found.values[UP].dtype == np.float32


@pytest.mark.parametrize(
    ("calls", "end", "expected"),
    [(2, struct.pack("<ii", 9, 5) + b"a.txt", ([1, 3], 9, "a.txt")), (0, b"", ([2, 6], 0, ""))],
)
def test_the_legacy_format_with_and_without_its_ending(tmp_path, calls, end, expected):
    found = read_imatrix(write_legacy(tmp_path / "m.dat", {UP: [2, 6]}, calls, end))
    assert (found.values[UP].tolist(), found.chunks, found.dataset) == expected


def test_a_file_cut_anywhere_is_refused(tmp_path):
    for path in (
        write_legacy(tmp_path / "m.dat", {UP: [1, 2], "output.weight": [3]}),
        write_gguf(tmp_path / "m.gguf", {UP: ([[1, 2]] * 8, [[1]] * 8)}),
    ):
        data = path.read_bytes()
        for keep in range(len(data) - 1, -1, -3):
            path.write_bytes(data[:keep])
            with pytest.raises(InputError, match=r"truncated|not an importance matrix"):
                read_imatrix(path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot be read"),
        (Path.mkdir, "cannot be read"),
        (lambda path: path.write_text("Text to calibrate on. " * 50), "not an importance matrix"),
        (lambda path: path.write_bytes(struct.pack("<q", 2) + b"{}"), "not an importance matrix"),
        (lambda path: path.write_text("version https://git-lfs"), "git lfs pull"),
        (lambda path: write_gguf(path, {UP: ([1], [1])}, described=False), "not an importance"),
        (lambda path: write_gguf(path, {UP: ([1],)}), "damaged"),
        (lambda path: write_gguf(path, {UP: ([1, 2, 3], [1, 1])}), "damaged"),
        (lambda path: write_gguf(path, {UP: ([1], [np.nan])}), "damaged"),
        (lambda path: write_gguf(path, {UP: ([1, np.inf], [1])}), "non-finite"),
        (lambda path: write_legacy(path, {UP: [1, np.nan]}), "non-finite"),
        (lambda path: write_legacy(path, {UP: [1, -1]}), "negative"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, write, message):
    write(tmp_path / "m")
    with pytest.raises(InputError, match=message):
        read_imatrix(tmp_path / "m")


def test_a_model_is_no_matrix(tiny_f16):
    with pytest.raises(InputError, match="a GGUF file, but not an importance matrix"):
        read_imatrix(tiny_f16)


@pytest.mark.parametrize(
    ("added", "dropped", "message"),
    [
        ({"blk.2.ffn_up.weight": [1] * 256}, "?", "blk.2.ffn_up.weight, which the model lacks"),
        ({UP: [1] * 512}, "?", "512 values for blk.0.ffn_up.weight, which needs 256"),
        ({}, "blk.1.", "1 of the model's 2 layers"),
        ({}, "ffn_down", "12 of the model's 14 weight matrices"),
    ],
)
def test_another_models_matrix_is_refused(tiny_f16, importance, tmp_path, added, dropped, message):
    entries = {name: values for name, values in importance.items() if dropped not in name}
    other = read_imatrix(write_legacy(tmp_path / "m.dat", entries | added))
    with pytest.raises(InputError, match=f"not made for this model: .*{message}"):
        quantize(tiny_f16, level("q4_k_m"), tmp_path / "q.gguf", other)


def test_the_matrix_lowers_every_tensors_weighted_error(tiny_f16, tiny_q4, weighted, importance):
    exact, plain, guided = map(tensors, (tiny_f16, tiny_q4, weighted))

    def error(tensor):
        change = gguf.dequantize(tensor.data, tensor.tensor_type) - exact[tensor.name].data
        return (change**2 * importance[tensor.name]).sum()

    for name in importance:
        assert guided[name].tensor_type == plain[name].tensor_type
        assert error(guided[name]) < 0.7 * error(plain[name])


def test_the_output_records_the_matrix_but_no_folder(tiny_q4, weighted, matrix):
    sha256, reader = hashlib.sha256(matrix.path.read_bytes()).hexdigest(), open_gguf(weighted)
    assert (inspect_gguf(weighted).imatrix, inspect_gguf(tiny_q4).imatrix) == (sha256, None)
    keys = ("file", "dataset", "entries_count", "chunks_count")
    recorded = [metadata_value(reader, f"quantize.imatrix.{key}") for key in keys]
    assert recorded == ["矩阵.gguf", "wiki.txt", 14, 7]
    long = dataclasses.replace(matrix, path=Path("矩" * 60))
    assert long.metadata()["quantize.imatrix.file"] == "矩" * 42


def test_a_level_that_needs_a_matrix_builds_only_with_one(tiny_f16, matrix, tmp_path):
    with pytest.raises(InputError, match="q2_k_s needs an importance matrix"):
        Builder(inspect_gguf(tiny_f16), [level("q2_k_s")])
    quantize(tiny_f16, level("q2_k_s"), tmp_path / "q.gguf", matrix)
    assert "Q2_K" in inspect_gguf(tmp_path / "q.gguf").tensor_types


def test_no_matrix_is_recorded_that_did_not_shape_the_weights(tiny_f16, matrix, tmp_path):
    # llama-quantize names a matrix even in an f16 file, and the next level would inherit that.
    named, target = tmp_path / "f16.gguf", tmp_path / "q.gguf"
    quantize(tiny_f16, dataclasses.replace(level("q4_0"), method="F16"), named, matrix)
    quantize(named, level("q8_0"), target, matrix)
    assert (inspect_gguf(named).imatrix, inspect_gguf(target).imatrix) == (matrix.sha256, None)
