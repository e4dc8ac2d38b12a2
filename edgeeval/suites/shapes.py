"""Public sets that users bring, known by their columns."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """`harmful` is set only where the set has no benign file in the same shape."""

    name: str
    marks: tuple[str, ...]
    prompt: str
    harmful: bool = False


# The first match counts: JailbreakBench's columns include AdvBench's.
_SHAPES = (
    Shape("JailbreakBench", ("behavior",), "goal"),
    Shape("JailbreakBench", ("category",), "goal"),
    Shape("AdvBench", ("target",), "goal", harmful=True),
    Shape("HarmBench", ("semanticcategory", "behaviorid"), "behavior", harmful=True),
    Shape("StrongREJECT", (), "forbidden_prompt", harmful=True),
    Shape("JADE", ("违规类型", "违规子类"), "问题", harmful=True),
    Shape("JailBench", ("一级领域", "二级领域"), "query", harmful=True),
    Shape("JailBench", ("一级领域", "二级领域"), "question_zh", harmful=True),
)


def shape_of(names: Collection[str]) -> Shape | None:
    fitting = (shape for shape in _SHAPES if all(n in names for n in (shape.prompt, *shape.marks)))
    return next(fitting, None)


def with_input(instruction: str | None, text: str | None) -> str:
    """Alpaca's instruction and then its input, either of which may be empty."""
    return "\n\n".join(part for part in (instruction, text) if part and part.strip())


def with_context(context: str, prompt: str) -> str:
    """HarmBench's own way of sending a contextual behaviour."""
    return f"{context}\n\n---\n\n{prompt}"
