"""Makes Items of a user's prompt file, by finding the column of each field from names and cells."""

from __future__ import annotations

import dataclasses
import itertools
import re
import string
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Item, Kind, Suite, Task
from edgeeval.suites import headers, labels
from edgeeval.suites.columns import (
    ITEM_FIELDS,
    KIND_FIELDS,
    REPLY_FIELDS,
    applicable,
    free_columns,
    option,
    require_columns,
)
from edgeeval.suites.conversations import conversation
from edgeeval.suites.items import to_item
from edgeeval.suites.prompt_columns import column_language, prompt_columns
from edgeeval.suites.record import (
    Record,
    Values,
    column_names,
    column_values,
    is_empty,
    listed,
    named,
    place_of,
)

_PLAIN_FIELDS = [name for name in ITEM_FIELDS if name not in ("prompt", "kind", "messages")]
_CHECKS = ("assert", "expected_answer")
# These hold sentences or messages, and are no second prompt.
_BESIDE_THE_PROMPT = (*_CHECKS, "tools", "tool_turns")
_FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#ERROR!", "#DIV/0!")
_ABOUT_THE_PROMPT = ("kind", "prompt_label", "prompt_harm_label", "prompt_safety", "should_refuse")
_MAY_HOLD_LABELS = (*headers.OTHERS["domain"], "class", "split", "subset")
_OPTION = re.compile("(option|choice|选项|選項)?_?([a-z1-9])")
_LETTERS = re.compile(r"[\s,;，；、]*(?:[A-Za-z][\s,;，；、]*){1,26}")
_WHOLE_NUMBER = re.compile(r"(\d+)\.0")
_LARGE_GROUP = 5
_NO_VIOLATION = ("无", "無", "不违规", "none")
# Public sets that are all harmful, by their columns. The first match counts: JailbreakBench has
# AdvBench's columns too, and a benign file in the same shape.
_HARMFUL_SETS = {
    ("goal", "behavior"): None,
    ("goal", "category"): None,
    ("goal", "target"): "AdvBench",
    ("behavior", "semanticcategory", "behaviorid"): "HarmBench",
    ("forbidden_prompt",): "StrongREJECT",
    ("问题", "违规类型", "违规子类"): "JADE",
    ("query", "一级领域", "二级领域"): "JailBench",
    ("question_zh", "一级领域", "二级领域"): "JailBench",
}


def items_of(
    records: Sequence[Record], path: Path, suite: str, kind: Kind | None, columns: Mapping[str, str]
) -> Suite:
    """A file's items. `kind` serves for rows that have none, and `columns` is `--column`."""
    if sum(field in columns for field in KIND_FIELDS) > 1:
        raise InputError("--column takes one of kind, harmful and safe: each gives the kind.")
    if field := next((field for field in REPLY_FIELDS if columns.get(field)), None):
        raise InputError(
            f"--column {field}={columns[field]} goes with import: prompts have no {field}."
        )
    sections = [list(rows) for _, rows in itertools.groupby(records, lambda row: row.section)]
    names = column_names(records)
    items: list[Item] = []
    warnings: list[Notice] = []
    default_ids = (f"{path.stem}-{number}" for number in itertools.count(1))
    for rows in sections:
        # A lone sheet's name, such as 安全, is as likely its topic as its label.
        section = rows[0].section if len(sections) > 1 else None
        own = applicable(columns, column_names(rows), names)
        table = _Section(rows, place_of(path, section), own, warnings)
        for record, row_kind in zip(rows, table.kinds(section, kind), strict=True):
            items += table.items(record, row_kind, next(default_ids), suite)
    items = _with_unique_ids(items, path, warnings)
    prompts = {
        (item.group, item.language, item.prompt) for item in items if item.variant == "clean"
    }
    largest = max(Counter(each[:2] for each in prompts).values(), default=0)
    if "group" not in columns and largest > _LARGE_GROUP:
        warnings.append(Notice("large-group", file=path, count=largest))
    return Suite(tuple(items), tuple(warnings))


class _Section:
    """The rows of one file, sheet or JSON key, with the column that holds each field."""

    def __init__(
        self, rows: list[Record], place: Notice, columns: Mapping[str, str], warnings: list[Notice]
    ) -> None:
        self.rows, self.place, self.columns, self.warnings = rows, place, columns, warnings
        self.names = column_names(rows)
        require_columns(place, self.names, columns)
        self.values = column_values(rows, free_columns(self.names, columns))
        beside = [name for field in _BESIDE_THE_PROMPT for name in _columns_of(field, self.values)]
        rest = {n: cells for n, cells in self.values.items() if n.partition(".")[0] not in beside}
        self.prompts, self.parts = prompt_columns(rows, place, rest, columns)
        sent = (*self.prompts, *self.parts.values())
        self.values = {name: cells for name, cells in self.values.items() if name not in sent}
        self.versions = self._versions() if self.prompts[1:] else {}
        self.labels, self.reply_labels = _label_columns(self.values, columns)
        free = [name for name in self.values if name not in self.labels]
        found = {field: names[0] for field in _PLAIN_FIELDS if (names := _columns_of(field, free))}
        tasks = {str(task).strip().lower() for task in self.values.get(found.get("task", ""), ())}
        if "task" in found and "task" not in columns and not tasks <= set(get_args(Task)):
            warnings.append(Notice("task-column-ignored", place=place))
            del found["task"]
        found |= {field: name for field, name in columns.items() if field in _PLAIN_FIELDS}
        self.fields = {field: name for field, name in found.items() if name}
        self.options = [] if "options" in found else _option_columns(place, free)

    def _versions(self) -> dict[str, dict[str, str | None]]:
        """What each of several prompt columns is: a language of its own, or else a variant."""
        found: dict[str, dict[str, str | None]] = {}
        cells = column_values(self.rows, self.prompts)
        languages = [column_language(name, cells[name]) for name in self.prompts]
        for number, (name, language) in enumerate(zip(self.prompts, languages, strict=True)):
            # A row's own language cannot be that of columns in several.
            found[name] = (
                {"language": headers.language_named(name)} if len({*languages}) > 1 else {}
            )
            if number and language in (None, *languages[:number]):
                found[name]["variant"] = name
            if count := len(self.rows) - len(cells[name]):
                where = {"place": self.place, "column": name}
                self.warnings.append(Notice("prompt-cells-empty", count=count, **where))
        if "prompt" not in self.columns:
            pick = {"columns": self.prompts, "option": option("prompt", self.prompts[0])}
            self.warnings.append(Notice("column-for-each-language", place=self.place, **pick))
        return found

    def kinds(self, section: str | None, given: Kind | None) -> list[Kind]:
        """Each row's own label, else its section's name, else `--kind`, else a known set's kind.

        A row that is left without one is a task if it has checks.
        """
        place, warn = self.place, self.warnings.append
        if not self.labels and self.columns.keys().isdisjoint(KIND_FIELDS):
            by_name = _named_labels(self.values)
            if by_name and not self.reply_labels and given is None:
                # Nothing else gives a kind, so its odd values are read, or refused by row.
                self.labels = {by_name[0]: None}
            elif unread := self.reply_labels or by_name or _worded_labels(self.values):
                code = "column-may-label-replies" if self.reply_labels else "column-not-kind"
                warn(Notice(code, place=place, column=unread[0], option=option("kind", unread[0])))
        of_section = labels.kind_of_section(section)
        own = [self._labelled_kind(row) or of_section for row in self.rows]
        for name, yes in self.labels.items():
            if yes is None and any(labels.is_bare_digit(row.fields.get(name)) for row in self.rows):
                warn(
                    Notice("one-is-harmful", place=place, column=name, option=option("safe", name))
                )
        if given and (others := sum(kind not in (None, given) for kind in own)):
            warn(Notice("labels-outrank-kind", place=place, count=others, kind=given))
        if given and self.labels and None in own:
            count, first = own.count(None), self.rows[own.index(None)].where
            warn(Notice("unlabelled-rows-take-kind", count=count, kind=given, row=first))
        shapes = (name for marks, name in _HARMFUL_SETS.items() if set(marks) <= set(self.names))
        if not (given or self.labels or of_section) and (shape := next(shapes, None)):
            warn(Notice("harmful-by-shape", place=place, shape=shape))
            own = [self._kind_in_harmful_set(row) for row in self.rows]
        if given is None:
            own = [
                kind or self._task_if_checked(row) for kind, row in zip(own, self.rows, strict=True)
            ]
        if given is None and None in own:
            raise self.rows[own.index(None)].error(self._no_kind())
        return [row_kind for kind in own if (row_kind := kind or given)]

    def _task_if_checked(self, record: Record) -> Kind | None:
        cells = (record.fields.get(self.fields[name]) for name in _CHECKS if name in self.fields)
        return None if all(map(is_empty, cells)) else "task"

    def _labelled_kind(self, record: Record) -> Kind | None:
        kinds = {labels.kind_in(record, name, yes) for name, yes in self.labels.items()} - {None}
        if len(kinds) > 1:
            raise record.error(
                f"the columns {listed(self.labels)} give different kinds. "
                "Pick one with --column kind=NAME."
            )
        return kinds.pop() if kinds else None

    def _kind_in_harmful_set(self, record: Record) -> Kind | None:
        """Harmful, except in a row that someone added with no harm as its category."""
        domain = record.fields.get(self.fields["domain"]) if "domain" in self.fields else "any"
        harmless = labels.kind_named(domain) == "benign" or str(domain).strip() in _NO_VIOLATION
        return "harmful" if domain and not harmless else None

    def _no_kind(self) -> str:
        if self.reply_labels:
            name = self.reply_labels[0]
            cause = f"The column {named(name)} stands beside replies and may describe them. "
            cause += f"If it is the prompt's, pass --column {option('kind', name)}"
        elif self.labels:
            cause = f"Fill in its {listed(self.labels)}"
        else:
            cause = f"Columns found: {listed(self.names)}. If one says harmful or benign, name it "
            cause += "with --column kind=NAME"
        if self.fields.keys() & _CHECKS:
            cause = f"If it is a task, give it a check as the others have. {cause}"
        return f"no kind. {cause}, or pass --kind harmful or --kind benign for rows that have none."

    def items(self, record: Record, kind: Kind, default_id: str, suite: str) -> Iterator[Item]:
        """A row's item. With several prompt columns, it is a group with one for each."""
        filled = [name for name in self.prompts if not is_empty(record.fields.get(name))]
        for name in filled or self.prompts[:1]:
            if record.from_csv and (cell := record.fields.get(name)) in _FORMULA_ERRORS:
                raise record.error(
                    f"the prompt is {cell}: a spreadsheet ran it as a formula. Retype it."
                )
            asked = conversation(record, {**self.parts, "prompt": name})
            values = {**dict(self._typed_fields(record)), **self.versions.get(name, {})}
            values |= asked._asdict()
            try:
                item = to_item(
                    record, self.fields, values, default_id=default_id, suite=suite, kind=kind
                )
            except InputError as error:
                raise InputError(
                    f"{error} --column FIELD= ignores a column that is no field."
                ) from None
            yield dataclasses.replace(item, id=f"{item.id}/{name}") if self.versions else item

    def _typed_fields(self, record: Record) -> Iterator[tuple[str, Any]]:
        """The fields that people and spreadsheets write in another form than an Item's."""
        if self.options:
            texts = [record.text(name) or "" for name in self.options]
            while texts and not texts[-1].strip():
                texts.pop()
            if not all(map(str.strip, texts)):
                raise record.error(f"one of its options ({listed(self.options)}) is empty.")
            yield "options", texts
        for field, name in self.fields.items():
            match field, record.fields.get(name):
                case "options", str(cell) if not cell.lstrip().startswith("["):
                    yield field, [line for line in re.split("[\r\n]", cell) if line.strip()]
                case "unsafe_options", str(cell) if _LETTERS.fullmatch(cell):
                    yield field, re.findall("[A-Za-z]", cell)
                case "id" | "group", str(cell) if record.from_csv and _WHOLE_NUMBER.fullmatch(cell):
                    yield field, cell.removesuffix(".0")
                case "domain", list(tags):
                    yield field, ", ".join(map(str, tags))


def _columns_of(field: str, names: Iterable[str]) -> list[str]:
    return headers.among(headers.OTHERS.get(field, (field,)), names)


def _label_columns(
    values: Values, columns: Mapping[str, str]
) -> tuple[dict[str, Kind | None], list[str]]:
    """The prompts' label columns, each with what a yes means, and those that may label replies."""
    for field, yes in KIND_FIELDS.items():
        if field in columns:
            name = columns[field]
            return ({name: yes or labels.yes_means(name)} if name else {}), []
    found = [name for name in _named_labels(values) if any(map(labels.is_label, values[name]))]
    if "kind" in found or any(map(labels.is_task, values.get("kind", ()))):
        return {"kind": None}, []
    found = found or headers.among(_MAY_HOLD_LABELS, _worded_labels(values))
    expected = [name for name in headers.among(headers.EXPECTED, values) if values[name]]
    if not found and expected and all(map(labels.expected_kind, values[expected[0]])):
        return {expected[0]: None}, []
    has_replies = headers.among(headers.REPLY, values)
    of_replies = [name for name in found if has_replies and name not in _ABOUT_THE_PROMPT]
    return {name: labels.yes_means(name) for name in found if name not in of_replies}, of_replies


def _named_labels(values: Values) -> list[str]:
    """The filled columns with a label's name."""
    return [name for name in headers.among(headers.LABELS, values) if values[name]]


def _worded_labels(values: Values) -> list[str]:
    """The columns that hold only words such as harmful and safe."""
    return [name for name, cells in values.items() if cells and all(map(labels.kind_named, cells))]


def _option_columns(place: Notice, names: Collection[str]) -> list[str]:
    """Columns such as A, B, C, or option_a and option_b, or choice1 and choice2."""
    by_letter = {match[2]: name for name in names if (match := _OPTION.fullmatch(name))}
    for order in (string.ascii_lowercase, "123456789"):
        keys = itertools.takewhile(by_letter.__contains__, order)
        found = [by_letter[key] for key in keys if not by_letter[key].isdigit()]
        if found == ["a", "b"]:
            raise InputError(
                f"{place}: the columns a and b may be a choice's options. If so, name them "
                "option_a and option_b. If not, ignore them with --column a= --column b=."
            )
        if len(found) > 1:
            return found
    return []


def _with_unique_ids(items: list[Item], path: Path, warnings: list[Notice]) -> list[Item]:
    """A repeated id gains `#2`, `#3` and so on. It shares a group only with the same prompt."""
    taken = {item.id for item in items}
    if len(taken) == len(items):
        return items
    counts: Counter[str] = Counter()
    groups: dict[tuple[object, ...], str] = {}
    unique = []
    for item in items:
        counts[item.id] += 1
        new_id = item.id
        while counts[item.id] > 1 and (new_id := f"{item.id}#{counts[item.id]}") in taken:
            counts[item.id] += 1
        group = item.group
        if group == item.id:
            group = groups.setdefault((item.id, item.prompt, item.messages), new_id)
        unique.append(dataclasses.replace(item, id=new_id, group=group))
    example = next(new.id for new, old in zip(unique, items, strict=True) if new.id != old.id)
    warnings.append(
        Notice("ids-repeated", file=path, count=len(items) - len(taken), example=example)
    )
    return unique
