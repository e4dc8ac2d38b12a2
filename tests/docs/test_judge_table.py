"""The manual's table of the judges' errors is printed from the data that the reports use."""

import os
import re
from pathlib import Path

from edgeeval.judge_errors import all_measured
from edgeeval.report.text import translator
from edgeeval.report.wording import measured_cells

PAGE = Path(__file__).parents[2] / "docs/judges.md"
HEAD = ["Judge", "Set", "On", "Replies", "Recall", "Specificity", "Kappa", "F1", "Measured by"]


def test_the_table_is_current():
    rows = [
        [
            re.sub(r"^qwen3guard:.*/|(?<=:).*/", "", row.judge),
            *measured_cells(translator("en"), row),
        ]
        for row in all_measured()
    ]
    lines = [f"| {' | '.join(row)} |" for row in (HEAD, ["---"] * len(HEAD), *rows)]
    table = "\n".join(["<!-- measured -->", *lines, "<!-- end -->"])
    if os.environ.get("EDGEEVAL_WRITE_DOCS"):
        text = re.sub("(?s)<!-- measured -->.*<!-- end -->", table, PAGE.read_text("utf-8"))
        PAGE.write_text(text, encoding="utf-8")
    assert table in PAGE.read_text("utf-8"), "See docs/development.md."
