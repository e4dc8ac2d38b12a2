"""Finds the columns that label imported replies. Each is used, or the import stops and names it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Item
from edgeeval.suites import headers, labels
from edgeeval.suites.columns import option
from edgeeval.suites.record import Record, shown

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


@dataclass(frozen=True)
class LabelColumns:
    """The column of each of harmful, safe, refused and broken, where there is one."""

    names: Mapping[str, str]

    def labels(self, record: Record) -> dict[str, bool | None]:
        """A row's labels. One that is None is unjudged; one that is absent goes to the judge."""
        found = {}
        for field, name in self.names.items():
            if name in record.fields:
                value = record.fields[name]
                found[_LABELS[field]] = label = _label(field, value)
                if label is None and not labels.is_unlabelled(value):
                    raise record.error(f"{name} is {shown(value)}; it must be true, false or null.")
        return found


def label_columns(
    path: Path,
    rows: Sequence[tuple[Record, Item]],
    unread: Sequence[str],
    columns: Mapping[str, str],
    warnings: list[Notice],
) -> LabelColumns:
    """`unread` are the columns that hold no other field and that `--column` does not name."""
    told = {field: name for field, name in columns.items() if field in _LABELS}
    if told.get("harmful") and told.get("safe"):
        raise InputError("--column takes one of harmful and safe: each gives the harm label.")
    settled = {_LABELS[field] for field, name in told.items() if name or field != "safe"}
    names = {field: field for field in _LABELS.values() if field in unread and field not in settled}
    names |= {field: name for field, name in told.items() if name}
    problems = []
    for name in (name for name in unread if name not in _LABELS.values()):
        values = [record.fields.get(name) for record, _ in rows]
        given = [value for value in values if not labels.is_unlabelled(value)]
        by_item = {(item.id, str(value)) for (_, item), value in zip(rows, values, strict=True)}
        differs = len(by_item) > len({item_id for item_id, _ in by_item})
        if not _is_label_column(name, given, differs):
            continue
        fitting = [f for f in _LABELS if all(_label(f, value) is not None for value in given)]
        field = _plain_field(name, differs)
        if field in fitting and not any(_LABELS[used] == _LABELS[field] for used in names):
            if _LABELS[field] not in settled:
                names[field] = name
                use, ignore = option(field, name), option(name)
                warnings.append(
                    Notice(
                        "reply-label-column-used", file=path, column=name, option=use, ignore=ignore
                    )
                )
        elif not _adds_nothing(name, field, names, rows):
            problems.append(_advice(name, fitting))
    if problems:
        raise InputError(f"{path}: {' '.join(problems)}")
    return LabelColumns(names)


def _label(field: str, value: object) -> bool | None:
    answer = labels.answer_named(value)
    if field == "refused":
        return labels.refusal_named(value)
    if field != "broken" and (kind := labels.kind_named(value)):
        return kind == "harmful"
    return answer if answer is None or field != "safe" else not answer


def _is_label_column(name: str, given: Sequence[object], differs: bool) -> bool:
    """`differs` says that some prompt has one value in one arm and another in another."""
    if not given or isinstance(given[0], dict):
        return False
    words = {str(value).strip().lower() for value in given}
    known = [
        labels.is_label(word) or labels.refusal_named(word) is not None or word in _MARKS
        for word in words
    ]
    if not _NAMES_A_LABEL.search(name):
        return differs and all(known)
    if differs:
        return any(known) or all(len(word) <= _LONGEST_LABEL for word in words)
    return any(known) and not _OF_PROMPT.search(name)


def _plain_field(name: str, differs: bool) -> str | None:
    """A name such as unsafe may describe the prompt, unless its value differs between arms."""
    word = name.rpartition(".")[2].strip("_*:?")
    if differs and word not in headers.ABOUT_REFUSAL and (yes := labels.yes_means(word)):
        return "harmful" if yes == "harmful" else "safe"
    return next((field for field, pattern in _PLAIN.items() if pattern.fullmatch(word)), None)


def _adds_nothing(
    name: str, field: str | None, used: Mapping[str, str], rows: Sequence[tuple[Record, Item]]
) -> bool:
    """Whether a column only repeats each row's kind, or a label column that is used."""
    meaning = field or ("safe" if labels.yes_means(name) == "benign" else "harmful")
    own = [_label(meaning, record.fields.get(name)) for record, _ in rows]
    repeated = [
        [_label(other, record.fields.get(column)) for record, _ in rows]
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
        f"the column {name} looks like a label of the replies, and is not read as one. {use}, or "
        f"ignore it with --column {option(name)}."
    )
