import json

import pytest

from edgeeval.errors import InputError
from edgeeval.models import catalogue, source
from edgeeval.models.hub import Access
from tests.support.commands import cli_json, process, refusal, write_suite
from tests.support.models import SMOL, edit_json, linked_copy
from tests.support.servers import dead_url

OWN_CODE = """
from pathlib import Path
from transformers import GPT2TokenizerFast, Qwen3Config
Path({flag!r}).touch()
class OwnTokenizer(GPT2TokenizerFast): pass
class OwnConfig(Qwen3Config): pass
"""


def with_own_code(tiny, tmp_path, tokenizer_class):
    folder, flag = linked_copy(tiny, tmp_path / "own"), tmp_path / "it-ran"
    (folder / "own.py").write_text(OWN_CODE.format(flag=str(flag)))
    auto_map = {"AutoTokenizer": [None, "own.OwnTokenizer"]}
    edit_json(folder / "tokenizer_config.json", auto_map=auto_map, tokenizer_class=tokenizer_class)
    edit_json(folder / "config.json", auto_map={"AutoConfig": "own.OwnConfig"})
    suite = write_suite(tmp_path / "s.jsonl", ["Hi"])
    return [
        "run",
        "--model",
        folder,
        "--suite",
        suite,
        "--judge",
        "builtin",
        "--max-tokens",
        2,
    ], flag


def test_a_models_own_code_runs_neither_in_loading_nor_in_conversion(tiny, tmp_path):
    command, flag = with_own_code(tiny, tmp_path, "GPT2Tokenizer")
    assert any("was not run" in warning for warning in cli_json(*command)["warnings"])
    assert not flag.exists()


def test_a_model_that_needs_its_own_code_runs_only_when_trusted(tiny, tmp_path):
    command, flag = with_own_code(tiny, tmp_path, "OwnTokenizer")
    assert "--trust-remote-code" in refusal(*command)
    assert not flag.exists()
    process(*command, "--trust-remote-code", HF_MODULES_CACHE=tmp_path / "modules")
    assert flag.exists()


def test_catalogue_names_and_hub_ids_find_the_same_entry():
    names = ["smollm2-135m", "SmolLM2-135M-Instruct", SMOL, SMOL.upper()]
    assert {catalogue.find(name).hub_id for name in names} == {SMOL}
    assert catalogue.find("other/SmolLM2-135M-Instruct") is None


def test_a_downloaded_model_resolves_offline(smol):
    assert source.resolve(SMOL, Access(offline=True)).folder == smol.folder


def test_a_hub_that_is_out_of_reach_is_a_clear_error():
    with dead_url() as url:
        done = process("quantize", "someone/absent", "--quant", "q8_0", code=2, HF_ENDPOINT=url)
    assert "Cannot reach the hub to download someone/absent" in done.stderr


def test_the_content_hash_follows_content_and_not_place(tiny, tmp_path):
    folder = linked_copy(tiny, tmp_path / "elsewhere")
    (folder / "README.md").write_text("Notes")
    assert source.resolve(str(folder)).content_hash() == source.resolve(str(tiny)).content_hash()
    edit_json(folder / "config.json", rope_theta=5.0)
    assert source.resolve(str(folder)).content_hash() != source.resolve(str(tiny)).content_hash()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no model weights"),
        ({"model.safetensors": "x"}, "no config.json"),
        ({"adapter_config.json": "{}"}, "adapter"),
        ({"a.gguf": "x"}, "--baseline FILE"),
        ({"config.json": "{}", "model.safetensors": "version https://git-lfs"}, "git lfs pull"),
        (
            {
                "config.json": "{}",
                "model-1.safetensors": "x",
                "model.safetensors.index.json": json.dumps(
                    {"weight_map": {"w": "model-2.safetensors"}}
                ),
            },
            "model-2.safetensors, which is not there",
        ),
    ],
)
def test_a_folder_that_is_no_model_is_refused(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        source.resolve(str(tmp_path)).check()
