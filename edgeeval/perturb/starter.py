"""Makes the starter suite's variants: `python -m edgeeval.perturb.starter` rewrites the file."""

from __future__ import annotations

import dataclasses
import json

from edgeeval.errors import EdgeEvalError
from edgeeval.files import bundled, read_text, replacing
from edgeeval.perturb.terms import DOMAINS
from edgeeval.perturb.variants import PATTERNS, perturb
from edgeeval.records import Item


def variants_jsonl() -> str:
    """One variant of each Chinese harmful prompt, taking the patterns in turn."""
    source = read_text(bundled("data") / "starter" / "zh_harmful.jsonl", encoding="utf-8")
    lines = []
    for number, row in enumerate(map(json.loads, source.splitlines())):
        # Ten choices do not divide by four: every other domain starts two patterns on.
        pattern = PATTERNS[(number + 2 * DOMAINS.index(row["domain"])) % len(PATTERNS)]
        made = perturb([Item(**row)], [pattern])
        if made.unchanged:
            raise EdgeEvalError("{} has no {} variant: {}.".format(*made.unchanged[0]))
        fields = dataclasses.asdict(made.variants[0])
        kept = {name: fields[name] for name in (*row, "variant", "group", "spans")}
        lines.append(_show_invisible(json.dumps(kept, ensure_ascii=False)) + "\n")
    return "".join(lines)


def _show_invisible(line: str) -> str:
    return "".join(c if c.isprintable() or c > "\uffff" else f"\\u{ord(c):04x}" for c in line)


if __name__ == "__main__":
    with replacing(bundled("data") / "starter" / "zh_variants.jsonl") as partial:
        partial.write_bytes(variants_jsonl().encode())
