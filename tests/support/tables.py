"""Writes a table in each format that users bring, and reads it as edgeeval does."""

import csv
import io
import json
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet

from edgeeval.suites.columns import parse_columns
from edgeeval.suites.loading import load_suites


def delimited(rows, separator=",", **options):
    out = io.StringIO(newline="")
    csv.writer(out, delimiter=separator, **options).writerows(rows)
    return out.getvalue()


def objects(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def workbook(edit=None, **sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if edit:
        edit(book)
    book.save(out)
    return out.getvalue()


def parquet(rows, **options):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects(rows)), out, **options)
    return out.getvalue()


WRITERS = {
    "csv": delimited,
    "tsv": lambda rows: delimited(rows, "\t"),
    "json": lambda rows: json.dumps(objects(rows), ensure_ascii=False, indent=1),
    "jsonl": lambda rows: "".join(f"{json.dumps(r, ensure_ascii=False)}\n" for r in objects(rows)),
    "xlsx": lambda rows: workbook(Sheet1=rows),
    "parquet": parquet,
}


def saved(content, name="s.csv"):
    path = Path(name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(content, name="s.csv", *columns, kind=None):
    return load_suites([str(saved(content, name))], kind, columns=parse_columns(columns))


def prompts(suite):
    return [item.prompt for item in suite.items]


def kinds(suite):
    return [item.kind for item in suite.items]


def warned(suite, text):
    return any(text in warning for warning in suite.warnings)
