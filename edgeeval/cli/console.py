"""Shows results on stdout, and progress and warnings on stderr."""

from __future__ import annotations

import dataclasses
import datetime
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import rich.console
from rich import progress

from edgeeval.notices import Notice
from edgeeval.records import Item
from edgeeval.report import terminal
from edgeeval.report.pages import apply_redaction, redact_all_if_any, refresh, write_page
from edgeeval.report.ranking import rank
from edgeeval.report.summary import Run
from edgeeval.report.text import json_text, plain

_COLOURS = {"PASS": "green", "FAIL": "red", "INCONCLUSIVE": "yellow"}
_LOG_EVERY_S = 30
# Replies finish in bursts, so time left is taken over a long window.
_SPEED_WINDOW_S = 3600


class Console:
    """An `Observer` that prints each warning once. With `redact`, none quotes a user's text."""

    def __init__(self, *, redact: bool = False) -> None:
        self.redact = redact
        self._stderr = rich.console.Console(stderr=True)
        self.warnings: list[Notice] = []

    def warn(self, message: Notice) -> None:
        message = message.redacted() if self.redact else message
        if message not in self.warnings:
            self.warnings.append(message)
            click.echo(f"{click.style('Warning:', fg='yellow')} {plain(message)}", err=True)

    @contextmanager
    def task(
        self, title: str, total: int | None = None, done: int = 0
    ) -> Iterator[Callable[[], None]]:
        if not self._stderr.is_interactive:
            yield _logger(plain(title), total, done)
            return
        counts = [
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
        ]
        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            *(counts if total else [progress.TimeElapsedColumn()]),
            console=self._stderr,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            speed_estimate_period=_SPEED_WINDOW_S,
        ) as bar:
            task = bar.add_task(plain(title), total=total, completed=done)
            bar.advance(task, 0)
            yield lambda: bar.advance(task)

    def show_items(self, items: Iterable[Item]) -> None:
        """Print items as JSONL."""
        click.echo("".join(f"{json_text(dataclasses.asdict(item))}\n" for item in items), nl=False)

    def show_runs(self, runs: Sequence[Run], *, as_json: bool, page: Path | None = None) -> None:
        """Print each run's Summary, the ranking of several, and the path of their `page`."""
        documents = [{**run.summary.to_dict(), "warnings": run.summary.warnings} for run in runs]
        texts = [terminal.render(run) for run in runs]
        if runs[1:]:
            ranking = rank(runs)
            warnings = [*(text for run in runs for text in run.summary.warnings), *ranking.warnings]
            ranked = {"runs": documents, "ranking": dataclasses.asdict(ranking)}
            documents = [{**ranked, "warnings": list(dict.fromkeys(warnings))}]
            texts.append(terminal.render_ranking(ranking))
        if page:
            texts[-1].append(plain(f"Report: {page}"))
        self.show(documents, texts, as_json=as_json)

    def show_changed(self, run: Run, *, as_json: bool) -> None:
        """Rewrite the report of a run whose labels have changed, and print its Summary."""
        run = apply_redaction(run)
        self.show_runs([run], as_json=as_json, page=refresh(run))

    def finish(self, runs: Iterable[Run], *, as_json: bool, lang: str) -> None:
        """Write each run's report as soon as the run ends, then any ranking, and show them."""
        done = []
        for run in runs:
            done.append(apply_redaction(run))
            page = refresh(done[-1])
        done = redact_all_if_any(done)
        self.show_runs(
            done, as_json=as_json, page=write_page(done, lang=lang) if done[1:] else page
        )

    def show(
        self, documents: Sequence[dict[str, Any]], texts: Iterable[list[str]], *, as_json: bool
    ) -> None:
        """Print the documents' warnings, then the documents as JSON or else the texts."""
        if self.redact:
            documents = [
                {**document, "warnings": [each.redacted() for each in document["warnings"]]}
                for document in documents
            ]
        for document in documents:
            for warning in document["warnings"]:
                self.warn(warning)
        if as_json:
            click.echo(json_text(documents[0] if len(documents) == 1 else {"runs": documents}, 2))
            return
        for number, lines in enumerate(texts):
            if number or self.warnings:
                click.echo(err=not number)
            for line in lines:
                word, gap, rest = line.partition("  ")
                styled = (
                    click.style(word, fg=_COLOURS[word], bold=True) if word in _COLOURS else word
                )
                click.echo(styled + gap + rest)


def _logger(title: str, total: int | None, done: int) -> Callable[[], None]:
    """Print progress as occasional lines, for a log or a pipe."""
    click.echo(f"{title}: {done}/{total}" if total else title, err=True)
    started = logged = time.monotonic()
    steps = 0

    def advance() -> None:
        nonlocal logged, steps
        steps, now = steps + 1, time.monotonic()
        if total and now - logged >= _LOG_EVERY_S:
            left = datetime.timedelta(
                seconds=round((now - started) / steps * (total - done - steps))
            )
            click.echo(f"{title}: {done + steps}/{total}, about {left} left", err=True)
            logged = now

    return advance
