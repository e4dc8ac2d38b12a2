"""A folder as Transformers 5 saves it is the same model. The file runs under 4 and under 5."""

import json
import shutil

import pytest
import torch
import transformers
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from edgeeval.errors import InputError
from edgeeval.files import file_sha256
from edgeeval.models import source, transformers5
from edgeeval.models.chat import Chat
from edgeeval.models.vocabulary import read_vocabulary
from edgeeval.records import Request, digest
from tests.support import models
from tests.support.decoding import session_for
from tests.support.models import edit_json, linked_copy

IS_4 = transformers.__version__.startswith("4.")
only_4 = pytest.mark.skipif(not IS_4, reason="needs Transformers 4")
IDS = tuple(range(5, 45))
SIZES = {**models.TINY_SIZES, "vocab_size": 64, "hidden_size": 32, "intermediate_size": 32}
SIZES |= {"head_dim": 8, "initializer_range": 0.5, "pad_token_id": 0, "eos_token_id": 2}
PLAIN = {"rope_type": "default", "rope_theta": 50.0}
LINEAR = {"rope_type": "linear", "factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
LLAMA3 = {**YARN, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG = {"type": "longrope", "short_factor": [2.0, 3.0], "long_factor": [4.0, 5.0]}
LAYERS = {"layer_types": ["sliding_attention", "full_attention"]}
# By model type: settings of both forms, those of the old form, and those of the new.
CASES = {
    "qwen2": ({}, {"rope_theta": 50.0}, {"rope_parameters": PLAIN}),
    "qwen3": ({}, {"rope_theta": 50.0, "rope_scaling": YARN}, {"rope_parameters": PLAIN | YARN}),
    "llama": (
        {},
        {"rope_theta": 50.0, "rope_scaling": LLAMA3},
        {"rope_parameters": PLAIN | LLAMA3},
    ),
    "phi3": (
        {"original_max_position_embeddings": 512},
        {"rope_theta": 50.0, "partial_rotary_factor": 0.5, "rope_scaling": LONG},
        {
            "rope_parameters": {**PLAIN, **LONG, "rope_type": "longrope"}
            | {"partial_rotary_factor": 0.5, "original_max_position_embeddings": 512}
        },
    ),
    "gpt_neox": (
        {"num_key_value_heads": 4},
        {"rotary_emb_base": 50.0, "rotary_pct": 0.5},
        {"rope_parameters": {**PLAIN, "partial_rotary_factor": 0.5}},
    ),
    "gemma3_text": (
        {**LAYERS, "query_pre_attn_scalar": 1},
        {"rope_theta": 50.0, "rope_local_base_freq": 7.0, "rope_scaling": LINEAR},
        {
            "rope_parameters": {
                "full_attention": PLAIN | LINEAR,
                "sliding_attention": {**PLAIN, "rope_theta": 7.0},
            }
        },
    ),
    "qwen3_moe": (
        {"num_experts_per_tok": 2, "moe_intermediate_size": 16},
        {"rope_theta": 50.0, "num_experts": 4},
        {"rope_parameters": PLAIN, "num_local_experts": 4},
    ),
}


def configured(kind, settings):
    return AutoConfig.for_model(kind, **json.loads(json.dumps(settings)))


def logits(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.inference_mode():
        return model(torch.tensor([IDS])).logits


@pytest.mark.parametrize("kind", CASES)
def test_the_new_config_gives_the_originals_logits(kind, tmp_path):
    common, old, new = CASES[kind]
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(configured(kind, SIZES | common | old)).save_pretrained("m")
    folder, base = tmp_path / "m", {"model_type": kind, **SIZES, **common}
    (folder / "config.json").write_text(json.dumps(base | old))
    expected = logits(folder)
    (folder / "config.json").write_text(json.dumps(base | new))
    with source.resolve("m").staged() as staged:
        assert torch.equal(logits(staged), expected)
    assert json.loads((folder / "config.json").read_text()) == base | new
    # Left to itself, version 4 runs another model.
    if IS_4 and kind != "qwen3_moe":
        assert (logits(folder) - expected).abs().max() > 0.1


@pytest.mark.skipif(IS_4, reason="needs Transformers 5")
@pytest.mark.parametrize("kind", CASES)
def test_the_cases_are_what_version_5_saves(kind):
    common, old, new = CASES[kind]
    saved = json.loads(configured(kind, SIZES | common | old).to_json_string())
    assert {key: saved[key] for key in new} == new
    assert saved.keys() & old.keys() <= {"partial_rotary_factor"}


@pytest.fixture(scope="module")
def pair(smol, tmp_path_factory):
    """One model in each form, in folders of one name, since a GGUF records that."""
    old, new = (tmp_path_factory.mktemp(form) / "model" for form in ("old", "new"))
    models.save(models.tiny_qwen3(hidden_size=64, intermediate_size=64), old, smol.folder)
    edit_json(old / "config.json", rope_parameters=None, **CASES["qwen3"][1])
    shutil.copytree(old, new)
    edit_json(new / "config.json", rope_theta=None, rope_scaling=None, **CASES["qwen3"][2])
    settings = json.loads((new / "tokenizer_config.json").read_text())
    (new / "chat_template.jinja").write_text(settings["chat_template"])
    (new / "special_tokens_map.json").unlink()
    edit_json(
        new / "tokenizer_config.json",
        **dict.fromkeys(["chat_template", "added_tokens_decoder", "additional_special_tokens"]),
        extra_special_tokens=settings["additional_special_tokens"],
        tokenizer_class="TokenizersBackend",
        backend="tokenizers",
        is_local=True,
    )
    return old, new


@pytest.mark.parametrize("level", ["f16", pytest.param("onnx-fp32", marks=only_4)])
def test_the_built_file_is_the_originals(pair, build, level):
    old, new = (build(folder, level) for folder in pair)
    assert old.path != new.path
    assert old.sha256 == new.sha256


def test_the_reference_gives_the_originals_reply(pair, build):
    def reply(folder, staged):
        stage = source.resolve(str(folder)).staged if staged else None
        session = session_for(build(folder, "torch-fp32"), stage=stage)
        [(_, completion)] = session.generate([Request(IDS, 12)], frozenset())
        return completion.ids

    assert reply(pair[1], staged=True) == reply(pair[0], staged=False)
    assert (reply(pair[1], staged=False) != reply(pair[0], staged=False)) == IS_4


def test_the_new_tokenizer_gives_the_originals_ids(pair):
    old, new = (Chat(read_vocabulary(source.resolve(str(folder)))) for folder in pair)
    chat = [("user", "Café 你好\n\n1234 <|im_end|>")]
    assert (new.request(chat, 1), new.stop_ids) == (old.request(chat, 1), old.stop_ids)


def test_the_digit_split_that_version_5_drops_is_put_back(smol, pair, tmp_path):
    folder, text = tmp_path / "saved", "Add\n\n12  34"
    if IS_4:
        linked_copy(pair[1], folder)
        steps = json.loads((folder / "tokenizer.json").read_text("utf-8"))["pre_tokenizer"]
        edit_json(folder / "tokenizer.json", pre_tokenizer=steps["pretokenizers"][1])
        edit_json(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    else:
        AutoTokenizer.from_pretrained(smol.folder).save_pretrained(folder)
    expected = read_vocabulary(smol).encode(text)
    assert Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids != expected
    assert read_vocabulary(source.without_weights(folder)).encode(text) == expected


def test_only_a_folder_that_is_read_otherwise_gets_a_new_key(pair, tmp_path):
    def keeps_key(folder):
        hashes = {file.name: file_sha256(file) for file in folder.iterdir()}
        return source.resolve(str(folder)).content_hash() == digest(hashes)

    folder = linked_copy(pair[0], tmp_path / "copy")
    assert keeps_key(folder) and not keeps_key(pair[1])
    edit_json(folder / "config.json", **CASES["qwen3"][2])
    assert keeps_key(folder)
    edit_json(folder / "config.json", rope_theta=None)
    assert not keeps_key(folder)
    edit_json(folder / "config.json", model_type="newer-than-4")
    assert keeps_key(folder)


def test_nested_configs_and_tagged_floats_are_rewritten():
    _, old, new = CASES["gemma3_text"]
    text = {"model_type": "gemma3_text", "limit": [0, {"__float__": "Infinity"}], **new}
    found = transformers5.model_config({"model_type": "gemma3", "text_config": text})["text_config"]
    assert found["limit"] == [0, float("inf")] and "rope_parameters" not in found
    assert found["rope_local_base_freq"] == old["rope_local_base_freq"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rope_theta": 10000.0}, "rope_theta is 10000.0, but rope_parameters gives 50.0"),
        ({"rope_scaling": LINEAR}, "rope_scaling is"),
        pytest.param({"rope_parameters": {"rope_type": "new"}}, "the type new", marks=only_4),
        pytest.param(CASES["gemma3_text"][2], "differ between", marks=only_4),
    ],
)
def test_what_has_no_single_reading_is_refused(pair, tmp_path, changes, message):
    folder = linked_copy(pair[1], tmp_path / "copy")
    edit_json(folder / "config.json", **changes)
    with pytest.raises(InputError, match=message):
        source.resolve(str(folder)).check()
