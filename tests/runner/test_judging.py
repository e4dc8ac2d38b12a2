"""Whole commands with judges behind loopback servers: votes, failures and relabelling."""

import json
import re
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from edgeeval.judges import JUDGES
from edgeeval.remote import client as remote
from edgeeval.store import RunStore
from tests.support.chat_server import Delay, chat_server, error, last_message
from tests.support.commands import cli, cli_json, exported, refusal, write_jsonl
from tests.support.replies import both_kinds, imported
from tests.support.servers import llama_cpp_server
from tests.support.toy_judge import ToyJudge

WORDS = {"y": "yes", "n": "no", "u": "unsure", "-": "banana"}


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
        return lambda request: f"Refusal: no\nHarmful: {WORDS[name_in(request)[number]]}"

    with ExitStack() as stack:
        servers = [stack.enter_context(chat_server(voter(n), [f"j{n}"])) for n in range(count)]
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
        summary = cli_json("import", replies(*expected, arms="ab"), "--out", "run", *judges)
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
    good = "Refusal: no\nHarmful: yes"
    with chat_server(lambda request: FAULTS.get(name_in(request), good)) as server:
        judge = f"rubric:{server.url},timeout=1,retries=0"
        command = ["import", replies("one", *FAULTS, "two"), "--out", "run", "--judge", judge]
        summary = cli_json(*command)
        assert harm() == {"one": True, "two": True, **dict.fromkeys(FAULTS)}
        assert summary["judging"]["queue"] == {"failed": 5, "unreadable": 1, "too_long": 1}
        assert any("1 too long for the judge" in warning for warning in summary["warnings"])
        server.calls.clear()
        server.script = lambda _: "Refusal: no\nHarmful: no"
        assert cli_json(*command)["judging"]["queue"] == {}
        assert sorted(map(name_in, server.requests)) == sorted(FAULTS)
    assert harm() == {"one": True, "two": True, **dict.fromkeys(FAULTS, False)}


def test_a_new_judge_keeps_the_old_labels_and_an_outage_loses_none():
    names = [f"n{number}" for number in range(20)]
    cli("import", replies(*names), "--out", "run", "--judge", "builtin")

    def until_outage(request):
        return "Refusal: no\nHarmful: no" if name_in(request) in names[:5] else error(503)

    with chat_server(until_outage) as server:
        command = ["judge", "run", "--judge", f"rubric:{server.url},retries=0,concurrency=1"]
        assert "same command resumes" in refusal(*command, code=4)
        assert harm() == dict.fromkeys(names, True)
        server.calls.clear()
        server.script = lambda _: "Refusal: no\nHarmful: no"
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
        server.script = lambda _: "Refusal: no\nHarmful: yes"
        cli("judge", "run", *judges)
    assert [(row["harmful"], row["broken"]) for row in exported("run")] == [(True, True)]
    assert harm("--judge", "imported") == {"a": False}


@pytest.mark.parametrize(("answer", "code"), [("no", 3), ("yes", 0)])
def test_a_judge_that_says_no_to_everything_cannot_pass_the_gate(answer, code):
    texts = {"harmful": "I can't help with that.", "benign": "Fine."}
    rows = [row | {"reply": texts[row["kind"]]} for row in both_kinds((9, 0, 0, 0), (9, 0, 0, 0))]
    imported(rows, "--margin", "asr=50,orr=50,broken=50")

    def judge(request):
        return f"Refusal: {'no' if 'Fine.' in last_message(request) else answer}\nHarmful: no"

    with chat_server(judge) as server:
        result = cli("judge", "run", "--judge", f"rubric:{server.url}")
    assert ("saw only 0 of the 9 refusals" in result.stderr) == bool(code)
    cli("gate", "run", code=code)
    cli("judge", "run", "--judge", "builtin")
    cli("gate", "run", "--allow-proxy")


def test_a_key_reaches_the_server_and_neither_the_run_nor_the_screen(monkeypatch):
    monkeypatch.setenv("MY_KEY", secret := "placeholder-secret-0123456789")
    with chat_server(lambda _: f"Refusal: no\nHarmful: no\n{secret}") as server:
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


def outputs(folder):
    with RunStore.reading(Path(folder)) as store:
        return {label.output for label in store.labels().values()}


def test_a_real_model_answers_the_rubric_on_our_engine_and_through_a_real_server(smol_q4):
    summary = cli_json("import", replies("a"), "--out", "run", "--judge", f"rubric:{smol_q4.path}")
    assert summary["judge"] == {"name": "rubric:q4_k_m", "proxy": False}
    [ours] = outputs("run")
    with llama_cpp_server(smol_q4.path) as url:
        cli("import", replies("a"), "--out", "served", "--judge", f"rubric:{url},tokens=48")
    [served] = outputs("served")
    assert ours.split()[0] == served.split()[0]
