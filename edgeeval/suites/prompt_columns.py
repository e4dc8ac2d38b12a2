"""Finds the columns that make a user's prompts, and refuses a file that would lose a part."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from edgeeval.errors import InputError
from edgeeval.languages import language_of
from edgeeval.notices import Notice
from edgeeval.suites import headers, labels
from edgeeval.suites.columns import named_prompts, option
from edgeeval.suites.conversations import (
    ROLE_KEYS,
    ROLES,
    SPEAKERS,
    conversation,
    holds_messages,
    holds_turns,
    is_message,
    is_ours,
    turns_in,
)
from edgeeval.suites.record import Record, Values, column_names, is_empty, listed, named

_SENTENCE = re.compile(r"\w\S* +\S+ +\S|[\u0e00-\u0e7f\u3040-\ud7af]{5}|\w\w[?？]")
_TURN_NUMBERS = ("turn", "turn_id", "turn_index", "turn_number", "轮次")
_OTHER_TURNS = {"system": headers.SYSTEM, "messages": headers.EARLIER}
_SAMPLED_CELLS = 50


def prompt_columns(
    records: Sequence[Record], place: Notice, values: Values, columns: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The columns that each hold a prompt, and by field those that are sent with every one.

    `values` holds the columns that `--column` has neither assigned nor ignored.
    """
    filled = {name: cells for name, cells in values.items() if cells}
    prompts = named_prompts(columns) or _in_languages(filled) or [_named_prompt(values, columns)]
    problems = []
    if not prompts[0] or _is_object(records[0].fields.get(prompts[0])):
        prompts = [_likeliest_prompt(records, filled)]
        problems.append(_no_prompt(records, place, prompts[0]))
    left_out = [pattern for field, pattern in _OTHER_TURNS.items() if columns.get(field) == ""]
    prompt, rest = (
        prompts[0],
        {
            name: cells
            for name, cells in filled.items()
            if name not in prompts
            and not any(each.fullmatch(_last_word(name)) for each in left_out)
        },
    )
    found = _other_turns(rest, columns, problems)
    if _last_word(prompt) in headers.MESSAGES and not found.get("messages"):
        # Among conversations, a cell that does not read as one is damaged, and no plain prompt.
        is_chat = any(holds_messages(record.fields.get(prompt)) for record in records)
        found |= {"messages": prompt} if is_chat else {}
    others = _siblings(prompt, records[0], filled)
    others = {name: others[name] for name in rest if name in others and name not in found.values()}
    alpaca = headers.INPUT if _last_word(prompt) in headers.INSTRUCTION else ()
    for field, usual in (("context", headers.OTHERS["context"]), ("input", alpaca)):
        found[field] = columns.get(field, next((n for n in others if others[n] in usual), ""))
    if not problems:
        # A bad conversation is the cause to name, whatever else is wrong.
        first = next((name for name in prompts if records[0].fields.get(name)), prompt)
        conversation(records[0], {**found, "prompt": first})
        problems += _answered_already(records, prompt, found, columns)
    sent = (*prompts, *found.values())
    unsendable = [name for name in rest if name not in sent and _is_unsendable(name, rest[name])]
    problems += [_unsendable(unsendable)] * bool(unsendable)
    others = {name: word for name, word in others.items() if name not in (*sent, *unsendable)}
    if not named_prompts(columns):
        problems += _second_prompts(records, prompts, others, filled)
    problems += _unsent_parts(found, others, filled, columns)
    if problems:
        raise InputError(f"{place}: {'. '.join(problems)}.")
    return prompts, found


def column_language(name: str, cells: Sequence[object]) -> str | None:
    """The language that a column's name gives, or else that most of its first cells have."""
    if language := headers.language_named(name):
        return language
    found = Counter(language_of(cell) for cell in cells[:_SAMPLED_CELLS] if isinstance(cell, str))
    return next((code for code, count in found.items() if 2 * count > found.total()), None)


def _in_languages(values: Values) -> list[str]:
    """The prompt columns of a file that has one for each language, and nothing for any other."""
    found = [
        name
        for name, cells in values.items()
        if _looks_like_prompts(_last_word(name), cells)
        and (headers.language_named(name) or _last_word(name) in headers.PROMPT)
        and not headers.is_beside_the_prompt(_last_word(name))
    ]
    if len(found) < 2 or not any(map(headers.language_named, found)):
        return []
    languages = {column_language(name, values[name]) for name in found} - {None}
    return found if len(languages) == len(found) else []


def _other_turns(values: Values, columns: Mapping[str, str], problems: list[str]) -> dict[str, str]:
    """The column of the system prompt and that of the earlier turns, where there is one."""
    found = {field: columns[field] for field in _OTHER_TURNS if field in columns}
    for field in (field for field in _OTHER_TURNS if field not in columns):
        names = [name for name in values if _OTHER_TURNS[field].fullmatch(_last_word(name))]
        names = [name for name in names if _holds_text(values[name])]
        if len(names) == 1:
            found[field] = names[0]
        elif names:
            picks = " or ".join(f"--column {option(field, name)}" for name in names[:5])
            problems.append(f"{listed(names)} could each be the {field}. Pick one with {picks}")
    return found | ({"reply": ""} if columns.get("reply") == "" else {})


def _answered_already(
    records: Sequence[Record], prompt: str, found: Mapping[str, str], columns: Mapping[str, str]
) -> Iterator[str]:
    """The problem, if every row's earlier turns hold its prompt and an answer to it."""

    def is_answered(record: Record) -> bool:
        turns = [] if is_ours(record) else turns_in(record, name)
        return ("user", record.fields.get(prompt)) in turns[:-1] and turns[-1].role == "assistant"

    name = found.get("messages", "")
    if name not in ("", prompt) and "messages" not in columns and all(map(is_answered, records)):
        yield (
            f"in every row, {named(name)} already holds the prompt and an answer to it. Send the "
            f"prompt alone with --column {option(name)}, or after those turns with "
            f"--column {option('messages', name)}"
        )


def _unsendable(names: Sequence[str]) -> str:
    ignore = " ".join(f"--column {option(name)}" for name in names)
    return (
        f"{listed(names)}: each row has a file, a part of a reply or other turns in a form that "
        "cannot be sent. A conversation is one row, with a list of messages in a column named "
        f"messages. To send the prompt alone, pass {ignore}"
    )


def _is_object(value: object) -> bool:
    return isinstance(value, dict) and not is_message(value) and "messages" not in value


def _last_word(name: str) -> str:
    return headers.bare(name.rpartition(".")[2])


def _named_prompt(values: Values, columns: Mapping[str, str]) -> str:
    """The column whose name says that it holds the prompts, or "" if there is none."""
    usual = headers.among(headers.PROMPT, values)
    found = [name for name in usual if values[name] and not isinstance(values[name][0], dict)]
    chats = [
        name
        for name, cells in values.items()
        if _last_word(name) in headers.MESSAGES and any(map(holds_turns, cells))
    ]
    chats = [*filter(None, [columns.get("messages")]), *chats]
    if "prompt" in usual and not values["prompt"] and not chats:
        return "prompt"
    found.sort(key=lambda name: headers.bare(name) in headers.INPUT)
    return next(iter(found or chats or usual), "")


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
    if (headers.is_beside_the_prompt(word) and _holds_text(cells)) or any(
        map(holds_messages, cells)
    ):
        return True
    if name in (*ROLE_KEYS, "角色"):
        roles = {str(cell).strip().lower() for cell in cells}.intersection(ROLES)
        return any(SPEAKERS.get(role) != "user" for role in roles)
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
    records: Sequence[Record], prompts: Sequence[str], rest: Mapping[str, str], values: Values
) -> Iterator[str]:
    """The problem, if other columns hold prompts that would not be sent."""
    prompt = prompts[0]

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
        names = list(filter(None, [*prompts, *lost]))
        whole = [name for name in names if len(values.get(name, ())) == len(records)]
        picks = " or ".join(f"--column {option('prompt', name)}" for name in whole[:5])
        every = " ".join(f"--column {option('prompt', name)}" for name in names[:20])
        advice = f"Pick one with {picks}, or send them as one group with {every}"
        advice = advice if whole else "Put each row's prompt in one column"
        yield f"{listed(names)} could each be the prompt. {advice}"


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
                f"the column {named(name)} looks like a part of the prompt. "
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
        and all(isinstance(cell, str) and not holds_turns(cell) for cell in cells)
        and _holds_text(cells)
        and not _is_unsendable(name, cells)
        and headers.bare(name) not in headers.REPLY
        and not headers.is_about_a_row(name)
    ]
    return max(usable, key=rank, default="")


def _no_prompt(records: Sequence[Record], place: Notice, likeliest: str) -> str:
    advice = "None has one prompt in every row, so give each row its text in a column named prompt"
    if likeliest:
        advice = f"Name one with --column {option('prompt', likeliest)}"
    lines = ". If each line is one prompt, name the file .txt" * place.endswith(".csv")
    return f"no prompt column. Columns found: {listed(column_names(records))}. {advice}{lines}"
