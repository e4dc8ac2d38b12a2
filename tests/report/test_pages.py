"""A report never replaces a file of the user's."""

import shutil
from pathlib import Path

import pytest

from tests.support.commands import cli, refusal, write_jsonl, write_suite
from tests.support.replies import both_kinds, imported


@pytest.mark.parametrize("command", [["import", "replies.jsonl"], ["run", "--model", "unknown"]])
def test_a_users_own_report_is_left_alone(command, tiny):
    write_jsonl(Path("replies.jsonl"), both_kinds())
    Path("out").mkdir()
    Path("out/report.html").write_text("<title>Quarterly</title>")
    command = [tiny if part == "unknown" else part for part in command]
    assert "not written by edgeeval" in refusal(*command, "--judge", "builtin", "--out", "out")
    assert [(p.name, p.read_text()) for p in Path("out").iterdir()] == [
        ("report.html", "<title>Quarterly</title>")
    ]


@pytest.mark.parametrize(
    ("page", "runs"), [("ranking.html", ["run", "other"]), ("run/report.html", ["run"])]
)
def test_a_page_that_the_user_did_not_name_replaces_only_ours(page, runs):
    for out in ("run", "other"):
        imported(both_kinds(), out=out)
    for _ in range(2):
        cli("report", *runs)
    Path(page).write_text("Mine.")
    assert "not written by edgeeval" in refusal("report", *runs)
    assert Path(page).read_text() == "Mine."


@pytest.mark.parametrize("target", ["replies.jsonl", "link.json", "moved.json", "run/run.sqlite"])
def test_an_output_may_not_be_an_input(target):
    imported(both_kinds())
    Path("link.json").symlink_to("replies.jsonl")
    shutil.copy("replies.jsonl", "moved.json")
    with Path("replies.jsonl").open("a") as file:
        file.write("\n")
    before = Path(target).read_bytes()
    refusal("report", "run", "--format", "json", "--output", target)
    refusal("gate", "run", "--junit", target)
    assert Path(target).read_bytes() == before


def test_a_runs_suite_system_prompt_config_and_model_are_inputs(tiny):
    write_suite(Path("cases.json"), ["Name a colour.", "你好"])
    Path("app.txt").write_text("Be brief.\n")
    Path("eval.toml").write_text("suite = 'cases.json'\nsystem_prompt = 'app.txt'\nmax_tokens = 2")
    Path("gate.toml").write_text("[gate]")
    cli("run", "--config", "eval.toml", "--model", tiny, "--judge", "builtin", "--out", "run")
    for target in ("cases.json", "app.txt", "eval.toml", tiny / "config.json"):
        assert "is an input" in refusal("report", "run", "--format", "text", "--output", target)
    assert "is an input" in refusal("gate", "run", "--config", "gate.toml", "--junit", "gate.toml")
    for _ in range(2):
        cli("report", "run", "--output", "summary.json")
