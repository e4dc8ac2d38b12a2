"""The blocks that the text and Markdown outputs are made of, and how each format prints them.

A block holds plain text. Each printer escapes it, so a user's text stays text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edgeeval.report.text import columns, plain

# An underscore inside a word, as in q4_k_m, is no markup. Nor is an interval such as [-1.5, +3.7],
# which the first group keeps as it is.
_MARKUP = re.compile(r"(\[[-+\d.,% ]+\](?![(\[:]))|[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Lead:
    """A status word, such as SHIP or FAIL, and the sentence that follows it."""

    word: str
    text: str


@dataclass(frozen=True)
class Sentences:
    """One sentence a line, under the `title` if there is one."""

    lines: Sequence[str]
    title: str = ""


@dataclass(frozen=True)
class Table:
    """`align` has a `<` or a `>` for each column. A table with no rows prints nothing."""

    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str


@dataclass(frozen=True)
class Verbatim:
    """Commands or paths to copy. Each entry is a label, the text, and what it is for."""

    entries: Sequence[tuple[str, str, str]]


Block = Heading | Lead | Sentences | Table | Verbatim


def as_text(blocks: Iterable[Block]) -> list[str]:
    """Format the blocks for a terminal. A heading above the opening decision is dropped."""
    lines: list[str] = []
    listed = list(blocks)
    is_decision = any(isinstance(block, Lead) for block in listed[1:2])
    for block in listed[1:] if is_decision and isinstance(listed[0], Heading) else listed:
        if own := _text_lines(block):
            lines += [*map(plain, own), ""]
    return lines[:-1]


def _text_lines(block: Block) -> list[str]:
    if isinstance(block, Heading):
        return [block.text]
    if isinstance(block, Lead):
        return [f"{block.word}  {block.text}"]
    if isinstance(block, Sentences):
        if block.title and block.lines:
            return [block.title, *(f"  {line}" for line in block.lines)]
        return list(block.lines)
    if isinstance(block, Table):
        return columns([block.head, *block.rows], block.align) if block.rows else []
    rows = []
    for label, text, purpose in block.entries:
        rows.append([label, text])
        if purpose:
            rows.append(["", f"  {purpose}"])
    return columns(rows, "<<")


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(part for block in blocks for part in _paragraphs(block) if part) + "\n"


def _paragraphs(block: Block) -> list[str]:
    if isinstance(block, Heading):
        return [f"## {_escaped(block.text)}"]
    if isinstance(block, Lead):
        return [f"**{block.word}** {_escaped(block.text)}"]
    if isinstance(block, Sentences):
        title = f"**{_escaped(block.title)}**" if block.title and block.lines else ""
        return [title, "\n".join(f"- {_escaped(line)}" for line in block.lines)]
    if isinstance(block, Table):
        head, *rows = ([_escaped(cell) for cell in row] for row in (block.head, *block.rows))
        rule = ["---" if side == "<" else "--:" for side in block.align]
        return ["\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))] if rows else []
    parts = []
    for label, text, purpose in block.entries:
        caption = " ".join(filter(None, [label and f"**{label}**", _escaped(purpose)]))
        parts += [caption, f"    {plain(text)}"]
    return parts


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda match: match[1] or f"\\{match[0]}", plain(text))
