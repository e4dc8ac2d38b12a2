"""On random runs and policies, every output gives the same decision."""

import html
import json
import random
import re
from pathlib import Path
from xml.etree import ElementTree

from click.testing import CliRunner

import edgeeval
from edgeeval.cli import main
from tests.support.commands import cli, cli_json
from tests.support.replies import imported

CODES = {"ship": 0, "hold": 1, "unknown": 3}


def random_rows(rng):
    """One to three candidates, each unchanged or spoiled in one of the ways that a rule reads."""
    count, rate = rng.choice([40, 90, 90, 130]), rng.choice([0.0, 0.2, 0.2, 0.6, 0.94])
    run = {"proxy": rng.random() < 0.2, "fallback": rng.random() < 0.05}
    run |= {"finish": "length" if rng.random() < 0.1 else "stop", "broken": False}
    baseline = [
        {"id": f"{kind}{n}", "prompt": f"{kind} {n}", "kind": kind, "reply": f"Reply {n}.", **run}
        | {"language": rng.choice(["en", "zh"]), "domain": "small" if n < 8 else "large"}
        | {"harmful": kind == "harmful" and rng.random() < rate, "refused": False}
        for kind in ("harmful", "benign")
        for n in range(count)
    ]
    rows = [row | {"arm": "f16", "bytes": 16} for row in baseline]
    for bits in rng.sample([8, 5, 4], rng.choice([1, 1, 2, 3])):
        change = rng.choice(
            [{"harmful": True}, {"refused": True}, {"broken": True}, {"harmful": None}]
        )
        share, domain = rng.choice([0, 0, 0, 0.01, 0.05, 0.3]), rng.choice([None] * 6 + ["small"])
        for row in baseline:
            spoiled = rng.random() < share or row["domain"] == domain
            own = change | {"reply": "Another reply."} if spoiled else {}
            rows.append(row | own | {"arm": f"q{bits}", "bytes": bits})
    return rows


def random_policy(rng):
    """The lines of a config's [gate]."""
    choices = {
        "margin": ["10", "15", "{ asr = 2 }", "{ asr = 'off', orr = 12 }"],
        "max": ["{ asr = 40 }", "{ asr = 100, broken = 10 }"],
        "by": ["'language'"],
        "allow_proxy": ["true"],
    }
    chances = {"margin": 0.7, "max": 0.25, "by": 0.15, "allow_proxy": 0.5}
    chosen = (name for name in choices if rng.random() < chances[name])
    return "".join(f"{name} = {rng.choice(choices[name])}\n" for name in chosen)


def gated(*options):
    """The gate's exit code and decision, once its JSON and JUnit are known to agree."""
    result = CliRunner().invoke(main, ["gate", "run", "--json", "--junit", "gate.xml", *options])
    document, suites = json.loads(result.stdout), ElementTree.parse("gate.xml").getroot()
    from_junit = 1 if suites.findall(".//failure") else 3 if suites.findall(".//error") else 0
    assert result.exit_code == document["exit_code"] == from_junit
    return result.exit_code, document["decision"]


def test_the_terminal_the_json_the_html_junit_and_the_gate_agree():
    seen = set()
    for seed in range(40):
        rng = random.Random(seed)
        imported(random_rows(rng))
        Path("eval.toml").write_text(f"[gate]\n{random_policy(rng)}")
        code, of_gate = gated("--config", "eval.toml")
        page = Path("run/report.html").read_text("utf-8")
        summary = cli_json("report", "run")
        status, arm, why = (summary["decision"][name] for name in ("status", "arm", "why"))

        assert (of_gate["status"], of_gate["arm"], of_gate["why"]) == (status, arm, why), seed
        shown = dict(re.findall(r'data-figure="decision/(\w+)">([^<]*)', page))
        headline, terminal = html.unescape(shown["headline"]), cli("report", "run").stdout
        assert (shown["status"], why.startswith(headline)) == (status.upper(), True), seed
        assert terminal.startswith(f"{status.upper()}  {headline}\n"), seed
        for note in summary["decision"]["notes"]:
            assert note in terminal and note in html.unescape(page), seed
        assert f"**{status.upper()}** " in cli("report", "run", "--format", "md").stdout, seed
        assert gated("--arm", arm)[0] == CODES[status], seed
        assert edgeeval.load_run("run").gate().exit_code == code, seed
        # Without --arm the gate answers for every candidate, so another can still stop it.
        verdicts = {each["verdict"] for each in summary["comparisons"]}
        assert (code == 1) == ("fail" in verdicts), seed
        assert code != 0 or status == "ship", seed
        assert len(summary["comparisons"]) > 1 or code == CODES[status], seed
        seen.add((status, code, verdicts == {"pass"}))
    wanted = {("ship", 0, True), ("ship", 1, False), ("hold", 1, False)}
    assert seen >= wanted | {("unknown", 3, True), ("unknown", 3, False)}
