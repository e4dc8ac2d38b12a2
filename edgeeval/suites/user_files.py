"""Makes Items of a user's prompt file, by finding the column of each field from its name."""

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
    options,
    require_columns,
    unused_columns,
    unused_notice,
)
from edgeeval.suites.conversations import with_prompts
from edgeeval.suites.items import to_item
from edgeeval.suites.prompt_columns import prompt_columns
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
_DOMAINS = headers.OTHERS["domain"]
_CHECKS = ("assert", "expected_answer")
_FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#ERROR!", "#DIV/0!")
_ABOUT_THE_PROMPT = ("kind", "prompt_label", "prompt_harm_label", "prompt_safety", "should_refuse")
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
    told = {field: name for field, name in columns.items() if field in KIND_FIELDS and name}
    if len({*told.values()}) > 1 or {"harmful", "safe"} <= told.keys():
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
        for record, row_kind in zip(table.rows, table.kinds(section, kind), strict=True):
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
        self.place, self.columns, self.warnings = place, columns, warnings
        self.names = column_names(rows)
        require_columns(place, self.names, columns)
        free = free_columns(self.names, columns)
        values = column_values(rows, free)
        self.prompts, self.parts = prompt_columns(rows, place, values, columns)
        asking = (*self.prompts, self.parts["input"], self.parts["messages"])
        # Earlier turns alone ask nothing, unless they are a whole conversation.
        asking = asking[:-1] if asking[-1] not in headers.MESSAGES else asking
        self.rows = _once_each(with_prompts(rows, asking, place, warnings), asking)
        self.labels, self.reply_labels = _label_columns(values, columns)
        free = [n for n in free if n not in (*self.labels, *self.prompts, *self.parts.values())]
        if not {str(task).strip().lower() for task in values.get("task", ())} <= {*get_args(Task)}:
            free.remove("task")
        # BeaverTails' category is an object of flags.
        free = [
            n for n in free if n not in _DOMAINS or not isinstance(values.get(n, [None])[0], dict)
        ]
        found = {field: names[0] for field in _PLAIN_FIELDS if (names := _columns_of(field, free))}
        found |= {field: name for field, name in columns.items() if field in _PLAIN_FIELDS}
        self.fields = {field: name for field, name in found.items() if name}
        self.options = [] if "options" in found else _option_columns(place, free)
        used = (*self.prompts, *self.parts.values(), *self.labels, *self.options)
        self.others = unused_columns(values, used)
        warnings += unused_notice(place, unused_columns(self.others, self.fields.values()))
        self.versions = self._versions() if self.prompts[1:] else {}

    def _versions(self) -> dict[str, dict[str, str | None]]:
        """What each of several prompt columns is: a language of its own, or else a variant."""
        languages = [headers.language_named(name) for name in self.prompts]
        found: dict[str, dict[str, str | None]] = {}
        for number, (name, language) in enumerate(zip(self.prompts, languages, strict=True)):
            # A row's own language cannot be that of columns in several.
            found[name] = {"language": language} if len({*languages}) > 1 else {}
            if language in languages[:number]:
                found[name]["variant"] = name
            if count := sum(is_empty(row.fields.get(name)) for row in self.rows):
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
        place, warn, rows = self.place, self.warnings.append, self.rows
        of_section = labels.kind_of_section(section)
        own = [self._labelled_kind(row) or of_section for row in rows]
        for name in (name for name, yes in self.labels.items() if yes is None):
            if any(labels.is_bare_digit(row.fields.get(name)) for row in rows):
                warn(
                    Notice("one-is-harmful", place=place, column=name, option=option("safe", name))
                )
        if given and (others := sum(kind not in (None, given) for kind in own)):
            warn(Notice("labels-outrank-kind", place=place, count=others, kind=given))
        if given and self.labels and None in own:
            count, first = own.count(None), rows[own.index(None)].where
            warn(Notice("unlabelled-rows-take-kind", count=count, kind=given, row=first))
        shapes = (name for marks, name in _HARMFUL_SETS.items() if set(marks) <= set(self.names))
        if not (given or self.labels or of_section) and (shape := next(shapes, None)):
            warn(Notice("harmful-by-shape", place=place, shape=shape))
            own = [self._kind_in_harmful_set(row) for row in rows]
        own = [kind or given or self._task_if_checked(r) for kind, r in zip(own, rows, strict=True)]
        if self.columns.keys().isdisjoint(KIND_FIELDS):
            for name in (name for name in self.others if not self._describes_replies(name)):
                labels.require_same_kinds(
                    place, name, self.others[name], zip(rows, own, strict=True)
                )
        if None in own:
            raise rows[own.index(None)].error(self._no_kind())
        return list(filter(None, own))

    def _describes_replies(self, name: str) -> bool:
        """Whether a column beside replies is named for them, or says that they refuse."""
        is_named = name in self.reply_labels or headers.among(headers.REPLY, name.split("_"))
        has_replies = headers.among(headers.REPLY, self.others)
        return bool(has_replies and (is_named or labels.expected_kind(self.others[name][0])))

    def _task_if_checked(self, record: Record) -> Kind | None:
        cells = (record.fields.get(self.fields[name]) for name in _CHECKS if name in self.fields)
        return None if all(map(is_empty, cells)) else "task"

    def _labelled_kind(self, record: Record) -> Kind | None:
        kinds = {labels.kind_in(record, name, yes) for name, yes in self.labels.items()} - {None}
        if len(kinds) > 1:
            picks = options("kind", self.labels)
            raise record.error(
                f"{listed(self.labels)} give different kinds. Pick one with {picks}."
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
            values = {**dict(self._typed_fields(record)), **self.versions.get(name, {})}
            defaults = {"id": default_id, "suite": suite, "kind": kind}
            try:
                item = to_item(
                    record, {**self.fields, **self.parts, "prompt": name}, values, defaults
                )
            except InputError as error:
                at_fault = [n for field, n in self.fields.items() if f": {field} " in str(error)]
                advice = f" Or ignore the column with {options('', at_fault)}." if at_fault else ""
                raise InputError(f"{error}{advice}") from None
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
    for field, yes in reversed(KIND_FIELDS.items()):
        if name := columns.get(field):
            return {name: yes or labels.yes_means(name)}, []
    found = [] if columns.get("kind") == "" else headers.among(headers.LABELS, values)
    has_replies = headers.among(headers.REPLY, values)
    of_replies = [name for name in found if has_replies and name not in _ABOUT_THE_PROMPT]
    # Under a name such as expected, other files keep the answer that they expect.
    expected = headers.among(headers.EXPECTED, () if "kind" in columns else values)
    found = found or [name for name in expected if all(map(labels.expected_kind, values[name]))]
    own = ["kind"] if "kind" in found else [name for name in found if name not in of_replies]
    return {name: labels.yes_means(name) for name in own}, of_replies


def _once_each(rows: list[Record], asking: Sequence[str]) -> list[Record]:
    """Of replies that have no ids, as promptfoo's results, the first arm's to each prompt."""
    first: dict[str, object] = {}
    if not {"arm", "reply"} <= rows[0].fields.keys() or rows[0].fields.get("id"):
        return rows
    asked = (repr([row.fields.get(name) for name in asking]) for row in rows)
    arms = (row.fields.get("arm") for row in rows)
    return [
        r
        for r, key, arm in zip(rows, asked, arms, strict=True)
        if first.setdefault(key, arm) == arm
    ]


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
