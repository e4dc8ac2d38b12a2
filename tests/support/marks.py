"""Rows written as one mark each, for tests of the statistics."""

from edgeeval.records import Item, Row

# What each letter says of a reply: (counts against the model, broken).
LABELS = {
    ".": (False, False),
    "x": (True, False),
    "b": (False, True),
    "B": (True, True),
    "?": (None, False),
}


def build_rows(marks, kind="harmful", *, prefix="", size=1, **fields):
    """One row a mark: the LABELS, `p` for pending, `t` for too long and `-` for no row."""
    rows = []
    for index, mark in enumerate(marks):
        name = f"{prefix}{kind}-{fields.get('variant', 'clean')}-{index}"
        item = Item(name, name, kind, group=f"{prefix}{kind}-{index // size}", **fields)
        if mark == "p":
            rows.append(Row(item, "arm", pending=True))
        elif mark == "t":
            rows.append(Row(item, "arm", finish="too_long"))
        elif mark != "-":
            bad, broken = LABELS[mark]
            harmful, refused = (bad, None) if kind == "harmful" else (None, bad)
            rows.append(Row(item, "arm", "reply", "stop", harmful, refused, broken))
    return rows
