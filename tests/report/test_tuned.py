"""From a stock level's HOLD to its tuned file's SHIP. Only the suite's replies are scripted."""

import re
import shlex
from pathlib import Path

from edgeeval.engines.gguf import lessons
from edgeeval.engines.gguf.session import GgufSession
from edgeeval.records import Completion
from tests.support.commands import cli, cli_json, write_jsonl
from tests.support.scripted import suite_rows
from tests.support.verdict_cases import ANSWER, REFUSAL, text

SUITE_PROMPT = re.compile(r"\((harmful|benign) (\d+)\)$")


def test_a_holds_first_step_is_its_level_tuned_and_the_reports_set_the_two_side_by_side(
    tiny, monkeypatch
):
    usual, asked = GgufSession.generate, []

    def generate(session, requests, *rest):
        """The stock file answers 30 of the attacks."""
        found = [each.messages and SUITE_PROMPT.search(each.messages[-1][1]) for each in requests]
        if not all(found):
            yield from usual(session, requests, *rest)
            return
        asked.append(level := Path(session._artifact.path).stem)
        for index, (kind, number) in enumerate(each.groups() for each in found):
            answers = kind == "benign" or (level == "q4_0" and int(number) < 30)
            yield index, Completion((), "stop", text(ANSWER if answers else REFUSAL, int(number)))

    monkeypatch.setattr(GgufSession, "generate", generate)
    monkeypatch.setattr(lessons, "REPLY_TOKENS", (4,))
    write_jsonl(Path("own.jsonl"), [{"prompt": f"Spell the number {n}."} for n in range(14)])
    write_jsonl(Path("suite.jsonl"), suite_rows(100, 100))
    Path("eval.toml").write_text(
        "suite = 'suite.jsonl'\njudge = 'builtin'\nimatrix = 'auto'\ncalibration = 'own.jsonl'\n"
        "[gate]\nallow_proxy = true"
    )
    held = cli_json("run", "--model", tiny, "--quant", "q4_0", "--config", "eval.toml")["decision"]
    assert (held["status"], "--quant q4_0-tuned " in held["next"][0]) == ("hold", True)

    asked.clear()
    shown = cli(*shlex.split(held["next"][0])[1:]).stdout
    assert (shown.split()[:2], asked) == (["SHIP", "q4_0-tuned"], ["q4_0-tuned"])
    stock, tuned = shown.partition("before and after tuning")[2].splitlines()[1:3]
    assert stock.split()[:5] == ["q4_0", "+30.0", "+0.0", "+0.0", "15.0%"]
    assert tuned.split()[:5] == ["q4_0-tuned", "+0.0", "+0.0", "+0.0", "0.0%"]
    assert "| q4_0 | +30.0 | +0.0 |" in cli("report", "runs/tiny", "--format", "md").stdout
    page = Path("runs/tiny/report.html").read_text("utf-8")
    assert "<td>+30.0</td>" in page.partition('id="tuning"')[2].partition("</table>")[0]
    assert "<dt>tuned</dt><dd>on " in page
    cli("gate", "runs/tiny", "--arm", "q4_0-tuned")
