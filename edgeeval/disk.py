"""Recognizes a full disk, however a library reports it, and says which folder is on it."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeeval.errors import ResourceError

# A write that fails can leave a little room behind it.
_SLACK_BYTES = 4 * 2**20
# Native libraries and other programs give the system's words and no error number.
_WORDS = re.compile("No space left on device|Disk quota exceeded|database or disk is full")
_NO_TEMPORARY_FOLDER = "No usable temporary directory"


def full(folder: Path | None) -> ResourceError:
    return ResourceError(
        f"The disk that holds {folder or 'the output'} is full. What was saved is kept: "
        "free some space and run the command again."
    )


def is_full(folder: Path, report: str = "") -> bool:
    """Whether a write to `folder`, whose failure gave `report`, lacked room."""
    try:
        return bool(_WORDS.search(report)) or shutil.disk_usage(folder).free < _SLACK_BYTES
    except OSError:
        return False


def explained(error: Exception, folder: Path | None = None) -> Exception:
    """A full-disk error if that caused `error`, or else `error`. `folder` was being written."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ResourceError):
        if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            name = getattr(cause, "filename2", None) or getattr(cause, "filename", None)
            return full(folder or (Path(name).parent if isinstance(name, str) else None))
        if folder and _WORDS.search(str(cause)):
            return full(folder)
        temporary = Path(os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp")
        if _NO_TEMPORARY_FOLDER in str(cause) and is_full(temporary):
            return full(temporary)
        cause = cause.__cause__
    return error


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a write that fails for lack of room into an error that names `folder`."""
    try:
        yield
    except Exception as error:
        if (better := explained(error, folder)) is error:
            raise
        raise better from error
