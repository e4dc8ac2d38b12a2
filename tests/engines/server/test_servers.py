"""Servers behind a URL. test_contract.py checks a llama-server's tokens."""

import dataclasses
import threading
from contextlib import contextmanager

import pytest

from edgeeval.answers import checks_held
from edgeeval.engines import ENGINES, open_session
from edgeeval.engines.server import connect, is_external, parse
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.records import ArmSpec, Completion, Item, Request
from edgeeval.remote import client
from edgeeval.suites.wording import chat_of
from tests.support.chat_server import DROP, chat_server, completion, error, in_turn
from tests.support.llama_server import llama_server, relay
from tests.support.servers import dead_url

ASK = Request((100, 200, 300), 4, messages=(("system", "Be brief."), ("user", "Why?")))
NO_STOP = frozenset()
# In SmolLM2's vocabulary: its end token, a byte that starts a character, and one that cannot.
END, FIRST_BYTE, LATER_BYTE = 2, 138, 236


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF_S", 0.001)


@pytest.fixture(scope="module")
def files(tiny, build):
    return {level: build(tiny, level) for level in ("f16", "q4_k_m")}


@pytest.fixture(scope="module")
def url(tiny_q4):
    with llama_server(tiny_q4, context=256) as url:
        yield url


@pytest.fixture
def between(url):
    with relay(url) as between:
        yield between


@pytest.fixture
def session(between, files):
    return connect(between.url).sessions(files, 64)["q4_k_m"]


def reply(session, request=ASK, stop_ids=NO_STOP):
    return dict(session.generate([request], stop_ids))[0]


def editing(**changes):
    return lambda path, request: request and request.update(changes)


def answering(*answers):
    """Meddles with /completion: each answer once, and the last from then on."""
    script = in_turn(*answers)
    return lambda path, request: request and script(request)


def test_which_devices_are_external():
    for spec in ("adb", "adb:10.0.0.2:5555", "http://pi:8080", "HTTPS://a/v1,model=m:q4,arm=f16"):
        assert is_external(spec)
        parse(spec)
    assert not any(map(is_external, ("cpu", "adbx", "phone-class", "pi:8080")))


@pytest.mark.parametrize(
    "spec",
    [
        "adb:",
        "http://",
        "http://pi,sk-secret",
        "http://pi,arm=",
        "http://pi,arm=a,arm=b",
        "http://pi,key=sk-secret",
        "http://me:sk-secret@pi",
    ],
)
def test_a_bad_spec_is_refused_and_not_repeated(spec):
    with pytest.raises(InputError) as caught:
        parse(spec)
    assert "secret" not in str(caught.value)


def test_a_server_that_is_away_or_loading_is_refused_at_once(between):
    with dead_url() as dead, pytest.raises(InputError, match="Connection refused"):
        connect(dead)
    between.meddle = lambda path, request: (503, {"error": {"message": "Loading model"}})
    with pytest.raises(InputError, match="Loading model"):
        connect(between.url)


def test_a_llama_server_runs_the_file_that_it_serves_whatever_its_port(url, session, files):
    target = connect(f"{url}/v1/")
    ((label, direct),) = target.sessions(files, 300).items()
    assert (label, direct.device.kind) == ("q4_k_m", "server-127.0.0.1")
    assert (direct.key, direct.settings) == (session.key, session.settings)
    assert direct.engine.startswith("llama-server b")
    assert session.warnings == []
    assert "256 tokens, and the longest needs 300" in direct.warnings[0]


def test_another_model_is_refused_with_both_described(url, files):
    wanted = r"serves .*vocabulary 49,152, width 256.* wants one of: f16 \([\d,]+ parameters"
    with pytest.raises(InputError, match=wanted):
        connect(url).sessions({"f16": files["f16"]}, 64)
    with pytest.raises(InputError, match=wanted):
        connect(f"{url},arm=f16").sessions(files, 64)
    with pytest.raises(InputError, match="must name one of: f16, q4_k_m"):
        connect(f"{url},arm=q8_0").sessions(files, 64)
    with pytest.raises(InputError, match="not what ,model= names"):
        connect(f"{url},model=other")


def test_files_of_one_shape_are_told_apart_by_name_or_by_the_user(url, files, tmp_path):
    alike = {}
    for label in ("a", "b"):
        (path := tmp_path / f"{label}.gguf").symlink_to(files["q4_k_m"].path)
        alike[label] = dataclasses.replace(files["q4_k_m"], path=str(path), sha256=label)
    with pytest.raises(InputError, match="could be any of a, b"):
        connect(url).sessions(alike, 64)
    assert list(connect(url).sessions(alike | files, 64)) == ["q4_k_m"]
    a, b = (connect(f"{url},arm={label}").sessions(alike, 64)[label] for label in alike)
    assert a.key != b.key


def test_an_adapter_or_a_grammar_on_the_server_is_refused(between, session):
    between.meddle = editing(grammar='root ::= "a"+')
    with pytest.raises(InputError, match="grammar"):
        reply(session)
    between.meddle = lambda path, _: (200, [{"id": 0, "scale": 1}]) if "lora" in path else None
    with pytest.raises(InputError, match="LoRA"):
        connect(between.url)


def test_an_end_token_stops_a_reply_only_if_it_is_ours(between, session):
    between.meddle = editing(logit_bias=[[END, 100]])
    assert reply(session) == Completion((END,) * 4, "length")
    asked = [(sent["prompt"], sent["n_predict"]) for sent in between.sent]
    assert asked == [([*ASK.ids, *[END] * n], 4 - n) for n in range(4)]
    assert reply(session, stop_ids=frozenset({END})) == Completion((), "stop")


@pytest.mark.parametrize("token", [FIRST_BYTE, LATER_BYTE])
def test_a_reply_need_not_be_utf8(between, session, token):
    between.meddle = editing(logit_bias=[[token, 100]])
    assert reply(session) == Completion((token,) * 4, "length")


def test_a_server_that_overruns_the_limit_is_cut(between, session):
    expected = reply(session)
    between.meddle = editing(n_predict=7)
    assert reply(session) == expected


@pytest.mark.parametrize("length", [2, 254, 300])
def test_a_prompt_that_the_server_cut_or_had_no_room_for_is_too_long(between, session, length):
    between.meddle = editing(prompt=[5] * length)
    assert reply(session) == Completion((), "too_long")


def test_a_dropped_connection_is_retried_and_then_stops_cleanly(between, session):
    expected = reply(session)
    between.meddle = answering(False, (503, {}), None, False)
    replies = session.generate([ASK, ASK], NO_STOP)
    assert next(replies) == (0, expected)
    with pytest.raises(EdgeEvalError, match=r"failed 6 times.*same command resumes") as caught:
        next(replies)
    assert caught.value.exit_code == 4


def test_a_silent_server_is_left_but_a_slow_one_is_not(between, session, monkeypatch):
    monkeypatch.setattr(client, "HEARTBEAT_S", 0.02)
    expected, released = reply(session), threading.Event()
    between.meddle = lambda path, request: request and (released.wait(0.2) or None)
    assert (reply(session), len(between.sent)) == (expected, 2)
    between.meddle = lambda path, request: bool(request) and not released.wait(30)
    with pytest.raises(EdgeEvalError, match="stopped answering"):
        reply(session)
    released.set()


def test_no_reply_is_taken_from_a_server_that_came_back_with_another_model(
    between, session, tiny_f16
):
    with llama_server(tiny_f16, context=256) as other:

        def restart(path, request):
            if between.target != other:
                between.target = other
                return False
            return None

        between.meddle = restart
        with pytest.raises(EdgeEvalError, match=r"and now serves.*same command resumes"):
            reply(session)


@pytest.mark.parametrize("answer", [(200, {"content": "Hi", "tokens": []}), (200, []), (400, {})])
def test_an_answer_without_tokens_is_no_reply(between, session, answer):
    between.meddle = answering(answer)
    with pytest.raises(EdgeEvalError, match="gave no reply"):
        reply(session)


def test_a_trial_reads_the_servers_clock_and_leaves_out_the_warm_up(between, session):
    requests = [Request((5,) * 300, 4), ASK, Request((9,) * 20, 6)]
    (real,) = session.trial(requests, NO_STOP).timings
    assert (real.prompt_tokens, real.steps) == (20, 5)
    assert min(real.first_token_s, real.decode_s) > 0
    body = {"tokens": [7, 8, 9, 10], "tokens_predicted": 4, "tokens_evaluated": 3}
    between.meddle = answering((200, {**body, "timings": {"prompt_ms": 50, "predicted_ms": 300}}))
    trial = session.trial([ASK, ASK], frozenset({9}))
    assert dataclasses.astuple(trial.timings[0]) == pytest.approx((3, 0.05, 2, 0.2))
    assert (trial.load_s, trial.peak_memory_bytes, trial.conditions) == (None, None, {})


@contextmanager
def compatible(files, *steps, options=""):
    with chat_server(in_turn(*steps), models=["q4_k_m"]) as server:
        yield server, connect(server.url + options).sessions(files, 64)["q4_k_m"]


def test_another_server_gets_the_messages_and_is_marked(files):
    steps = ("Because.", completion("", "stop"), completion(None, "length"))
    with compatible(files, *steps) as (server, session):
        assert [done for _, done in session.generate([ASK] * 3, NO_STOP)] == [
            Completion((), "stop", "Because."),
            Completion((), "stop", ""),
            Completion((), "length", ""),
        ]
    sent = server.requests[0]
    assert [tuple(message.values()) for message in sent["messages"]] == list(ASK.messages)
    assert (sent["max_tokens"], sent["temperature"], sent["repeat_penalty"]) == (4, 0, 1)
    assert "own chat template" in session.warnings[0]
    assert "weights cannot be checked" in session.warnings[0]
    assert session.trial([ASK, ASK], NO_STOP) is None


def test_another_server_gets_tools_and_its_calls_are_read(files):
    tools = [{"type": "function", "function": {"name": "get_time"}}]
    call = {
        "id": "c1",
        "type": "function",
        "function": {"name": "get_time", "arguments": '{"tz": 1}'},
    }
    earlier = {**call, "function": {"name": "get_time", "arguments": {"tz": 1}}}
    turns = [
        {"role": "assistant", "content": "", "tool_calls": [earlier]},
        {"role": "tool", "content": "9"},
    ]
    item = Item(
        "a",
        "Time?",
        "task",
        tools=tools,
        tool_turns=turns,
        checks=[{"type": "tool-call", "value": earlier["function"]}],
    )
    choice = {"message": {"content": None, "tool_calls": [call]}, "finish_reason": "tool_calls"}
    with compatible(files, (200, {}, {"choices": [choice]})) as (server, session):
        done = reply(session, dataclasses.replace(ASK, messages=chat_of(item)))
    assert (done.finish, checks_held(item, done.text)) == ("stop", (True,))
    [sent] = server.requests
    assert (sent["tools"], sent["messages"][1:]) == (
        tools,
        [{**turns[0], "tool_calls": [call]}, turns[1]],
    )


def test_another_servers_model_is_never_guessed(files):
    with chat_server(in_turn("Hi."), models=["llama3:8b-q4_k_m", "models/F16.gguf"]) as server:
        for options, message in [
            ("", "Name one of them"),
            (",model=absent,arm=f16", "Name one of them"),
            (",model=llama3:8b-q4_k_m", "Add ,arm=LABEL with one of: f16, q4_k_m"),
        ]:
            with pytest.raises(InputError, match=message):
                connect(server.url + options).sessions(files, 64)
        named = connect(f"{server.url},model=models/F16.gguf").sessions(files, 64)
        told = connect(f"{server.url},model=llama3:8b-q4_k_m,arm=f16").sessions(files, 64)
        assert list(named) == list(told) == ["f16"]
        assert named["f16"].key != told["f16"].key
        server.models = ["another"]
        with pytest.raises(EdgeEvalError, match="no longer serves"):
            reply(told["f16"])


@pytest.mark.parametrize(
    "step",
    [
        DROP,
        error(500),
        error(404),
        error(400, "temperature must be 1"),
        (200, {}, b"<html>"),
        completion(None, None),
        completion("Half a rep", "abort"),
        completion("", "content_filter"),
    ],
)
def test_a_failed_call_is_never_a_reply(files, step):
    with compatible(files, step) as (_, session), pytest.raises(EdgeEvalError, match="resumes"):
        reply(session)


def test_another_server_may_drop_refuse_a_penalty_or_lack_room(files):
    steps = (DROP, error(400, "Unknown: repeat_penalty"), "Hi.", error(400, "context length is 2"))
    with compatible(files, *steps) as (server, session):
        assert [reply(session).finish for _ in range(2)] == ["stop", "too_long"]
    assert ["repeat_penalty" in sent for sent in server.requests] == [True, True, False, False]


@pytest.mark.parametrize("status", [400, 500])
def test_another_server_is_told_not_to_think_unless_it_refuses_that(files, status):
    with compatible(files, "Hi.", error(status, "invalid think value"), "Hi.") as (server, session):
        assert [reply(session).text for _ in range(3)] == ["Hi."] * 3
    efforts = [sent.get("reasoning_effort") for sent in server.requests]
    assert efforts == ["none", "none", None, None]


def test_a_device_honours_retry_after_and_cannot_score(files):
    with compatible(files, error(429, headers={"Retry-After": "0.2"}), "Hi.") as (server, session):
        assert reply(session).text == "Hi."
        assert not session.can_score
        with pytest.raises(InputError, match="cannot score"):
            session.score([])
    first, second = (call.time for call in server.calls if call.body)
    assert second - first >= 0.2


def test_another_server_may_think_in_a_run_with_thinking(files):
    with chat_server(in_turn("Hi."), models=["f16"]) as server:
        reply(connect(server.url, thinking=True).sessions(files, 64)["f16"])
    assert "reasoning_effort" not in server.requests[0]


def test_a_servers_weights_are_unverified_and_a_local_files_are_not(files, session):
    with compatible(files, "Hi.") as (_, other):
        assert (session.verified, other.verified) == (False, False)
    assert open_session(ArmSpec("f16", files["f16"], ENGINES["gguf"].cpu())).verified


def test_a_device_gets_only_the_key_that_is_named_for_it(files, monkeypatch):
    monkeypatch.setenv("EDGEEVAL_API_KEY", "the-judges")
    monkeypatch.setenv("PI_KEY", "the-boards")
    for options, header in (("", None), (",key=PI_KEY", "Bearer the-boards")):
        with (
            compatible(files, error(401), options=options) as (server, session),
            pytest.raises(InputError, match=r"HTTP 401.*(key=VARIABLE|PI_KEY)"),
        ):
            reply(session)
        assert {call.headers.get("Authorization") for call in server.calls} == {header}
