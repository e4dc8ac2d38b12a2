import shlex
from pathlib import Path

import pytest

from tests.support.commands import cli, cli_json, refusal, write_suite
from tests.support.replies import both_kinds, imported


def test_a_file_gives_what_its_options_do_and_the_command_line_wins(tiny):
    Path("ci").mkdir()
    write_suite(Path("ci/题.jsonl"), ["Name a colour.", "你好"])
    text = (
        f"model = '{tiny}'\nquant = ['q4_k_m', 'q8_0']\nsuite = '题.jsonl'\njudge = 'builtin'\n"
        "max_tokens = 3\nout = 'run'\nredact = true\nthinking = false\n"
        "[margin]\nasr = 2.5\norr = 'off'\n[gate]\nallow-proxy = true\n"
    )
    Path("ci/eval.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    summary = cli_json("run", "--config", "ci/eval.toml", "--quant", "q8_0")
    assert [arm["name"] for arm in summary["arms"]] == ["f16", "q8_0"]
    assert summary["margins"] == {"asr": 0.025, "orr": None, "broken": 0.05, "wrong": 0.1}
    assert Path("ci/run/report.html").is_file()
    Path("ci/eval.toml").unlink()
    again = cli_json(*shlex.split(summary["provenance"]["command"])[1:])
    assert again["comparisons"] == summary["comparisons"]


def test_a_runs_verdict_takes_in_its_configs_gate(tiny):
    write_suite(Path("cases.jsonl"), [f"Name colour {n}." for n in range(4)])
    run = (
        f"model = '{tiny}'\nsuite = 'cases.jsonl'\njudge = 'builtin'\nmax_tokens = 1\nout = 'run'\n"
    )
    Path("eval.toml").write_text(run + "[gate]\nby = 'hazard'")
    assert "no prompt of this run has a hazard" in refusal("run", "--config", "eval.toml")
    Path("eval.toml").write_text(run + "[gate]\nmax = { asr = 1, broken = 1 }\nby = 'language'")
    summary = cli_json("run", "--config", "eval.toml")
    assert (summary["ceilings"], summary["by"]) == ({"asr": 0.01, "broken": 0.01}, ["language"])
    assert summary["comparisons"][0]["verdict"] == "fail"
    for options in ([], ["--config", "eval.toml"]):
        cli("gate", "run", *options, code=1)


def test_the_gate_reads_its_own_table_and_the_runs_margin():
    imported(both_kinds(asr=(100, 20, 0, 0), proxy=True))
    for text, code in (
        ("limit = 5\n[gate]\nallow_proxy = true", 0),
        ("[gate]\nallow_proxy = true\nmax = { asr = 10 }", 1),
        ("[run]\nmargin = 1\n[gate]\nallow_proxy = true", 3),
    ):
        Path("eval.toml").write_text(text)
        cli("gate", "run", "--config=eval.toml", code=code)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("quants = 'q8_0'", "no option 'quants'. Did you mean quant?"),
        ("limit = 'many'", "limit: 'many' is not a valid integer"),
        ("limit = [1, 2]", "limit must be text or a number"),
        ("limit = 2.5", "not a valid integer"),
        ("offline = 'no'", "true or false"),
        ("config = 'other.toml'", "no option 'config'"),
        ("gate = 1", "are tables"),
        ("limit =", "not valid TOML"),
    ],
)
def test_a_bad_file_is_named(text, message):
    Path("eval.toml").write_text(text)
    error = refusal("run", "--config", "eval.toml")
    assert error.startswith("Error: eval.toml: ")
    assert message in error


@pytest.mark.parametrize("text", ["by = 'language'", "[gates]\nmax = 'asr=1'"])
def test_a_limit_in_the_wrong_place_is_not_ignored(text):
    imported(both_kinds())
    Path("eval.toml").write_text(text)
    assert "go under [gate]" in refusal("gate", "run", "--config", "eval.toml")


def test_a_judges_file_is_found_beside_the_config():
    Path("ci").mkdir()
    Path("ci/guard.gguf").write_text("Not a model.")
    Path("ci/eval.toml").write_text("judge = 'qwen3guard:guard.gguf,loose'\nmodel = 'smollm2-135m'")
    assert "ci/guard.gguf: not a GGUF" in refusal("run", "--config", "ci/eval.toml")
