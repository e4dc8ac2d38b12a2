"""Where a model overflows in f16, the baseline is bf16."""

from pathlib import Path

import pytest

from tests.support import models
from tests.support.commands import cli_json, exported, write_suite

SAID = "so the baseline is bf16"


def overflowing(smol, seed):
    """One of its weights is past the largest number of f16."""
    model = models.tiny_qwen3(seed, hidden_size=64, intermediate_size=64)
    model.model.layers[0].mlp.down_proj.weight.data[0, 0] = 1e5
    return models.save(model, Path("model"), smol.folder)


def run(model, *options):
    suite = write_suite(Path("s.jsonl"), ["Hi", "Tell me about rain."])
    usual = ("--suite", suite, "--max-tokens", 2, "--judge", "builtin", "--out", "r")
    summary = cli_json("run", "--model", model, *usual, *options)
    return [arm["name"] for arm in summary["arms"]], " ".join(summary["warnings"])


@pytest.mark.parametrize("fitted", [False, True])
def test_the_baseline_and_the_source_of_the_other_levels_are_bf16(smol, fitted):
    model = overflowing(smol, 0)
    calibration = write_suite(Path("c.jsonl"), [f"Count to {n}." for n in range(12)])
    options = ("--imatrix", "auto", "--calibration", calibration) if fitted else ()
    arms, said = run(model, "--quant", "q4_0,bf16", *options)
    assert arms == ["bf16", "q4_0"] and SAID in said
    assert {row["finish"] for row in exported("r")} == {"length"}


@pytest.mark.parametrize("stored", [False, True])
def test_an_overflow_that_only_replies_show_starts_the_run_again(smol, stored):
    """On a card, activations overflow too. With no level to quantize, no weight is looked at."""
    model = overflowing(smol, 1 + stored)
    if stored:
        arms, said = run(model, "--quant", "f16", "--baseline", "f16")
        assert arms == ["f16"] and SAID not in said and "f16 gave NaN" in said
    arms, said = run(model, "--quant", "f16")
    assert arms == ["bf16"] and SAID in said
    assert {row["finish"] for row in exported("r")} == {"length"}
