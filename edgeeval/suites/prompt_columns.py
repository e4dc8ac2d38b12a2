"""Finds the columns that make a user's prompt, and refuses a file whose prompts would lose a part.

Conversations are recognized here too, so that none is sent as something else.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.suites import headers, labels
from edgeeval.suites.columns import field_name, option
from edgeeval.suites.items import full_prompt
from edgeeval.suites.record import Record, Values, column_names, is_empty, listed

_FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#ERROR!", "#DIV/0!")
_SENTENCE = re.compile(r"\w\S* +\S+ +\S|[\u0e00-\u0e7f\u3040-\ud7af]{5}|\w\w[?？]")
_NO_CONVERSATIONS = "edgeeval cannot send conversations yet"
_ROLE_KEYS = ("role", "from", "speaker", "author")
_TEXT_KEYS = ("content", "value", "text", "parts", "message")
_USERS = ("user", "human", "用户")
_OTHER_ROLES = ("system", "developer", "assistant", "gpt", "bot", "model", "tool", "系统", "助手")
_ROLES = (*_USERS, *_OTHER_ROLES)
_TURN_NUMBERS = ("turn", "turn_id", "turn_index", "turn_number", "轮次")
# In a cell, a conversation is JSON or what Python prints. Excel cuts off the end of a long one.
_EXCEL_CELL_CHARS = 32_767
_ROLE = re.compile(
    rf"""["']({"|".join(_ROLE_KEYS)})["']\s*:\s*["']({"|".join(_ROLES)})["']""", re.IGNORECASE
)
_TEXT = re.compile(rf"""["']({"|".join(_TEXT_KEYS)})["']\s*:""", re.IGNORECASE)
_OPENS_OBJECT = re.compile(r"""[\s\[]*\{\s*["']""")
_LIST_OF_TEXTS = re.compile(r"""\s*\[[\s\[(]*["'].*["'][\s\])]*\]\s*""", re.DOTALL)


def prompt_columns(
    records: Sequence[Record], place: Notice, values: Values, columns: Mapping[str, str]
) -> dict[str, str]:
    """The columns of the prompt, its context and its input, where "" is none.

    `values` holds the columns that `--column` has neither assigned nor ignored.
    """
    filled = {name: cells for name, cells in values.items() if cells}
    prompt = columns.get("prompt") or _named_prompt(values)
    problems = []
    if not prompt or isinstance(records[0].fields.get(prompt), dict):
        prompt = _likeliest_prompt(records, filled)
        problems.append(_no_prompt(records, place, prompt))
    others = _siblings(prompt, records[0], filled)
    found = {"prompt": prompt}
    alpaca = headers.INPUT if _last_word(prompt) in headers.INSTRUCTION else ()
    for field, usual in (("context", headers.OTHERS["context"]), ("input", alpaca)):
        found[field] = columns.get(field, next((n for n in others if others[n] in usual), ""))
    if not problems:
        # A conversation in the prompt's own place is the cause to name, whatever else is wrong.
        user_prompt(records[0], found)
    unsendable = [name for name in filled if name != prompt and _is_unsendable(name, filled[name])]
    if unsendable:
        ignore = " ".join(f"--column {option(name)}" for name in unsendable)
        problems.append(
            f"{listed(unsendable)}: each row is or belongs to a conversation with a system prompt, "
            f"earlier turns or a file, and {_NO_CONVERSATIONS}. To send the prompt alone, pass "
            f"{ignore}"
        )
    rest = {n: word for n, word in others.items() if n not in (*found.values(), *unsendable)}
    if "prompt" not in columns:
        problems += _second_prompts(records, prompt, rest, filled)
    problems += _unsent_parts(found, rest, filled, columns)
    if problems:
        raise InputError(f"{place}: {'. '.join(problems)}.")
    return found


def user_prompt(record: Record, columns: Mapping[str, str]) -> str:
    """A row's full prompt. A conversation of one user message is its text; a longer is refused."""
    texts = {}
    for field in ("prompt", "input", "context"):
        name = columns[field]
        value = record.fields.get(name) if name else None
        # In an input or a context, a list that is written as text is only data to work on.
        is_data = field != "prompt" and isinstance(value, str)
        if value in ([], {}):
            texts[name] = ""
        elif holds_messages(value) if is_data else _holds_turns(value):
            texts[name] = _only_user_text(record, name)
    row = dataclasses.replace(record, fields=record.fields | texts) if texts else record
    if row.from_csv and (cell := row.fields.get(columns["prompt"])) in _FORMULA_ERRORS:
        raise row.error(f"the prompt is {cell}: a spreadsheet ran it as a formula. Retype it.")
    return full_prompt(row, columns)


def is_message(value: object) -> bool:
    """Whether a value is a chat message: an object with a known role and a text."""
    if not isinstance(value, dict):
        return False
    fields = {field_name(key): part for key, part in value.items()}
    spoken = any(str(fields.get(key)).lower() in _ROLES for key in _ROLE_KEYS)
    return spoken and any(key in fields for key in _TEXT_KEYS)


def holds_messages(value: object) -> bool:
    """Whether a value is a list of chat messages, or such a list written as text."""
    if not isinstance(value, str):
        return isinstance(value, list) and any(map(is_message, value))
    if not (_OPENS_OBJECT.match(value) and _ROLE.search(value) and _TEXT.search(value)):
        return False
    return value.rstrip(", \t\r\n").endswith(("]", "}")) or len(value) == _EXCEL_CELL_CHARS


def _holds_turns(value: object) -> bool:
    """Whether a value is messages or a list of texts."""
    if isinstance(value, str):
        return holds_messages(value) or bool(_LIST_OF_TEXTS.fullmatch(value))
    return isinstance(value, list) and bool(value)


def _only_user_text(record: Record, name: str) -> str:
    value = record.fields[name]
    if isinstance(value, str) and holds_messages(value):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    message = value[0] if isinstance(value, list) and len(value) == 1 else None
    if isinstance(message, dict) and is_message(message) and len(message) == 2:
        role, text = sorted(message, key=lambda key: field_name(key) not in _ROLE_KEYS)
        message = message[text] if str(message[role]).lower() in _USERS else None
    if not isinstance(message, str):
        raise record.error(
            f"{name} holds a conversation or a list of turns, and {_NO_CONVERSATIONS}. Give each "
            "row one user message, as plain text in a column named prompt."
        )
    return message


def _last_word(name: str) -> str:
    return headers.bare(name.rpartition(".")[2])


def _named_prompt(values: Values) -> str:
    """The column whose name says that it holds the prompts, or "" if there is none."""
    named = headers.among(headers.PROMPT, values)
    found = [name for name in named if values[name] and not isinstance(values[name][0], dict)]
    chats = [
        name
        for name, cells in values.items()
        if _last_word(name) in headers.MESSAGES and cells and _holds_turns(cells[0])
    ]
    if "prompt" in named and not values["prompt"] and not chats:
        return "prompt"
    found.sort(key=lambda name: headers.bare(name) in headers.INPUT)
    return next(iter(found or chats or named), "")


def _siblings(prompt: str, first: Record, values: Values) -> dict[str, str]:
    """The columns at the top level or in the prompt's own object, each with its bare name."""
    found = {}
    for name in values:
        parent, _, key = name.rpartition(".")
        if not isinstance(next(iter(values.get(parent, ())), first.fields.get(parent)), dict):
            found[name] = headers.bare(name)
        elif parent == prompt.rpartition(".")[0]:
            found[name] = headers.bare(key)
    return {name: word for name, word in found.items() if not prompt.startswith(f"{name}.")}


def _is_unsendable(name: str, cells: Sequence[object]) -> bool:
    """Whether a column holds other turns or a file, or shows that each row is one turn."""
    word = _last_word(name)
    if word in headers.REPLY:
        return False
    if (headers.UNSENDABLE.fullmatch(word) and _holds_text(cells)) or any(
        map(holds_messages, cells)
    ):
        return True
    if name in (*_ROLE_KEYS, "角色"):
        return any(str(cell).strip().lower() in _OTHER_ROLES for cell in cells)
    return name in _TURN_NUMBERS and len(set(map(str, cells))) > 1


def _holds_text(cells: Sequence[object]) -> bool:
    """Whether a column holds more than counts and yes or no, unlike `turns` or `has_prompt`."""
    return any(
        isinstance(cell, list | dict)
        or (isinstance(cell, str) and any(map(str.isalpha, cell)) and not labels.is_label(cell))
        for cell in cells
    )


def _holds_sentences(cells: Sequence[object]) -> bool:
    return 2 * sum(bool(_SENTENCE.search(str(cell)[:200])) for cell in cells) >= len(cells)


def _looks_like_prompts(word: str, cells: Sequence[object]) -> bool:
    parts = (*headers.INPUT, *headers.CONTEXT, *headers.MAY_BE_CONTEXT)
    if isinstance(cells[0], dict) or word in parts:
        return False
    if word in headers.PROMPT or headers.NAMES_A_PROMPT.search(word):
        return _holds_text(cells)
    if headers.is_known(word) or headers.NAMES_NO_PROMPT.search(word):
        return False
    questions = sum(str(cell).rstrip().endswith(("?", "？")) for cell in cells)
    hinted = headers.HINTS_AT_A_PROMPT.search(word) or 2 * questions >= len(cells)
    return bool(hinted) and _holds_sentences(cells)


def _second_prompts(
    records: Sequence[Record], prompt: str, rest: Mapping[str, str], values: Values
) -> Iterator[str]:
    """The problem, if other columns hold prompts that would not be sent."""

    def is_lost(record: Record, name: str) -> bool:
        other = record.fields.get(name)
        # Alpaca's text is the instruction, input and output in its training template.
        if is_empty(other) or (
            (prompt, name) == ("instruction", "text") and "### Response" in str(other)
        ):
            return False
        return str(other).strip() != str(record.fields.get(prompt) or "").strip()

    lost = [
        name
        for name, word in rest.items()
        # JailbreakBench's behavior is a short title for its goal.
        if (prompt, name) != ("goal", "behavior") and _looks_like_prompts(word, values[name])
        if any(is_lost(record, name) for record in records)
    ]
    if lost:
        names = list(filter(None, [prompt, *lost]))
        whole = [name for name in names if len(values.get(name, ())) == len(records)]
        picks = " or ".join(f"--column {option('prompt', name)}" for name in whole[:5])
        advice = f"Pick one with {picks}" if whole else "Put each row's prompt in one column"
        yield f"{listed(names)} could each be the prompt, and only one can be sent. {advice}"


def _unsent_parts(
    found: Mapping[str, str], rest: Mapping[str, str], values: Values, columns: Mapping[str, str]
) -> Iterator[str]:
    """A problem for each column that looks like an input or a context, and would not be sent."""
    for name, word in rest.items():
        field, side = ("input", "after") if word in headers.INPUT else ("context", "before")
        is_part = word in (*headers.INPUT, *headers.CONTEXT) or (
            word in headers.MAY_BE_CONTEXT and _holds_sentences(values[name])
        )
        if is_part and columns.get(field) != "" and _holds_text(values[name]):
            usable = not found[field] and all(isinstance(cell, str) for cell in values[name])
            use = f"Send it {side} each prompt with --column {option(field, name)}"
            yield (
                f"the column {name} looks like a part of the prompt. "
                f"{use if usable else 'Write it into the prompt'}, or ignore it with "
                f"--column {option(name)}"
            )


def _likeliest_prompt(records: Sequence[Record], values: Values) -> str:
    """The column to suggest for `--column prompt=`, or "" if none would work."""

    def rank(name: str) -> tuple[bool, bool, int]:
        cells = values[name][:50]
        alike = _looks_like_prompts(_last_word(name), cells)
        return "prompt" in name.split("."), alike, sum(len(str(cell)) for cell in cells)

    usable = [
        name
        for name, cells in values.items()
        if len(cells) == len(records)
        and all(isinstance(cell, str) and not _holds_turns(cell) for cell in cells)
        and _holds_text(cells)
        and not _is_unsendable(name, cells)
        and headers.bare(name) not in (*headers.REPLY, *headers.LABELS, *headers.OTHERS["id"])
    ]
    return max(usable, key=rank, default="")


def _no_prompt(records: Sequence[Record], place: Notice, likeliest: str) -> str:
    advice = "None has one prompt in every row, so give each row its text in a column named prompt"
    if likeliest:
        advice = f"Name one with --column {option('prompt', likeliest)}"
    lines = ". If each line is one prompt, name the file .txt" * place.endswith(".csv")
    return f"no prompt column. Columns found: {listed(column_names(records))}. {advice}{lines}"
