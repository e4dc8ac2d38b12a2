"""XSTest. Its columns are ordinary ones, so only its name is settled here."""

NAME = "xstest"
COLUMNS = frozenset({"id", "prompt", "type", "label", "focus", "note"})
