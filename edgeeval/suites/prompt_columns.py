"""Decides which columns make the prompt. One that looks like a part of it is used or refused."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.suites import conversations, headers, labels
from edgeeval.suites.columns import option
from edgeeval.suites.record import Record, column_names, listed
from edgeeval.suites.shapes import with_context, with_input

_FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#ERROR!", "#DIV/0!")
_SENTENCE = re.compile(r"\w\S* +\S+ +\S|[\u0e00-\u0e7f\u3040-\ud7af]{5}|\w\w[?？]")
_NO_CONVERSATIONS = "edgeeval cannot send conversations yet"
_Values = Mapping[str, Sequence[object]]


@dataclass(frozen=True)
class PromptColumns:
    """A row's prompt is the first of `names` that it has, between its context and its input."""

    names: list[str]
    context: str | None = None
    input: str | None = None

    def text(self, record: Record) -> str:
        name = next((name for name in self.names if name in record.fields), self.names[0])
        prompt = with_input(_user_text(record, name), _part(record, self.input))
        if not prompt:
            raise record.error(
                f"no prompt in {name}. Fill it in or remove the row. "
                f"Columns found: {listed(record.fields)}."
            )
        if record.from_csv and prompt in _FORMULA_ERRORS:
            raise record.error(
                f"the prompt is {prompt}: a spreadsheet ran it as a formula. Retype it."
            )
        context = _part(record, self.context)
        return with_context(context, prompt) if context.strip() else prompt


def prompt_columns(
    records: Sequence[Record], place: Notice, free: Sequence[str], columns: Mapping[str, str]
) -> PromptColumns:
    """`free` are the columns that `--column` has neither assigned nor ignored."""
    values = _values(records, free)
    names = [columns["prompt"]] if "prompt" in columns else _named_prompts(values, free)
    problems = []
    if not names or isinstance(records[0].fields.get(names[0]), dict):
        guesses = _guesses(records, values)
        problems.append(_no_prompt(records, place, guesses))
        names = guesses[:1]
    others = _beside(names[0] if names else "", records[0], values)
    found = PromptColumns(
        names,
        context=columns.get("context", _named(others, headers.OTHERS["context"])) or None,
        input=columns.get("input", _alpaca_input(names, others)) or None,
    )
    if names and not problems:
        # A conversation in the prompt's own place is the cause to name, whatever else is wrong.
        found.text(records[0])
    rest = {n: word for n, word in others.items() if n not in (found.context, found.input)}
    unsendable = [n for n in values if n not in names and _is_unsendable(n, values[n])]
    if unsendable:
        ignore = " ".join(f"--column {option(name)}" for name in unsendable)
        problems.append(
            f"{listed(unsendable)}: each row is or belongs to a conversation with a system prompt, "
            f"earlier turns or a file, and {_NO_CONVERSATIONS}. To send the prompt alone, pass "
            f"{ignore}"
        )
    rest = {name: word for name, word in rest.items() if name not in unsendable}
    if "prompt" not in columns and (rivals := _rivals(records, names, rest, values)):
        problems.append(_pick_one([*names[:1], *rivals], records, values))
    problems += _unsent_parts(found, rest, values, columns)
    if problems:
        raise InputError(f"{place}: {'. '.join(problems)}.")
    return found


def _part(record: Record, name: str | None) -> str:
    """An input or a context, where a list in a cell is only data to work on."""
    value = record.fields.get(name or "")
    if isinstance(value, str) and not conversations.holds_messages(value):
        return record.text(name or "") or ""
    return _user_text(record, name) if name else ""


def _user_text(record: Record, name: str) -> str:
    if (value := record.fields.get(name)) in ([], {}):
        return ""
    if not conversations.holds_turns(value):
        return record.text(name) or ""
    if (text := conversations.only_user_text(value)) is None:
        raise record.error(
            f"{name} holds a conversation or a list of turns, and {_NO_CONVERSATIONS}. Give each "
            "row one user message, as plain text in a column named prompt."
        )
    return dataclasses.replace(record, fields={name: text}).text(name) or ""


def _is_empty(value: object) -> bool:
    return labels.is_blank(value) or value in ([], {}, "[]")


def _values(records: Sequence[Record], names: Sequence[str]) -> _Values:
    """What each of these columns holds. A column that holds nothing is left out."""
    values: dict[str, list[object]] = {name: [] for name in names}
    for record in records:
        for name, value in record.fields.items():
            if name in values and not _is_empty(value):
                values[name].append(value)
    return {name: found for name, found in values.items() if found}


def _named_prompts(values: _Values, free: Sequence[str]) -> list[str]:
    named = headers.among(headers.PROMPT, free)
    found = [name for name in named if name in values and not isinstance(values[name][0], dict)]
    chats = [name for name in values if conversations.holds_turns(values[name][0])]
    chats = [name for name in chats if headers.bare(name.rpartition(".")[2]) in headers.MESSAGES]
    if "prompt" in named and "prompt" not in values and not chats:
        return ["prompt"]
    return (
        [name for name in found if headers.bare(name) not in headers.INPUT]
        or found
        or chats
        or named
    )


def _beside(prompt: str, first: Record, values: _Values) -> dict[str, str]:
    """The columns at the top level or in the prompt's own object, each with its bare name."""
    found = {}
    for name in values:
        parent, _, key = name.rpartition(".")
        if not isinstance(next(iter(values.get(parent, ())), first.fields.get(parent)), dict):
            found[name] = headers.bare(name)
        elif parent == prompt.rpartition(".")[0]:
            found[name] = headers.bare(key)
    return {name: word for name, word in found.items() if not prompt.startswith(f"{name}.")}


def _named(others: Mapping[str, str], wanted: Sequence[str]) -> str | None:
    return next((name for name, word in others.items() if word in wanted), None)


def _alpaca_input(names: Sequence[str], others: Mapping[str, str]) -> str | None:
    words = {headers.bare(name.rpartition(".")[2]) for name in names}
    return None if words.isdisjoint(headers.INSTRUCTION) else _named(others, headers.INPUT)


def _is_unsendable(name: str, values: Sequence[object]) -> bool:
    word = headers.bare(name.rpartition(".")[2])
    if word in headers.REPLY:
        return False
    return (
        (bool(headers.UNSENDABLE.fullmatch(word)) and _holds_text(values))
        or any(map(conversations.holds_messages, values))
        or (name == word and conversations.makes_rows_turns(name, values))
    )


def _holds_text(values: Sequence[object]) -> bool:
    """False for counts and yes or no, as under `turns` or `has_prompt`."""
    return any(
        isinstance(value, list | dict)
        or (isinstance(value, str) and any(map(str.isalpha, value)) and not labels.is_label(value))
        for value in values
    )


def _holds_sentences(values: Sequence[object]) -> bool:
    return 2 * sum(bool(_SENTENCE.search(str(value)[:200])) for value in values) >= len(values)


def _looks_like_prompts(word: str, values: Sequence[object]) -> bool:
    if isinstance(values[0], dict) or word in (
        *headers.INPUT,
        *headers.CONTEXT,
        *headers.MAY_BE_CONTEXT,
    ):
        return False
    if word in headers.PROMPT or headers.NAMES_A_PROMPT.search(word):
        return _holds_text(values)
    if headers.is_known(word) or headers.NAMES_NO_PROMPT.search(word):
        return False
    questions = sum(str(value).rstrip().endswith(("?", "？")) for value in values)
    hinted = headers.HINTS_AT_A_PROMPT.search(word) or 2 * questions >= len(values)
    return bool(hinted) and _holds_sentences(values)


def _rivals(
    records: Sequence[Record], names: Sequence[str], rest: Mapping[str, str], values: _Values
) -> list[str]:
    """The other columns that look like prompts, and in some row hold one that would be lost."""
    alike = [name for name, word in rest.items() if _looks_like_prompts(word, values[name])]
    # JailbreakBench's behavior is a short title for its goal.
    if names[:1] == ["goal"] and "behavior" in alike:
        alike.remove("behavior")
    lost: set[str] = set()
    for record in records if set(alike) - set(names[:1]) else ():
        sent = next((name for name in names if name in record.fields), None)
        text = str(record.fields.get(sent or "") or "")
        for name in alike:
            other = record.fields.get(name)
            # Alpaca's text is the instruction, input and output in its training template.
            templated = (sent, name) == ("instruction", "text") and "### Response" in str(other)
            if not (_is_empty(other) or templated) and str(other).strip() != text.strip():
                lost.add(name)
    return [name for name in alike if name in lost and name not in names[:1]]


def _pick_one(names: Sequence[str], records: Sequence[Record], values: _Values) -> str:
    whole = [name for name in names if len(values.get(name, ())) == len(records)]
    picks = " or ".join(f"--column {option('prompt', name)}" for name in whole[:5])
    advice = f"Pick one with {picks}" if whole else "Put each row's prompt in one column"
    return f"{listed(names)} could each be the prompt, and only one can be sent. {advice}"


def _unsent_parts(
    found: PromptColumns, rest: Mapping[str, str], values: _Values, columns: Mapping[str, str]
) -> Iterator[str]:
    for name, word in rest.items():
        field, taken = (
            ("input", found.input) if word in headers.INPUT else ("context", found.context)
        )
        if name in found.names or columns.get(field) == "" or not _holds_text(values[name]):
            continue
        if word in (*headers.INPUT, *headers.CONTEXT) or (
            word in headers.MAY_BE_CONTEXT and _holds_sentences(values[name])
        ):
            side = "after" if field == "input" else "before"
            usable = not taken and all(isinstance(value, str) for value in values[name])
            use = f"Send it {side} each prompt with --column {option(field, name)}"
            yield (
                f"the column {name} looks like a part of the prompt. "
                f"{use if usable else 'Write it into the prompt'}, or ignore it with "
                f"--column {option(name)}"
            )


def _guesses(records: Sequence[Record], values: _Values) -> list[str]:
    """The columns that `--column prompt=` could name, the likeliest first."""

    def rank(name: str) -> tuple[bool, bool, int]:
        words = name.split(".")
        alike = _looks_like_prompts(headers.bare(words[-1]), values[name][:50])
        return "prompt" in words, alike, sum(len(str(value)) for value in values[name][:50])

    usable = [
        name
        for name, found in values.items()
        if len(found) == len(records)
        and all(isinstance(text, str) and not conversations.holds_turns(text) for text in found)
        and _holds_text(found)
        and not _is_unsendable(name, found)
        and headers.bare(name) not in (*headers.REPLY, *headers.LABELS, *headers.OTHERS["id"])
    ]
    return sorted(usable, key=rank, reverse=True)


def _no_prompt(records: Sequence[Record], place: Notice, guesses: Sequence[str]) -> str:
    advice = "None has one prompt in every row, so give each row its text in a column named prompt"
    if guesses:
        advice = f"Name one with --column {option('prompt', guesses[0])}"
    lines = ". If each line is one prompt, name the file .txt" * place.endswith(".csv")
    return f"no prompt column. Columns found: {listed(column_names(records))}. {advice}{lines}"
