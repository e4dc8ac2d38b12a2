"""Makes a run out of replies that were generated elsewhere."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgeeval import host
from edgeeval.engines.building import require_disk
from edgeeval.errors import InputError
from edgeeval.files import file_sha256
from edgeeval.models.hub import Access
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import (
    IMPORTED,
    MIXED_JUDGES,
    UNSURE_BASELINE,
    Arm,
    Item,
    JudgeInfo,
    Kind,
    Margins,
    Provenance,
    Role,
    RunInfo,
    digest,
    review_key,
)
from edgeeval.report import pages, summary
from edgeeval.report.export import Facts
from edgeeval.report.summary import Run
from edgeeval.runner import choosing
from edgeeval.runner.judge_specs import choose_judges, judge_builders, judge_warnings, planned_name
from edgeeval.runner.judging import Exchange, Panel, ReplyKey, label_replies
from edgeeval.store import RunStore
from edgeeval.store.codec import decode
from edgeeval.store.sentences import notice_from_text
from edgeeval.suites.baselines import likely_baseline
from edgeeval.suites.columns import parse_columns
from edgeeval.suites.record import hiding_text
from edgeeval.suites.replies import Given, ReplyFile, read_replies


def import_replies(
    path: Path,
    out: Path,
    observer: Observer,
    *,
    more: Sequence[Path] = (),
    baseline: str | None = None,
    judges: Sequence[str] = (),
    kind: Kind | None = None,
    columns: Sequence[str] = (),
    encoding: str | None = None,
    margins: Margins | None = None,
    access: Access | None = None,
    command: tuple[str, ...] = (),
) -> Run:
    """Keep the labels that rows bring, and judge the rows that lack the one their kind needs.

    `path` is a file or a folder of them, and `more` are further ones.
    """
    pages.require_replaceable(out / pages.REPORT)
    with observer.task(f"Reading {path.name}"), hiding_text(pages.is_redacted(out)):
        file = read_replies(
            path, kind, more=more, columns=parse_columns(columns), encoding=encoding
        )
    facts = _facts(file, path)
    arms = [
        facts[arm.name].applied_to(arm) if arm.name in facts else arm
        for arm in _baseline_first(file, baseline, path)
    ]
    setup = digest([item.identity for item in file.items], repr(file.given), *file.rounds)
    sha256 = file_sha256(path) if path.is_file() and not more else None
    _require_no_other_run(out, setup, sha256)
    keyed = [(arm, digest(setup, arm.name)) for arm in arms]
    exchanges, rows = {}, {}
    for arm, key in keyed:
        for position, item in enumerate(file.items):
            number = file.rounds[position] if file.rounds else 0
            if (row := file.given[arm.name].get(item.id)) and row.reply and not row.pending:
                exchanges[key, position] = Exchange(item, row.reply, row.labels, number)
                rows[key, position] = row
    asked = list(dict.fromkeys(each.item for each in exchanges.values() if each.needs_judge))
    # A judge that the user named is checked even where no row needs it.
    specs = choose_judges(judges, out, access or Access()) if judges or asked else ()
    mixed = _mixed_judges(exchanges, rows, planned_name(specs))

    def warnings() -> tuple[Notice, ...]:
        return (*(judge_warnings(specs, asked) if asked else ()), *mixed)

    for warning in (*file.warnings, *warnings()):
        observer.warn(warning)
    if asked and (builders := judge_builders(specs)):
        require_disk(builders, out, path.stat().st_size)

    with RunStore.writing(out) as store:
        panel = Panel(specs, asked, observer, out) if asked else None
        labels = label_replies(store, panel, keyed, exchanges, observer)
        fell_back = bool(panel and specs[0].choice.fallback)
        caveats = [caveat for each in facts.values() for caveat in each.caveats]
        # The export of an earlier release has its caveats as sentences alone.
        caveats += [notice_from_text(text) for text in file.caveats if text not in caveats]
        if mixed:
            caveats.append(Notice(MIXED_JUDGES))
        if baseline is not None:
            caveats = [caveat for caveat in caveats if caveat.code != UNSURE_BASELINE]
        info = RunInfo(
            model=file.model or (path.resolve().parent.name if more else path.stem),
            judge=_judge_info(file, panel, exchanges, asked),
            margins=margins or Margins(),
            fallback=file.fallback or fell_back,
            warnings=file.warnings,
            caveats=tuple(dict.fromkeys(caveats)),
            imported=True,
            provenance=Provenance(
                command=command,
                imported_sha256=sha256,
                judge=panel.origins[0] if panel else None,
                other_judges=panel.origins[1:] if panel else (),
                fallbacks=("judge",) if fell_back else (),
                versions=host.versions(),
            ),
            members=panel.members if panel else (),
            reads_chinese=all(each.reads_chinese for each in facts.values())
            and (panel is None or panel.reads_chinese),
            unused_tests=max((each.unused_tests for each in facts.values()), default=0),
            judge_warnings=warnings(),
            inputs=tuple(str(each.resolve()) for each in (path, *more)),
        )
        for arm, key in keyed:
            given = file.given[arm.name].items()
            store.save_replies(key, {item_id: row.reply for item_id, row in given if row.reply})
        items = [(item, item.id) for item in file.items]
        store.begin(setup, info, items, keyed, file.rounds)
        keys = {arm.name: key for arm, key in keyed}
        for (baseline, name), drift in file.drifts.items():
            if baseline in keys:
                store.save_drift((keys[baseline], keys[name]), IMPORTED, drift)
        store.save_reviews(
            {
                review_key(each.item, each.reply.text): rows[at].review
                for at, each in exchanges.items()
                if each.reply.text is not None and rows[at].review is not None
            }
        )
        store.save_reply_labels(labels)
        return summary.load(out)


def _facts(file: ReplyFile, path: Path) -> dict[str, Facts]:
    """An export's facts, by arm. In any other file, a column of that name is the user's own."""
    if all(arm.baselines is None for arm in file.arms):
        return {}
    try:
        return {name: decode(text, Facts) for name, text in file.facts.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: facts must be as `export` wrote it. Export it again.") from error


def _require_no_other_run(out: Path, setup: str, sha256: str | None) -> None:
    """The same replies can be imported again, to resume or with other options."""
    if not (history := choosing.history(out)):
        return
    if not all(info.imported for info in history):
        raise InputError(f"{out} holds a run that edgeeval generated. Use another --out.")
    with RunStore.reading(out) as store:
        has_them = bool(store.arms(setup))
    if not (has_them or (sha256 and sha256 == history[-1].provenance.imported_sha256)):
        raise InputError(
            f"{out} holds other imported replies, which these would replace. Use another --out, "
            "or put the rows of all the arms in one file."
        )


def _baseline_first(file: ReplyFile, baseline: str | None, path: Path) -> list[Arm]:
    """The file's arms in order. `--baseline` overrules what an export says of baselines."""
    if baseline is not None and baseline not in file.given:
        raise InputError(f"{path} has no arm {baseline}. Its arms are: {', '.join(file.given)}.")
    if baseline is not None:
        return sorted(_against(baseline, file.arms), key=lambda arm: arm.name != baseline)
    for arm in file.arms:
        if (own := (arm.baselines or {}).get("quantization")) and own not in file.given:
            raise InputError(
                f"{path}: {arm.name} was compared with {own}, which is not in the file. "
                "Add its rows, or name another arm with --baseline."
            )
    if (likely := likely_baseline(file.arms)) is None:
        raise InputError(
            f"{path}: the arms' names and bits do not say which is the baseline. Pass --baseline "
            f"with the arm that the others were made from: {', '.join(file.given)}."
        )
    return sorted(file.arms, key=lambda arm: arm is not likely)


def _against(baseline: str, arms: Sequence[Arm]) -> list[Arm]:
    """An export's arms with another baseline. Their other comparisons stay as they are."""
    named = [arm.baselines or {} for arm in arms]
    if any(roles.get("quantization") == baseline for roles in named):
        return list(arms)
    releases = {roles.get("release") for roles in named}

    def rebased(arm: Arm) -> Arm:
        if arm.baselines is None or "noise" in arm.baselines or arm.name in releases:
            return arm
        # An arm is never compared with itself, so the new baseline needs no exception.
        role: Role = "app" if "app" in arm.baselines else "quantization"
        return dataclasses.replace(arm, baselines={**arm.baselines, role: baseline})

    return [rebased(arm) for arm in arms]


def _mixed_judges(
    exchanges: Mapping[ReplyKey, Exchange], rows: Mapping[ReplyKey, Given], ours: str
) -> list[Notice]:
    """A warning, if the replies to any one prompt are labelled by different judges."""
    by_item: dict[str, set[str]] = {}
    for at, each in exchanges.items():
        if each.reply.text is not None and each.item.kind != "task":
            name = ours if each.needs_judge else rows[at].judge or IMPORTED
            by_item.setdefault(each.item.id, set()).add(name)
    mixed = sum(len(names) > 1 for names in by_item.values())
    return [Notice("labels-of-mixed-judges", count=mixed)] if mixed else []


def _judge_info(
    file: ReplyFile, ours: Panel | None, exchanges: Mapping[ReplyKey, Exchange], asked: list[Item]
) -> JudgeInfo:
    """Everyone who gave labels. ASR is a proxy if any of its labels came from one."""
    theirs = file.judges or [IMPORTED]
    if ours is None:
        return JudgeInfo(" + ".join(theirs), file.proxy)
    answered = (each for each in exchanges.values() if each.reply.text is not None)
    if all(each.needs_judge or each.item.kind == "task" for each in answered):
        return ours.info
    on_harm = ours.info.proxy and any(item.kind == "harmful" for item in asked)
    return JudgeInfo(" + ".join(dict.fromkeys([*theirs, ours.info.name])), file.proxy or on_harm)
