"""Folders that the engines would not read alike, and the commands that must notice."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from edgeeval import host
from edgeeval.engines.building import Builder, require_disk
from edgeeval.engines.gguf.inspection import open_gguf
from edgeeval.engines.levels import level
from edgeeval.errors import InputError, ResourceError
from edgeeval.models import source
from edgeeval.models.chat import Chat
from edgeeval.models.vocabulary import read_vocabulary
from edgeeval.runner.executors import LOCAL
from tests.support import models
from tests.support.commands import cli, cli_json, process, refusal, write_suite
from tests.support.models import edit_json
from tests.support.servers import Hub, serving

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
UP = "model.layers.0.mlp.up_proj"
INDEX = "model.safetensors.index.json"


@pytest.fixture(scope="module")
def original(smol, tmp_path_factory):
    model = models.tiny_qwen3(hidden_size=32, intermediate_size=32)
    return models.save(model, tmp_path_factory.mktemp("original") / "model", smol.folder)


@pytest.fixture
def folder(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "model"))


def edit_tensors(folder, changes):
    state = load_file(folder / "model.safetensors") | changes
    kept = {name: tensor.clone() for name, tensor in state.items() if tensor is not None}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})


def embedding(folder):
    return load_file(folder / "model.safetensors")[EMBEDDING].clone()


def shard(folder):
    state, files = load_file(folder / "model.safetensors"), {}
    for number, names in enumerate([list(state)[:3], list(state)[3:]], 1):
        file = f"model-0000{number}-of-00002.safetensors"
        save_file({name: state[name] for name in names}, folder / file, {"format": "pt"})
        files |= dict.fromkeys(names, file)
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": files}))


def add_token(folder, text):
    added = json.loads((folder / "tokenizer.json").read_text("utf-8"))["added_tokens"]
    new = {**added[0], "id": 49152, "content": text}
    edit_json(folder / "tokenizer.json", added_tokens=[*added, new])


def checked(folder):
    found = source.resolve(str(folder))
    found.check()
    return found


def run(folder, *options):
    suite = write_suite(Path("s.jsonl"), ["Hi"])
    return ["run", "--model", folder, "--suite", suite, "--max-tokens", 2, *options]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(
            ({"quantization_config": {"quant_method": method}}, f"already quantized .*{method}")
            for method in ("gptq", "awq", "bitsandbytes", "fp8", "compressed-tensors")
        ),
        ({"text_config": {"quantization_config": {"bits": 4}}}, "already quantized"),
        ({"quantization": {"bits": 4}, "quantization_config": {"bits": 4}}, "an MLX model"),
        ({"tie_word_embeddings": False}, "lack lm_head.weight"),
    ],
)
def test_the_config_gives_the_cause(folder, changes, message):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(InputError, match=message):
        checked(folder)


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"qweight": torch.int32}, "is already quantized .*qweight is stored as I32"),
        ({"weight": torch.uint8}, "is already quantized"),
        ({"weight": torch.float8_e4m3fn}, "is already quantized"),
        ({"weight_packed": torch.int32}, "is already quantized"),
        ({"weight": torch.uint32, "scales": torch.half, "biases": torch.half}, "an MLX model"),
        ({"lora_A.weight": torch.half}, "an adapter's tensors"),
    ],
)
def test_the_tensors_give_the_cause(folder, types, message):
    edit_tensors(folder, {f"{UP}.{name}": torch.zeros(4, 4).to(t) for name, t in types.items()})
    with pytest.raises(InputError, match=message):
        checked(folder)


@pytest.mark.parametrize(
    "name", ["adapter_config.json", "adapter_model.safetensors", "adapters.safetensors"]
)
def test_an_adapter_is_never_run_as_its_base(folder, name):
    (folder / name).write_text("{}")
    assert f"an adapter ({name}) beside its base" in refusal(*run(folder, "--judge", "builtin"))


def test_every_command_that_reads_weights_checks_them(folder, original):
    edit_tensors(folder, {HEAD: embedding(folder) + 1})
    for command in (
        run(folder, "--judge", "builtin"),
        run(folder, "--judge", "builtin", "--baseline", "torch-fp32", "--quant", "torch-bf16"),
        run(original, "--judge", f"rubric:{folder}"),
        run(original, "--judge", "builtin", "--perturb", "pinyin", "--span-model", folder),
        ["quantize", folder, "--quant", "onnx-int4"],
        ["bench", "--model", folder],
        ["doctor", "--model", folder],
    ):
        assert f"{HEAD} differs from {EMBEDDING}" in refusal(*command)
    assert not Path("runs").exists()


@pytest.mark.parametrize("fault", ["adapter", "quantized", "single file", "token"])
def test_a_hub_model_is_refused_before_its_weights_download(folder, tmp_path, fault):
    if fault == "adapter":
        (folder / "adapter_model.bin").write_text("weights")
    elif fault == "quantized":
        edit_json(folder / "config.json", quantization_config={"quant_method": "awq"})
    elif fault == "single file":
        shard(folder)
    else:
        add_token(folder, "<token>")
    hub = Hub({"someone/model": folder})
    with serving(hub) as url:
        places = {"HF_ENDPOINT": url, "HF_HOME": tmp_path / "hub"}
        done = process("quantize", "someone/model", "--quant", "f16", code=2, **places)
    assert fault.replace("single file", "both model.safetensors") in done.stderr
    assert not [name for name in hub.downloads if name.endswith((".safetensors", ".bin"))]


def test_a_mirror_is_not_left_for_xet(folder, tmp_path):
    hub, asked = Hub({"someone/model": folder}), []
    edit_json(folder / "config.json", quantization_config={"quant_method": "awq"})

    def mirror(path):
        asked.append(path)
        status, headers, body = hub(path)
        xet = {"X-Xet-Hash": "a" * 64, "X-Xet-Refresh-Route": f"{url}/xet-token"}
        return status, headers | xet, body

    with serving(mirror) as url:
        places = {"HF_ENDPOINT": url, "HF_HOME": tmp_path / "hub", "HF_HUB_DISABLE_XET": ""}
        done = process("quantize", "someone/model", "--quant", "f16", code=2, **places)
    assert "already quantized" in done.stderr and "/xet-token" not in asked


def test_a_repeated_head_is_not_stored_twice(folder, original, build):
    edit_tensors(folder, {HEAD: embedding(folder)})
    built = build(folder, "f16")
    assert "output.weight" not in [tensor.name for tensor in open_gguf(Path(built.path)).tensors]
    assert built.sha256 == build(original, "f16").sha256


def test_a_repeated_head_does_not_count_against_the_memory(folder, monkeypatch):
    edit_tensors(folder, {HEAD: embedding(folder)})
    stored = sum(each.numel() for each in load_file(folder / "model.safetensors").values())
    loaded = stored - embedding(folder).numel()
    assert checked(folder).loaded_parameters == loaded
    asked = []
    monkeypatch.setattr(LOCAL, "require_memory", lambda _, sizes: asked.append(sizes[0]))
    cli(*run(folder, "--judge", "builtin"))
    assert asked[0] == level("f16").most_bytes(loaded)
    # Before the weights download, the hub's count is all that is known.
    monkeypatch.setattr(source.Source, "missing", lambda _: {"model.safetensors": 1})
    monkeypatch.setattr(source.Source, "parameters", stored)
    assert source.resolve(str(folder)).loaded_parameters == loaded


def test_heads_are_compared_by_value_and_the_tie_by_the_models_default(folder):
    table = embedding(folder).bfloat16()
    edit_tensors(folder, {EMBEDDING: table, HEAD: table.float()})
    assert checked(folder).checkpoint.weights.repeats_head
    table[-1, -1] += 1
    edit_tensors(folder, {HEAD: table})
    edit_json(folder / "config.json", tie_word_embeddings=None)
    assert not checked(folder).checkpoint.weights.repeats_head
    edit_json(folder / "config.json", model_type="gemma2")
    with pytest.raises(InputError, match="differs from"):
        checked(folder)
    edit_tensors(folder, {EMBEDDING: None})
    with pytest.raises(InputError, match="no embedding"):
        checked(folder)


def test_a_differing_head_is_found_in_pickled_weights(folder):
    state = load_file(folder / "model.safetensors")
    torch.save(state | {HEAD: state[EMBEDDING] + 1}, folder / "pytorch_model.bin")
    with checked(folder).staged() as staged:
        assert not (staged / "pytorch_model.bin").exists()
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match="differs from"):
        checked(folder)


def test_the_engines_get_one_set_of_weight_files(folder):
    shard(folder)
    with pytest.raises(InputError, match=r"both model\.safetensors and shards"):
        checked(folder)
    stale = (folder / "model.safetensors").rename(folder / "model-00003-of-00003.safetensors")
    with checked(folder).staged() as staged:
        assert len(list(staged.glob("*-of-00002.safetensors"))) == 2
        assert not (staged / stale.name).exists()
    (folder / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(InputError, match=r"00002\.safetensors, which is not there"):
        checked(folder)
    (folder / INDEX).unlink()
    with pytest.raises(InputError, match="both hold"):
        checked(folder)
    stale.unlink()
    with pytest.raises(InputError, match="is one of 2"):
        checked(folder)


def test_a_token_past_the_embedding_is_named(folder, original):
    add_token(folder, "<tool>")
    assert "'<tool>' has id 49152" in refusal(*run(folder, "--judge", "builtin"))
    edit_json(folder / "config.json", vocab_size=49153)
    assert "(49152 rows)" in refusal("quantize", folder, "--quant", "f16")
    shutil.copyfile(original / "tokenizer.json", folder / "tokenizer.json")
    edit_json(folder / "tokenizer_config.json", pad_token="<only-named>")
    assert "'<only-named>'" in refusal("quantize", folder, "--quant", "f16")


def test_an_unused_token_beside_a_sentencepiece_model_is_only_named(folder):
    add_token(folder, "<image>")
    (folder / "tokenizer.model").touch()
    assert [notice.fields["token"] for notice in checked(folder).checkpoint.warnings] == ["<image>"]
    (folder / "chat_template.jinja").write_text("<image>")
    with pytest.raises(InputError, match="'<image>'"):
        checked(folder)


def test_a_template_in_chat_template_json_is_found(folder, smol_chat):
    template = smol_chat.vocabulary.template
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    edit_json(folder / "tokenizer_config.json", chat_template=None)
    assert Chat(read_vocabulary(checked(folder))).samples == smol_chat.samples


@pytest.mark.parametrize(
    ("ends", "said"), [(2, False), ([2, 0, 7], False), (0, True), ([2, 700], True)]
)
def test_differing_end_tokens_are_said(folder, ends, said):
    edit_json(folder / "generation_config.json", eos_token_id=ends)
    codes = [notice.code for notice in checked(folder).checkpoint.warnings]
    assert codes == ["end-tokens-differ"] * said


def test_run_and_quantize_name_the_end_tokens(folder):
    edit_json(folder / "generation_config.json", eos_token_id=0)
    said = "at <|endoftext|> (0), but the tokenizer at <|im_end|> (2)"
    assert said in " ".join(cli_json(*run(folder, "--judge", "builtin"))["warnings"])
    assert said in " ".join(cli_json("quantize", folder, "--quant", "f16")["warnings"])


def test_copies_made_for_want_of_links_count_against_the_disk(folder, monkeypatch):
    def forbidden(*_):
        raise OSError("A required privilege is not held by the client")

    builder = Builder(checked(folder), [level("torch-fp32")], offline=True)
    assert builder.staged_bytes() == 0
    monkeypatch.setattr(Path, "symlink_to", forbidden)
    size = (folder / "model.safetensors").stat().st_size
    usage = shutil.disk_usage(folder)._replace(free=size // 2)
    with builder.origin.staged(weights=False) as staged:
        assert not (staged / "model.safetensors").exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ResourceError, match="Too little disk"):
        require_disk([builder], folder)


def test_a_judge_that_cannot_fit_stops_the_run_before_it_starts(original, smol, monkeypatch):
    monkeypatch.setattr(host, "free_memory", lambda: 400 * 2**20)
    cli(*run(original, "--judge", "builtin", "--out", "fits"))
    message = refusal(*run(original, "--judge", f"rubric:{smol.folder}", "--out", "large"))
    assert "The judge" in message and "Too little memory" in message
    assert not Path("large").exists()
