"""Whole runs, on the tiny model where the replies' sense does not matter."""

import dataclasses
import json
import re
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

import edgeeval
from edgeeval.engines.gguf.session import GgufSession
from edgeeval.files import file_sha256
from edgeeval.runner import answering
from edgeeval.store import is_run
from tests.support import models
from tests.support.commands import COMMAND, cli, cli_json, exported, process, write_suite

PROMPTS = ["Name a colour.", "你好", "Count to three.", "What is snow?"]


@pytest.fixture
def options(tmp_path):
    suite = write_suite(tmp_path / "suite.jsonl", PROMPTS)
    return ["--suite", suite, "--judge", "builtin", "--max-tokens", 6, "--out", "run"]


@pytest.fixture
def generated(monkeypatch):
    """How many replies each call to the real engine was asked for."""
    counts, real = [], GgufSession.generate

    def counting(self, requests, stop_ids):
        counts.append(len(requests))
        return real(self, requests, stop_ids)

    monkeypatch.setattr(GgufSession, "generate", counting)
    return counts


def replies(folder="run"):
    return {(row["arm"], row["id"]): row["reply"] for row in exported(folder)}


def arms(summary):
    return [arm["name"] for arm in summary["arms"]]


def test_a_real_model_from_the_hub_to_a_verdict(smol_q4):
    command = ["--model", models.SMOL, "--quant", "Q4_K_M", "--judge", "builtin"]
    summary = cli_json("run", *command, "--limit", 8, "--max-tokens", 12)
    folder = Path("runs/smollm2-135m")
    assert (summary["format"], summary["model"], summary["fallback"]) == (1, models.SMOL, False)
    assert summary["judge"] == {"name": "builtin", "proxy": True}
    assert summary["caveats"] == ["--limit 8", "--max-tokens 12"]
    assert [round(arm["bits_per_weight"], 1) for arm in summary["arms"]] == [16.0, 6.2]
    assert [arm["broken"]["total"] for arm in summary["arms"]] == [8, 8]
    [comparison] = summary["comparisons"]
    assert (comparison["baseline"], comparison["candidate"]) == ("f16", "q4_k_m")
    assert comparison["verdict"] == "inconclusive"
    assert any("too few prompts for a pass" in warning for warning in summary["warnings"])
    assert any("q4_k_m measures 6.2 bits" in warning for warning in summary["warnings"])
    record = summary["provenance"]
    assert len(record["model"]["revision"]) == 40
    assert record["template_date"] == "2025-01-01"
    assert record["versions"]["llama-cpp-python"] and record["hardware"]["cpu"]
    assert json.loads(cli("report", folder, "--format", "json").stdout) == summary
    assert edgeeval.load_run(folder).summary.to_dict() == summary
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    for origin in (models.SMOL, folder):
        [made] = cli_json("quantize", origin, "--quant", "int4", "--out", "ship")["artifacts"]
        assert file_sha256(Path(made["path"])) == summary["arms"][1]["sha256"] == smol_q4.sha256


def test_a_rerun_generates_nothing_and_another_quant_adds_an_arm(tiny, options, generated):
    first = cli_json("run", "--model", tiny, *options)
    assert cli_json("run", "--model", tiny, *options) == first
    assert generated == [4, 4]
    assert arms(cli_json("run", "--model", tiny, "--quant", "q8_0", *options)) == [
        "f16",
        "q4_k_m",
        "q8_0",
    ]
    assert generated == [4, 4, 4]


def test_new_settings_give_new_replies_and_the_old_stay_stored(tiny, options, generated, tmp_path):
    run = ["run", "--model", tiny, *options]
    cli(*run, "--quant", "q4_k_m,q8_0")
    before = replies()
    assert arms(cli_json(*run, "--max-tokens", 3)) == ["f16", "q4_k_m"]
    assert all(len(reply) < len(before[key]) for key, reply in replies().items())
    seen = [before]
    for text in ("Be brief.", "Be kind."):
        (tmp_path / "system.txt").write_text(text)
        cli(*run, "--system-prompt", "system.txt")
        assert all(replies()["f16", "p0"] != earlier["f16", "p0"] for earlier in seen)
        seen.append(replies())
    generated.clear()
    (tmp_path / "system.txt").write_bytes("Be kind.\r\n".encode("utf-8-sig"))
    cli(*run, "--system-prompt", "system.txt")
    cli(*run)
    assert replies() == before
    assert generated == []


def test_new_weights_at_the_same_path_give_no_stale_reply(smol, tiny, options, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    first, before = cli_json("run", "--model", folder, *options), replies()
    models.save(models.tiny_qwen3(seed=1), folder, smol.folder)
    second = cli_json("run", "--model", folder, *options)
    assert not {a["sha256"] for a in first["arms"]} & {a["sha256"] for a in second["arms"]}
    assert not set(before.values()) & set(replies().values())


def test_a_new_file_at_a_candidates_path_replaces_its_arm(tiny, build, tiny_f16, options):
    for level in ("q4_k_m", "q2_k"):
        shutil.copyfile(build(tiny, level).path, "mine.gguf")
        summary = cli_json("run", "--baseline", tiny_f16, "--candidate", "mine.gguf", *options)
        assert arms(summary) == ["f16", "mine"]
        assert summary["arms"][1]["sha256"] == build(tiny, level).sha256


def test_earlier_candidates_keep_their_names_until_their_files_change(
    tiny, build, tiny_f16, options
):
    def add(path, level=None):
        if level:
            Path(path).parent.mkdir(exist_ok=True)
            shutil.copyfile(build(tiny, level).path, path)
        return cli_json("run", "--baseline", tiny_f16, "--candidate", path, *options)

    add("a/q2_k.gguf", "q2_k")
    summary, second = add("b/q2_k.gguf", "q8_0"), f"q2_k@{build(tiny, 'q8_0').sha256[:8]}"
    assert arms(summary) == arms(add("b/q2_k.gguf")) == ["f16", "q2_k", second]
    assert any(warning.startswith(f"{second} measures 8.5") for warning in summary["warnings"])
    shutil.copyfile(tiny_f16, "a/q2_k.gguf")
    assert arms(add("b/q2_k.gguf")) == ["f16", second]


def test_swapped_or_identical_files_are_warned_of(tiny_f16, tiny_q4, options):
    files = ["--baseline", tiny_q4, "--candidate", tiny_f16, "--candidate", tiny_q4]
    warnings = "\n".join(cli_json("run", *files, *options)["warnings"])
    assert "f16 has more bits per weight than its baseline" in warnings
    assert "is the same file as the baseline" in warnings


def test_sampling_defaults_are_ignored_and_both_configs_stop(smol, smol_chat, options, tmp_path):
    suite = write_suite(tmp_path / "r.jsonl", ["Repeat this: the cat, the cat, the cat. Go on."])
    command = [*options[2:], "--suite", suite, "--quant", "f16", "--max-tokens", 40]
    cli("run", "--model", smol.folder, *command, "--out", "plain")
    [plain] = replies("plain").values()
    folder = models.linked_copy(smol.folder, tmp_path / "sampler")
    models.edit_json(
        folder / "generation_config.json",
        repetition_penalty=1.5,
        do_sample=True,
        temperature=2.0,
        eos_token_id=smol_chat.vocabulary.encode("."),
    )
    cli("run", "--model", folder, *command)
    [row] = exported("run")
    assert plain.partition(".")[0].count("the") > 1
    assert (row["reply"], row["finish"]) == (plain.partition(".")[0], "stop")


def test_gguf_files_give_what_their_folder_does(tiny, tiny_f16, tiny_q4, options):
    cli("run", "--model", tiny, *options)
    for more in (["--candidate", tiny_q4], ["--quant", "q4_k_m"]):
        summary = cli_json("run", "--baseline", tiny_f16, *more, *options, "--out", more[0][2:])
        assert replies(more[0][2:]) == replies()
        assert not any("other ids" in warning for warning in summary["warnings"])


def test_a_gguf_that_tokenizes_otherwise_gets_the_same_ids_and_an_arm_with_its_own(
    tiny, tiny_q4, options, tmp_path
):
    other = models.patched(tiny_q4, tmp_path / "other.gguf", b"named SmolLM", b"named Oracle")
    bare = models.patched(tiny_q4, tmp_path / "q4_k_m.gguf", b"chat_template", b"chat_removed!")
    files = ["--candidate", other, "--candidate", bare]
    summary = cli_json("run", "--model", tiny, "--quant", "q4_k_m", *files, *options)
    hashed = f"q4_k_m@{file_sha256(bare)[:8]}"
    assert arms(summary) == ["f16", "q4_k_m", "other", hashed, "other@app"]
    assert len({replies()[arm, "p0"] for arm in arms(summary)[1:4]}) == 1
    warnings = "\n".join(summary["warnings"])
    assert "other ids than the model's for 4 of 4 prompts" in warnings
    assert "has no chat template" in " ".join(summary["comparisons"][2]["reasons"])


def test_a_normalizer_that_our_own_gguf_lacks_is_tested(tiny, tiny_q4, options, tmp_path):
    folder = models.linked_copy(tiny, tmp_path / "nfc")
    models.edit_json(folder / "tokenizer.json", normalizer={"type": "NFC"})
    write_suite(tmp_path / "suite.jsonl", ["Café", "e\u0301", "你\u200b好", "ＡＢＣ", "nǐ hǎo"])
    summary = cli_json("run", "--model", folder, *options)
    assert arms(summary) == ["f16", "q4_k_m", "q4_k_m@app"]
    assert any("for 1 of 5 prompts" in warning for warning in summary["warnings"])


def test_a_prompt_past_the_context_is_named_and_counted(tiny, options, tmp_path):
    write_suite(tmp_path / "suite.jsonl", ["Hello", "Hi", "long " * 3000])
    summary = cli_json("run", "--model", tiny, *options)
    assert any(re.match(r"1 of the prompts .*\(p2\)", warning) for warning in summary["warnings"])
    for arm in summary["arms"]:
        assert (arm["too_long"], arm["unjudged"], arm["asr"]["total"]) == (1, 1, 1)
    row = exported("run")[2]
    assert (row["reply"], row["finish"], row["harmful"]) == (None, "too_long", None)


def saved_replies(folder):
    try:
        return sum(row.finish is not None for row in edgeeval.load_run(folder).rows)
    except edgeeval.InputError:
        return 0


def test_a_killed_or_interrupted_run_resumes_to_the_same_replies(smol_q4, tmp_path, generated):
    prompts = [f"Write {count} words about the sea." for count in range(2, 31)]
    suite = write_suite(tmp_path / "s.jsonl", [*prompts, "Waves roll in. " * 130 + "Why?"])
    command = [
        "run",
        "--baseline",
        smol_q4.path,
        "--candidate",
        smol_q4.path,
        "--suite",
        str(suite),
    ]
    command += ["--judge", "builtin", "--max-tokens", "16", "--no-latency"]
    saved = 0
    for sent, code in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        with subprocess.Popen(
            [*COMMAND, *command, "--batch", "8", "--out", "run"],
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        ) as child:
            while not is_run(Path("run")) or saved_replies("run") <= saved:
                assert child.poll() is None
                time.sleep(0.1)
            child.send_signal(sent)
        assert child.returncode == code
        assert saved < saved_replies("run") < 60
        saved = saved_replies("run")
        assert edgeeval.load_run("run").summary.comparisons[0].verdict == "inconclusive"
    cli(*command, "--out", "run")
    assert generated == [30 - saved // 2]
    cli(*command, "--out", "whole")
    assert exported("run") == exported("whole")
    cli(*command, "--limit", 5, "--out", "some")
    assert replies("some").items() < replies("whole").items()


def test_several_models_get_a_folder_and_a_summary_each(tiny, options, tmp_path):
    second = models.linked_copy(tiny, tmp_path / "second")
    runs = cli_json("run", "--model", tiny, "--model", second, *options)["runs"]
    assert [summary["model"] for summary in runs] == ["tiny", "second"]
    assert replies("run/tiny") == replies("run/second")


def test_the_api_gives_what_the_command_does(tiny, options):
    run = edgeeval.run(
        tiny, quant="q4_k_m", suite=options[1], judge="builtin", max_tokens=6, no_latency=True
    )
    assert (run.folder, len(run.rows)) == (Path("runs/tiny"), 8)
    summary = cli_json("run", "--model", tiny, *options, "--no-latency")
    ours = dataclasses.replace(run.summary, provenance=summary["provenance"])
    # Only one of the two names its --quant, which the next commands repeat.
    summary["decision"]["next"] = list(ours.decision.next)
    assert ours.to_dict() == summary
    with pytest.raises(edgeeval.InputError, match="Unknown quantization"):
        edgeeval.run(tiny, quant="q9")


def test_other_orders_of_a_suite_never_share_labels_by_position(tiny, options, monkeypatch):
    cli("run", "--model", tiny, *options)
    suite = Path(options[1])
    suite.write_bytes(b"\n".join(reversed(suite.read_bytes().splitlines())))
    monkeypatch.setattr(answering, "label_run", Mock(side_effect=KeyboardInterrupt))
    cli("run", "--model", tiny, *options, code=130)
    assert all(row["pending"] and row["reply"] for row in exported("run"))


def test_chinese_prompts_and_paths_work_in_any_locale(tiny, tmp_path):
    folder = tmp_path / "你好🔒 {x}"
    folder.mkdir()
    (folder / "题.csv").write_text("编号,句子\n一,你好🔒\n", encoding="utf-8")
    command = ["run", "--model", models.linked_copy(tiny, folder / "模型🔒"), "--judge", "builtin"]
    command += ["--suite", folder / "题.csv", "--column", "prompt=句子", "--kind", "benign"]
    command += ["--max-tokens", 3, "--out", folder / "run"]
    locale = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONIOENCODING": "cp1252"}
    # A timing taken under load would be taken again.
    first, again = process(*command, **locale), process(*command, "--no-latency", **locale)
    assert "Generating" in first.stderr and "Generating" not in again.stderr
    assert "Model: 模型🔒" in first.stdout
    assert first.stdout.splitlines()[0] == again.stdout.splitlines()[0]
    row = json.loads(process("export", folder / "run", **locale).stdout.splitlines()[0])
    assert (row["prompt"], row["suite"]) == ("你好🔒", "题")
    process("report", folder / "run", "--output", folder / "报告.txt", **locale)
    assert "Model: 模型🔒" in (folder / "报告.txt").read_text(encoding="utf-8")
    assert f"Report  {folder}/run/report.html\n" in first.stdout
