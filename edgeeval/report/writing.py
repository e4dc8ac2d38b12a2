"""`write_report`, which gives the command line and Python a report in any format."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval.report import blocks, contents, pages
from edgeeval.report.ranking import rank
from edgeeval.report.redaction import redacted
from edgeeval.report.summary import Run
from edgeeval.report.text import json_text, translator


@dataclass(frozen=True)
class Written:
    """A finished report: the `runs` as shown, and its `path`, or its `text` if it has no file."""

    runs: list[Run]
    path: Path | None = None
    text: str = ""


def write_report(
    runs: Sequence[Run],
    output: Path | None = None,
    *,
    form: str | None = None,
    lang: str | None = None,
    redact: bool | None = None,
) -> Written:
    """Write one run's report, or the ranking of several.

    By default the format is the one that the name of `output` gives, and the language and the
    redaction are those that the run has stored. An HTML report has a default place.
    """
    shown = pages.redact_all_if_any([pages.apply_redaction(run, redact) for run in runs])
    if output:
        pages.check_output(output, shown)
    form, lang = form or pages.format_of(output), lang or runs[0].stored.display.lang
    if form == "html":
        if runs[1:] or (output and not is_own_page(runs[0], output)):
            return Written(shown, pages.write_page(shown, output, lang=lang))
        return Written(shown, pages.write_own_report(shown[0], lang))
    if form == "md":
        # Markdown goes into model cards and pull requests, so it never quotes the run.
        text = blocks.as_markdown(contents.in_full([*map(redacted, shown)], translator(lang)))
    elif form == "json":
        text = json_text(document(shown), 2) + "\n"
    else:
        text = "\n".join(blocks.as_text(contents.in_full(shown))) + "\n"
    if output is None:
        return Written(shown, text=text)
    pages.write(output, text)
    return Written(shown, output)


def is_own_page(run: Run, path: Path) -> bool:
    return path.resolve() == (run.folder / pages.REPORT).resolve()


def document(runs: Sequence[Run]) -> dict[str, Any]:
    """The JSON of one run's Summary, or of several with their ranking."""
    summaries = [{**run.summary.to_dict(), "warnings": run.summary.warnings} for run in runs]
    if not runs[1:]:
        return summaries[0]
    ranking = rank(runs)
    warnings = [*(each for run in runs for each in run.summary.warnings), *ranking.warnings]
    ranked = dataclasses.asdict(ranking)
    return {"runs": summaries, "ranking": ranked, "warnings": list(dict.fromkeys(warnings))}
