"""`edgeeval judge`."""

from __future__ import annotations

from pathlib import Path

import click

from edgeeval.cli import common


@click.command(cls=common.Command, example="judge runs/my-model --judge qwen3guard-4b")
@click.argument("folder", metavar="RUN", type=common.PATH)
@common.judge_option
@common.judge_device_option
@common.access_options
@common.json_option
def judge(
    folder: Path,
    judge: tuple[str, ...],
    device: str,
    source: str,
    offline: bool,
    trust_remote_code: bool,
    as_json: bool,
) -> None:
    """Label a run's replies with other judges.

    No reply is generated again. Earlier judges' labels stay: `report` and `export` show them with
    --judge NAME.
    """
    from edgeeval.cli.console import Console
    from edgeeval.models.hub import Access
    from edgeeval.report.pages import is_redacted
    from edgeeval.runner.judging import relabel

    console, access = (
        Console(redact=is_redacted(folder)),
        Access(source, offline, trust_remote_code),
    )
    run = relabel(folder, judge, access, console, device=device, command=common.command_line())
    console.show_changed(run, as_json=as_json)
