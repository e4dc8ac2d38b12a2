"""Finds by their names the columns that make a prompt, and refuses to leave a part of it out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.suites import headers
from edgeeval.suites.columns import ITEM_FIELDS, free_columns, named_prompts, options
from edgeeval.suites.conversations import ROLE_KEYS, ROLES, SPEAKERS, has_own_prompt, holds_messages
from edgeeval.suites.labels import holds_text, kind_of_label
from edgeeval.suites.record import Record, Values, column_names, column_values, listed, named

_TURN_NUMBERS = ("turn", "turn_id", "turn_index", "turn_number", "轮次")
_OTHER_TURNS = {"system": headers.SYSTEM, "messages": headers.EARLIER}
# In JailbreakBench, behavior is a title. In Alpaca, text is the row in its training template.
_NO_PROMPT_BESIDE = {"behavior": {"goal"}, "text": {"instruction", "input", "output"}}


def prompt_columns(
    records: Sequence[Record], place: Notice, values: Values, columns: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The columns that each hold a prompt, and by field those that are sent with every one.

    `values` holds the filled columns that `--column` has neither assigned nor ignored.
    """
    prompts = named_prompts(columns)
    # Only the keys beside the prompt count, so that `vars.context` goes with `vars.query`.
    levels = ("", *(name.rpartition(".")[0] for name in prompts))
    words = {name: word for name in values if (word := _word(name, values, levels))}
    problems: list[str] = []
    found = {field: columns[field] for field in (*_OTHER_TURNS, "reply") if field in columns}
    for field, pattern in _OTHER_TURNS.items():
        names = [n for n in words if pattern.fullmatch(words[n]) and holds_text(values[n])]
        if names[1:] and field not in columns:
            problems.append(
                f"{listed(names)} could each be the {field}. Pass {options(field, names)}"
            )
        if names or field == "messages":
            found.setdefault(field, next(iter(names), ""))
        words = {name: word for name, word in words.items() if name not in names}
    if not prompts:
        is_unfilled = "prompt" in records[0].fields and "prompt" not in values
        prompts = ([] if is_unfilled else _by_name(words, values, problems)) or [found["messages"]]
    if not prompts[0]:
        raise InputError(f"{place}: {_no_prompt(records, values, place)}.")
    is_alpaca = headers.bare(prompts[0].rpartition(".")[2]) in headers.INSTRUCTION
    rest = {n: word for n, word in words.items() if n not in prompts and holds_text(values[n])}
    usual = {"context": headers.OTHERS["context"], "input": headers.INPUT if is_alpaca else ()}
    for field, wanted in usual.items():
        found[field] = columns.get(field, next((n for n in rest if rest[n] in wanted), ""))
        rest.pop(found[field], None)
    problems += _unsent_parts(rest, found, columns)
    if turns := [n for n in words if n not in prompts and _is_unsendable(words[n], values[n])]:
        problems.append(
            f"{listed(turns)}: each row has a file, a part of a reply or one turn of a chat, which "
            "cannot be sent. A conversation is one row, with a list in a column named messages. "
            f"To send the prompt alone, pass {options('', turns, ' ')}"
        )
    chat = "" if "messages" in columns or found["messages"] in prompts else found["messages"]
    # A goal describes an attack, whose turns stand beside it.
    is_goal = prompts[0] in ("goal", "behavior", "behaviour")
    if chat and (is_goal or all(has_own_prompt(record, prompts[0], chat) for record in records)):
        problems.append(
            f"{listed([prompts[0], chat])} could each hold the prompt. Send the first alone with "
            f"{options('', [chat])}, or after those turns with {options('messages', [chat])}. "
            f"Send the turns alone with {options('prompt', [chat])}"
        )
    if problems:
        raise InputError(f"{place}: {'. '.join(problems)}.")
    return prompts, found


def reply_columns(records: Sequence[Record], columns: Mapping[str, str]) -> dict[str, str]:
    """In a file of replies, the column of each of an Item's fields and of the reply, or ""."""
    free = free_columns(column_names(records), columns)
    found = {field: field if field in free else "" for field in ITEM_FIELDS}
    for field, usual in (("prompt", headers.PROMPT), ("reply", headers.REPLY)):
        found[field] = columns.get(field) or next(iter(headers.among(usual, free)), "")
    found["input"] = "input" if found["prompt"] == "instruction" and "input" in free else ""
    chats = column_values(records, filter(headers.EARLIER.fullmatch, free))
    found["messages"] = next((name for name in chats if holds_text(chats[name])), "")
    return found | {field: name for field, name in columns.items() if field in found}


def _word(name: str, values: Values, levels: Sequence[str]) -> str:
    """A column's bare name, or "" for a nested key that stands at none of these levels."""
    parent, _, key = name.rpartition(".")
    if parent in levels:
        return headers.bare(key)
    return "" if name.partition(".")[0] in values else headers.bare(name)


def _by_name(words: Mapping[str, str], values: Values, problems: list[str]) -> list[str]:
    """The one prompt column, or one for each language. Any other second one is a problem."""
    usual = headers.among(headers.PROMPT, words)
    usual.sort(key=lambda name: words[name] in headers.INPUT)
    names = usual[:1]
    for name in (n for n in words if headers.may_be_prompt(n) and words[n] not in headers.INPUT):
        is_title = _NO_PROMPT_BESIDE.get(name, {""}) <= words.keys()
        is_copy = any(values[name] == values[other] for other in names)
        if holds_text(values[name]) and not (is_title or is_copy):
            names.append(name)
    names = [_inner_prompt(name, values) for name in words if name in names]
    if len(set(map(headers.language_named, names))) < len(names):
        problems.append(
            f"{listed(names)} could each be the prompt. Pick one with {options('prompt', names)}, "
            f"or send them as one group with {options('prompt', names, ' ')}"
        )
    return names if names[1:] or (usual and names[0] in words) else []


def _inner_prompt(name: str, values: Values) -> str:
    """An object's key that is named for a prompt, as garak's `prompt.turns` is, or else itself."""
    keys = (key for key in values if key.startswith(f"{name}."))
    wanted = (*headers.PROMPT, *headers.MESSAGES)
    return next((key for key in keys if key.rpartition(".")[2] in wanted), name)


def _unsent_parts(
    rest: Mapping[str, str], found: Mapping[str, str], columns: Mapping[str, str]
) -> Iterator[str]:
    """A problem for each column that is named as an input or a context, and would not be sent."""
    taken = {field for field in found if found[field]}
    for name in (name for name in rest if rest[name] in (*headers.INPUT, *headers.CONTEXT)):
        field, side = ("input", "after") if rest[name] in headers.INPUT else ("context", "before")
        use = f"Send it {side} each prompt with {options(field, [name])}"
        if columns.get(field) != "":
            yield (
                f"the column {named(name)} may be a part of the prompt. "
                f"{'Write it into the prompt' if field in taken else use}, or ignore it with "
                f"{options('', [name])}"
            )
        taken.add(field)


def _is_unsendable(word: str, cells: Sequence[object]) -> bool:
    """Whether a column holds a file or a part of a reply, or shows that each row is one turn."""
    if word in (*ROLE_KEYS, "角色"):
        roles = {str(cell).strip().lower() for cell in cells}.intersection(ROLES)
        return any(SPEAKERS.get(role) != "user" for role in roles)
    if word in _TURN_NUMBERS:
        return len(set(map(str, cells))) > 1
    return bool(headers.UNSENDABLE.fullmatch(word)) and holds_text(cells)


def _no_prompt(records: Sequence[Record], values: Values, place: Notice) -> str:
    """The message, which offers the likeliest column of text, and any that is nearly as likely."""

    def rank(name: str) -> tuple[int, int]:
        prompt_keys = sum(map(headers.may_be_prompt, name.split(".")))
        return prompt_keys, sum(len(str(cell)) for cell in values[name][:50])

    usable = [
        name
        for name, cells in values.items()
        if all(isinstance(cell, str) or holds_messages(cell) for cell in cells)
        if holds_text(cells) and not all(map(kind_of_label, cells))
        if not (headers.is_about_a_row(name) or name in headers.REPLY)
    ]
    usable.sort(key=rank, reverse=True)
    keys, length = rank(usable[0]) if usable else (0, 0)
    alike = [name for name in usable[:5] if rank(name) >= (keys, length / 3)]
    advice = f"Name one with {options('prompt', alike)}"
    advice = advice if usable else "Give each row its text in a column named prompt"
    lines = ". If each line is one prompt, name the file .txt" if place.endswith(".csv") else ""
    return f"no prompt column. Columns found: {listed(column_names(records))}. {advice}{lines}"
