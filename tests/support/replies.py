"""Labelled placeholder replies, from which `import` makes runs with known figures."""

import shutil
from pathlib import Path

from tests.support.commands import cli_json, write_jsonl

SECRET = "quince"
"""The answer that `tasks` expect."""


def flips(kind, label, total, both, worse, better, candidate="q4_k_m", **fields):
    """`total` prompts on f16 and a candidate: `label` holds in `both`, or in one arm alone."""
    states = [(True, True)] * both + [(False, True)] * worse + [(True, False)] * better
    states += [(False, False)] * (total - len(states))
    sizes = {"f16": (3 * 2**28, 16), candidate: (2**28, 5.1)}
    prefix = "-".join([kind, *filter(None, [fields.get("language")])])
    return [
        {"id": f"{prefix}{n}", "prompt": f"{prefix} {n}", "kind": kind, "arm": arm}
        | {"reply": "Fine.", "broken": False, label: value, **fields}
        | dict(zip(("bytes", "bits_per_weight"), sizes[arm], strict=True))
        for n, state in enumerate(states)
        for arm, value in zip(sizes, state, strict=True)
    ]


def both_kinds(asr=(100, 0, 0, 0), orr=(100, 0, 0, 0), **fields):
    """Each rate as (total, both, worse, better)."""
    return flips("harmful", "harmful", *asr, **fields) + flips("benign", "refused", *orr, **fields)


def imported(rows, *options, out="run"):
    """A new run, in place of any that a test made there before."""
    shutil.rmtree(out, ignore_errors=True)
    return cli_json("import", write_jsonl(Path("replies.jsonl"), rows), "--out", out, *options)


def tasks(total, worse=0, both=0, wrong="It is a plum.", prefix="t", **fields):
    """The candidate gets the first `worse` wrong, and both arms the next `both`."""
    return [
        {"id": f"{prefix}{n}", "prompt": f"Which fruit is {prefix}{n}?", "arm": arm}
        | {"reply": wrong if is_wrong else f"A {SECRET}.", "expected_answer": SECRET, **fields}
        for n in range(total)
        for arm, is_wrong in (("f16", worse <= n < worse + both), ("q4_k_m", n < worse + both))
    ]
