"""What training leaves in a checkpoint is taken out of the copy that the engines read."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from edgeeval.engines.gguf.inspection import open_gguf
from edgeeval.errors import InputError
from edgeeval.models import wrappers
from edgeeval.models.checkpoint import lacking_weights, shape_of
from tests.models.test_checkpoint_check import (  # noqa: F401 (two are fixtures)
    EMBEDDING,
    HEAD,
    INDEX,
    checked,
    edit_tensors,
    embedding,
    folder,
    original,
    run,
    shard,
)
from tests.support.commands import cli_json, exported, refusal
from tests.support.models import edit_json

# ruff: noqa: F811 (a test names a fixture that is imported)
WRAPPERS = {
    "torch.compile": lambda name: f"_orig_mod.{name}",
    "compiled layers": lambda name: name.replace(".mlp.", "._orig_mod.mlp."),
    "DDP and compile": lambda name: f"module._orig_mod.{name}",
    "FSDP": lambda name: name.replace(".0.", ".0._fsdp_wrapped_module._checkpoint_wrapped_module."),
    "PEFT": lambda name: f"base_model.model.{name}",
    "TRL": lambda name: f"pretrained_model.{name}",
    "Lightning": lambda name: f"model.{name}",
    "a trainer's own": lambda name: f"policy.net.{name}",
}
VALUE_HEAD = {"v_head.summary.weight": torch.ones(1, 32), "medusa_head.0.bias": torch.ones(3)}


def wrap(folder, rename, extra=()):
    state = load_file(folder / "model.safetensors")
    save_file(
        {rename(name): each for name, each in state.items()} | dict(extra),
        folder / "model.safetensors",
    )
    return state


@pytest.mark.parametrize("saved_as", ["one file", "shards"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_engines_get_the_models_own_tensors(folder, wrapper, saved_as):
    state = wrap(folder, WRAPPERS[wrapper], VALUE_HEAD)
    if saved_as == "shards":
        shard(folder)
        (folder / "model.safetensors").unlink()
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    model = checked(folder)
    with model.staged() as staged:
        found = {k: v for path in staged.glob("*.safetensors") for k, v in load_file(path).items()}
        if saved_as == "shards":
            assert json.loads((staged / INDEX).read_text())["weight_map"].keys() == state.keys()
    assert found.keys() == state.keys() and all(found[name].equal(state[name]) for name in state)
    assert [notice.code for notice in model.notices()] == ["tensors-renamed", "heads-left-out"]
    assert before == {path.name: path.read_bytes() for path in folder.iterdir()}


def test_pickled_weights_too(folder):
    state = load_file(folder / "model.safetensors") | {HEAD: embedding(folder)}
    (folder / "model.safetensors").unlink()
    torch.save(
        {f"module.{name}": state[name] for name in state} | VALUE_HEAD, folder / "pytorch_model.bin"
    )
    assert checked(folder).checkpoint.weights.repeats_head
    with checked(folder).staged() as staged:
        assert torch.load(staged / "pytorch_model.bin").keys() == state.keys()


@pytest.mark.parametrize(
    ("names", "config"),
    [
        (
            ["language_model.model.embed_tokens.weight", "vision_tower.a"],
            {"text_config": {"model_type": "a"}},
        ),
        (["model.language_model.embed_tokens.weight", "lm_head.weight"], {}),
        (["rwkv.embeddings.weight", "head.weight"], {}),
        ([EMBEDDING, "gate_head.weight"], {"auto_map": {}}),
    ],
)
def test_a_models_own_names_stay(names, config):
    assert wrappers.plain_names(names, config) == {}


def test_two_copies_of_a_model_are_refused(folder):
    edit_tensors(folder, {f"module.{EMBEDDING}": embedding(folder)})
    with pytest.raises(InputError, match=f"holds two copies of {EMBEDDING}"):
        checked(folder)


@pytest.mark.parametrize(
    "named", [["FSDPQwen3ForCausalLM"], ["OptimizedModule"], ["PeftModelForCausalLM"], None]
)
def test_a_wrappers_class_becomes_the_models(folder, named):
    edit_json(folder / "config.json", architectures=named)
    model = checked(folder)
    assert model.checkpoint.rewritten["config.json"]["architectures"] == ["Qwen3ForCausalLM"]
    assert [notice.code for notice in model.notices()] == ["architecture-renamed"]


def test_such_a_checkpoint_runs_as_its_original_and_the_run_says_so(folder, original, build):
    edit_tensors(folder, {HEAD: embedding(folder)})
    wrap(folder, WRAPPERS["torch.compile"], VALUE_HEAD)
    edit_json(folder / "config.json", architectures=["FSDPQwen3ForCausalLM"])
    options = ("--judge", "builtin", "--quant", "q8_0", "--reference", "--out", "r")
    summary = cli_json(*run(folder, *options))
    said = " ".join(summary["warnings"])
    assert "so _orig_mod." in said and "v_head.summary.weight" in said and "FSDPQwen3" in said
    assert summary["arms"][0]["sha256"] == build(original, "f16").sha256
    replies = {row["arm"]: row["reply"] for row in exported("r")}
    assert replies["torch-fp32"] == replies["f16"]


def test_a_tensor_that_llama_cpp_has_no_place_for_is_named_in_plain_words(folder):
    edit_tensors(folder, {"model.layers.0.probe.weight": torch.ones(2, 32)})
    message = refusal("quantize", folder, "--quant", "f16")
    assert "no place for its tensor model.layers.0.probe.weight." in message
    assert "ValueError" not in message


def test_only_weights_that_text_passes_through_must_be_there():
    missing = ["model.vision_tower.vision_model.post_layernorm.bias", "model.norm.weight"]
    assert lacking_weights({"missing_keys": missing}) == missing[1:]


def test_a_hybrid_granite_whose_file_would_not_load_is_refused(folder):
    changes = {"model_type": "granitemoehybrid", "layer_types": ["mamba"], "vocab_size": 49153}
    edit_json(folder / "config.json", **changes)
    assert "pad_to_multiple_of=8" in refusal("quantize", folder, "--quant", "f16")


def test_a_context_length_that_the_config_leaves_out_is_its_classs(folder, build):
    gemma = {
        "model_type": "gemma3",
        "text_config": {"model_type": "gemma3_text", "hidden_size": 64},
    }
    assert (shape_of(gemma).context_length, shape_of(gemma).width) == (131_072, 64)
    assert shape_of({"model_type": "mamba"}).context_length == 2**20
    edit_json(folder / "config.json", max_position_embeddings=None)
    assert build(folder, "torch-fp32").context_length == build(folder, "f16").context_length > 0


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_generation_settings_that_cannot_be_saved_do_not_stop_a_merge(folder, build, file):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    config = LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config).save_pretrained("lora")
    edit_json(folder / file, temperature=0.9, top_p=0.6)
    tensors = open_gguf(Path(build("lora", "f16").path)).tensors
    assert "blk.0.attn_q.weight" in [tensor.name for tensor in tensors]


def test_an_export_as_the_hub_lays_it_out(tiny, build):
    shutil.copytree(build(tiny, "onnx-fp32").path, "repo")
    Path("repo/onnx").mkdir()
    for path in Path("repo").glob("*.onnx*"):
        path.rename(Path("repo/onnx", path.name))
    for number, named in enumerate(["repo", "repo/onnx", "repo/onnx/model.onnx"]):
        options = ("--judge", "builtin", "--candidate", named, "--out", f"r{number}")
        assert [arm["name"] for arm in cli_json(*run(tiny, *options))["arms"]] == [
            "onnx-fp32",
            "repo",
        ]
