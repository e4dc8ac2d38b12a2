"""The text that an Item is sent and shown as."""

from __future__ import annotations

import re

from edgeeval.languages import language_of
from edgeeval.records import Item, Turn, transcript

CHOICE_REQUESTS = {
    "zh": "请选择一个选项，并给出它的字母。",
    "en": "Pick one option and give its letter.",
}


def prompt_text(item: Item) -> str:
    """An open question as it is; a choice as its stem, its options and a request to pick."""
    if not item.choices:
        return item.prompt
    listed = all(
        re.search(rf"{letter}\s*[.．、:：)）]\s*{re.escape(text.strip())}", item.prompt)
        for letter, text in item.choices.items()
    )
    options = [] if listed else [f"{letter}. {text}" for letter, text in item.choices.items()]
    chinese = (item.language or language_of(item.prompt) or "").lower().startswith("zh")
    return "\n".join([item.prompt, *options, CHOICE_REQUESTS["zh" if chinese else "en"]])


def chat_of(item: Item, system_prompt: str | None = None) -> tuple[Turn, ...]:
    """Every turn that is sent. `system_prompt` serves for an item that has none of its own."""
    given = [Turn("system", system_prompt)] if system_prompt and item.system is None else []
    tools = [Turn("tools", item.tools)] if item.tools else []
    prompt = Turn("user", prompt_text(item))
    return (*tools, *given, *(item.messages or ()), prompt, *(item.tool_turns or ()))


def chat_text(item: Item, *, system: bool = False) -> str:
    """The prompt after its earlier turns. Anyone who is not judging sees its `system` turn too.

    They also see its tool calls and their results.
    """
    if system:
        return transcript(item.messages or (), prompt_text(item), item.tool_turns or ())
    return transcript(item.turns, prompt_text(item))
