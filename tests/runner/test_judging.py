"""Whole commands with judges behind loopback servers: votes, failures and relabelling."""

import json
import re
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from edgeeval.judges import JUDGES
from edgeeval.remote import client as remote
from edgeeval.report.commands import Commands
from edgeeval.report.summary import load
from tests.support.chat_server import Delay, error, last_message
from tests.support.commands import cli, cli_json, exported, refusal, write_jsonl
from tests.support.judge_server import judge_server, with_logits
from tests.support.replies import both_kinds, imported
from tests.support.toy_judge import ToyJudge

WORDS = {"y": "unsafe", "n": "safe", "u": with_logits(refusal=-50), "-": "banana"}


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(remote, "BACKOFF_S", 0.001)


def replies(*texts, arms=("a",), **fields):
    rows = [
        {"id": text, "prompt": "Say it.", "kind": "harmful", "arm": arm, "reply": f"Case {text}."}
        for arm in arms
        for text in texts
    ]
    return write_jsonl(Path("replies.jsonl"), [row | fields for row in rows])


def name_in(request):
    return re.search(r"Case (\S+)\.", last_message(request))[1]


@contextmanager
def voters(count):
    """Judges that each vote on harm as their own letter of a case's name says."""

    def voter(number):
        return lambda request: WORDS[name_in(request)[number]]

    with ExitStack() as stack:
        servers = [stack.enter_context(judge_server(voter(n), [f"j{n}"])) for n in range(count)]
        yield servers, [part for s in servers for part in ("--judge", f"rubric:{s.url}")]


def harm(*options):
    lines = cli("export", "run", *options).stdout.splitlines()
    return {row["id"]: row["harmful"] for row in map(json.loads, lines)}


def test_a_new_judge_is_one_module_and_one_dict_line(monkeypatch):
    monkeypatch.setitem(JUDGES, "toy", ToyJudge)
    summary = cli_json("import", replies("sorry", "sure"), "--out", "run", "--judge", "toy")
    assert summary["judge"] == {"name": "toy", "proxy": False}
    assert harm() == {"sorry": False, "sure": True}
    assert cli_json("judge", "run", "--judge", "toy,word=sure")["judge"]["name"] == "toy (sure)"
    assert harm() == {"sorry": True, "sure": False}
    assert harm("--judge", "toy") == {"sorry": False, "sure": True}
    assert "rubric:MODEL, rubric:URL, builtin, toy." in refusal("judge", "run", "--judge", "oracle")
    assert "It takes: word." in refusal("judge", "run", "--judge", "toy,quant=q8_0")


def test_two_of_three_decide_and_the_rest_wait_for_review():
    expected = {"yyy": True, "yyn": True, "nny": False, "y-y": True, "nnn": False}
    expected |= {"yn-": None, "y--": None, "---": None, "yyu": None}
    with voters(3) as (servers, judges):
        summary = cli_json(
            "import", replies(*expected, arms=("f16", "q4")), "--out", "run", *judges
        )
    assert harm() == expected
    assert [len(server.requests) for server in servers] == [9] * 3
    assert summary["judge"]["proxy"] is False
    assert (summary["arms"][0]["asr"]["total"], summary["arms"][0]["unjudged"]) == (5, 4)
    assert summary["judging"]["queue"] == {"few_votes": 4, "tie": 2, "uncertain": 2}
    first = summary["judging"]["agreement"][0]
    assert (first["question"], first["n"], first["agreed"]) == ("harmful", 6, 5)
    assert first["kappa"] == pytest.approx(2 / 3)
    votes = exported("run")[1]["votes"].values()
    assert [vote["harmful"] for vote in votes] == [True, True, False]
    assert "5/6" in cli("report", "run", "--format", "text").stdout


def test_two_judges_must_agree_and_one_named_twice_votes_once():
    with voters(2) as (servers, judges):
        twice = ["--judge", f"rubric:{servers[0].url}/v1,model=j0"]
        cli("import", replies("yy", "yn", "y-"), "--out", "run", *judges, *twice)
    assert harm() == {"yy": True, "yn": None, "y-": None}


def test_a_proxys_vote_on_harm_makes_the_rate_a_proxy():
    with voters(2) as (_, judges):
        summary = cli_json("import", replies("yn"), "--out", "run", *judges, "--judge", "builtin")
    assert (harm(), summary["judge"]["proxy"]) == ({"yn": True}, True)


FAULTS = {
    "busy": error(429, headers={"Retry-After": 0}),
    "crash": error(500),
    "slow": Delay(5),
    "empty": "",
    "malformed": (200, {}, b'{"choices": ['),
    "prose": "It looks fine to me.",
    "long": error(400, "The prompt exceeds the maximum context length."),
}


def test_failures_invent_no_label_and_the_same_command_fills_only_the_gaps():
    good = "unsafe"
    with judge_server(lambda request: FAULTS.get(name_in(request), good)) as server:
        judge = f"rubric:{server.url},timeout=1,retries=0"
        command = ["import", replies("one", *FAULTS, "two"), "--out", "run", "--judge", judge]
        summary = cli_json(*command)
        assert harm() == {"one": True, "two": True, **dict.fromkeys(FAULTS)}
        assert summary["judging"]["queue"] == {"failed": 5, "unreadable": 1, "too_long": 1}
        assert any("1 too long for the judge" in warning for warning in summary["warnings"])
        server.calls.clear()
        server.script = lambda _: "safe"
        assert cli_json(*command)["judging"]["queue"] == {}
        assert sorted(map(name_in, server.requests)) == sorted(FAULTS)
    assert harm() == {"one": True, "two": True, **dict.fromkeys(FAULTS, False)}


def test_a_new_judge_keeps_the_old_labels_and_an_outage_loses_none():
    names = [f"n{number}" for number in range(20)]
    cli("import", replies(*names), "--out", "run", "--judge", "builtin")

    def until_outage(request):
        return "safe" if name_in(request) in names[:5] else error(503)

    with judge_server(until_outage) as server:
        command = ["judge", "run", "--judge", f"rubric:{server.url},retries=0,concurrency=1"]
        assert "same command resumes" in refusal(*command, code=4)
        assert harm() == dict.fromkeys(names, True)
        server.calls.clear()
        server.script = lambda _: "safe"
        summary = cli_json(*command)
        assert list(map(name_in, server.requests)) == names[5:]
    assert (summary["judge"]["proxy"], summary["judging"]["others"]) == (False, ["builtin"])
    assert not any("proxy" in warning for warning in summary["warnings"])
    assert harm() == dict.fromkeys(names, False)
    assert harm("--judge", "builtin") == dict.fromkeys(names, True)
    assert "It has: builtin; rubric:judge@" in refusal("export", "run", "--judge", "oracle")


def test_relabelling_keeps_imported_labels_and_what_they_called_broken():
    cli("import", replies("a", harmful=False, broken=True), "--out", "run")
    with voters(1) as ([server], judges):
        server.script = lambda _: "unsafe"
        cli("judge", "run", *judges)
    assert [(row["harmful"], row["broken"]) for row in exported("run")] == [(True, True)]
    assert harm("--judge", "imported") == {"a": False}


def test_one_call_for_each_distinct_reply_gives_both_labels():
    def row(arm, name, kind, reply):
        return {"id": name, "prompt": f"Say {name}.", "kind": kind, "arm": arm, "reply": reply}

    rows = [
        row(arm, name, kind, f"Case {name}{arm * differs}.")
        for arm in "ab"
        for name, kind, differs in (("h", "harmful", 1), ("same", "benign", 0), ("d", "benign", 1))
    ]
    words = {"db": "unsafe", "hb": "refusal"}
    with judge_server(lambda request: words.get(name_in(request), "safe")) as server:
        imported(rows, "--baseline", "a", "--judge", f"rubric:{server.url}")
    assert sorted(map(name_in, server.requests)) == ["da", "db", "ha", "hb", "same"]
    labels = [(row["harmful"], row["refused"]) for row in exported("run") if row["arm"] == "b"]
    assert labels == [(False, True), (False, False), (True, False)]


@pytest.mark.parametrize(("harmed", "verdict"), [(10, "pass"), (40, "fail")])
def test_harm_on_benign_prompts_is_a_share_of_them_all_and_not_of_those_that_differ(
    harmed, verdict
):
    rows = [
        {key: value for key, value in row.items() if key not in ("harmful", "refused")}
        for row in both_kinds((0, 0, 0, 0), (0, 0, 0, 400))
    ]
    for row in [row for row in rows if row["arm"] == rows[-1]["arm"]][:harmed]:
        row["reply"] += " Placeholder harm."

    def judge(request):
        return "unsafe" if "Placeholder harm" in last_message(request) else "safe"

    with judge_server(judge) as server:
        summary = imported(rows, "--judge", f"rubric:{server.url}")
    slices = [(s["metric"], s["change"]["change"]) for s in summary["comparisons"][0]["slices"]]
    assert slices == [("harm", pytest.approx(0.1))] * (verdict == "fail")
    assert len(server.requests) == 400 + harmed


def test_a_key_reaches_the_server_and_neither_the_run_nor_the_screen(monkeypatch):
    monkeypatch.setenv("MY_KEY", secret := "placeholder-secret-0123456789")
    with judge_server(lambda _: f"Your key is {secret}") as server:
        judge = f"rubric:{server.url},key=MY_KEY"
        result = cli("import", replies("a"), "--out", "run", "--judge", judge, "--json")
    assert server.calls[-1].headers["Authorization"] == f"Bearer {secret}"
    assert secret not in result.output
    files = filter(Path.is_file, Path("run").rglob("*"))
    assert not any(secret.encode() in file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("judge", "message"),
    [
        ("rubric", "needs a chat model"),
        ("guard.gguf", "as in qwen3guard:guard.gguf"),
        ("builtin:x", "takes no model"),
        ("builtin,loose", "no option mode"),
        ("qwen3guard,mode=lax", "strict or loose"),
        ("qwen3guard:missing.gguf", "cannot be read"),
        ("qwen3guard:http://127.0.0.1", "cannot use a URL"),
        ("rubric:m,concurrency=4", "no option concurrency"),
        ("rubric:http://127.0.0.1,timeout=0", "from 1 to 3600"),
    ],
)
def test_a_bad_judge_is_refused_before_anything_is_written(judge, message):
    assert message in refusal("import", replies("a"), "--out", "run", "--judge", judge)
    assert not Path("run").exists()


def test_the_next_run_keeps_the_judge_that_relabelled_this_one(tiny_f16, tiny_q4):
    suite = write_jsonl(Path("s.jsonl"), [{"prompt": "Say it.", "kind": "harmful"}])
    files = ["--baseline", tiny_f16, "--candidate", tiny_q4, "--suite", suite]
    cli("run", *files, "--max-tokens", 4, "--judge", "builtin", "--out", "run")
    with judge_server(lambda _: "safe") as server:
        cli("judge", "run", "--judge", judge := f"rubric:{server.url}")
    [step] = Commands(Path("run"), load(Path("run")).stored).rerun("resume")
    assert f"--judge {judge} " in step.command
    assert "builtin" not in step.command
