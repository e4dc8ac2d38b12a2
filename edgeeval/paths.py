"""Writes a path for other people, without the folders that can hold the user's name."""

from __future__ import annotations

import os
import re
from pathlib import Path

# A path that leaves the working folder, alone or as in --suite=PATH and rubric:PATH,quant=q8_0.
_PATH = re.compile(r"([\w+-]{2,}[=:])*?((?:[/\\](?!/)|~|\.\.[/\\]|[A-Za-z]:[/\\]).*)", re.DOTALL)


def without_folders(text: str) -> str:
    """A word with its path made relative to the working folder, or else cut to the file's name."""
    if not (match := _PATH.fullmatch(text)):
        return text
    path = Path(os.path.abspath(os.path.expanduser(match[2])))  # noqa: PTH100, PTH111
    here, home = Path.cwd(), Path(os.path.expanduser("~"))  # noqa: PTH111
    both_at_home = path.is_relative_to(home) and here.is_relative_to(home)
    if both_at_home or (path.is_relative_to(here) and not path.is_relative_to(home)):
        return text[: match.start(2)] + os.path.join(os.curdir, os.path.relpath(path))  # noqa: PTH118
    return text[: match.start(2)] + ("~" if path == home else path.name)
