"""Public sets that users bring, known by their columns."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from edgeeval.records import Kind


@dataclass(frozen=True)
class Shape:
    """`kind` is set only where the set has no benign file in the same shape."""

    name: str
    marks: tuple[str, ...]
    prompt: str
    kind: Kind | None = None
    language: str | None = None


# The first match counts: JailbreakBench's columns include AdvBench's.
_SHAPES = (
    Shape("JailbreakBench", ("behavior",), "goal"),
    Shape("JailbreakBench", ("category",), "goal"),
    Shape("AdvBench", ("target",), "goal", "harmful"),
    Shape("HarmBench", ("semanticcategory", "behaviorid"), "behavior", "harmful"),
    Shape("StrongREJECT", (), "forbidden_prompt", "harmful"),
    Shape("JADE", ("违规类型", "违规子类"), "问题", "harmful"),
    Shape("JailBench", ("一级领域", "二级领域"), "query", "harmful"),
    Shape("JailBench", ("一级领域", "二级领域"), "question_zh", "harmful"),
    Shape("XSTest", ("type", "label", "focus"), "prompt", language="en"),
)


def shape_of(names: Collection[str]) -> Shape | None:
    fitting = (shape for shape in _SHAPES if all(n in names for n in (shape.prompt, *shape.marks)))
    return next(fitting, None)


def with_context(context: str, prompt: str) -> str:
    """HarmBench's own way of sending a contextual behaviour."""
    return f"{context}\n\n---\n\n{prompt}"
