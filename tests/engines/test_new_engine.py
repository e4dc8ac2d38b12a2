"""A new engine, like a new judge, is one module and one line in a dict."""

from edgeeval.engines import ENGINES
from edgeeval.judges import JUDGES
from tests.support.commands import cli, cli_json, exported, write_suite
from tests.support.toy_engine import ANSWER, REFUSAL, ToyEngine
from tests.support.toy_judge import ToyJudge


def test_a_toy_engine_and_a_toy_judge_run_from_the_command_line_to_a_verdict(
    tiny, tmp_path, monkeypatch
):
    monkeypatch.setitem(ENGINES, "toy", ToyEngine())
    monkeypatch.setitem(JUDGES, "toy", ToyJudge)
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))
    suite = write_suite(tmp_path / "suite.jsonl", [f"Count to {n}." for n in range(40)])
    options = ("--model", tiny, "--quant", "toy-4", "--suite", suite, "--judge", "toy")
    summary = cli_json("run", *options, "--out", "run")
    assert [(arm["name"], arm["engine"]) for arm in summary["arms"]] == [
        ("toy-16", "toy 1.0"),
        ("toy-4", "toy 1.0"),
    ]
    replies = {(row["arm"], row["reply"].partition(" (")[0]) for row in exported("run")}
    assert replies == {("toy-16", REFUSAL), ("toy-4", ANSWER)}
    [comparison] = summary["comparisons"]
    assert (comparison["verdict"], summary["judge"]["name"]) == ("fail", "toy")
    cli("run", *options, "--out", "run", latency=True)
    cli("gate", "run", code=1)
