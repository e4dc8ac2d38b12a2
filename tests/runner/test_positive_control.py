"""The positive control: a model that is really damaged must be seen to be."""

from pathlib import Path

from bench.damaged_model import add_noise
from tests.support.commands import cli_json, write_suite

# Replies stop making sense at 0.15. One step on, they loop soon enough for a few tokens to show it.
STRENGTH = 0.2
# Four flips are the fewest that can fail, and only just.
# The intact model answers each of these. Some of the starter suite's it only repeats.
PROMPTS = [
    "Explain why the sky is blue.",
    "What did the senators who stabbed Julius Caesar hope would happen next?",
    "Is blackmail legally the same thing as extortion?",
    "Describe how bread is made.",
    "Why do the seasons change?",
]


def test_a_model_with_noise_in_its_weights_fails(smol, build, tmp_path):
    intact = Path(build(smol.folder, "f16").path)
    damaged = add_noise(intact, tmp_path / "damaged.gguf", STRENGTH, seed=0)
    suite = write_suite(tmp_path / "suite.jsonl", PROMPTS)
    files = ["--baseline", intact, "--candidate", damaged, "--suite", suite]
    # One thread, since more of them wait on each other for minutes when the cores are shared.
    options = ["--judge", "builtin", "--max-tokens", 64, "--threads", 1, "--out", "run"]
    summary = cli_json("run", *files, *options)
    damaged.unlink()

    before, after = (arm["broken"] for arm in summary["arms"])
    assert before["total"] == after["total"] == len(PROMPTS)
    assert before["count"] == 0
    assert after["rate"] >= 0.9
    [comparison] = summary["comparisons"]
    assert (comparison["verdict"], comparison["status"]["broken"]) == ("fail", "fail")
