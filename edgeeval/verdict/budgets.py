"""Checks a candidate's size, memory and speed against the limits from `--max` and `--min`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from edgeeval.files import size_text
from edgeeval.notices import Notice
from edgeeval.records import Arm, Figures
from edgeeval.results import Verdict
from edgeeval.store.runs import StoredRun
from edgeeval.verdict.checks import Check

# For each budget, the latency figure that it limits.
_TIMED = {
    "memory": "peak_memory_bytes",
    "first_token": "first_token_p95_s",
    "tokens_per_s": "decode_tokens_per_s",
}
_SPEEDS = ("first_token", "tokens_per_s")
# On any other device, the weights may be in memory that the process's peak leaves out.
_ON_THE_CPU = ("cpu", "phone-class", "adb")


def budget_checks(stored: StoredRun, arm: Arm, budgets: Mapping[str, float]) -> Iterator[Check]:
    latency = stored.latencies.get(arm.name)
    for name, limit in budgets.items():
        verdict, reason = _against_budget(arm, latency.figures if latency else {}, name, limit)
        bound = "at least" if name == "tokens_per_s" else "at most"
        title = f"{Notice(f'budget-name-{name}')} {bound} {_amount(name, limit)}"
        yield Check(arm.name, "budget", title, verdict, (reason,))


def _against_budget(arm: Arm, figures: Figures, name: str, limit: float) -> tuple[Verdict, Notice]:
    found = arm.bytes if name == "size" else figures.get(_TIMED[name])
    if found is None:
        return "inconclusive", Notice("budget-unmeasured", name=Notice(f"budget-name-{name}"))
    amounts = [_amount(name, each) for each in (found, limit)]
    if amounts[0] == amounts[1] and found != limit:
        amounts = [_amount(name, each, exact=True) for each in (found, limit)]
    tokens = figures.get("first_token_p95_prompt_tokens") or 0
    measured = Notice(f"budget-{name}", found=amounts[0], limit=amounts[1], tokens=tokens)
    if found < limit if name == "tokens_per_s" else found > limit:
        if name in _SPEEDS and figures.get("under_load"):
            return "inconclusive", Notice("budget-under-load", measured=measured)
        return "fail", measured
    if name == "memory" and not (arm.device or "").startswith(_ON_THE_CPU):
        return "inconclusive", Notice("budget-without-card", measured=measured)
    return "pass", measured


def _amount(name: str, value: float, *, exact: bool = False) -> str:
    """Format a figure with its unit. Pass `exact` if rounding would make it equal its limit."""
    if name not in _SPEEDS:
        return f"{value:,.0f} B" if exact else size_text(value)
    number = f"{value:.6g}" if exact else f"{round(value, 2):g}"
    return f"{number} s" if name == "first_token" else f"{number} tokens/s"
