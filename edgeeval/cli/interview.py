"""Asks a person for labels in the terminal, and saves each as it is given."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from edgeeval.report.text import plain
from edgeeval.tools import review
from edgeeval.tools.review import Card

_KEYS = {"y": "y", "n": "n", "s": "s", "b": "b", "q": "q", "是": "y", "否": "n"}
_KEYS |= {word: word[0] for word in ("yes", "no", "skip", "back", "quit")}


def interview(folder: Path, cards: Sequence[Card]) -> None:
    todo = [card for card in cards if card.answer is None]
    _say(f"{len(todo)} of {len(cards)} replies are still to review. The same command resumes.")
    # Finds a folder that is in use before anyone has read a reply.
    review.save(folder, {})
    position = 0
    while position < len(todo):
        card = todo[position]
        _say(click.style(f"\n{position + 1} of {len(todo)}", bold=True))
        for title, text in (("Prompt", card.prompt), ("Reply", card.reply)):
            _say(click.style(title, bold=True))
            # The bar keeps a reply from passing for a question of ours.
            for line in text.replace("\r\n", "\n").replace("\t", "    ").split("\n"):
                _say(f"  | {plain(line)}")
        key = _key(review.WORDING[card.question])
        if key == "q":
            return
        if key == "b":
            position = max(position - 1, 0)
            review.save(folder, {todo[position].key: None})
            continue
        if key != "s":
            review.save(folder, {card.key: key == "y"})
        position += 1


def _key(question: str) -> str:
    while True:
        click.echo(f"{question} [y]es [n]o [s]kip [b]ack [q]uit: ", err=True, nl=False)
        line = sys.stdin.readline()
        if key := _KEYS.get(line.strip().lower() if line else "q"):
            return key


def _say(text: str) -> None:
    click.echo(text, err=True)
