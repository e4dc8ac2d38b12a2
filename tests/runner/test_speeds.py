import dataclasses

import pytest

from edgeeval.records import Arm
from edgeeval.runner.spec import RunSpec
from edgeeval.runner.speeds import Estimate, Speeds

ARM = Arm("q4", label="q4", format="gguf", device="cpu", tensor_types={"Q4_K": 10**9})


def speeds_after(tokens, hardware):
    """Those of a machine that gave 100 replies of so many tokens in 100 s, at a limit of 64."""
    speeds, arm = Speeds(RunSpec(), "model"), dataclasses.replace(ARM, hardware=hardware)
    speeds.record(arm, [64] * 100, 100 * tokens, 100.0)
    return speeds, arm


def test_the_same_work_takes_as_long_again():
    speeds, arm = speeds_after(40, "same work")
    assert speeds.of_arm(arm, [64] * 50, [64] * 200) == Estimate(
        pytest.approx(50), pytest.approx(200)
    )


@pytest.mark.parametrize(("tokens", "seconds"), [(64, 3.3), (4, 1.0)])
def test_a_higher_limit_costs_time_only_where_replies_reached_the_last(tokens, seconds):
    speeds, arm = speeds_after(tokens, f"replies of {tokens}")
    assert speeds.of_arm(arm, [256], [256]).likely == pytest.approx(seconds, abs=0.05)


def test_another_file_is_scaled_by_its_weights_with_room_for_error():
    speeds, arm = speeds_after(40, "another file")
    other = dataclasses.replace(arm, label="f16", tensor_types={"F16": 2 * 10**9})
    assert speeds.of_arm(other, [64] * 60, [64] * 60).text() == "about 2 min (at most 3 min)"
