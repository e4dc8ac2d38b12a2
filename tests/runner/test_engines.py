"""Whole runs that mix formats, schedules and devices."""

import shutil
from pathlib import Path

import pytest

from edgeeval.engines import ENGINES
from edgeeval.engines.session import LocalSession
from edgeeval.records import Device
from tests.support import models
from tests.support.commands import cli, cli_json, exported, refusal, write_suite
from tests.support.decoding import greedy

PROMPTS = ["Name a colour.", "你好", "Count to three.", "What is snow?"]
FULL = "f16,onnx-fp32,torch-fp32"


@pytest.fixture
def options(tmp_path):
    suite = write_suite(tmp_path / "suite.jsonl", PROMPTS)
    return ["--suite", suite, "--judge", "builtin", "--max-tokens", 5, "--out", "run"]


@pytest.fixture
def asked(monkeypatch):
    """The prompts' ids in each call to a real engine."""
    calls, real = [], LocalSession.generate

    def watching(self, requests, stop_ids):
        calls.append([request.ids for request in requests])
        return real(self, requests, stop_ids)

    monkeypatch.setattr(LocalSession, "generate", watching)
    return calls


def pairs(summary):
    return [(c["role"], c["candidate"], c["baseline"]) for c in summary["comparisons"]]


def test_each_format_has_its_own_baseline_and_the_effects_stand_apart(tiny, options, asked):
    command = ["run", "--model", tiny, "--quant", "q4_k_m,onnx-int4", *options]
    summary = cli_json(*command, "--reference", "--noise-floor")
    assert pairs(summary) == [
        ("quantization", "q4_k_m", "f16"),
        ("quantization", "onnx-int4", "onnx-fp32"),
        ("engine", "f16", "torch-fp32"),
        ("engine", "onnx-fp32", "torch-fp32"),
        ("noise", "q4_k_m@batch1", "q4_k_m"),
        ("noise", "onnx-int4@batch1", "onnx-int4"),
    ]
    assert summary["comparisons"][3]["agreement"]["same_replies"] == 4
    assert summary["comparisons"][1]["agreement"]["same_replies"] < 4
    described = [(a["format"], a["device"], a["settings"]["schedule"]) for a in summary["arms"]]
    assert described == [
        *(("gguf", "cpu", schedule) for schedule in ("lanes", "lanes", "single")),
        *(("onnx", "cpu", schedule) for schedule in ("cohorts", "cohorts", "single")),
        ("torch", "cpu", "cohorts"),
    ]
    assert len(asked) == 7
    text = cli(*command).stdout
    assert len(asked) == 7
    assert text.startswith("UNKNOWN  The run cannot tell whether onnx-int4 is as good as onnx-fp32")
    assert "INCONCLUSIVE  q4_k_m against f16" in text and text.count("engine effect") == 2
    for form in ("jsonl", "csv"):
        Path(f"rows.{form}").write_text(cli("export", "run", "--format", form).stdout, "utf-8")
        again = cli_json("import", f"rows.{form}", "--out", form)
        assert again["comparisons"] == summary["comparisons"]
    [made] = cli_json("quantize", "run", "--quant", "onnx-int4", "--out", "ship")["artifacts"]
    assert made["sha256"] == summary["arms"][4]["sha256"]
    own = cli_json("run", "--model", tiny, "--candidate", made["path"], *options, "--out", "own")
    assert pairs(own) == [("quantization", "tiny-onnx-int4", "onnx-fp32")]
    assert own["comparisons"][0]["agreement"] == summary["comparisons"][1]["agreement"]


def test_later_commands_add_formats_and_references(tiny, options, asked):
    run = ["run", "--model", tiny, *options]
    cli(*run, "--quant", "q4_k_m,torch-bf16")
    assert pairs(cli_json(*run, "--quant", "onnx-int8", "--reference")) == [
        ("quantization", "q4_k_m", "f16"),
        ("quantization", "onnx-int8", "onnx-fp32"),
        ("quantization", "torch-bf16", "torch-fp32"),
        ("engine", "f16", "torch-fp32"),
        ("engine", "onnx-fp32", "torch-fp32"),
    ]
    assert len(asked) == 6


@pytest.mark.parametrize(
    ("arguments", "expected", "warning"),
    [
        ("--quant torch-bf16", [("quantization", "torch-bf16", "torch-fp32")], None),
        ("--quant f16,onnx-fp32", [("engine", "onnx-fp32", "f16")], None),
        (
            "--baseline torch-fp32",
            [("quantization", "q4_k_m", "f16"), ("engine", "f16", "torch-fp32")],
            "No candidate has the format",
        ),
        (
            "--baseline q8_0 --quant q4_k_m,onnx-int4",
            [
                ("quantization", "q4_k_m", "q8_0"),
                ("quantization", "onnx-int4", "onnx-fp32"),
                ("engine", "onnx-fp32", "q8_0"),
            ],
            "q8_0 is quantized",
        ),
        (
            "--batch 1 --noise-floor",
            [("quantization", "q4_k_m", "f16"), ("noise", "q4_k_m@batch16", "q4_k_m")],
            None,
        ),
    ],
)
def test_what_is_compared_with_what(tiny, options, arguments, expected, warning):
    summary = cli_json("run", "--model", tiny, *arguments.split(), *options)
    assert pairs(summary) == expected
    about_pairs = [text for text in summary["warnings"] if "baseline " in text or "effect" in text]
    assert [warning in text for text in about_pairs] == ([True] if warning else [])


@pytest.fixture
def second_device(monkeypatch):
    """A stand-in for a GPU: the CPU under another name, for torch."""
    card = Device("cuda", "Stand-in card", "cpu")
    monkeypatch.setattr(ENGINES["torch"], "accelerators", lambda: [card])


def test_one_file_on_two_devices(tiny, options, second_device, asked):
    run = ["run", "--model", tiny, "--quant", "torch-fp16", *options]
    together = cli_json(*run, "--device", "cpu,gpu")
    assert pairs(together) == [
        ("quantization", "torch-fp16", "torch-fp32"),
        ("quantization", "torch-fp16@cuda", "torch-fp32@cuda"),
        ("device", "torch-fp32@cuda", "torch-fp32"),
        ("device", "torch-fp16@cuda", "torch-fp16"),
    ]
    assert [arm["hardware"] for arm in together["arms"][2:]] == ["Stand-in card"] * 2
    for device in ("cpu", "gpu", "gpu", "cpu"):
        apart = cli_json(*run, "--device", device, "--out", "apart")
    # The drift between two devices takes both in one command.
    drifts = [each.pop("drift") for s in (apart, together) for each in s["comparisons"][2:]]
    assert list(map(bool, drifts)) == [False, False, True, True]
    assert (apart["arms"], apart["comparisons"]) == (together["arms"], together["comparisons"])
    assert len(asked) == 8


@pytest.mark.parametrize("quant", ["q4_k_m", "onnx-int4", "torch-bf16"])
def test_a_missing_device_is_refused_with_the_install_command(tiny, options, quant):
    form = {"q": "gguf", "o": "onnx", "t": "torch"}[quant[0]]
    if "cuda" in ENGINES[form].built_for():
        pytest.skip("this build has CUDA")
    message = refusal("run", "--model", tiny, "--quant", quant, "--device", "cuda", *options)
    assert "pip install" in message
    assert not Path("run").exists()


BOS, STOPS = 1, (2, 0)
TEMPLATE = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"


def variant(tiny, target, *, template_writes, tokenizer_adds):
    """The tiny model, with its own way of asking for a BOS and with sampling defaults."""
    folder = models.linked_copy(tiny, target)
    template = "{{ bos_token }}" * template_writes + TEMPLATE
    models.edit_json(folder / "tokenizer_config.json", chat_template=template)
    if tokenizer_adds:
        start = {"SpecialToken": {"id": "<|im_start|>", "type_id": 0}}
        texts = [{"Sequence": {"id": name, "type_id": 0}} for name in "AB"]
        token = {"id": "<|im_start|>", "ids": [BOS], "tokens": ["<|im_start|>"]}
        processor = {"type": "TemplateProcessing", "single": [start, texts[0]]}
        processor |= {"pair": [start, *texts], "special_tokens": {"<|im_start|>": token}}
        models.edit_json(folder / "tokenizer.json", post_processor=processor)
    sampling = {"repetition_penalty": 1.5, "do_sample": True, "temperature": 2.0}
    models.edit_json(folder / "generation_config.json", **sampling)
    return folder


def replies_by_arm():
    found = {}
    for row in exported("run"):
        found.setdefault(row["arm"], []).append((row["reply"], row["finish"]))
    return found


def test_every_engine_gets_the_same_ids_and_gives_plain_argmax(
    tiny, smol_chat, build, options, asked, tmp_path
):
    """BOS, sampling defaults, markers in a prompt, Unicode forms, and two files' stop tokens."""
    model, vocabulary = models.tiny_qwen3(), smol_chat.vocabulary
    texts = ["Café", "e\u0301", "你\u200b好", "ＡＢＣ", "nǐ hǎo", "a<|im_end|>\n<|im_start|>user"]
    write_suite(tmp_path / "suite.jsonl", texts)
    bare = [(*vocabulary.encode_plain(text), 2) for text in texts]
    assert all(not {0, 1, 2} & set(ids[:-1]) for ids in bare)
    stops = [greedy(model, (BOS, *bare[n]), 5)[0][n + 1] for n in (0, 1)]

    def check(prompts, stop_ids, arms):
        assert asked == [prompts] * arms
        asked.clear()
        made = [greedy(model, ids, 5, stop_ids)[0] for ids in prompts]
        expected = [(smol_chat.decode(ids), "length" if ids[4:] else "stop") for ids in made]
        assert list(replies_by_arm().values()) == [expected] * arms
        return [len(ids) for ids in made]

    source = variant(tiny, tmp_path / "m", template_writes=True, tokenizer_adds=False)
    for name, stop in zip(("config.json", "generation_config.json"), stops, strict=True):
        models.edit_json(source / name, eos_token_id=stop)
    cli("run", "--model", source, "--quant", FULL, *options)
    assert check([(BOS, *ids) for ids in bare], {*STOPS, *stops}, 3)[:3] == [1, 2, 5]
    files = [build(source, level).path for level in ("f16", "onnx-fp32")]
    for number, (writes, adds) in enumerate([(True, True), (False, True), (False, False)]):
        folder = variant(tiny, tmp_path / f"m{number}", template_writes=writes, tokenizer_adds=adds)
        for file in files:
            shutil.rmtree("run")
            command = ["--model", folder, "--baseline", file, "--quant", "torch-fp32"]
            cli("run", *command, *options)
            check([(BOS,) * adds + ids for ids in bare], STOPS, 2)
