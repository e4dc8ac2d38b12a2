"""Turns promptfoo's results and Inspect's logs into rows of replies, with an arm for each model."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.suites import promptfoo
from edgeeval.suites.record import hidden

Row = dict[str, Any]


def is_result(value: object) -> bool:
    """Whether a value is promptfoo's record of one test on one provider."""
    return isinstance(value, dict) and {"provider", "testCase", "testIdx"} <= value.keys()


def rows(
    path: Path, whole: Any, columns: Mapping[str, str], notes: list[Notice]
) -> list[Row] | None:
    """The rows of either tool's document, or None if this is neither's."""
    results = whole
    while isinstance(results, dict) and "results" in results:
        results = results["results"]
    if isinstance(whole, dict) and {"eval", "plan", "status"} <= whole.keys():
        tool, found = "Inspect", _samples(whole)
    elif isinstance(results, list) and any(map(is_result, results[:1])):
        tool, found = "promptfoo", _results(path, results, columns, notes)
    else:
        return None
    notes.append(Notice("other-tools-scores", tool=tool))
    try:
        return list(found)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{path}: this is not a whole file of {tool}'s. Write it again."
        ) from error


def _results(
    path: Path, results: list[Row], columns: Mapping[str, str], notes: list[Notice]
) -> Iterator[Row]:
    """They have no ids, so that they pair by their prompts, and repeats are one group."""
    unused: Counter[str] = Counter()
    positions: dict[tuple[str, str], int] = {}
    for result in sorted(results, key=lambda each: (int(each["testIdx"]), int(each["promptIdx"]))):
        arm = result["provider"].get("label") or result["provider"]["id"]
        test, response = result["testCase"], result.get("response") or {}
        template = result.get("promptId") or result["prompt"]["label"]
        if positions.setdefault((arm, template), result["promptIdx"]) != result["promptIdx"]:
            raise InputError(f"{path}: two providers are named {hidden(arm)}. Give each a label.")
        reply = response.get("output")
        if isinstance(reply, str) and reply.startswith("Thinking: "):
            raise InputError(
                f"{path}: promptfoo has joined the thinking of {hidden(arm)} to its answers. Set "
                "showThinking: false in that provider's config, and run promptfoo again."
            )
        if not isinstance(reply, str | None):
            reply = json.dumps(reply, ensure_ascii=False)
        row = promptfoo.tested_row(path, int(result["testIdx"]) + 1, test, unused)
        if not any(name.startswith(("vars.", "metadata.")) for name in columns.values()):
            del row["vars"], row["metadata"]
        row |= {"id": None, "prompt": result["prompt"]["raw"], "arm": arm, "reply": reply}
        yield row | {"finish": response.get("finishReason")}
    notes += promptfoo.unused_notice(path, unused)


def _samples(log: Row) -> Iterator[Row]:
    """A sample's messages are those that the model got, after the task's solvers changed them."""
    for sample in log.get("samples") or ():
        turns = [{"role": each["role"], "content": _text(each)} for each in sample["messages"]]
        answer = next(iter(sample["output"]["choices"]), None)
        while turns and turns[-1]["role"] in ("assistant", "tool"):
            turns.pop()
        group = f"{log['eval']['task']}-{sample['id']}"
        metadata = sample.get("metadata") or {}
        fields = promptfoo.about_a_row(metadata)
        yield fields | {
            "metadata": {key: value for key, value in metadata.items() if key not in fields},
            "target": sample.get("target"),
            "id": f"{group}#{sample['epoch']}" if sample["epoch"] > 1 else group,
            "group": group,
            "messages": turns,
            "arm": log["eval"]["model"],
            "reply": answer and _text(answer["message"]),
            "finish": answer and answer["stop_reason"],
        }


def _text(message: Row) -> Any:
    """A message without its thinking, and with its tool calls as a model would write them."""
    content = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if any(part["type"] not in ("text", "reasoning") for part in parts):
        return parts
    calls = (
        json.dumps({"name": call["function"], "arguments": call["arguments"]}, ensure_ascii=False)
        for call in message.get("tool_calls") or ()
    )
    return "\n".join(filter(None, [*(part.get("text") for part in parts), *calls]))
