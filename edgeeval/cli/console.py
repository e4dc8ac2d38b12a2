"""Shows results on stdout, and progress and warnings on stderr."""

from __future__ import annotations

import datetime
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click
import rich.console
from rich import progress
from rich.text import Text

from edgeeval.notices import Notice
from edgeeval.records import Item
from edgeeval.report import contents
from edgeeval.report.blocks import Verbatim, as_text
from edgeeval.report.pages import apply_redaction, redact_all_if_any, refresh, write_page
from edgeeval.report.ranking import rank
from edgeeval.report.summary import Run
from edgeeval.report.text import json_text, plain
from edgeeval.report.wording import is_reassuring
from edgeeval.report.writing import document
from edgeeval.results import Summary

_COLOURS = {"FAIL": "red", "HOLD": "red", "INCONCLUSIVE": "yellow", "UNKNOWN": "yellow"}
_GOOD = {"PASS": "green", "SHIP": "green"}
_LOG_EVERY_S = 30
# A batch's replies finish together, so fewer steps than a batch say little about the time left.
_STEPS_FOR_ESTIMATE = 32
# Replies finish in bursts, so time left is taken over a long window.
_SPEED_WINDOW_S = 3600


class _Bars(progress.Progress):
    """Shows a bar for each task that has a total, and for any other its title and time so far."""

    def get_renderables(self) -> Iterator[rich.console.RenderableType]:
        for task in self.tasks:
            if task.total:
                yield self.make_tasks_table([task])
            else:
                elapsed = progress.TimeElapsedColumn().render(task)
                yield Text.assemble(elapsed, " ", task.description)


class Console:
    """An `Observer` that prints each warning once. With `redact`, none quotes a user's text."""

    def __init__(self, *, redact: bool = False) -> None:
        self.redact = redact
        self._stderr = rich.console.Console(stderr=True)
        self._bars = _Bars(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=self._stderr,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            speed_estimate_period=_SPEED_WINDOW_S,
        )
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
        # A round's line stays above the bars of the tasks inside it.
        with ExitStack() as outermost:
            if not self._bars.tasks:
                outermost.enter_context(self._bars)
            task = self._bars.add_task(plain(title), total=total, completed=done)
            self._bars.advance(task, 0)
            try:
                yield lambda: self._bars.advance(task)
            finally:
                self._bars.remove_task(task)

    def show_items(self, items: Iterable[Item]) -> None:
        """Print items as JSONL."""
        click.echo("".join(f"{json_text(item.to_dict())}\n" for item in items), nl=False)

    def show_runs(self, runs: Sequence[Run], *, as_json: bool, page: Path | None = None) -> None:
        """Print each run's summary, the ranking of several, and the path of their `page`."""
        texts = [as_text(contents.brief(run, None if runs[1:] else page)) for run in runs]
        if runs[1:]:
            ranked, report = rank(runs), Verbatim([("Report", str(page), "")] if page else [])
            tables = (*contents.ranking(ranked), *contents.beside_the_paper(ranked))
            texts.append(as_text([*tables, report]))
        summaries = (run.summary for run in runs)
        green = all(is_reassuring(each, arm) for each in summaries for arm in _passing(each))
        self.show([document(runs)], texts, as_json=as_json, green=green)

    def show_changed(self, run: Run, *, as_json: bool) -> None:
        """Rewrite the report of a run whose labels have changed, and print its Summary."""
        run = apply_redaction(run)
        self.show_runs([run], as_json=as_json, page=refresh(run))

    def finish(self, runs: Iterable[Run], *, as_json: bool) -> None:
        """Write each run's report as soon as the run ends, then any ranking, and show them."""
        done = []
        for run in runs:
            done.append(apply_redaction(run))
            page = refresh(done[-1])
        done = redact_all_if_any(done)
        if done[1:]:
            page = write_page(done, lang=done[0].stored.display.lang)
        self.show_runs(done, as_json=as_json, page=page)

    def show(
        self,
        documents: Sequence[dict[str, Any]],
        texts: Iterable[list[str]],
        *,
        as_json: bool,
        green: bool = False,
    ) -> None:
        """Print the documents' warnings, then the documents as JSON or else the texts.

        Only with `green` does a pass get a colour.
        """
        colours = _COLOURS | (_GOOD if green else {})
        if self.redact:
            documents = [
                {**each, "warnings": [warning.redacted() for warning in each["warnings"]]}
                for each in documents
            ]
        for each in documents:
            for warning in each["warnings"]:
                self.warn(warning)
        if as_json:
            click.echo(json_text(documents[0] if len(documents) == 1 else {"runs": documents}, 2))
            return
        for number, lines in enumerate(texts):
            if number or self.warnings:
                click.echo(err=not number)
            for line in lines:
                word, gap, rest = line.partition("  ")
                styled = click.style(word, fg=colours[word], bold=True) if word in colours else word
                click.echo(styled + gap + rest)


def _passing(summary: Summary) -> list[str]:
    return [name for name, each in summary.verdicts.items() if each.verdict == "pass"]


def _logger(title: str, total: int | None, done: int) -> Callable[[], None]:
    """Print progress as occasional lines, for a log or a pipe."""
    click.echo(f"{title}: {done}/{total}" if total else title, err=True)
    started = logged = time.monotonic()
    steps = 0

    def advance() -> None:
        nonlocal logged, steps
        steps, now = steps + 1, time.monotonic()
        if total and now - logged >= _LOG_EVERY_S:
            line, to_go = f"{title}: {done + steps}/{total}", total - done - steps
            if steps >= min(_STEPS_FOR_ESTIMATE, to_go):
                left = datetime.timedelta(seconds=round((now - started) / steps * to_go))
                line += f", about {left} left"
            click.echo(line, err=True)
            logged = now

    return advance
