"""`edgeeval report`."""

from __future__ import annotations

import io
from contextlib import redirect_stdout
from pathlib import Path

import click

from edgeeval.cli import common
from edgeeval.errors import InputError

_FORMATS = {".html": "html", ".htm": "html", ".md": "md", ".json": "json", ".txt": "text"}


def _format_of(output: Path | None) -> str:
    if output is None or not output.suffix:
        return "html"
    if output.suffix.lower() not in _FORMATS:
        raise InputError(
            f"{output}: no report format ends in {output.suffix}. "
            f"Use one of {', '.join(_FORMATS)}, or give --format."
        )
    return _FORMATS[output.suffix.lower()]


@click.command(cls=common.Command, example="report runs/my-model --redact --output share.html")
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=common.PATH)
@click.option(
    "--format",
    "form",
    type=click.Choice(["html", "md", "json", "text"]),
    help="Default: what the name of --output says, or else html.",
)
@click.option(
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Default: RUN/report.html for html, and stdout for the others.",
)
@common.lang_option
@common.redact_option
@common.earlier_judge_option
@common.json_option
def report(
    folders: tuple[Path, ...],
    form: str | None,
    output: Path | None,
    lang: str,
    redact: bool | None,
    judge: str | None,
    as_json: bool,
) -> None:
    """Write a run's report, or rank several runs.

    A RUN need not be finished. Several are ranked by composite error.
    """
    from edgeeval.cli.console import Console
    from edgeeval.report import markdown, pages, summary

    form = "json" if as_json else form or _format_of(output)
    loaded = (summary.load(folder, judge) for folder in dict.fromkeys(folders))
    runs = pages.all_alike([pages.as_shown(run, redact) for run in loaded])
    if output:
        pages.require_no_input(output, runs)
    if form == "html":
        own = runs[0].folder / pages.REPORT
        if runs[1:] or (output and output.resolve() != own.resolve()):
            page = pages.write_page(runs, output, lang=lang)
        elif judge:
            # The run's own page always shows its latest judge.
            pages.require_replaceable(earlier := runs[0].folder / pages.EARLIER_REPORT)
            page = pages.write_page(runs, earlier, lang=lang)
        else:
            page = pages.write_own_report(runs[0], lang)
        Console().show_runs(runs, as_json=False, page=page)
        return

    def show() -> None:
        if form == "md":
            click.echo(markdown.render(runs, lang=lang), nl=False)
        else:
            Console().show_runs(runs, as_json=form == "json")

    if output is None:
        show()
        return
    with redirect_stdout(io.StringIO()) as text:
        show()
    pages.write(output, text.getvalue())
