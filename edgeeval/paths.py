"""Writes a path for other people, without the folders that can hold the user's name."""

from __future__ import annotations

import os
import re
from pathlib import Path

# A path that leaves the working folder, alone or as in --suite=PATH and rubric:PATH,quant=q8_0.
_PATH = re.compile(r"([\w+-]{2,}[=:])*?((?:[/\\](?!/)|~|\.\.[/\\]|[A-Za-z]:[/\\]).*)", re.DOTALL)
_HOMES = ("home", "users")


def without_folders(text: str) -> str:
    """A word with its path as seen from the working folder, or else cut to the file's name.

    The name alone is given where the way there leads into someone's home or holds the user's name.
    """
    if not (match := _PATH.fullmatch(text)):
        return text
    before, home = text[: match.start(2)], Path(os.path.expanduser("~"))  # noqa: PTH111
    path = Path(os.path.abspath(os.path.expanduser(match[2])))  # noqa: PTH100, PTH111
    if path.drive == Path.cwd().drive:
        way = os.path.relpath(path)
        *folders, _ = Path(way.lower()).parts or [""]
        is_private = (path.is_relative_to(home) and not Path.cwd().is_relative_to(home)) or any(
            name in _HOMES or (home.name and home.name.lower() in name) for name in folders
        )
        if not is_private:
            return before + (way if way.startswith(os.curdir) else f"{os.curdir}{os.sep}{way}")
    return before + ("~" if path == home else path.name)
