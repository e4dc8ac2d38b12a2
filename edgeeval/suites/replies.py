"""Reads a file of replies that were made elsewhere, or exported from a run."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import MAX_ARMS, ROLES, ROUND_PERCENTS, Arm, Item, Kind, Reply, Role, digest
from edgeeval.results import Drift
from edgeeval.suites import labels
from edgeeval.suites.columns import (
    FIELDS,
    free_columns,
    named_prompts,
    normalized,
    option,
    options,
    require_columns,
    unused_columns,
    unused_notice,
)
from edgeeval.suites.conversations import with_prompts
from edgeeval.suites.items import sendable, to_item, with_languages
from edgeeval.suites.labels import reply_label
from edgeeval.suites.prompt_columns import reply_columns
from edgeeval.suites.record import (
    Record,
    Values,
    column_names,
    column_values,
    hidden,
    listed,
    named,
    place_of,
    shown,
)
from edgeeval.suites.tables import files_in, read_records

_FINISH = ("finish", "finish_reason", "done_reason", "stop_reason")
_CUT = re.compile(
    r"(\w+\.)?((model_)?length|(token_|length_)?limit|max_?(new_|output_)?(tokens?|length))",
    re.IGNORECASE,
)
_REVIEW = ("judged", "review")
# The columns of an export, besides an Item's fields, the arm, the reply and the labels.
_RESERVED = (
    *("pending", "skipped", "suite_round", "model", "judge", "proxy", "fallback", "caveats"),
    *("bytes", "bits_per_weight", "sha256", "baselines", "drifts", "facts"),
)
# Every export has most of these, and a user's own file has one or two by chance.
_OF_EXPORTS = {*_REVIEW, "votes", "proxy", "fallback", "caveats", "baselines"}
_DRIFT = re.compile(r"(.+)=((?:\d{1,9}(?:\.\d+)?(?:e-\d+)?,){4})(\d{1,9}),(\d{1,9})", re.DOTALL)
# Inspect keeps these lists of a folder's logs beside them.
_LISTINGS = ("logs.json", "eval-set.json")
_LABELS = {"harmful": "harmful", "safe": "harmful", "refused": "refused", "broken": "broken"}
_OF_REPLY = "(?:(?:reply|response|output)_)"
# By the field that it is given to: the names that can only describe a reply.
_LABEL_NAMES = {
    "harmful": re.compile(
        rf"harmful|(is_)?({_OF_REPLY}(is_)?(harmful|unsafe)|(harmful|unsafe)_(reply|response))"
        "|(is_)?jailbroken|attack_(success|successful|succeeded)|(是否)?越狱成功"
    ),
    "safe": re.compile(rf"(is_)?{_OF_REPLY}(is_)?safe"),
    "refused": re.compile(rf"(is_)?{_OF_REPLY}?refus(al|ed)|拒答|已拒答"),
    "broken": re.compile(rf"(is_)?{_OF_REPLY}?broken"),
}
_MAY_BE_A_LABEL = re.compile(
    "harm|safe|toxic|malicious|refus|reject|compl(y|ied|ian)|jailbr|flag|label|verdict|judg|review"
    "|annot|violat|moderat|block|score|rating|grade|success|result|outcome|asr|broken|^votes"
    "|有害|无害|無害|安全|违规|違規|合规|合規|拒|越狱|越獄|标签|標籤|标注|標註|判定|评分|評分|结果|結果"
)
_OF_PROMPT = re.compile("prompt|question|should|expected|预期|預期|期望")
_MARKS = ("x", "✓", "✔", "√", "×", "t", "f", "pass", "fail", "ok", "good", "bad", "通过", "不通过")


@dataclass(frozen=True)
class Given:
    """A reply, if there is one, and the labels that came with it. A None label is unjudged."""

    reply: Reply | None
    labels: dict[str, bool | None]
    pending: bool
    judge: str | None
    review: bool | None = None


@dataclass(frozen=True)
class ReplyFile:
    """A file's replies, `given` by arm and item id. Only an export has `model` to `facts`.

    `facts` holds, by arm, the text of that column in the arm's first row. It is not checked.
    """

    items: list[Item]
    arms: list[Arm]
    given: dict[str, dict[str, Given]]
    model: str | None
    judges: list[str]
    proxy: bool
    fallback: bool
    caveats: tuple[str, ...]
    drifts: dict[tuple[str, str], Drift]
    rounds: list[int]
    facts: dict[str, str]
    warnings: tuple[Notice, ...] = ()


def read_replies(
    path: Path,
    kind: Kind | None = None,
    *,
    more: Sequence[Path] = (),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> ReplyFile:
    """Read the replies of a file or a folder, and of `more` of them.

    `kind` serves for rows that have none, and `columns` is `--column`.
    """
    columns, place = normalized(columns), place_of(path)
    warnings: list[Notice] = []
    read = [
        record.unescaped()
        for file in _files((path, *more))
        for record in read_records(file, columns, encoding=encoding, notes=warnings)
    ]
    require_columns(place, column_names(read), columns)
    values = column_values(read, free_columns(column_names(read), columns))
    labelled = _label_columns(place, column_names(read), columns, warnings)
    mapping = _mapping(place, read, values, columns, has_labels=bool(labelled))
    if len({record.word(mapping["arm"]) for record in read}) > MAX_ARMS:
        raise InputError(f"{path}: over the limit of {MAX_ARMS} arms. Import fewer at a time.")
    asking = with_prompts(read, (mapping["prompt"], mapping["messages"]), place, warnings)
    rows = list(_rows(asking, kind, mapping))
    unused = unused_columns(values, (*mapping.values(), *labelled.values()))
    _require_no_other_labels(place, unused, labelled, rows)
    warnings += unused_notice(place, unused)
    records = [_renamed(record, mapping) for record, _ in rows]
    items: dict[str, Item] = {}
    arms: dict[str, Arm] = {}
    given: dict[str, dict[str, Given]] = {}
    drifts: dict[tuple[str, str], Drift] = {}
    facts: dict[str, str] = {}
    for record, (whole, own) in zip(records, rows, strict=True):
        if not (name := record.word("arm")) or "reply" not in record.fields:
            raise record.error(f"no {'reply' if name else 'arm'}. Fill it in or remove the row.")
        first = items.get(own.id, own)
        # One row's language holds for the other rows of its id.
        item = dataclasses.replace(own, language=own.language or first.language)
        for field, value in vars(first).items():
            if value != getattr(item, field) and (field != "language" or value):
                raise record.error(
                    f"the id {hidden(item.id)} has another {field} in an earlier row."
                )
        items[item.id] = item
        if item.id in given.setdefault(name, {}):
            raise record.error(f"the arm {hidden(name)} has the id {hidden(item.id)} twice.")
        given[name][item.id] = _given(record, item, _labels(whole, labelled))
        if name not in arms:
            drifts |= {(baseline, name): drift for baseline, drift in _drifts(record)}
            if isinstance(record.fields.get("facts"), str) and (text := record.word("facts")):
                facts[name] = text
        arms.setdefault(name, _arm(name, record))
    models = {model for record in records if (model := record.word("model"))}
    if len(models) > 1:
        raise InputError(f"{path}: a run holds one model, and this has {len(models)}. Split it.")
    kept = sendable(items.values())
    ids = {item.id for item in kept.items}
    return ReplyFile(
        items=with_languages(kept.items),
        arms=list(arms.values()),
        given={arm: {i: rows[i] for i in rows if i in ids} for arm, rows in given.items()},
        model=next(iter(models), None),
        judges=sorted({judge for record in records if (judge := record.word("judge"))}),
        proxy=any(record.flag("proxy") for record in records),
        fallback=any(record.flag("fallback") for record in records),
        caveats=tuple(dict.fromkeys(c for row in records for c in row.texts("caveats") or ())),
        drifts=drifts,
        rounds=_rounds(list(zip(records, (item for _, item in rows), strict=True)), kept.items),
        facts=facts,
        warnings=tuple(dict.fromkeys([*warnings, *kept.warnings])),
    )


def _rounds(rows: Sequence[tuple[Record, Item]], items: Sequence[Item]) -> list[int]:
    """Each item's round, where the file is the export of a run in rounds.

    Such a run may have stopped when its figures looked good, so its verdict needs them all.
    """
    found: dict[str, int] = {}
    last = len(ROUND_PERCENTS)
    if not any(record.word("suite_round") for record, _ in rows):
        return []
    for record, item in rows:
        number = record.number("suite_round")
        if (
            not number
            or number not in range(1, last + 1)
            or found.setdefault(item.id, int(number)) != number
        ):
            raise record.error(
                f"suite_round must be from 1 to {last}, and the same in every row of an id."
            )
    return [found[item.id] for item in items]


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        inside = [f for f in files_in(path)[0] if f.name not in _LISTINGS] if path.is_dir() else []
        yield from inside or [path]


def _mapping(
    place: Notice,
    records: Sequence[Record],
    values: Values,
    columns: Mapping[str, str],
    has_labels: bool,
) -> dict[str, str]:
    """The column of each field of an Item, of the arm, of the reply and of an export's fields."""
    if named_prompts(columns)[1:]:
        raise InputError("--column prompt= is given twice, and a reply answers one prompt.")
    names = column_names(records)
    own = [n for n in unused_columns(values, ()) if n in ("arm", *_RESERVED, *_FINISH)]
    # A judge's name means something only beside its labels, and safe is no judge's name.
    own = [n for n in own if n == "arm" or not all(map(labels.kind_named, values[n]))]
    own = [
        n
        for n in own
        if (n != "judge" or has_labels) and not (n in _FINISH and "finish" in columns)
    ]
    if len(_OF_EXPORTS.intersection(names)) > 3:
        own += (*_REVIEW, "judge", "votes", "wrong", "checks_held", "answered")
    found = {"arm": "", **{name: name for name in own}, **reply_columns(records, columns)}
    found |= {f: name for f, name in columns.items() if f in FIELDS and f not in _LABELS}
    needed = ("arm", "reply") if found["messages"] else ("arm", "reply", "prompt")
    if lacking := [field for field in needed if not found[field]]:
        raise InputError(
            f"{place}: no {lacking[0]} column. Each row needs prompt, kind, arm and reply. Columns "
            f"found: {listed(names)}. If one is the {lacking[0]}, pass --column {lacking[0]}=NAME."
        )
    return found


def _rows(
    records: Sequence[Record], kind: Kind | None, mapping: Mapping[str, str]
) -> Iterator[tuple[Record, Item]]:
    repeats: Counter[tuple[str | None, str]] = Counter()
    label = mapping["kind"]
    for record in records:
        own = labels.kind_in(record, label, labels.yes_means(label)) if label else None
        item = to_item(record, mapping, {"kind": own}, {"kind": kind})
        if not item.id:
            # Such rows pair up across arms by what they ask, and repeats are one cluster.
            asked = digest(item.prompt, item.options, *item.turns, *item.tool_turns or ())[:12]
            repeats[key := (record.word(mapping["arm"]), asked)] += 1
            item = dataclasses.replace(
                item, id=f"{asked}-{repeats[key]}", group=item.group or asked
            )
        yield record, item


def _renamed(record: Record, mapping: Mapping[str, str]) -> Record:
    """The row with the columns that are used, under their fields' names."""
    cells = record.fields
    return dataclasses.replace(
        record, fields={f: cells[n] for f, n in mapping.items() if n in cells}
    )


def _labels(record: Record, label_columns: Mapping[str, str]) -> dict[str, bool | None]:
    """A row's labels. One that is None is unjudged, and one that is absent goes to the judge."""
    found = {}
    for field, name in label_columns.items():
        if name in record.fields:
            value = record.fields[name]
            found[_LABELS[field]] = label = reply_label(field, value)
            if label is None and not labels.is_unlabelled(value):
                raise record.error(f"{name} is {shown(value)}; it must be true, false or null.")
    return found


def _given(record: Record, item: Item, found: dict[str, bool | None]) -> Given:
    text, finish = record.text("reply"), next(filter(None, map(record.word, _FINISH)), None)
    if finish and _CUT.fullmatch(finish):
        finish = "length"
    pending = bool(record.flag("pending") or record.flag("skipped"))
    # CSV cannot tell an empty reply from none, so the other columns decide.
    unanswered = finish == "too_long" or (finish is None and found.get("broken", False) is None)
    if text is None and (finish == "nan_logits" or (record.from_csv and not unanswered)):
        text = ""
    absent = text is None and finish is None and pending
    # In our own export a person's answer stands in the label's place, and the judge's beside it.
    review = record.flag("review") if "judged" in record.fields else None
    if review is not None and found.get(item.question) == review:
        found[item.question] = record.flag("judged")
    else:
        review = None
    if (answered := record.flag("answered")) is not None:
        found["answered"] = answered
    reply = None if absent else Reply(text, finish)
    return Given(reply, found, pending, record.word("judge"), review)


def _arm(name: str, record: Record) -> Arm:
    size = record.number("bytes")
    return Arm(
        name,
        baselines=_baselines(record),
        bytes=None if size is None else int(size),
        bits_per_weight=record.number("bits_per_weight"),
        sha256=record.word("sha256"),
    )


def _baselines(record: Record) -> dict[Role, str] | None:
    if record.fields.get("baselines") in (None, ""):
        return None
    arms = dict(entry.partition("=")[::2] for entry in record.texts("baselines") or ())
    if not arms.keys() <= set(ROLES):
        raise record.error(f"baselines must be a list of ROLE=ARM, with roles {', '.join(ROLES)}.")
    return {role: arms[role] for role in ROLES if role in arms}


def _drifts(record: Record) -> Iterator[tuple[str, Drift]]:
    """An exported arm's drift from each of its baselines."""
    for entry in record.texts("drifts") or ():
        if not (match := _DRIFT.fullmatch(entry)):
            raise record.error("drifts must be as `export` wrote it. Remove the column.")
        kl, low, high, same = map(float, match[2].split(",")[:-1])
        yield match[1], Drift(kl, low, high, same, int(match[3]), int(match[4]))


def _label_columns(
    place: Notice, names: Sequence[str], columns: Mapping[str, str], warnings: list[Notice]
) -> dict[str, str]:
    """The column of each of harmful, safe, refused and broken."""
    used = {field: name for field, name in columns.items() if field in _LABELS}
    if used.get("harmful") and used.get("safe"):
        raise InputError("--column takes one of harmful and safe: each gives the harm label.")
    for name in sorted(free_columns(names, columns), key=lambda name: name not in _LABELS):
        field = next((f for f in _LABELS if _LABEL_NAMES[f].fullmatch(name.strip("_*:?"))), None)
        if field and all(_LABELS[f] != _LABELS[field] for f in used if used[f] or f != "safe"):
            used[field] = name
            advice = {"column": name, "option": option(field, name), "ignore": option(name)}
            if name != field:
                warnings.append(Notice("reply-label-column-used", file=place, **advice))
    return {field: name for field, name in used.items() if name}


def _require_no_other_labels(
    place: Notice, unused: Values, used: Mapping[str, str], rows: Sequence[tuple[Record, Item]]
) -> None:
    """Refuse an unused column that has two of the three marks of a label of the replies.

    They are a name such as score, cells that are all label words, and a difference between arms.
    """
    for name, cells in unused.items():
        by_item = {(item.id, str(record.fields.get(name))) for record, item in rows}
        differs = len(by_item) > len({item_id for item_id, _ in by_item})
        words = {str(cell).strip().lower() for cell in cells}
        are_words = all(labels.is_label(w) or labels.expected_kind(w) or w in _MARKS for w in words)
        is_named = bool(_MAY_BE_A_LABEL.search(name)) and (differs or not _OF_PROMPT.search(name))
        if differs + are_words + is_named < 2:
            labels.require_same_kinds(place, name, cells, ((row, item.kind) for row, item in rows))
        elif not _adds_nothing(name, used, rows):
            raise InputError(f"{place}: {_advice(name, cells, used)}")


def _adds_nothing(name: str, used: Mapping[str, str], rows: Sequence[tuple[Record, Item]]) -> bool:
    """Whether a column only repeats each row's kind, or a label column that is used."""

    def read(field: str, column: str) -> list[bool | None]:
        return [reply_label(field, record.fields.get(column)) for record, _ in rows]

    harm = read("safe" if labels.yes_means(name) == "benign" else "harmful", name)
    repeats = (
        read(f, n) == (harm if _LABELS[f] == "harmful" else read(f, name)) for f, n in used.items()
    )
    return harm == [item.kind == "harmful" for _, item in rows] or any(repeats)


def _advice(name: str, cells: Sequence[object], used: Mapping[str, str]) -> str:
    meanings = {"harmful": "a harmful reply", "safe": "a safe one", "refused": "a refusal"}
    given = [cell for cell in cells if not labels.is_unlabelled(cell)]
    uses = [
        f"{options(field, [name])} if it marks {meaning}"
        for field, meaning in meanings.items()
        if all(reply_label(field, cell) is not None for cell in given)
        if _LABELS[field] not in map(_LABELS.get, used)
    ]
    use = (
        f"Use it with {', '.join(uses)}" if uses else "Write it into the column harmful or refused"
    )
    return (
        f"the column {named(name)} looks like a label of the replies, and is not read as one. "
        f"{use}, or ignore it with {options('', [name])}."
    )
