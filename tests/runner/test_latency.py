import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edgeeval import host, processes
from edgeeval.engines import session
from edgeeval.protocols import Silent
from edgeeval.records import ArmSpec, Completion, Device, Request, Timed, Timing, Trial
from edgeeval.report import terminal, wording
from edgeeval.report.text import translator
from edgeeval.runner import latency


def at(speed, load_s=1.0):
    return Trial((Timing(40, 0.2, 10, 10 / speed), Timing(80, 0.4, 30, 30 / speed)), load_s, 2**20)


def fake(trial, device):
    place = Device(device, device, device)
    return SimpleNamespace(
        trial=lambda *_: trial(), device=place, context_length=64, close=lambda: None
    )


def measure(sessions, repeats):
    arms = {ArmSpec(name, None, each.device): each for name, each in sessions.items()}
    effort = latency.Effort(1, repeats, None)
    return latency.measure(arms, [Request((1,), 1)], frozenset(), effort, Silent())


class Stub:
    LIBRARY, _threads = "json", 1

    def __init__(self, *_):
        pass

    def close(self):
        pass


def test_figures_are_medians_with_their_spread():
    figures = latency.figures([at(10, 9.0), at(20), at(40, 2.0)])
    speeds = [figures[f"decode_tokens_per_s{end}"] for end in ("", "_low", "_high")]
    assert speeds == pytest.approx([20, 10, 40])
    assert (figures["load_s"], figures["prompts"], figures["repeats"]) == (2.0, 2, 3)
    assert figures["first_token_s"] == pytest.approx(0.3)
    assert figures["prefill_tokens_per_s"] == pytest.approx(200)
    assert (figures["reply_p50_s"], figures["reply_p95_s"]) == pytest.approx((1.175, 3.025))


def test_what_was_not_measured_is_null():
    figures = latency.figures([Trial((Timing(40, 0.2, 0, 0.0),))])
    assert figures["decode_tokens_per_s"] is figures["load_s"] is None
    assert figures["peak_memory_bytes"] is None


@pytest.mark.parametrize(("last", "warned"), [(19, False), (10, True)])
def test_arms_take_turns_and_a_slowing_device_is_named(last, warned):
    order = []

    def subject(name, device, speeds):
        def trial():
            order.append(name)
            return at(speeds.pop(0)) if speeds else None

        return fake(trial, device)

    subjects = {"a": ("phone", [20, 20, last]), "b": ("cpu", [5, 5, 5]), "c": ("server", [])}
    found = measure({n: subject(n, *each) for n, each in subjects.items()}, 3)
    assert "".join(order) == "abccbaabc"
    assert list(found) == ["a", "b"]
    assert [text[:24] for text in found["a"].warnings] == ["phone decoded 50% slower"] * warned
    assert found["b"].warnings == ()


def test_only_an_arm_that_was_timed_under_load_is_marked():
    def subject(*cores):
        readings = [{} if each is None else {"other_cores": each} for each in cores]
        return fake(lambda: replace(at(9), conditions=readings.pop(0)), "cpu")

    subjects = {"idle": subject(0.1, 0), "busy": subject(0.9, 0), "away": subject(None, None)}
    idle, busy, away = measure(subjects, 2).values()
    assert [each.figures["under_load"] for each in (idle, busy, away)] == [0.0, 1.0, None]
    assert idle.warnings == away.warnings == ()
    assert "kept 0.9 cores busy" in busy.warnings[0]
    speeds = [
        wording.decoding_speed(translator("en"), own.figures, other.figures)
        for own, other in ((busy, idle), (idle, busy), (idle, idle))
    ]
    assert speeds == ["9.0 tokens/s, machine busy", "9.0 tokens/s", "9.0 tokens/s, 1.0x as fast"]
    arms = [Timed("a", each.figures, 1, 16, "", "cpu", "", None) for each in (idle, busy)]
    assert ["(machine busy)" in line for line in terminal.latency_table(arms)] == [
        False,
        False,
        True,
    ]


def test_a_busy_program_is_noticed_however_short_the_trial():
    class Instant(Stub):
        def generate(self, requests, stop_ids, watcher):
            for index in range(len(requests)):
                watcher(index, None)
                yield index, Completion((), "nan_logits")

    spin = "print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            trial = session._timed(Instant, None, [Request((1,), 1)] * 2, frozenset())
        finally:
            other.kill()
    assert latency.figures([trial])["under_load"] == 1.0


def test_loading_prefill_and_decoding_are_told_apart(monkeypatch):
    clock = [0.0]

    class Scripted(Stub):
        def generate(self, requests, stop_ids, watcher):
            clock[0] += 7
            for index, request in enumerate(requests):
                for step in range(request.max_tokens):
                    clock[0] += 0.5 if step else len(request.ids)
                    watcher(index, None)
                yield index, Completion((), "length")

    monkeypatch.setattr(session.time, "perf_counter", lambda: clock[0])
    short, long = Request((1, 2), 3), Request((1, 2, 3, 4), 5)
    trial = session._timed(Scripted, None, [short, short, long], frozenset())
    assert (trial.load_s, trial.timings) == (7, (Timing(2, 2, 2, 1), Timing(4, 4, 4, 2)))


def test_a_fresh_processes_peak_is_its_own():
    held = b"x" * 400 * 2**20
    assert host.peak_memory() > len(held)
    assert 2**20 < processes.call(host.peak_memory) < len(held) / 2
