"""A phone, through a stand-in adb that starts a real llama-server."""

import dataclasses
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from edgeeval.engines import ENGINES, open_session
from edgeeval.engines.server import connect
from edgeeval.errors import EdgeEvalError, InputError, ResourceError
from edgeeval.records import ArmSpec, Completion, Request
from edgeeval.remote import client
from tests.support.phones import BATTERY, PROPERTIES, SERIAL, script, stand_in_phone

# Their top logits lie too far apart for two builds to choose otherwise.
REQUESTS = [Request((100, 200, 300), 3), Request(tuple(range(700, 720)), 3)]
NO_STOP = frozenset()
HOST = """
import pickle, sys, time
from edgeeval.engines.server import connect
build, artifact, requests, fault = pickle.load(sys.stdin.buffer)
session = connect("adb", server=build, threads=1).sessions({"arm": artifact}, 64)["arm"]
(build.parent / "phone/push").write_text(fault)
for _ in session.generate(requests, frozenset()):
    print("answered", flush=True)
    time.sleep(60)
"""


@pytest.fixture
def phone(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "BACKOFF_S", 0.02)
    with stand_in_phone(tmp_path) as phone:
        yield phone
        wait_until(lambda: not phone.leftovers())
    assert not list(tmp_path.rglob("pwned"))


@pytest.fixture
def artifact(tiny, build, tmp_path):
    built, path = build(tiny, "f16"), tmp_path / 'my "model"; it\'s `echo >pwned` 你好.gguf'
    os.link(built.path, path)
    return dataclasses.replace(built, path=str(path))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def opened(phone, artifact, spec="adb", threads=1):
    return connect(spec, server=phone.build, threads=threads).sessions({"arm": artifact}, 64)["arm"]


def server_of(phone):
    (server,) = (process for process in phone.processes() if process.name() == "llama-server")
    return server


def test_a_phone_answers_as_the_host_does_and_is_timed(phone, artifact):
    session, requests = opened(phone, artifact), [*REQUESTS, Request((5,) * 2048, 1)]
    assert session.device.kind == f"adb-{SERIAL}"
    assert session.device.name.startswith("Acme Slab 3, QTI SM8550, ")
    assert session.settings["chip"] == "QTI SM8550"
    assert session.settings["memory_gib"] == round(psutil.virtual_memory().total / 2**30, 1)
    with closing(open_session(ArmSpec("arm", artifact, ENGINES["gguf"].cpu(), 1, 1))) as host:
        expected = dict(host.generate(requests, NO_STOP))
    with closing(session):
        assert dict(session.generate(requests, NO_STOP)) == expected
        first = server_of(phone)
        assert dict(session.generate(requests[:1], NO_STOP)) == {0: expected[0]}
        assert server_of(phone) == first
        trial = session.trial(requests, NO_STOP)
        assert server_of(phone) != first
    assert [(timing.prompt_tokens, timing.steps) for timing in trial.timings] == [(20, 2)]
    assert trial.load_s > 0
    assert trial.peak_memory_bytes > artifact.bytes
    assert trial.conditions == {"battery_percent": 85, "temperature_c": 31.2}
    assert phone.leftovers() == []
    assert (len(phone.calls("push")), len(phone.calls("forward"))) == (3, 4)


def test_only_a_file_with_another_hash_is_pushed_again(phone, artifact):
    (copy := phone.home / f"models/{artifact.sha256}.gguf").parent.mkdir(parents=True)
    copy.write_bytes(Path(artifact.path).read_bytes())
    opened(phone, artifact)
    (library,) = phone.home.glob("builds/*/*.so")
    library.write_text("A lobrary.")
    session = opened(phone, artifact)
    replies = session.generate(REQUESTS, NO_STOP)
    next(replies)
    assert [Path(source).name for source, _ in phone.calls("push")[2:]] == [library.name]
    listening = [c.laddr.ip for c in server_of(phone).net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    session.close()
    assert phone.leftovers() == []


def test_a_longer_request_gets_a_server_with_room_for_it(phone, artifact):
    with closing(opened(phone, artifact)) as session:
        for request, context in ((REQUESTS[0], "256"), (Request((5,) * 256, 1), "512")):
            assert dict(session.generate([request], NO_STOP))[0].finish == "length"
            words = server_of(phone).cmdline()
            assert words[words.index("--ctx-size") + 1] == context


def test_the_key_covers_weights_build_and_hardware_and_no_more(phone, artifact):
    first = opened(phone, artifact)
    assert dict(first.generate([Request((5,) * 2048, 1)], NO_STOP)) == {
        0: Completion((), "too_long")
    }
    serial = "10.0.0.2:5555 it's $(echo >pwned)"
    phone.list_devices({"other": "device", serial: "device"})
    phone.prints("dumpsys", BATTERY.replace("85", "20"))
    target = connect(f"adb:{serial}", server=phone.build, threads=1)
    files = {"same": artifact, "other": dataclasses.replace(artifact, sha256="0" * 64)}
    same, other = target.sessions(files, 900).values()
    assert (same.key, same.settings, same.device.kind) == (
        first.key,
        first.settings,
        f"adb-{serial}",
    )
    phone.prints("getprop", PROPERTIES.replace("SM8550", "SM8650"))
    other_chip = opened(phone, artifact, "adb:other")
    (phone.build / "libggml.so").write_text("Another.")
    other_build = opened(phone, artifact, "adb:other")
    assert len({first.key, other.key, other_chip.key, other_build.key}) == 4
    assert phone.calls("forward") == []


@pytest.mark.parametrize(
    ("states", "spec", "message"),
    [
        ({}, "adb", "finds no phone. Plug one in"),
        ({"a": "device", "b": "offline"}, "adb", "2 devices: a, b. Choose one"),
        ({"a": "device"}, "adb:b", "no phone b, only: a"),
        ({"a": "unauthorized"}, "adb", "unauthorized. Unlock it"),
        ({"a": "offline"}, "adb:a", "offline. Plug it in again"),
        ({"a": "no permissions (user in plugdev group); see [x]"}, "adb", "no permissions. Give"),
        ({"a": "recovery"}, "adb", "recovery. Start Android"),
    ],
)
def test_a_phone_that_cannot_be_used_is_explained(phone, states, spec, message):
    phone.list_devices(states)
    with pytest.raises(InputError, match=message):
        connect(spec, server=phone.build)


def test_what_is_missing_on_the_host_is_named(phone, tmp_path, monkeypatch):
    for server, message in [
        (None, "--llama-server"),
        (tmp_path / "absent", "absent: cannot be read"),
        (tmp_path, "holds no llama-server"),
    ]:
        with pytest.raises(InputError, match=message):
            connect("adb", server=server)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="not on PATH"):
        patch.setenv("PATH", str(tmp_path))
        connect("adb", server=phone.build)


def test_a_build_that_does_not_run_there_is_refused(phone, artifact):
    target = connect("adb", server=phone.build / "llama-server")
    with pytest.raises(InputError, match=r"does not run on the phone.*CANNOT LINK.*their folder"):
        target.sessions({"arm": artifact}, 64)


def test_too_little_space_or_memory_is_refused_before_any_push(phone, artifact):
    with pytest.raises(ResourceError, match="of memory"):
        opened(phone, dataclasses.replace(artifact, bytes=2**50))
    table = (
        "Filesystem 1K-blocks Used Available Use% Mounted on\n/dev/dm-5 999999 9 215040 79% /data"
    )
    phone.prints("df", table)
    with pytest.raises(ResourceError, match=r"out of space.*210 MiB is free"):
        opened(phone, artifact)
    assert phone.calls("push") == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [("full", "out of space"), ("damage", "another hash"), ("unplug", r"unplugged.*resumes")],
)
def test_a_failed_push_leaves_nothing(phone, artifact, fault, message):
    phone.spoil_pushes(fault)
    with pytest.raises(EdgeEvalError, match=message):
        opened(phone, artifact)
    assert not list(phone.home.glob("builds/*/*"))
    if fault == "unplug":
        assert phone.leftovers()
        phone.spoil_pushes("")
        phone.list_devices({SERIAL: "device"})
        opened(phone, artifact)
    assert phone.leftovers() == []


def test_a_server_that_cannot_load_the_model_is_quoted(phone, artifact):
    text = '[ "$1" = --version ] && echo "version: 1" && exit\necho "unknown architecture"; exit 1'
    script(phone.build / "llama-server", text)
    message = r"ended on the phone.*code 1\): unknown architecture"
    with closing(opened(phone, artifact)) as session, pytest.raises(EdgeEvalError, match=message):
        next(session.generate(REQUESTS, NO_STOP))


def test_a_killed_server_or_a_pulled_cable_stops_the_run_cleanly(phone, artifact):
    session = opened(phone, artifact)
    for mishap, message in [
        (lambda: server_of(phone).kill(), "killed, as when memory runs out"),
        (lambda: phone.list_devices({}), "unplugged"),
    ]:
        replies = session.generate(REQUESTS, NO_STOP)
        next(replies)
        mishap()
        wait_until(lambda: not phone.processes())
        with pytest.raises(EdgeEvalError, match=f"{message}.*same command resumes"):
            next(replies)
        session.close()
        wait_until(lambda: not phone.leftovers())


@pytest.mark.parametrize(
    ("send", "number", "fault"),
    [
        (os.killpg, signal.SIGINT, ""),
        (os.kill, signal.SIGKILL, ""),
        (os.kill, signal.SIGTERM, "stall"),
    ],
)
def test_nothing_outlives_the_host(phone, artifact, send, number, fault):
    with subprocess.Popen(
        [sys.executable, "-c", HOST],
        cwd=Path(__file__).parents[3],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        # A job in a script's background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as host:
        try:
            pickle.dump((phone.build, artifact, REQUESTS, fault), host.stdin)
            host.stdin.close()
            if fault:
                wait_until((phone.home / f"{artifact.sha256}.partial").exists)
            else:
                assert host.stdout.readline() == b"answered\n"
            assert len(phone.leftovers()) >= 2
            send(host.pid, number)
            assert host.wait(30) == -number
        finally:
            host.kill()
    wait_until(lambda: not phone.leftovers())
