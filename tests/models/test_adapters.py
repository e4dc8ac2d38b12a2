"""LoRA adapters, made and merged by the real peft."""

import json
import shutil
from pathlib import Path

import pytest

import edgeeval
from edgeeval.engines import cache
from edgeeval.errors import InputError
from edgeeval.models import adapters
from edgeeval.models.chat import Chat
from edgeeval.models.hub import Access
from edgeeval.models.vocabulary import read_vocabulary
from edgeeval.records import Request
from tests.support import models
from tests.support.commands import cli_json, refusal, write_suite
from tests.support.decoding import forced_logits, session_for, trace

REQUEST = Request(tuple(range(100, 124)), 4)
# As for a plain model, in tests/engines/test_contract.py.
ERRORS = {"f16": 0.01, "onnx-fp32": 1e-4, "torch-fp32": 1e-4}


def tuned(model, folder, base, scale=1.0, **options):
    """The unmerged peft model, whose adapter is saved in `folder`."""
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    settings = {"r": 4, "lora_alpha": 4 * scale, "target_modules": ["q_proj", "down_proj"]}
    model = get_peft_model(model, LoraConfig(init_lora_weights=False, **settings | options))
    model.save_pretrained(folder, save_embedding_layers=False)
    models.edit_json(Path(folder, adapters.CONFIG), base_model_name_or_path=str(base))
    return model.eval()


def fresh(folder):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.fixture(scope="module")
def lora(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters") / "my-lora"
    return folder, tuned(fresh(tiny), folder, tiny)


@pytest.fixture
def copy(lora):
    return Path(shutil.copytree(lora[0], "copy"))


@pytest.mark.parametrize("level", ERRORS)
def test_every_engine_gives_pefts_logits(lora, tiny, build, level):
    folder, model = lora
    stage = adapters.resolve(str(folder), Access()).staged if level == "torch-fp32" else None
    done, logits = trace(session_for(build(folder, level), stage=stage), [REQUEST])[REQUEST]
    expected, base = (forced_logits(each, REQUEST, done) for each in (model, fresh(tiny)))
    assert (logits - expected).std() < ERRORS[level] * expected.std()
    assert (base - expected).std() > 0.2 * expected.std()


def test_a_run_on_smollm2_with_a_small_update_to_its_bfloat16_weights(smol):
    model = tuned(fresh(smol.folder), "my-lora", models.SMOL, scale=0.05)
    suite = write_suite(Path("s.jsonl"), ["Name a colour.", "Count to three."])
    options = ["--quant", "q8_0", "--suite", suite, "--judge", "builtin", "--max-tokens", 3]
    summary = cli_json("run", "--model", "my-lora", *options)
    record = summary["provenance"]["model"]
    assert (summary["model"], record["base"], record["revision"]) == (
        "my-lora",
        smol.name,
        smol.revision,
    )

    same = {
        "quant": "q8_0",
        "suite": suite,
        "judge": "builtin",
        "max_tokens": 3,
        "no_latency": True,
    }
    run = edgeeval.run("smollm2-135m", adapter="my-lora", **same)
    assert (run.folder, run.summary.to_dict()["arms"]) == (Path("runs/my-lora"), summary["arms"])
    merged = edgeeval.engines.inspect(run.stored.arms[0].path)
    done, logits = trace(session_for(merged), [REQUEST])[REQUEST]
    expected, base = (forced_logits(each, REQUEST, done) for each in (model, fresh(smol.folder)))
    assert (logits - expected).std() < 0.2 * (base - expected).std()

    cache.discard(Path(run.stored.arms[1].path))
    [again] = cli_json("quantize", run.folder, "--quant", "q8_0")["artifacts"]
    assert again["sha256"] == summary["arms"][1]["sha256"]


def test_its_own_template_and_weights_make_another_model(copy, tiny):
    before = adapters.resolve(str(copy), Access()).content_hash()
    settings = json.loads((tiny / "tokenizer_config.json").read_text("utf-8"))
    template = "{% for m in messages %}Tuned: {{ m.content }}{% endfor %}"
    (copy / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": template}))
    found = adapters.resolve(str(copy), Access())
    chat = Chat(read_vocabulary(found))
    assert chat.decode(chat.request([("user", "Hi")], 1).ids) == "Tuned: Hi"
    with_template = found.content_hash()
    models.edit_json(copy / adapters.CONFIG, lora_alpha=8)
    assert len({before, with_template, found.content_hash()}) == 3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"base_model_name_or_path": "/gone/base"}, "/gone/base, cannot be used"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"peft_type": "PROMPT_TUNING"}, "Only LoRA is merged"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused_at_once(copy, changes, cause):
    config = json.loads((copy / adapters.CONFIG).read_text())
    (copy / adapters.CONFIG).write_text(json.dumps(config | changes))
    assert cause in refusal("run", "--model", copy, "--judge", "builtin")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"r": 8}, "size mismatch"), ({"target_modules": ["q_proj"]}, "tensors have no match")],
)
def test_an_adapter_that_does_not_fit_is_never_merged_in_part(copy, changes, cause):
    models.edit_json(copy / adapters.CONFIG, **changes)
    found = adapters.resolve(str(copy), Access())
    with pytest.raises(InputError, match=f"does not fit tiny: .*{cause}"), found.staged():
        pass


def test_a_change_to_a_tied_head_is_refused(smol):
    tuned(fresh(smol.folder), "head", smol.folder, target_modules=["lm_head"])
    assert "changes lm_head" in refusal("quantize", "head", "--quant", "q8_0")


def test_a_base_of_another_name_gets_a_warning(copy, tiny):
    models.edit_json(copy / adapters.CONFIG, base_model_name_or_path="maker/other")
    [warning] = adapters.resolve(str(tiny), Access(), copy).warnings
    assert "trained on maker/other" in warning
    assert "is an adapter too" in refusal("run", "--model", copy, "--adapter", copy)
