"""A server's address and its key, which is sent there and shown nowhere."""

from __future__ import annotations

import copy
import ipaddress
import os
import re
from contextlib import suppress
from urllib.parse import urlsplit

from edgeeval.errors import InputError
from edgeeval.notices import Notice

KEY_VARIABLE = "EDGEEVAL_API_KEY"
_OPENAI = ("https", "api.openai.com")
# Narrower than a shell's rule, which many keys would pass.
_VARIABLE = re.compile(r"[A-Z]{1,16}\d{0,2}(?:_[A-Z]{0,16}\d{0,2}){0,6}")
# This much of a key gives it away, even where a server cuts or masks the rest.
_TELLING_CHARS = 12


class Endpoint:
    """`address` is the API's root. `variable` names where the key came from, if there is one.

    Without `usual_keys`, only a variable that is named is read.
    """

    def __init__(self, url: str, key_variable: str | None, *, usual_keys: bool = True) -> None:
        scheme, self.host, self.address = _parts(url.strip())
        self.is_loopback = _is_loopback(self.host)
        usual = [KEY_VARIABLE, *["OPENAI_API_KEY"] * ((scheme, self.host) == _OPENAI)]
        self.variable, self._key = _key(key_variable, usual if usual_keys else [])
        self._exposes_key = bool(self._key) and scheme == "http" and not self.is_loopback
        if len(self._key) >= _TELLING_CHARS and self._key in url:
            raise InputError("A server's URL holds the key, and would be stored. Take it out.")

    def without_version(self) -> Endpoint:
        """The same server above /v1, where llama-server has its own API."""
        root = copy.copy(self)
        root.address = self.address.removesuffix("/v1")
        return root

    def warnings(self) -> list[Notice]:
        return [Notice("key-unencrypted", address=self.address)] if self._exposes_key else []

    def quoted(self, text: str) -> str:
        """A server's words, fit for a message."""
        line = " ".join(self.without_key(text).split())
        return line if len(line) <= 200 else f"{line[:199]}…"

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._key}"} if self._key else {}

    def without_key(self, text: str) -> str:
        """For all that comes from the server, which may echo what it was sent."""
        key = self._key
        if not key:
            return text
        if len(key) < _TELLING_CHARS:
            return re.sub(rf"(?<![A-Za-z0-9]){re.escape(key)}(?![A-Za-z0-9])", "[key]", text)
        text = text.replace(key, "[key]")
        for start in range(len(key) - _TELLING_CHARS + 1):
            text = text.replace(key[start : start + _TELLING_CHARS], "[key]")
        return text


def _parts(url: str) -> tuple[str, str, str]:
    """The scheme, the host and the API's root. No error repeats the URL: it may hold a secret."""
    if re.search("[@?#]", url):
        raise InputError(
            "A server's URL must have no user, password, query or fragment, since a run stores "
            f"its command line. Put the key in an environment variable, such as {KEY_VARIABLE}, "
            "and name that with ,key=VARIABLE."
        )
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isprintable() and not re.search(r"[\s\\]", url)
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            path = parts.path.rstrip("/") or "/v1"
            root = f"{parts.scheme}://{parts.netloc.lower()}{path}"
            return parts.scheme, parts.hostname, root.removesuffix("/chat/completions")
    raise InputError("A server's URL is not valid. Write it as in http://localhost:8000/v1.")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"


def _key(named: str | None, usual: list[str]) -> tuple[str | None, str]:
    """The key's variable, as it may be shown, and the key."""
    for name in usual if named is None else [named]:
        shown = name if _VARIABLE.fullmatch(name) else "the variable named for the key"
        if key := os.environ.get(name, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(
                    f"The key in {shown} holds a line break or another character that cannot be "
                    "sent. Set it again."
                )
            return shown, key
        if named is not None:
            raise InputError(
                f"No key is set in {shown}. Give the name of an environment variable that holds "
                "the key, and never the key itself."
            )
    return None, ""
