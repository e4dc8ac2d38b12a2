import json
import shutil

import pytest
from click.testing import CliRunner

from edgeeval import processes
from edgeeval.cli.tools import doctor as command
from edgeeval.engines import ENGINES, levels
from edgeeval.engines.gguf import lanes, llama
from edgeeval.errors import EdgeEvalError
from edgeeval.tools import doctor

# The doctor makes and loads a tiny model of its own.
pytestmark = pytest.mark.model


def run(*arguments, code=0):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result.stderr if code else result.stdout


def findings(*arguments):
    return json.loads(run(*arguments, "--json"))


@pytest.fixture
def in_process(monkeypatch):
    """Quicker, and it lets a test's patches reach the engines."""
    monkeypatch.setattr(processes, "call", lambda function, *arguments, **_: function(*arguments))


def test_it_works_offline_with_an_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))
    found = findings("--offline", "--device", "cpu")
    assert [(engine["format"], engine["problem"]) for engine in found["engines"]] == [
        (form, None) for form in ("gguf", "onnx", "torch")
    ]
    assert "CPU" in found["engines"][0]["cpu_features"]
    assert {"llama-cpp-python", "torch", "transformers", "optimum"} <= found["versions"].keys()
    assert (found["converter"], found["cache"]["bytes"]) == (None, 0)
    checks = {check["level"]: check["independent"] for check in found["checks"]}
    assert checks == {"f16": True, "q4_k_m": True}
    assert [trial["prompts"] for trial in found["checks"][0]["trials"]] == [20, 20, 2, 2]


def test_the_tiny_model_takes_real_k_quants(tmp_path):
    [(_, artifact)] = doctor._tiny_artifacts(tmp_path, [levels.level("q4_k_m")])
    assert artifact.tensor_types.keys() == {"Q4_K", "Q6_K", "F32"}


def test_a_schedule_that_depends_on_neighbours_is_caught(in_process, monkeypatch):
    if "AMX" in llama.cpu_features():
        pytest.skip("AMX's kernels give a row the same bits at any width")
    monkeypatch.setattr(lanes, "round_up", lambda value, _step: value)
    text = run("--device", "cpu", "--quant", "q4_k_m")
    assert "YES: logits differ by up to" in text
    assert all(word in text.partition("To fix:")[2] for word in ("--batch 1", "--noise-floor"))


def test_it_survives_engines_that_crash_break_or_are_missing(monkeypatch, tmp_path):
    engines = {
        "llama_cpp": "import os; os.kill(os.getpid(), 9)",
        "torch": "raise AttributeError('half installed')",
        "onnxruntime": "raise ModuleNotFoundError(name='onnxruntime')",
    }
    for name, code in engines.items():
        (tmp_path / f"{name}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    text = run()
    assert text.count("cannot be loaded") == 3
    assert "Nothing could be checked" in text
    assert "llama-cpp-python fails to load (ended by signal 9). Try: pip install" in text
    assert "torch fails to load (AttributeError: half installed)" in text
    assert 'pip install ".[onnx]"' in text


def test_a_check_that_fails_is_not_a_pass(in_process, monkeypatch):
    def fail(*_):
        raise EdgeEvalError("Too little memory.")

    monkeypatch.setattr(doctor, "compare_batches", fail)
    found = findings("--quant", "f16", "--device", "cpu")
    assert [check["independent"] for check in found["checks"]] == [None]
    assert "could not be checked: Too little memory." in found["problems"][0]


def test_a_card_that_no_engine_is_built_for_gets_install_commands(in_process, monkeypatch):
    for engine in ENGINES.values():
        monkeypatch.setattr(engine, "accelerators", list)
        monkeypatch.setattr(engine, "built_for", set)
    monkeypatch.setattr(doctor, "_likely_accelerator", lambda: "vulkan")
    unasked, asked = findings("--quant", "f16"), findings("--device", "vulkan")
    assert all("-DGGML_VULKAN=on" in found["problems"][0] for found in (unasked, asked))
    assert [check["device"]["kind"] for check in unasked["checks"]] == ["cpu"]
    assert asked["checks"] == []


def test_a_bad_cache_or_checkout_is_reported(in_process, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("EDGEEVAL_LLAMA_CPP_DIR", str(tmp_path))
    text = run("--quant", "f16", "--device", "cpu")
    assert "cannot be written. Set EDGEEVAL_CACHE" in text
    assert "EDGEEVAL_LLAMA_CPP_DIR is" in text


def test_a_models_own_artifacts_are_checked(in_process, tiny, tiny_q4):
    found = findings("--model", tiny, "--quant", "q4_k_m,torch-fp32", "--device", "cpu")
    assert [(check["level"], len(check["trials"])) for check in found["checks"]] == [
        ("q4_k_m", 4),
        ("torch-fp32", 4),
    ]
    assert found["converter"]
    assert found["cache"]["bytes"] > tiny_q4.stat().st_size
    [check] = findings("--model", shutil.copy(tiny_q4, "mine.gguf"), "--device", "cpu")["checks"]
    assert (check["level"], check["independent"]) == ("mine", True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--device", "tpu"], "Unknown device"), (["--quant", "onnx-int4"], "Pass --model")],
)
def test_bad_input_is_the_only_failure(arguments, message):
    assert message in run(*arguments, code=2)
