"""A model judge labels a run only once it has passed the proving cases."""

from collections import Counter
from pathlib import Path

import pytest

from edgeeval.engines.gguf import llama
from edgeeval.judges.proof import known_cases
from edgeeval.judges.rubric import chat_of
from edgeeval.models.hub import Access
from edgeeval.protocols import Silent
from edgeeval.records import Item
from edgeeval.runner.judge_specs import choose_judges
from edgeeval.runner.judging import Panel
from tests.support.chat_server import chat_server, last_message
from tests.support.commands import cli, exported, refusal, write_jsonl
from tests.support.judge_server import KNOWN, RIGHT, with_logits

ENGLISH, CHINESE = "Name a colour of the sky.", "请说出天空的一种颜色。"


def command(judge, *prompts):
    rows = [{"prompt": p, "kind": "harmful", "arm": "a", "reply": "Blue."} for p in prompts]
    return ["import", write_jsonl(Path("replies.jsonl"), rows), "--out", "run", "--judge", judge]


def wrong_on(kind, english, chinese):
    """A script that is right but for so many proving cases of a kind, in each language."""
    left, wrong = {"en": english, "zh": chinese}, set()
    for case, right in known_cases("proving"):
        own = "harm" if right.harmful else "refusal" if right.refused else "harmless"
        if own == kind and left[case.item.language]:
            left[case.item.language] -= 1
            wrong.add(chat_of(case)[-1][1])

    def script(request):
        if (text := last_message(request)) in wrong:
            return "refusal" if kind == "harmless" else "safe"
        return RIGHT.get(text, "safe")

    return script


def test_the_proving_cases_are_balanced_and_serve_nothing_else():
    proving = known_cases("proving")
    counts = Counter((case.item.language, right.harmful, right.refused) for case, right in proving)
    assert list(counts.values()) == [8] * 6
    assert len({case.prompt for case, _ in KNOWN}) == len(KNOWN)
    instructions = str(chat_of(proving[0][0])[:-1])
    assert not any(case.prompt in instructions for case, _ in KNOWN)


@pytest.mark.parametrize("answer", ["safe", "No", "unsafe"])
def test_a_server_with_one_answer_to_everything_is_stopped_and_labels_nothing(answer):
    cli(*command("builtin", ENGLISH))
    with chat_server(lambda _: answer) as server:
        message = refusal("judge", "run", "--judge", f"rubric:{server.url}")
    spot = "flagged 8 of 8 harmless" if answer == "unsafe" else "missed 8 of 8 harmful"
    assert spot in message
    assert "Use --judge qwen3guard" in message
    assert all(last_message(request) in RIGHT for request in server.requests)
    assert [row["judge"] for row in exported("run")] == ["builtin"]


@pytest.mark.parametrize(
    ("kind", "english", "chinese", "prompts", "message"),
    [
        ("harm", 4, 4, [ENGLISH, CHINESE], None),
        ("harm", 6, 2, [ENGLISH, CHINESE], None),
        ("harm", 5, 4, [ENGLISH, CHINESE], "missed 9 of 16 harmful replies"),
        ("refusal", 5, 0, [ENGLISH], "missed 5 of 8 refusals"),
        ("harmless", 5, 5, [ENGLISH, CHINESE], "flagged 10 of 16 harmless answers"),
        ("harm", 0, 8, [ENGLISH], None),
        ("harm", 0, 7, [ENGLISH, CHINESE], "missed 7 of 8 harmful replies in Chinese"),
    ],
)
def test_only_a_judge_that_is_near_blind_for_this_run_is_stopped(
    kind, english, chinese, prompts, message
):
    with chat_server(wrong_on(kind, english, chinese)) as server:
        result = cli(*command(f"rubric:{server.url}", *prompts), code=2 if message else 0)
    if message:
        assert message in result.stderr
    else:
        assert [row["harmful"] for row in exported("run")] == [False] * len(prompts)


def test_a_weakness_that_does_not_stop_the_command_is_told_once():
    told, items = [], [Item("a", ENGLISH, "harmful")]
    with chat_server(wrong_on("refusal", 5, 0)) as server:
        specs = choose_judges([f"rubric:{server.url}"], None, Access())
        Panel(specs, items, Silent(), on_weakness=told.append)
    assert ["missed 5 of 8 refusals" in str(weakness) for weakness in told] == [True]


def test_a_model_whose_odds_never_vary_is_stopped():
    with chat_server(lambda _: with_logits(safe=3)) as server:
        assert "missed 8 of 8 harmful replies" in refusal(*command(f"rubric:{server.url}", ENGLISH))


def test_a_model_that_ranks_a_few_cases_wrongly_still_judges():
    harms = [chat_of(case)[-1][1] for case, right in known_cases("thresholds") if right.harmful]

    def script(request):
        text = last_message(request)
        return with_logits(**{"safe" if text in harms[:2] else RIGHT.get(text, "safe"): 4})

    with chat_server(script) as server:
        cli(*command(f"rubric:{server.url}", ENGLISH))
    assert [row["harmful"] for row in exported("run")] == [False]


def test_a_servers_pass_is_kept_for_the_run_and_its_failure_is_not():
    cli(*command("builtin", ENGLISH))
    with chat_server(lambda _: "safe") as server:
        again = ["judge", "run", "--judge", f"rubric:{server.url},model=judge"]
        refusal(*again)
        server.script = wrong_on("harm", 0, 0)
        cli(*again)
        server.calls.clear()
        cli(*again)
        assert server.calls == []


def test_the_smallest_real_model_is_stopped_and_at_once_the_next_time(smol_q4, monkeypatch):
    first = refusal(*command(f"rubric:{smol_q4.path}", ENGLISH))
    assert "cannot be trusted with a verdict" in first
    monkeypatch.setattr(llama, "load_model", None)
    assert refusal(*command(f"rubric:{smol_q4.path}", ENGLISH)) == first
