"""Reads a Parquet file."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.suites.columns import field_name
from edgeeval.suites.record import Record, check_size, place_of

# Small, because a dictionary column can unpack to far more than its stated size.
_BATCH_ROWS = 256


def records(path: Path) -> Iterator[Record]:
    import pyarrow

    place = place_of(path)
    try:
        for number, fields in enumerate(_rows(path), start=1):
            if any(value is not None for value in fields.values()):
                yield Record(place, "row", number, fields)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path}: not a Parquet file, or a damaged one. Save or download it again."
        ) from error


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    with path.open("rb") as stream:
        file = pyarrow.parquet.ParquetFile(stream, page_checksum_verification=True)
        about = file.metadata
        stated = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        cells = about.num_rows * about.num_columns
        check_size(path, rows=about.num_rows, cells=cells, unpacked=stated)
        names = [field_name(name) for name in file.schema_arrow.names]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{path}: two columns are named {repeated[0]}. Rename one.")
        rows = unpacked = 0
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            batch.validate(full=True)
            rows, unpacked = rows + batch.num_rows, unpacked + batch.nbytes
            check_size(path, unpacked=unpacked)
            for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                yield dict(zip(names, map(_value, values), strict=True))
        if rows != about.num_rows:
            raise ValueError(f"{rows} of {about.num_rows} rows")


def _value(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, bytes):
        # Some writers do not mark their text columns as text.
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    return (
        value if value is None or isinstance(value, str | int | float | list | dict) else str(value)
    )
