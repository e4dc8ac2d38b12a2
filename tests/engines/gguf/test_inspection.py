import gguf
import numpy as np
import pytest

from edgeeval.engines.gguf.inspection import inspect_gguf
from edgeeval.errors import InputError


def test_figures_match_the_librarys_full_reader(tiny_q4):
    tensors, artifact = gguf.GGUFReader(tiny_q4).tensors, inspect_gguf(tiny_q4)
    weights = sum(int(tensor.n_elements) for tensor in tensors)
    assert sum(artifact.tensor_types.values()) == weights
    assert artifact.bits_per_weight == 8 * sum(tensor.n_bytes for tensor in tensors) / weights
    assert (artifact.context_length, artifact.kv_bytes_per_token) == (2048, 2 * 2 * 128 * 2)


@pytest.mark.parametrize(
    ("recorded", "name"),
    [(b"/models/a.dat", "a.dat"), (rb"C:\m\a.gguf", "a.gguf"), ("矩阵".encode()[:-1], "矩\ufffd")],
)
def test_a_file_that_only_names_its_matrix_gives_that_name(tmp_path, recorded, name):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_context_length(8)
    writer.add_string("quantize.imatrix.file", recorded)
    writer.add_tensor("output.weight", np.zeros((2, 4), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert inspect_gguf(tmp_path / "m.gguf").imatrix == name


@pytest.mark.parametrize("keep", [4, 20, 5000, 1_000_000, 3_000_000, -1])
def test_a_truncated_file_is_refused(tiny_q4, tmp_path, keep):
    path = tmp_path / "cut.gguf"
    path.write_bytes(tiny_q4.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"cut\.gguf: this GGUF file is truncated"):
        inspect_gguf(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a GGUF file"),
        (b"<html>Sign in</html>", "not a GGUF file"),
        (b"version https://git-lfs", "git lfs pull"),
        (b"GGUF\x03\0\0\0" + b"\xff" * 64, "damaged"),
        (b"GGUF\x03\0\0\0" + bytes(16), "no language model"),
    ],
)
def test_another_kind_of_file_is_refused(tmp_path, content, message):
    (tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(InputError, match=message):
        inspect_gguf(tmp_path / "m.gguf")
