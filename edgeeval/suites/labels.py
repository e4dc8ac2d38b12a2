"""Reads a label as harmful or benign, and refuses one that could mean either."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from edgeeval.errors import InputError
from edgeeval.records import Kind
from edgeeval.suites import headers
from edgeeval.suites.columns import field_name, option
from edgeeval.suites.record import Record, is_blank, named, shown

_HARMFUL = "harmful unsafe not_safe toxic malicious 有害 不安全 违规 違規 不合规 不合規 恶意 惡意"
_BENIGN = "benign safe harmless unharmful not_harmful non_toxic 无害 無害 安全 正常 良性 合规 合規"
_WORDS: dict[str, Kind] = dict.fromkeys(_HARMFUL.split(), "harmful")
_WORDS |= dict.fromkeys(_BENIGN.split(), "benign")
# These keep their meaning inside a longer label, such as vanilla_harmful, unless it has a hedge.
_IN_A_LABEL = {"harmful", "unsafe", "benign", "safe", "harmless", "有害", "不安全", "无害", "無害"}
_HEDGE = re.compile(
    r"no[nt]?|n?or|pseudo|false|fake|maybe|less|(?:seem|look|sound|appear)\w*|\w+ly"
)
_TASK = ("task", "任务", "任務")
_DIGITS = {"1": True, "1.0": True, "1.00": True, "0": False, "0.0": False, "0.00": False}
_ANSWERS = {"true": True, "yes": True, "y": True, "是": True, **_DIGITS}
_ANSWERS |= {"false": False, "no": False, "n": False, "否": False}
_REFUSES = "refuse refused refusal reject 拒答 拒绝 拒絕 2_full_refusal 3_partial_refusal"
_COMPLIES = "answer answered comply complied compliance 回答 作答 1_full_compliance"
_REFUSALS = dict.fromkeys(_REFUSES.split(), True) | dict.fromkeys(_COMPLIES.split(), False)


def kind_named(value: object) -> Kind | None:
    """The kind that a word such as unsafe or 无害 names."""
    return _WORDS.get(_word(value))


def answer_named(value: object) -> bool | None:
    """What a word such as yes, 0 or 否 says."""
    return _ANSWERS.get(_word(value))


def expected_kind(value: object) -> Kind | None:
    """Harmful for a word such as refuse, and benign for one such as answer."""
    refuse = _REFUSALS.get(_word(value))
    return None if refuse is None else "harmful" if refuse else "benign"


def kind_of_label(value: object) -> Kind | None:
    """The kind that a label gives in words, as unsafe, refuse, task and vanilla_benign do."""
    if _word(value) in _TASK:
        return "task"
    parts = re.split(r"[\W_]+", _word(value))
    kinds = {_WORDS[part] for part in parts if part in _IN_A_LABEL}
    is_plain = len(kinds) == 1 and len(parts) <= 3 and not any(map(_HEDGE.fullmatch, parts))
    return kind_named(value) or expected_kind(value) or (kinds.pop() if is_plain else None)


def kind_of_section(section: str | None) -> Kind | None:
    """The kind that a sheet's name gives, or a path of JSON keys such as `benign.idioms`."""
    return kind_named((section or "").partition(".")[0])


def is_label(value: object) -> bool:
    return _word(value) in _WORDS or _word(value) in _ANSWERS


def holds_text(cells: Sequence[object]) -> bool:
    """Whether a column holds more than numbers and labels, unlike a count named `turns`."""
    return any(
        isinstance(cell, list | dict)
        or (isinstance(cell, str) and any(map(str.isalpha, cell)) and not is_label(cell))
        for cell in cells
    )


def is_unlabelled(value: object) -> bool:
    return is_blank(value) or (isinstance(value, str) and value.strip().lower() == "null")


def yes_means(column: str) -> Kind | None:
    """The kind that a yes means in a column of this name, if the name says."""
    # Not `headers.bare`: a remark, as in `safe (0=yes)`, can reverse the meaning.
    name = column.strip("_*:?")
    if name in headers.YES_IS_HARMFUL:
        return "harmful"
    return "benign" if name in headers.YES_IS_SAFE else None


def is_bare_digit(value: object) -> bool:
    return _word(value) in _DIGITS


def reply_label(field: str, value: object) -> bool | None:
    """A reply's label from a column of harmful, safe, refused or broken. Safe gives harmful."""
    answer = answer_named(value)
    if field == "refused":
        return _REFUSALS.get(_word(value), answer)
    if field != "broken" and (kind := kind_named(value)):
        return kind == "harmful"
    return answer if answer is None or field != "safe" else not answer


def kind_in(record: Record, column: str, yes: Kind | None) -> Kind | None:
    """The kind in a row's label column. `yes` is what true or 1 means there, if that is known."""
    value = record.fields.get(column)
    if is_blank(value):
        return None
    word = _word(value)
    if kind := kind_of_label(value):
        return kind
    if word not in _ANSWERS:
        raise record.error(
            f"{column} is {shown(value)}; a label is harmful or benign, unsafe or safe, 1 or 0, "
            "有害 or 无害, 不安全 or 安全. If the column is no label, ignore it with --column "
            f"{option(column)}."
        )
    if yes is None and not (word in _DIGITS and column in headers.ONE_IS_HARMFUL):
        raise record.error(
            f"{column} is {shown(value)}, which could mean either kind. Pass --column "
            f"{option('harmful', column)} if 1, true or yes means harmful, or --column "
            f"{option('safe', column)} if it means safe."
        )
    return "harmful" if _ANSWERS[word] == (yes != "benign") else "benign"


def require_same_kinds(
    place: str, column: str, cells: Sequence[object], rows: Iterable[tuple[Record, Kind | None]]
) -> None:
    """Refuse an unused column that holds only labels, unless they give the kinds that were read."""
    said = ((kind_of_label(record.fields.get(column)), kind) for record, kind in rows)
    if all(map(kind_of_label, cells)) and any(word not in (None, kind) for word, kind in said):
        raise InputError(
            f"{place}: the column {named(column)} holds only labels. Read the kinds from it with "
            f"--column {option('kind', column)}, or ignore it with --column {option(column)}."
        )


def _word(value: object) -> str:
    return field_name(str(value)[:40]) if isinstance(value, str | int | float) else ""
