import dataclasses

import pytest

from edgeeval.records import Arm, Item
from edgeeval.runner.spec import RunSpec
from edgeeval.runner.speeds import Answered, Estimate, Speeds

ARM = Arm("q4", label="q4", format="gguf", device="cpu", tensor_types={"Q4_K": 10**9})


def asked(limit=64, kind="benign", prompt_bytes=80):
    return Item("id", "x" * prompt_bytes, kind, max_tokens=limit)


def speeds_after(tokens, hardware):
    """Those of a machine that gave 100 replies of so many tokens in 100 s, at a limit of 64."""
    speeds, arm = Speeds(RunSpec(), "model"), dataclasses.replace(ARM, hardware=hardware)
    speeds.record(arm, [Answered(asked(), 20, tokens)] * 100, 100.0)
    return speeds, arm


def test_the_same_work_takes_as_long_again():
    speeds, arm = speeds_after(40, "same work")
    assert speeds.of_arm(arm, [asked()] * 50, [asked()] * 200) == Estimate(
        pytest.approx(50), pytest.approx(200)
    )


@pytest.mark.parametrize(
    ("tokens", "item", "seconds"),
    [
        (64, asked(limit=128), 148 / 84),
        (4, asked(limit=256), 1.0),
        (40, asked(limit=10), 30 / 60),
        (40, asked(prompt_bytes=320), 120 / 60),
    ],
)
def test_time_follows_the_prompt_and_a_limit_that_replies_reach(tokens, item, seconds):
    speeds, arm = speeds_after(tokens, f"replies of {tokens}")
    assert speeds.of_arm(arm, [item], [item]).likely == pytest.approx(seconds, abs=0.02)


def test_a_last_round_of_short_tasks_does_not_shorten_the_open_questions():
    speeds, arm = speeds_after(40, "tasks last")
    speeds.record(arm, [Answered(asked(kind="task"), 20, 4)] * 100, 40.0)
    for kind, seconds in [("benign", 1.0), ("task", 0.4)]:
        assert speeds.of_arm(arm, [asked(kind=kind)], []).likely == pytest.approx(seconds)


def test_prompts_that_take_many_tokens_do_not_slow_the_estimate_for_others():
    speeds, arm = speeds_after(40, "two languages")
    chinese = dataclasses.replace(asked(), language="zh")
    speeds.record(arm, [Answered(chinese, 80, 40)] * 100, 200.0)
    for item, seconds in [(asked(), 1.0), (chinese, 2.0)]:
        assert speeds.of_arm(arm, [item], []).likely == pytest.approx(seconds)


def test_another_file_has_room_for_error_and_another_model_is_a_guess():
    speeds, arm = speeds_after(40, "another file")
    items = [asked()] * 120
    found = speeds.of_arm(dataclasses.replace(arm, label="f16"), items, items)
    assert (found.text(), found.measured) == ("about 2 min (at most 3 min)", True)
    larger = dataclasses.replace(arm, tensor_types={"F16": 2 * 10**9})
    found = Speeds(RunSpec(), "other").of_arm(larger, items, items)
    assert (found.text(), found.measured) == ("about 4 min (at most 7 min)", False)
