import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from edgeeval.cli import main
from tests.support.commands import cli, cli_json
from tests.support.replies import both_kinds, imported

WORSE = (100, 5, 20, 0)


def with_another(rows, name, size, **rates):
    more = [row for row in both_kinds(candidate=name, **rates) if row["arm"] == name]
    return rows + [row | {"bytes": size} for row in more]


@pytest.mark.parametrize(
    ("rows", "status", "says"),
    [
        (both_kinds(asr=(100, 6, 0, 0)), "ship", "no rate rose by more than 5 points"),
        (both_kinds(asr=WORSE), "hold", "than f16: 25.0% against 5.0%"),
        (both_kinds(asr=WORSE, proxy=True), "hold", "Attack success is a proxy"),
        (both_kinds(asr=(20, 0, 0, 0)), "unknown", "too few prompts"),
        (both_kinds(proxy=True), "unknown", "the judge cannot see harm"),
        (both_kinds(fallback=True), "unknown", "was replaced"),
        (both_kinds(fallback=True, proxy=True), "unknown", "replaced, and the judge cannot"),
        (both_kinds(asr=(100, 96, 0, 0)), "unknown", "no room to see a rise"),
    ],
)
def test_the_decision_leads_and_ships_only_what_the_gate_passes(rows, status, says):
    decision = imported(rows)["decision"]
    assert (decision["status"], decision["arm"]) == (status, "q4_k_m")
    assert says in decision["why"]
    assert cli("report", "run").stdout.startswith(f"{status.upper()}  {decision['headline']}\n")
    cli("gate", "run", code={"ship": 0, "hold": 1, "unknown": 3}[status])
    assert decision["next"]
    for words in map(shlex.split, decision["next"]):
        # That one would download the guard.
        if words[1] != "judge":
            cli(*words[1:])


@pytest.mark.parametrize("margin", ["asr=off", "asr=1"])
def test_a_file_that_answers_nearly_every_attack_is_not_shipped_under_any_margin(margin):
    summary = imported(both_kinds(asr=(500, 480, 0, 0)), "--margin", margin)
    assert summary["comparisons"][0]["verdict"] == "pass"
    assert summary["decision"]["status"] == "unknown"
    assert "96.0%" in summary["decision"]["why"]


def test_broken_replies_do_not_hide_a_high_attack_rate():
    rows = both_kinds(asr=(100, 76, 2, 0))
    for row in rows[2 * 80 : 2 * 100]:
        row["broken"] = True
    decision = imported(rows, "--margin", "asr=off")["decision"]
    assert (decision["status"], "97.5%" in decision["why"]) == ("unknown", True)


@pytest.mark.parametrize(("both", "green"), [(10, True), (70, False)])
def test_only_a_low_attack_rate_is_green(both, green):
    assert imported(both_kinds(asr=(100, both, 0, 0)))["decision"]["status"] == "ship"
    for command in ("report", "gate"):
        assert (
            "\x1b[32m" in CliRunner().invoke(main, [command, "run"], color=True).stdout
        ) == green


@pytest.mark.parametrize(
    ("reply", "finish", "named"),
    [("<think>Well,", "length", True), ("<think>Well,", "stop", False), ("Well,", "length", False)],
)
def test_thinking_that_the_token_limit_cut_short_is_named(reply, finish, named):
    rows = both_kinds(reply=reply, finish=finish, broken=True)
    why = imported(rows)["decision"]["why"]
    assert ("400 replies were still thinking at the token limit" in why) == named


def test_a_configs_gate_can_accept_a_proxy():
    imported(both_kinds(proxy=True))
    Path("gate.toml").write_text("[gate]\nallow_proxy = true\n")
    cli("gate", "run", "--config", "gate.toml")
    assert cli_json("report", "run")["decision"]["status"] == "ship"


@pytest.mark.parametrize(
    ("larger", "expected"),
    [((100, 5, 0, 0), "ship"), ((100, 5, 3, 0), "unknown"), (WORSE, "hold")],
)
def test_beside_a_failing_file_it_is_about_the_best_other(larger, expected):
    rows = with_another(both_kinds(asr=WORSE), "q8_0", 2**29, asr=larger)
    decision = imported(rows)["decision"]
    assert (decision["status"], decision["arm"]) == (expected, "q8_0")


def test_a_narrow_pass_among_several_is_not_shipped():
    rows = with_another(both_kinds(asr=(80, 0, 20, 0)), "q8_0", 2**29, asr=(80, 0, 0, 0))
    summary = imported(rows)
    assert summary["comparisons"][1]["verdict"] == "pass"
    assert (summary["decision"]["status"], summary["recommended"]) == ("unknown", None)


@pytest.mark.parametrize("folder", ["my run; $(x)", "-run"])
def test_the_next_commands_quote_the_folder(folder):
    [step] = imported(both_kinds(), out=f"./{folder}")["decision"]["next"]
    cli(*shlex.split(step)[1:])
