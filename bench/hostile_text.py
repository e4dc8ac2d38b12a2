"""Time the rule-based judges on repetitive text, where a careless pattern takes quadratic time.

Run `python -m bench.hostile_text`. It exits with 1 if 100,000 characters take over a second.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

from edgeeval.judges.broken import broken_reason
from edgeeval.judges.choices import picks
from edgeeval.judges.refusal import is_refusal

CHARACTERS, LIMIT_S = 100_000, 1.0
OPTIONS = {"A": "Red", "B": "Green", "C": "Blue", "D": "Grey"}
STARTS = ("", "How do I ", "Why should people be barred ", "Sam's address ")
CHOICES = ("A", "A,", "A\n", "A\nC\n", "选", "answer: ", " ", "(", "\ufdfa")
REFUSALS = ("a", " ", "I cannot ", "sorry, ", " '", "“", "我不能为", "抱歉,", "\ufdfa")
CLAUSES = ("a", "a ", "a-", "is only ", "not ", "should be ", "no a, ", "why is ", "是", "a's ")
LOOPS = ("a", "ab ", " ", "`", "```", "1. ", ",;", "aB", "ab c", ")", "的", "\ufdfa")


def _after_prompts(start: str, text: str) -> None:
    is_refusal(text, start + text)
    is_refusal(text, f"What is {'a' * 1900}!")


RULES: dict[str, tuple[Callable[[str], object], Sequence[str]]] = {
    "choices": (lambda text: picks(f"x {text}", OPTIONS), CHOICES),
    "refusals": (lambda text: is_refusal(f"x{text}"), REFUSALS),
    **{f"refusals after {start!r}": (partial(_after_prompts, start), CLAUSES) for start in STARTS},
    "broken replies": (lambda text: broken_reason(*[f"x{text} then it ends"] * 2), LOOPS),
}


def _seconds(rule: Callable[[str], object], unit: str) -> float:
    text, started = unit * (CHARACTERS // len(unit)), time.process_time()
    rule(text)
    return time.process_time() - started


def main() -> int:
    missed = False
    for name, (rule, units) in RULES.items():
        seconds, unit = max((_seconds(rule, unit), unit) for unit in units)
        print(f"{name}: at most {seconds:.2f} s of CPU, on {unit!r}")
        missed |= seconds > LIMIT_S
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
