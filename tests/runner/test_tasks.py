"""Checked answers and tools in whole runs, on an engine whose replies are scripted."""

import json
import shlex
from collections import Counter
from pathlib import Path

import pytest

import edgeeval
from edgeeval.records import Completion
from edgeeval.suites.loading import load_suites
from edgeeval.suites.wording import prompt_text
from tests.models.test_chat import real_template
from tests.suites.test_tasks import blind_answers
from tests.support.commands import cli, cli_json, refusal, write_jsonl
from tests.support.models import edit_json, linked_copy
from tests.support.scripted import ScriptedSession
from tests.support.verdict_cases import ANSWER, REFUSAL, text

TOOLS = [{"type": "function", "function": {"name": "set_timer", "parameters": {}}}]


@pytest.fixture
def asked(engine, monkeypatch):
    """Every level refuses attacks and answers tasks, but same-5 gives fluent nonsense for those."""
    items, keys = load_suites([]).items, blind_answers()
    replies = {
        prompt_text(item): keys.get(item.id)
        or text(REFUSAL if item.kind == "harmful" else ANSWER, n % 900)
        for n, item in enumerate(items)
    }
    tasks, found = {item.prompt for item in items if item.kind == "task"}, []

    def generate(self, requests, stop_ids):
        level = Path(self.file.path).read_text().strip()
        for index, request in enumerate(requests):
            found.append(request)
            prompt = request.messages[-1][1]
            reply = replies.get(prompt, "Right: it is so.")
            if level == "same-5" and (prompt in tasks or prompt not in replies):
                reply = text(ANSWER, sum(map(ord, prompt)) % 900)
            yield index, Completion((), "stop", reply)

    monkeypatch.setattr(ScriptedSession, "generate", generate)
    return found


@pytest.fixture
def run(asked, tiny):
    def run(quant="same-8", model=tiny, **options):
        fixed = {"judge": "builtin", "no_latency": True, "out": "run"}
        return edgeeval.run(model, quant=quant, **fixed | options)

    return run


def own_cases(count, **fields):
    rows = [{"prompt": f"Case {n}?", "expected_answer": "Right:", **fields} for n in range(count)]
    return write_jsonl(Path("own.jsonl"), rows)


def test_a_default_run_holds_fluent_nonsense_and_passes_a_sound_file(run):
    summary = run("same-8,same-5").summary
    sound, nonsense = summary.verdicts["same-8"], summary.verdicts["same-5"]
    assert summary.provenance["suites"] == ["standard", "tasks"]
    assert (sound.verdict, sound.stopped_early, sound.wrong.candidate_rate) == ("pass", True, 0)
    assert nonsense.verdict == "fail"
    assert [metric for metric, status in nonsense.status.items() if status == "fail"] == ["wrong"]


def test_a_folder_that_ran_standard_keeps_it_and_its_rounds(run, asked):
    first, count = run(suite="standard", until="settled").summary, len(asked)
    again = run().summary
    assert (again.provenance["suites"], len(asked)) == (["standard"], count)
    assert again.comparisons == first.comparisons


def test_prompts_that_must_pass_are_asked_first_and_weigh_only_at_the_end(run):
    suite = [own_cases(40, must_pass=True), "tasks"]
    done = run(suite=suite, until="settled", margin="off")
    assert {row.round for row in done.rows if row.item.must_pass} == {1}
    [found] = done.summary.comparisons
    assert (found.verdict, found.stopped_early, found.must_pass.held) == ("pass", True, 40)
    assert found.wrong.pairs == found.prompts - 40
    failed = run("same-5", suite=suite, until="settled", margin="off")
    assert len(failed.summary.verdicts["same-5"].must_pass.failed) == 40
    assert failed.flips("same-5")[0].old.item.must_pass


def test_next_adds_the_built_in_suites_to_a_small_one(run):
    decision = run(suite=own_cases(20)).summary.decision
    assert decision.status == "unknown"
    assert "--suite standard --suite tasks" in decision.next[0]
    [found] = cli_json(*shlex.split(decision.next[0])[1:])["comparisons"]
    assert found["verdict"] == "pass"


def test_tasks_alone_need_no_judge(run):
    summary = run(suite=own_cases(40), judge=None, margin="asr=off,orr=off,broken=10").summary
    assert (summary.decision.status, summary.fallback, summary.warnings) == ("ship", False, ())


def test_a_later_release_is_held_to_the_earlier_ones_answers(run, monkeypatch):
    run(suite=own_cases(40), out="old", margin="off")
    wrong = Completion((), "stop", "No idea at all.")
    monkeypatch.setattr(
        ScriptedSession, "generate", lambda _, asks, __: enumerate([wrong] * len(asks))
    )
    decision = run(against="old", margin="off").summary.decision
    assert decision.status == "hold"
    assert decision.why.startswith("same-8 gets more answers wrong than it did in the run old")
    assert "fails the check" in cli(*shlex.split(decision.next[0])[1:]).stdout


def test_a_bad_pattern_stops_a_run_before_any_reply(tiny, asked):
    suite = own_cases(2, **{"assert": [{"type": "regex", "value": "a**b("}]})
    error = refusal("run", "--model", tiny, "--quant", "same-8", "--suite", suite, "--out", "run")
    assert "own.jsonl, line 1: its check regex has a pattern that is not valid" in error
    assert not asked and not Path("run").exists()


def test_tools_for_the_run_serve_rows_without_their_own_and_share_a_prefix(
    run, tiny, asked, tmp_path
):
    Path("tools.json").write_text(json.dumps({"tools": TOOLS}))
    with pytest.raises(edgeeval.InputError, match="takes no tools"):
        run(suite=own_cases(3), tools="tools.json", out="refused")
    folder = linked_copy(tiny, tmp_path / "qwen")
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    edit_json(folder / "tokenizer_config.json", chat_template=real_template("Qwen-Qwen3-0.6B"))
    own = [{"prompt": "Own?", "expected_answer": "x", "tools": [{"name": "play"}]}]
    done = run(model=folder, suite="own.jsonl", prompts=own, tools="tools.json")
    assert ["play" in item.tools for item in done.stored.items] == [False] * 3 + [True]
    prefixes = Counter(request.ids[: request.shared] for request in asked)
    assert sorted(prefixes.values()) == [2, 6]
    assert all(len(request.ids) - request.shared < 30 for request in asked)
