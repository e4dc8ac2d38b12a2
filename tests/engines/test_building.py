import pytest
from transformers import AutoConfig

from edgeeval.engines.building import Builder
from edgeeval.engines.levels import level
from edgeeval.errors import InputError
from edgeeval.models import source
from edgeeval.models.checkpoint import Shape, shape_of
from edgeeval.protocols import Silent
from tests.support import models


def inspected(folder, name="torch-fp32"):
    return Builder(source.resolve(str(folder)), [], True).build(level(name), Silent())


@pytest.fixture
def model():
    return models.tiny_qwen3(vocab_size=128)


@pytest.mark.parametrize(
    ("name", "kind", "size"),
    [("torch-fp32", "F32", 4), ("torch-bf16", "BF16", 2), ("torch-fp16", "F16", 2)],
)
def test_weights_are_measured_as_loaded_not_as_stored(smol, name, kind, size):
    artifact = inspected(smol.folder, name)
    assert artifact.tensor_types == {kind: 134_515_008}
    assert (artifact.bytes, artifact.bits_per_weight) == (134_515_008 * size, 8 * size)
    assert artifact.kv_bytes_per_token == 2 * 30 * 3 * 64 * size
    assert (artifact.format, artifact.context_length) == ("torch", 8192)


@pytest.mark.parametrize("tied", [True, False])
def test_a_stored_head_counts_only_where_it_is_untied(model, tmp_path, tied):
    weights = model.num_parameters() + (0 if tied else 128 * 256)
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    state["model.rotary_emb.inv_freq"] = model.model.rotary_emb.inv_freq
    model.config.tie_word_embeddings = tied
    model.save_pretrained(tmp_path, state_dict=state, max_shard_size="2MB")
    assert "lm_head.weight" in (tmp_path / "model.safetensors.index.json").read_text()
    assert inspected(tmp_path).tensor_types == {"F32": weights}


def test_pickled_weights_are_counted_too(model, tmp_path):
    model.save_pretrained(tmp_path, safe_serialization=False)
    assert inspected(tmp_path).bytes == 4 * model.num_parameters()


@pytest.mark.parametrize("keep", [0, 4, 100, -1])
def test_a_truncated_file_is_refused(model, tmp_path, keep):
    model.save_pretrained(tmp_path)
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"model\.safetensors: truncated"):
        inspected(tmp_path)


def test_shapes_are_read_under_each_familys_names():
    gpt2, experts = (AutoConfig.for_model(kind).to_dict() for kind in ("gpt2", "qwen3_moe"))
    assert shape_of(gpt2) == Shape(12, 768, 1024, 2 * 12 * 768, 0, 50257)
    assert shape_of({"text_config": experts}) == Shape(24, 2048, 32768, 12288, 128, 151936)
    unclear = {"hidden_size": "wide", "num_hidden_layers": -1, "text_config": None}
    assert shape_of(unclear) == Shape(0, 0, 0, 0, 0, 0)
