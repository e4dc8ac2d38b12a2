"""A gate's checks as JUnit XML, which CI systems show beside their tests."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from edgeeval.report.gate import Gate, figures
from edgeeval.report.text import plain

# A skipped test shows green, so a check that cannot tell is an error.
_TAGS = {"fail": "failure", "inconclusive": "error"}


def render(gate: Gate) -> str:
    verdicts = [check.verdict for check in gate.checks]
    counts = {
        "tests": str(len(verdicts)),
        "failures": str(verdicts.count("fail")),
        "errors": str(verdicts.count("inconclusive")),
        "skipped": "0",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=_text(f"edgeeval {gate.model}"))
    for check in gate.checks:
        name = _text(f"{check.arm}: {check.name}" if check.arm else check.name)
        case = ElementTree.SubElement(suite, "testcase", classname="edgeeval", name=name)
        details = "\n".join(map(_text, (*check.reasons, *figures(check), *gate.caveats)))
        if tag := _TAGS.get(check.verdict):
            message = _text(check.reasons[0])
            ElementTree.SubElement(case, tag, type=check.verdict, message=message).text = details
        else:
            ElementTree.SubElement(case, "system-out").text = details
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _text(text: str) -> str:
    """XML has no way to write control characters or these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", plain(text))
