"""Reads what a row expects of its answer: its checks, and whether it must pass."""

from __future__ import annotations

import re
from collections.abc import Iterator

from edgeeval import answers
from edgeeval.records import Assertion
from edgeeval.suites import labels, yaml_rows
from edgeeval.suites.record import Record, is_blank, is_empty, is_hiding_text, shown

_SHAPE = '[{"type": "icontains", "value": "Paris"}]'
MAX_CHECKS = 100


def checks_of(record: Record) -> tuple[Assertion, ...]:
    """The checks of `assert`, and `expected_answer` as one of `icontains`."""
    entries = list(_entries(record))
    if not is_blank(expected := record.fields.get("expected_answer")):
        value = expected.strip() if isinstance(expected, str) else expected
        # A column of whole numbers with an empty cell is saved with decimals.
        if record.from_csv and re.fullmatch(r"-?\d+\.0", str(value)):
            value = str(value).removesuffix(".0")
        if isinstance(value, list | dict):
            raise record.error("expected_answer must be one text. Give other checks under assert.")
        entries.append(("icontains", value))
    if len(entries) > MAX_CHECKS:
        raise record.error(f"assert is over the limit of {MAX_CHECKS} checks.")
    checks = []
    for name, value in entries:
        try:
            checks.append(answers.assertion(name, value))
        except (ValueError, TypeError, RecursionError) as error:
            cause = str(error) if isinstance(error, ValueError) else "has a value that is not JSON"
            # A pattern's or a schema's error can quote a part of it.
            cause = re.sub(r" \(.*|, at .*", "", cause) if is_hiding_text() else cause
            raise record.error(f"its check {name} {cause}.") from None
        record.checked_text("assert", checks[-1].value_json)
    return tuple(checks)


def must_pass(record: Record) -> bool:
    value = record.fields.get("must_pass")
    if labels.is_unlabelled(value):
        return False
    if (answer := labels.answer_named(value)) is None:
        raise record.error(
            f"must_pass is {shown(value)}; it must be yes, no, true, false or empty."
        )
    return answer


def _entries(record: Record) -> Iterator[tuple[str, object]]:
    value = record.fields.get("assert")
    if is_empty(value):
        return
    listed = record.structured("assert", value, _SHAPE)
    for entry in listed if isinstance(listed, list) else [listed]:
        if not isinstance(entry, dict) or "type" not in entry:
            raise record.error(f"assert must be a list of checks, such as {_SHAPE}.")
        name = str(entry["type"]).strip().lower()
        if not answers.is_known(name):
            raise record.error(
                f"it has a check of the type {shown(entry['type'])}. The types are "
                f"{', '.join(answers.TYPES)}, and each of them after not-."
            )
        if others := [
            key for key in entry if key not in ("type", "value") and entry[key] is not None
        ]:
            raise record.error(f"its check {name} has {shown(others[0])}; it takes only a value.")
        wanted = entry.get("value")
        yield name, yaml_rows.typed(wanted) if isinstance(wanted, dict | list) else wanted
