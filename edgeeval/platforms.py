"""What differs between Linux, macOS and Windows in printed commands and in file names.

Each function takes the platform by its name in `sys.platform`, and by default this machine's.
"""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterable

WINDOWS = "win32"
_PLAIN = re.compile(r"[\w./:=+-][\w./:=+@-]*")
# Inside double quotes, PowerShell or cmd would expand one of these, or end the quotes at it.
_UNSAFE_IN_DOUBLE_QUOTES = re.compile('[$`"%!“”„]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def quoted(word: str, platform: str | None = None) -> str:
    """A word as it must be typed in that platform's shell.

    On Windows it suits both PowerShell and cmd where it can, and otherwise PowerShell.
    """
    if (platform or sys.platform) != WINDOWS:
        return word if _PLAIN.fullmatch(word) else shlex.quote(word)
    if _PLAIN.fullmatch(word.replace("\\", "/")):
        return word
    if _UNSAFE_IN_DOUBLE_QUOTES.search(word):
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
    # A backslash just before the closing quote would escape it.
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", word) + '"'


def command(words: Iterable[str], platform: str | None = None) -> str:
    return " ".join(quoted(word, platform) for word in words)


def with_variable(name: str, value: str, line: str, platform: str | None = None) -> str:
    """A command line that runs with an environment variable set."""
    if (platform or sys.platform) == WINDOWS:
        return f'$env:{name}="{value}"; {line}'
    return f'{name}="{value}" {line}'


def file_name(name: str) -> str:
    """A name that a file or folder may have on every platform. An Ollama tag has a colon."""
    name = re.sub(r'[<>:"|?*\\]|[. ]$', "-", name)
    return f"_{name}" if _WINDOWS_DEVICE.fullmatch(name) else name
