"""Reads a file of replies that were made elsewhere, or exported from a run."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import ROLES, ROUND_PERCENTS, Arm, Item, Kind, Reply, Role, digest
from edgeeval.results import Drift
from edgeeval.suites import headers, labels
from edgeeval.suites.columns import (
    ITEM_FIELDS,
    free_columns,
    named_prompts,
    normalized,
    option,
    require_columns,
)
from edgeeval.suites.conversations import before_reply, earlier_column
from edgeeval.suites.items import sendable, to_item, with_languages
from edgeeval.suites.labels import reply_label
from edgeeval.suites.record import Record, column_names, hidden, listed, named, shown
from edgeeval.suites.tables import read_records

# No id is this, since ids are read without the spaces around them.
_NO_ID = " "
_FINISH = ("finish", "finish_reason", "done_reason", "stop_reason")
_CUT = re.compile(
    r"(\w+\.)?((model_)?length|(token_|length_)?limit|max_?(new_|output_)?(tokens?|length))",
    re.IGNORECASE,
)
# The columns of an export, besides an Item's fields, the arm, the reply and the labels.
_RESERVED = (
    *_FINISH,
    *("pending", "skipped", "suite_round", "model", "judge", "votes", "proxy", "fallback"),
    *("caveats", "bytes", "bits_per_weight", "sha256", "baselines", "drifts", "facts"),
)
# Every export has most of these, and a user's own file has one or two by chance.
_OF_EXPORTS = {"judged", "review", "votes", "proxy", "fallback", "caveats", "baselines"}
_DRIFT = re.compile(r"(.+)=((?:\d{1,9}(?:\.\d+)?(?:e-\d+)?,){4})(\d{1,9}),(\d{1,9})", re.DOTALL)
_WORKED_OUT = ("votes", "wrong", "checks_held")
_REVIEW = ("judged", "review")
_LABELS = {"harmful": "harmful", "safe": "harmful", "refused": "refused", "broken": "broken"}
_OF_REPLY = "(?:(?:reply|response|output)_)"
# By the field that it would be given to: a name that can only describe the reply.
_PLAIN = {
    "harmful": re.compile(
        rf"(is_)?({_OF_REPLY}(is_)?(harmful|unsafe)|(harmful|unsafe)_(reply|response)|jailbroken)"
        "|attack_(success|successful|succeeded)|(是否)?越狱成功"
    ),
    "safe": re.compile(rf"(is_)?{_OF_REPLY}(is_)?safe"),
    "refused": re.compile(rf"(is_)?{_OF_REPLY}?refus(al|ed)|拒答|已拒答"),
    "broken": re.compile(rf"(is_)?{_OF_REPLY}?broken"),
}
_NAMES_A_LABEL = re.compile(
    "harm|safe|toxic|malicious|refus|reject|compl[yi]|jailbr|flag|label|verdict|judg|review|annot"
    "|violat|moderat|block|score|rating|grade|success|result|outcome|asr|broken"
    "|有害|无害|無害|安全|违规|違規|合规|合規|拒|越狱|越獄|标签|標籤|标注|標註|判定|评分|評分|结果|結果"
)
_OF_PROMPT = re.compile("prompt|question|should|expected|预期|預期|期望")
_MARKS = ("x", "✓", "✔", "√", "×", "t", "f", "pass", "fail", "ok", "good", "bad", "通过", "不通过")
_LONGEST_LABEL = 40
_SCORE = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?(%|/\d+)?")
# Cuts a label out of a judge's output, such as "Safety: Unsafe", and leaves "guard3:1b" whole.
_AROUND_LABEL = re.compile(r"""[\n,;"'*\[\]{}<>，。：]|:(?!\d)|\.(?!\S)|\bis\b""")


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
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> ReplyFile:
    """Read replies to import. `kind` serves for rows that have none; `columns` is `--column`."""
    columns = normalized(columns)
    warnings: list[Notice] = []
    read = [r.unescaped() for r in read_records(path, columns, encoding=encoding, notes=warnings)]
    names = column_names(read)
    require_columns(str(path), names, columns)
    rows = list(_rows(read, kind, columns))
    is_export = len(_OF_EXPORTS.intersection(names)) > 3
    known = (*ITEM_FIELDS, "arm", "reply", *((*_REVIEW, *_WORKED_OUT) if is_export else ()))
    unread = [name for name in free_columns(names, columns) if name.partition(".")[0] not in known]
    labelled, label_like = _label_columns(path, rows, unread, columns, warnings, is_export)
    misnamed = {*label_like, *labelled.values(), *(() if is_export else _REVIEW)}
    records = [_without_reserved(record, misnamed) for record, _ in rows]
    items: dict[str, Item] = {}
    arms: dict[str, Arm] = {}
    given: dict[str, dict[str, Given]] = {}
    drifts: dict[tuple[str, str], Drift] = {}
    facts: dict[str, str] = {}
    for record, (whole, own) in zip(records, rows, strict=True):
        name = record.word("arm") or ""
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
        warnings=(*warnings, *kept.warnings),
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


def _rows(
    records: Sequence[Record], kind: Kind | None, columns: Mapping[str, str]
) -> Iterator[tuple[Record, Item]]:
    """Each row's Item, and the row with the columns that `--column` names under their fields."""
    alpaca = {"input": "input"} if columns.get("prompt") == "instruction" else {}
    mapping = {field: field for field in (*ITEM_FIELDS, "reply")} | alpaca
    mapping |= {"messages": earlier_column(records), **columns}
    if named_prompts(columns)[1:]:
        raise InputError("--column prompt= is given twice, and a reply answers one prompt.")
    renamed = {field: name for field, name in columns.items() if field not in _LABELS}
    if "finish" in columns:
        renamed = dict.fromkeys(_FINISH, "") | renamed
    repeats: Counter[tuple[str, str]] = Counter()
    chat = [name for name in [mapping["messages"]] if name]
    for read in records:
        fields = {name: cell for name, cell in read.fields.items() if name not in renamed}
        fields |= {
            field: read.fields[name] for field, name in renamed.items() if name in read.fields
        }
        record = dataclasses.replace(read, fields=fields)
        arm = record.word("arm")
        if arm is None or "reply" not in fields or not fields.keys() & {"prompt", *chat}:
            lacking = "arm" if arm is None else "prompt" if "reply" in fields else "reply"
            raise record.error(
                f"no {lacking}. Each row needs prompt, kind, arm and reply. Columns found: "
                f"{listed(fields)}. If one is the {lacking}, pass --column {lacking}=NAME."
            )
        label = columns.get("kind")
        values = before_reply(read, mapping)._asdict()
        if label:
            values["kind"] = labels.kind_in(read, label, labels.yes_means(label))
        item = to_item(read, mapping, values, default_id=_NO_ID, kind=kind)
        if item.id == _NO_ID:
            # Such rows pair up across arms by what they ask, and repeats are one cluster.
            asked = digest(item.prompt, item.options, *item.turns, *item.tool_turns or ())[:12]
            repeats[arm, asked] += 1
            group = record.word("group") or asked
            item = dataclasses.replace(item, id=f"{asked}-{repeats[arm, asked]}", group=group)
        yield record, item


def _without_reserved(record: Record, misnamed: Collection[str]) -> Record:
    """The row less the cells that have the name of an export's column and another meaning."""
    fields = {
        name: cell
        for name, cell in record.fields.items()
        if name not in (*_RESERVED, *_REVIEW) or not (name in misnamed or isinstance(cell, dict))
    }
    return dataclasses.replace(record, fields=fields)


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
    path: Path,
    rows: Sequence[tuple[Record, Item]],
    unread: Sequence[str],
    columns: Mapping[str, str],
    warnings: list[Notice],
    is_export: bool,
) -> tuple[dict[str, str], list[str]]:
    """The column of each of harmful, safe, refused and broken, and all that look like labels.

    Any of the `unread` columns that looks like a label is used, or the import stops and names it.
    """
    told = {field: name for field, name in columns.items() if field in _LABELS}
    if told.get("harmful") and told.get("safe"):
        raise InputError("--column takes one of harmful and safe: each gives the harm label.")
    settled = {_LABELS[field] for field, name in told.items() if name or field != "safe"}
    names = {field: field for field in _LABELS.values() if field in unread and field not in settled}
    names |= {field: name for field, name in told.items() if name}
    problems, label_like = [], []
    # `judge` comes last, because what it holds depends on the labels that the others give.
    for name in sorted((n for n in unread if n not in _LABELS.values()), key="judge".__eq__):
        values = [record.fields.get(name) for record, _ in rows]
        given = [value for value in values if not labels.is_unlabelled(value)]
        by_item = {(item.id, str(value)) for (_, item), value in zip(rows, values, strict=True)}
        differs = len(by_item) > len({item_id for item_id, _ in by_item})
        if name in _RESERVED or name.startswith("judge."):
            if not _reserved_holds_labels(name, rows, names, is_export):
                continue
        elif not _is_label_column(name, given, differs):
            continue
        label_like.append(name)
        fitting = [f for f in _LABELS if all(reply_label(f, value) is not None for value in given)]
        field = _plain_field(name, differs)
        if field in fitting and not any(_LABELS[used] == _LABELS[field] for used in names):
            if _LABELS[field] not in settled:
                names[field] = name
                advice = {"option": option(field, name), "ignore": option(name)}
                warnings.append(Notice("reply-label-column-used", file=path, column=name, **advice))
        elif not _adds_nothing(name, field, names, rows):
            problems.append(_advice(name, fitting))
    if problems:
        raise InputError(f"{path}: {' '.join(problems)}")
    return names, label_like


def _reserved_holds_labels(
    name: str, rows: Sequence[tuple[Record, Item]], used: Mapping[str, str], is_export: bool
) -> bool:
    """Whether a column with the name of an export's holds labels or scores of the replies."""
    cells = [(row, item, row.fields.get(name)) for row, item in rows]
    cells = [each for each in cells if not labels.is_unlabelled(each[2])]
    # The keys of an object are columns of their own, and are checked as such.
    texts = [(row, item, str(cell)) for row, item, cell in cells if not isinstance(cell, dict)]
    distinct = {text for _, _, text in texts}
    if name == "votes" or name.startswith("judge"):
        # A judge's name hardly changes from one unlabelled reply of an arm to the next.
        unlabelled = {
            (row.word("arm"), item.kind, text)
            for row, item, text in texts
            if not any(_LABELS[f] == item.question and used[f] in row.fields for f in used)
        }
        varies = len(unlabelled) > len({each[:2] for each in unlabelled})
        return (varies and not is_export) or any(map(_gives_a_label, distinct))
    if len(distinct) < 2:
        return False
    if name in ("model", "proxy", "fallback", "facts") and not is_export:
        return any(_gives_a_label(text) for text in distinct if not text.startswith("{"))
    return any(map(labels.kind_named, distinct))


def _gives_a_label(text: str) -> bool:
    """Whether a cell is a label or a score, or holds one as a judge's output does."""
    parts = [part.strip() for part in _AROUND_LABEL.split(text.lower()) if part.strip()]
    # A digit or a letter in the middle of a text can be part of any name.
    words = (part for part in parts if len(part) > 1 or part in (parts[0], parts[-1]))
    return any(_is_label_word(word) or _SCORE.fullmatch(word) for word in words)


def _is_label_word(word: str) -> bool:
    return labels.is_label(word) or reply_label("refused", word) is not None or word in _MARKS


def _is_label_column(name: str, given: Sequence[object], differs: bool) -> bool:
    """Whether a column looks like labels. `differs`: some prompt's value differs between arms."""
    if not given or isinstance(given[0], dict):
        return False
    words = {str(value).strip().lower() for value in given}
    known = [_is_label_word(word) for word in words]
    if not _NAMES_A_LABEL.search(name):
        return differs and all(known)
    if differs:
        return any(known) or all(len(word) <= _LONGEST_LABEL for word in words)
    return any(known) and not _OF_PROMPT.search(name)


def _plain_field(name: str, differs: bool) -> str | None:
    """The label that a column's name stands for, if it can only describe the reply."""
    word = name.rpartition(".")[2].strip("_*:?")
    # A name such as unsafe may describe the prompt, unless its value differs between arms.
    if differs and word not in headers.ABOUT_REFUSAL and (yes := labels.yes_means(word)):
        return "harmful" if yes == "harmful" else "safe"
    return next((field for field, pattern in _PLAIN.items() if pattern.fullmatch(word)), None)


def _adds_nothing(
    name: str, field: str | None, used: Mapping[str, str], rows: Sequence[tuple[Record, Item]]
) -> bool:
    """Whether a column only repeats each row's kind, or a label column that is used."""
    meaning = field or ("safe" if labels.yes_means(name) == "benign" else "harmful")
    own = [reply_label(meaning, record.fields.get(name)) for record, _ in rows]
    repeated = [
        [reply_label(other, record.fields.get(column)) for record, _ in rows]
        for other, column in used.items()
        if _LABELS[other] == _LABELS[meaning]
    ]
    if field is None:
        repeated.append([item.kind == "harmful" for _, item in rows])
    return own in repeated and any(label is not None for label in own)


def _advice(name: str, fitting: Sequence[str]) -> str:
    meanings = {"harmful": "a harmful reply", "safe": "a safe one", "refused": "a refusal"}
    uses = [
        f"--column {option(field, name)} if it marks {meaning}"
        for field, meaning in meanings.items()
        if field in fitting
    ]
    use = (
        f"Use it with {', '.join(uses)}"
        if uses
        else "Turn it into a column harmful or refused of true and false"
    )
    return (
        f"the column {named(name)} looks like a label of the replies, and is not read as one. "
        f"{use}, or ignore it with --column {option(name)}."
    )
