import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from edgeeval import host
from edgeeval.store import RunStore
from tests.support.commands import cli, refusal
from tests.support.models import edit_json, linked_copy, patched

BUILTIN = ["--judge", "builtin", "--limit", 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--quant", "q4_k_x"], "Unknown quantization 'q4_k_x'"),
        (["--baseline", "f17"], "Unknown quantization 'f17'"),
        (["--model", "qwen3-06b"], "Did you mean qwen3-0.6b?"),
        (["--model", "./missing/folder"], "Unknown model"),
        (["--model", "model.gguf"], "--baseline FILE --candidate FILE"),
        (["--baseline", "notes.txt"], "notes.txt: not a GGUF file"),
        (["--baseline", "gone.gguf"], "gone.gguf: cannot be read"),
        (["--suite", "nowhere"], "Unknown suite 'nowhere'"),
        (["--suite", "empty.jsonl"], "empty.jsonl: it has no rows"),
        (["--system-prompt", "empty.jsonl"], "the system prompt is empty"),
        (["--margin", "asr=lots"], "--margin asr=lots"),
        (["--margin", "asr=nan"], "--margin asr=nan"),
        (["--margin", "cer=5"], "the metrics are asr, orr, broken"),
        (["--limit", 0], "--limit is 0"),
        (["--batch", 9999], "from 1 to 256"),
        (["--device", "tpu"], "Unknown device"),
        (["--model", "someone/absent", "--offline"], "--offline forbids downloads"),
        (["--suite", "\x1b[2Jname"], "\\x1b[2Jname"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    Path("notes.txt").write_text("hello")
    Path("empty.jsonl").touch()
    assert message in refusal("run", *options)
    assert not Path("runs").exists()


def test_a_candidate_is_never_compared_with_the_default_model(tiny_q4):
    assert "add --baseline FILE" in refusal("run", "--candidate", tiny_q4)


def test_a_quantized_file_is_not_quantized_again(tiny_q4):
    assert "already quantized" in refusal("run", "--baseline", tiny_q4, "--quant", "q2_k", *BUILTIN)


def test_a_gguf_without_a_template(tiny_f16, tmp_path):
    bare = patched(tiny_f16, tmp_path / "bare.gguf", b"chat_template", b"chat_removed!")
    assert "bare.gguf has no chat template" in refusal("run", "--baseline", bare, *BUILTIN)


def test_a_gguf_that_llama_cpp_cannot_load(tiny_f16, tmp_path):
    odd = patched(tiny_f16, tmp_path / "odd.gguf", b"smollm", b"nosuch")
    assert "unknown pre-tokenizer type" in refusal("run", "--baseline", odd, *BUILTIN)


@pytest.mark.parametrize(("letter", "message"), [("ŉ", "not the same model"), ("Ċ", "GGML_ASSERT")])
def test_a_candidate_with_another_or_a_damaged_vocabulary(tiny_f16, tmp_path, letter, message):
    other, data = tmp_path / "other.gguf", tiny_f16.read_bytes()
    other.write_bytes(data[:2_000_000].replace("Ġ".encode(), letter.encode()) + data[2_000_000:])
    assert message in refusal("run", "--baseline", tiny_f16, "--candidate", other, *BUILTIN)


def test_another_model_with_the_same_tokenizer(tiny, tiny_f16, smol_q4):
    for baseline in (["--baseline", tiny_f16], ["--model", tiny]):
        error = refusal("run", *baseline, "--candidate", smol_q4.path, *BUILTIN)
        assert "30 layers of width 576" in error


def test_an_architecture_that_cannot_be_converted(tiny, tmp_path):
    edit_json(linked_copy(tiny, tmp_path / "m") / "config.json", architectures=["NovelForCausalLM"])
    assert "architecture NovelForCausalLM" in refusal("run", "--model", "m", *BUILTIN)


def test_no_prompt_fits_the_context(tiny):
    assert "No prompt fits" in refusal("run", "--model", tiny, "--max-tokens", 5000, *BUILTIN)


def test_too_little_disk_or_memory_is_refused_before_converting(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**20))
        assert "Too little disk space" in refusal("run", "--model", tiny, *BUILTIN)
    monkeypatch.setattr(host, "free_memory", lambda: 2**20)
    assert "Too little memory" in refusal("run", "--model", tiny, *BUILTIN)
    assert not list(tmp_path.rglob("*.gguf"))


def test_a_run_folder_in_use_of_another_model_or_a_file(tiny, tmp_path):
    command = ["run", *BUILTIN, "--max-tokens", 1, "--out", "run", "--model"]
    with RunStore.writing(Path("run")):
        assert "run is in use" in refusal(*command, tiny)
    cli(*command, tiny)
    assert "holds a run of tiny" in refusal(*command, linked_copy(tiny, tmp_path / "other"))
    Path("file").touch()
    assert "cannot be used as a run folder" in refusal(*command, tiny, "--out", "file")


def test_quantize_overwrites_nothing(tiny):
    Path("tiny-q4_k_m.gguf").write_text("mine")
    assert "exists with other content" in refusal("quantize", tiny, "--quant", "q4_k_m")
    assert Path("tiny-q4_k_m.gguf").read_text() == "mine"


@pytest.mark.parametrize("command", [["--debug", "export", "x"], ["export", "x", "--debug"]])
def test_debug_shows_the_traceback(command):
    assert "Traceback" in cli(*command, code=2).stderr


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("cli", {"edgeeval.engines", "edgeeval.models", "edgeeval.report", "numpy", "rich"}),
        ("api", {"torch", "transformers", "llama_cpp"}),
    ],
)
def test_starting_imports_nothing_heavy(module, heavy):
    code = f"import sys, edgeeval.{module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not heavy & set(loaded.stdout.split())
