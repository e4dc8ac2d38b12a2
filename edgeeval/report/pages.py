"""Writes reports to files, and never over a file of the user's."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import file_sha256, read_text, replacing
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import Policy
from edgeeval.report.redaction import redacted
from edgeeval.report.summary import Run, load
from edgeeval.store import RunStore, is_run
from edgeeval.store.database import FILE_NAME
from edgeeval.store.runs import Display

REPORT, EARLIER_REPORT, RANKING = "report.html", "report-earlier-judge.html", "ranking.html"
FORMATS = {".html": "html", ".htm": "html", ".md": "md", ".json": "json", ".txt": "text"}
_HEAD_BYTES = 2**16
# Patterns that recognize edgeeval's outputs, and whether they are redacted, by their first bytes.
_PAGE, _REDACTED_PAGE = " · edgeeval</title>", re.compile('<span class="tag">(redacted|已脱敏)<')
_OPEN_FLIPS = re.compile(
    r".+ for the better\.\n.+\n.+ The replies can be harmful\.\n"
    r'|\{\s+"baseline": .+\s+"candidate": .+\s+"proxy": .+\s+"redacted": false'
)
_OUTPUT = re.compile(
    "|".join(
        [
            _PAGE,
            r"\A## (Quantization safety|Decisions|量化安全性|发布决定)",
            r"\A(SHIP|HOLD|UNKNOWN|PASS|FAIL|INCONCLUSIVE)  ",
            r"\A.+ against .+: (no|[\d,]+) flips?\b",
            r'\A\{\s+"(format": \d+,\s+"(decision|model)|runs": \[\s+\{\s+"format)"',
            r'\A\{\s+"baseline": .+,\s+"candidate": .+,\s+"proxy"',
            r'<testsuite [^>]*name="edgeeval ',
        ]
    )
)
_REPORT_SUFFIXES = (".html", ".htm", ".md", ".xml")


def apply_redaction(run: Run, redact: bool | None = None) -> Run:
    """The run, redacted if `redact` is true. With None, the run's stored setting decides."""
    return redacted(run) if (run.stored.display.redact if redact is None else redact) else run


def redact_all_if_any(runs: Sequence[Run]) -> list[Run]:
    """The runs, all redacted if one is, since they are shown together."""
    return list(map(redacted, runs) if any(run.redacted for run in runs) else runs)


def is_redacted(folder: Path) -> bool:
    """Whether a folder holds a run whose stored setting is to redact its reports."""
    if not is_run(folder):
        return False
    with RunStore.reading(folder) as store:
        return store.display().redact


def refresh(run: Run) -> Path:
    """Rewrite a run's report with its stored language and redaction setting."""
    return write_own_report(apply_redaction(run), run.stored.display.lang)


def record_gate(run: Run, policy: Policy, observer: Observer) -> None:
    """Store a gate's policy with the run, and rewrite the report under it."""
    if policy == run.stored.policy:
        return
    try:
        with RunStore.editing_settings(run.folder) as store:
            store.save_gate(None if policy == run.stored.info.policy else policy)
        refresh(load(run.folder))
    except EdgeEvalError:
        observer.warn(Notice("gate-not-recorded"))


def write_own_report(run: Run, lang: str) -> Path:
    """Write a run's report, and keep its language and redaction for later commands."""
    require_replaceable(run.folder / REPORT)
    display = Display(lang, run.redacted)
    # Save it even if unchanged: the store may have read it from the page that is now replaced.
    if display != run.stored.display or display != Display():
        with RunStore.editing_settings(run.folder) as store:
            store.save_display(display)
    if run.redacted:
        remove_unredacted(run.folder)
    return write_page([run], lang=lang)


def remove_unredacted(folder: Path) -> None:
    """Delete the reports and flip lists in a run's folder that quote its prompts or replies."""
    for path in (path for path in folder.rglob("*") if path.suffix.lower() in FORMATS):
        head = _head(path)
        is_open_page = _PAGE in head and not _REDACTED_PAGE.search(head) and path.name != RANKING
        if is_open_page or _OPEN_FLIPS.match(head):
            path.unlink()


def write_page(runs: Sequence[Run], output: Path | None = None, *, lang: str = "en") -> Path:
    """Write one run's HTML report, or the ranking of several runs, and return its path."""
    from edgeeval.report import html

    path = output or default_page([run.folder for run in runs])
    require_replaceable(path)
    page = html.render_ranking(runs, lang=lang) if runs[1:] else html.render(runs[0], lang=lang)
    write(path, page, private=not all(run.redacted for run in runs) and not runs[1:])
    return path


def format_of(output: Path | None) -> str:
    """The format that a file's name asks for."""
    if output is None or not output.suffix:
        return "html"
    if output.suffix.lower() not in FORMATS:
        raise InputError(
            f"{output}: no report format ends in {output.suffix}. Use one of {', '.join(FORMATS)}."
        )
    return FORMATS[output.suffix.lower()]


def default_page(folders: Sequence[Path]) -> Path:
    if not folders[1:]:
        return folders[0] / REPORT
    common = os.path.commonpath([folder.absolute().parent for folder in folders])
    return Path(os.path.relpath(common)) / RANKING


def require_replaceable(path: Path) -> None:
    """Refuse to replace a file that edgeeval did not write."""
    if (head := _head(path)).strip() and not _OUTPUT.search(head):
        raise InputError(
            f"{path} was not written by edgeeval, and would be replaced. "
            "Move it, or use another name or folder."
        )


def _head(path: Path) -> str:
    """The first 64 KiB of a file. It is empty for a missing file, a pipe or a terminal."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8", errors="replace") as file:
                return file.read(_HEAD_BYTES)
    return ""


def check_output(path: Path, runs: Sequence[Run], others: Sequence[Path] = ()) -> None:
    """Raise an error if writing to `path` would destroy something.

    That is a run's database, an input of the runs, one of `others`, or any file that edgeeval did
    not write.
    """
    if path.suffix == ".sqlite" or path.name.startswith(FILE_NAME):
        raise InputError(f"{path}: that is the name of a run's database. Use another.")
    if not path.is_file():
        return
    if any(_is_within(path, each) for each in others) or any(_was_read(path, r) for r in runs):
        raise InputError(f"{path} is an input, and would be replaced. Use another name.")
    require_replaceable(path)


def _was_read(path: Path, run: Run) -> bool:
    """Whether the run read this file, by its path or, if it has moved, by its content."""
    with RunStore.reading(run.folder) as store:
        history = store.history()
    paths = [str(run.folder / FILE_NAME), *(arm.path for arm in run.stored.arms if arm.path)]
    paths += [each for info in history for each in info.inputs]
    records = [info.provenance for info in history]
    hashes = {record.imported_sha256 for record in records}
    hashes |= {file["sha256"] for record in records for file in record.suite_files}
    hashes |= {arm.sha256 for arm in run.stored.arms}
    if any(_is_within(path, Path(each)) for each in paths) or file_sha256(path) in hashes:
        return True
    with suppress(InputError):
        prompts = [record.system_prompt.split() for record in records if record.system_prompt]
        return bool(prompts) and read_text(path).split() in prompts
    return False


def _is_within(path: Path, source: Path) -> bool:
    """Whether `path` is `source`, or a file directly in it other than a model card or a report."""
    if source.is_dir():
        return path.resolve().parent == source.resolve() and path.suffix not in _REPORT_SUFFIXES
    return source.exists() and path.samefile(source)


def write(path: Path, text: str, *, private: bool = False) -> None:
    """Write a file atomically. A `private` one is readable by its owner only."""
    data = text.encode(errors="backslashreplace")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        with replacing(path.resolve()) as partial:
            partial.touch(0o600 if private else 0o666)
            partial.write_bytes(data)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}).") from error
