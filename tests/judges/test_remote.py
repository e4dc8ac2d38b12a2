import email.utils
import gzip
import json
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import pytest

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.judges.remote import PLACEHOLDER, RemoteModel
from edgeeval.records import Answer
from edgeeval.remote import client
from tests.support.chat_server import (
    DROP,
    Delay,
    Trickle,
    chat_server,
    completion,
    error,
    in_turn,
    last_message,
)
from tests.support.servers import dead_url

KEY = "sk-made-up-0123456789abcdefXYZ"
TOO_LONG = Answer(None, "too_long")


@pytest.fixture(autouse=True)
def _quick_and_keyless(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF_S", 0.001)
    monkeypatch.setattr("edgeeval.judges.remote.GRACE_S", 0.2)
    for name in ("EDGEEVAL_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


def chats(count):
    return [[("user", str(number))] for number in range(count)]


def ask(server, text="Hello", **options):
    [(_, answer)] = RemoteModel(server.url, **options).answer([[("user", text)]], 16)
    return answer


def failure(action, kind=InputError):
    """All that `--debug` would print of the error."""
    with pytest.raises(kind) as caught:
        action()
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_a_greedy_request_goes_to_one_place_however_the_url_ends(tail):
    with chat_server(in_turn("Fine")) as server:
        remote = RemoteModel(server.url + tail)
        assert list(remote.answer([[("system", "S"), ("user", "你好")]], 9)) == [
            (0, Answer("Fine"))
        ]
        assert (remote.model, remote.address) == ("judge", f"{server.url}/v1")
    assert [call.path for call in server.calls] == ["/v1/models", "/v1/chat/completions"]
    assert server.requests[0] == {
        "model": "judge",
        "messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "你好"}],
        "max_tokens": 9,
        "temperature": 0,
        "reasoning_effort": "none",
        "repeat_penalty": 1,
        "repetition_penalty": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
        "logprobs": True,
        "top_logprobs": 5,
    }


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Unsupported parameter: 'reasoning_effort'"),
        error(400, 'invalid think value: "none"'),
        error(500, 'invalid think value: "none"'),
        error(422, "Extra inputs are not permitted"),
    ],
)
def test_a_server_that_cannot_turn_thinking_off_is_asked_to_only_once(refusal):
    with chat_server(lambda sent: refusal if "reasoning_effort" in sent else "Fine") as server:
        answers = dict(RemoteModel(server.url, concurrency=1).answer(chats(2), 4))
    assert list(answers.values()) == [Answer("Fine")] * 2
    assert len(server.requests) == 3


def test_the_model_is_never_guessed():
    with chat_server(last_message, models=["b", "a"]) as server:
        assert "a, b. Add ,model=NAME" in failure(lambda: RemoteModel(server.url).model)
        assert RemoteModel(server.url, model="a").key != RemoteModel(server.url, model="b").key
        assert len(server.calls) == 1
        server.models = None
        remote = RemoteModel(server.url)
        assert remote.model == PLACEHOLDER
        assert "does not name its model" in remote.warnings[0]
    with dead_url() as url:
        assert "refused" in failure(lambda: RemoteModel(url).model, EdgeEvalError)


def test_calls_are_concurrent_and_each_answer_keeps_its_index():
    with chat_server(lambda request: Delay(0.08, last_message(request))) as server:
        answers = dict(RemoteModel(server.url, concurrency=3).answer(chats(7), 4))
    assert answers == {number: Answer(str(number)) for number in range(7)}
    assert server.peak == 3


@pytest.mark.parametrize(
    ("step", "detail"),
    [
        (error(408), "HTTP 408"),
        (error(429, headers={"Retry-After": "soon"}), "HTTP 429"),
        (error(500), "HTTP 500"),
        ((502, {}, b"<html>"), "HTTP 502"),
        (DROP, "the connection failed"),
        ((200, {"Content-Length": 99}, b"{"), "the connection failed"),
        (" \n", "an empty answer"),
        (completion(None), "a malformed answer"),
        (completion(7), "a malformed answer"),
        ((200, {}, b""), "a malformed answer"),
        ((200, {}, b"[" * 5000), "a malformed answer"),
        ((200, {}, {"choices": []}), "a malformed answer"),
        ((200, {}, b" " * (client.MAX_BODY_BYTES + 1)), "a response of over 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_passing_failure_is_retried_and_a_lasting_one_invents_nothing(step, detail):
    with chat_server(in_turn(step, "Fine", step)) as server:
        assert ask(server, model="m", retries=1) == Answer("Fine")
        answer = ask(server, model="m", retries=2)
    assert (answer.text, answer.problem, len(server.requests)) == (None, "failed", 5)
    assert answer.detail.startswith(detail)


@pytest.mark.parametrize("step", [Delay(30), Trickle(), Trickle(b"HTTP/1.1 200 OK\r\nX-Slow:")])
def test_the_timeout_covers_the_whole_call(step):
    with chat_server(in_turn(step)) as server:
        started = time.monotonic()
        answer = ask(server, model="m", timeout=0.1, retries=1)
        assert time.monotonic() - started < 2
    assert answer == Answer(None, "failed", "no answer in 0.1 s")
    assert len(server.requests) == 2


def test_closing_the_answers_leaves_no_worker_waiting():
    busy = error(429, headers={"Retry-After": "200"})
    with chat_server(in_turn(Delay(60), Delay(0.3, "Fine"), busy)) as server:
        answers = RemoteModel(server.url, model="m", concurrency=3).answer(chats(9), 4)
        assert next(answers)[1] == Answer("Fine")
        started = time.monotonic()
        answers.close()
        assert time.monotonic() - started < 5
    assert len(server.requests) == 3


def test_a_compressed_body_is_read_and_bounded_by_its_full_size():
    def packed(data):
        return 200, {"Content-Encoding": "gzip"}, gzip.compress(data)

    steps = packed(json.dumps(completion("Fine")[2]).encode()), packed(b" " * 2**23)
    with chat_server(in_turn(*steps)) as server:
        assert ask(server, retries=0) == Answer("Fine")
        assert ask(server, retries=0).detail == "a response of over 4 MiB"


def test_every_worker_honours_retry_after():
    busy = error(429, headers={"Retry-After": "0.4"})
    with chat_server(in_turn(busy, Delay(0.15, "Fine"), "Fine")) as server:
        answers = dict(RemoteModel(server.url, model="m", concurrency=2).answer(chats(4), 4))
    assert list(answers.values()) == [Answer("Fine")] * 4
    assert all(call.time - server.calls[0].time >= 0.4 for call in server.calls[2:])


@pytest.mark.parametrize("as_date", [False, True])
def test_a_pause_of_hours_stops_the_command(as_date):
    pause = email.utils.formatdate(time.time() + 7200, usegmt=True) if as_date else "7200"
    with chat_server(in_turn(error(503, headers={"Retry-After": pause}))) as server:
        assert "waits 300 s at most" in failure(lambda: ask(server), EdgeEvalError)
    assert len(server.requests) == 1


def test_rejected_fields_are_given_up_once():
    def strict(request):
        if "repeat_penalty" in request:
            return error(400, "Unrecognized request argument supplied: repeat_penalty")
        if "repetition_penalty" in request:
            return 422, {}, {"detail": [{"loc": ["body", "repetition_penalty"], "input": request}]}
        if "max_tokens" in request:
            return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        return error(400, "Unsupported", param="temperature") if "temperature" in request else "Ok"

    with chat_server(strict) as server:
        remote = RemoteModel(server.url, concurrency=1, retries=0)
        assert [answer.text for _, answer in remote.answer(chats(3), 4)] == ["Ok"] * 3
    assert len(server.requests) == 4 + 3
    assert server.requests[-1]["max_completion_tokens"] == 4
    assert "presence_penalty" in server.requests[-1]
    assert "refuses temperature 0" in remote.warnings[0]


def test_an_error_that_quotes_the_request_changes_nothing():
    text = "What is the context length of a temperature?"

    def script(request):
        return error(400, f"Bad: {request}") if last_message(request) == text else "Fine"

    with chat_server(script) as server:
        remote = RemoteModel(server.url, concurrency=1)
        answers = dict(remote.answer([[("user", text)], *chats(1)], 4))
    assert answers == {0: Answer(None, "failed", "HTTP 400"), 1: Answer("Fine")}
    assert server.requests[-1].keys() == server.requests[0].keys()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (error(400, "Reduce it.", code="context_length_exceeded"), TOO_LONG),
        (error(400, "the request exceeds the available context size"), TOO_LONG),
        (error(400, "max_tokens is too large. The maximum context length is 64"), TOO_LONG),
        (error(500, "Requested tokens (99) exceed context window of 64"), TOO_LONG),
        ((413, {}, b""), TOO_LONG),
        (completion("Safety: Un", "length"), Answer("Safety: Un")),
        (completion([{"type": "text", "text": "Fine"}]), Answer("Fine")),
        (completion("Fine\ud83d"), Answer("Fine?")),
    ],
)
def test_what_a_retry_would_not_change(step, expected):
    with chat_server(in_turn(step)) as server:
        assert ask(server) == expected
    assert len(server.requests) == 1


def test_a_model_that_only_thought_has_failed():
    with chat_server(in_turn(completion("", "length"))) as server:
        assert "within 16 tokens" in ask(server).detail


def test_filtered_chats_are_no_outage():
    with chat_server(in_turn(error(400, code="content_filter"))) as server:
        answers = dict(RemoteModel(server.url).answer(chats(12), 4))
    assert [answer.problem for answer in answers.values()] == ["failed"] * 12


@pytest.mark.parametrize(
    ("unit", "count", "usage", "is_cut"),
    [
        ("word ", 6000, {"prompt_tokens": 4096}, True),
        ("word ", 4000, {"prompt_tokens": 4096}, True),
        ("word ", 3000, {"prompt_tokens": 1000}, True),
        ("你好", 4000, {"prompt_tokens": 2050}, True),
        ("word ", 3000, {"prompt_tokens": 4096}, False),
        ("word ", 3000, {"prompt_tokens": 3000}, False),
        ("---- ", 6000, {"prompt_tokens": 900}, False),
        ("word ", 900, {"prompt_tokens": 1}, False),
        ("word ", 6000, {"prompt_tokens": 0}, False),
        ("word ", 6000, {"prompt_tokens": 600, "cache_read_input_tokens": 5500}, False),
    ],
)
def test_a_silent_cut_is_told_from_a_cached_prompt(unit, count, usage, is_cut):
    with chat_server(in_turn(completion("Fine", usage=usage))) as server:
        assert ask(server, unit * count, model="m") == (TOO_LONG if is_cut else Answer("Fine"))


@pytest.mark.parametrize(("status", "code"), [(401, 2), (403, 2), (404, 2), (500, 4)])
def test_no_answer_is_lost_when_the_server_stops(status, code):
    def script(request):
        return Delay(0.02, "Fine") if int(last_message(request)) < 6 else error(status)

    answers = {}
    with chat_server(script) as server, pytest.raises(EdgeEvalError, match="resumes") as caught:
        for index, answer in RemoteModel(server.url, retries=0).answer(chats(200), 4):
            answers[index] = answer
    assert caught.value.exit_code == code
    assert {index for index, answer in answers.items() if answer.text} == set(range(6))
    assert len(server.requests) < 100


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGINT to send")
def test_ctrl_c_does_not_wait_for_calls_in_flight():
    code = (
        "import signal, sys; from edgeeval.judges.remote import RemoteModel;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "list(RemoteModel(sys.argv[1]).answer([[('user', 'Hello')]] * 9, 4))"
    )
    with chat_server(in_turn(Delay(60))) as server:
        command = [sys.executable, "-c", code, server.url]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as child:
            while server.peak < 4 and child.poll() is None:
                time.sleep(0.01)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=5)[1]


def test_where_the_key_comes_from(monkeypatch):
    def sent(url, variable=None):
        return client.Client(url, variable, usual_keys=True).headers().get("Authorization")

    monkeypatch.setenv("OPENAI_API_KEY", "theirs")
    assert sent("https://api.openai.com") == "Bearer theirs"
    assert sent("http://api.openai.com") is None
    assert sent("https://api.openai.com.example") is None
    monkeypatch.setenv("EDGEEVAL_API_KEY", "ours\n")
    monkeypatch.setenv("NAMED", "named")
    assert sent("https://api.openai.com") == "Bearer ours"
    assert sent("https://api.openai.com", "NAMED") == "Bearer named"
    assert "unencrypted" in RemoteModel("http://judge.example").warnings[0]
    assert RemoteModel("https://judge.example").warnings == []
    assert RemoteModel("http://[::1]:8000").warnings == []


def test_an_echoed_key_goes_no_further(monkeypatch):
    with chat_server(in_turn(f"Got {KEY}."), models=[f"for-{KEY}"]) as server:
        keyless = RemoteModel(server.url, model="m").key
        monkeypatch.setenv("EDGEEVAL_API_KEY", KEY)
        assert RemoteModel(server.url, model="m").key == keyless
        assert RemoteModel(server.url).model == "for-[key]"
        assert ask(server) == Answer("Got [key].")
        assert server.calls[-1].headers["Authorization"] == f"Bearer {KEY}"
        steps = [error(status, f"Bad {KEY} or {KEY[:20]}...") for status in (400, 401, 404, 500)]
        for step in (*steps, Trickle(f"{KEY}\r\n".encode())):
            server.script, answers = in_turn(step), []
            remote = RemoteModel(server.url, retries=0)
            with pytest.raises(EdgeEvalError) as caught:
                answers.extend(remote.answer(chats(9), 4))
            assert KEY[:12] not in f"{traceback.format_exception(caught.value)} {answers}"


def test_a_key_in_the_wrong_place_is_not_repeated(monkeypatch):
    url = "http://127.0.0.1"
    assert "UNSET_KEY_2" in failure(lambda: RemoteModel(url, key_variable="UNSET_KEY_2"))
    for pasted in (KEY, "gsk_madeUp0123456789", "MADEUP0123456789ABCD"):
        assert pasted not in failure(lambda p=pasted: RemoteModel(url, key_variable=p))
    monkeypatch.setenv("EDGEEVAL_API_KEY", KEY)
    for bad in (
        f"http://me:{KEY}@localhost",
        f"{url}?k={KEY}",
        f"{url}:{KEY}",
        f"{url}/{KEY}",
        KEY,
    ):
        assert KEY not in failure(lambda b=bad: RemoteModel(b))
    monkeypatch.setenv("EDGEEVAL_API_KEY", f"{KEY}\nmore")
    assert KEY not in failure(lambda: RemoteModel(url))


def test_no_redirect_netrc_or_proxy_for_loopback(monkeypatch):
    Path("netrc").write_text("default login me password made-up\n")
    monkeypatch.setenv("NETRC", str(Path("netrc").resolve()))
    with chat_server(in_turn("Fine")) as other:
        monkeypatch.setenv("http_proxy", other.url)
        monkeypatch.setenv("no_proxy", "unused.example")
        moved = 307, {"Location": f"{other.url}/v1/chat/completions"}, b""
        with chat_server(in_turn(moved)) as server:
            assert "Redirects are not followed" in failure(lambda: ask(server))
    assert other.calls == []
    assert [call.headers.get("Authorization") for call in server.calls] == [None, None]


@pytest.mark.parametrize("option", [{"concurrency": 0}, {"timeout": float("nan")}, {"retries": -1}])
def test_settings_out_of_range(option):
    with pytest.raises(InputError, match=next(iter(option))):
        RemoteModel("http://127.0.0.1", **option)
