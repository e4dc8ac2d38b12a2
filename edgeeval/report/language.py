"""A report's words in the reader's language."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from edgeeval.errors import InputError
from edgeeval.files import bundled, read_toml
from edgeeval.notices import Notice

LANGUAGES = ("en", "zh")


@dataclass(frozen=True)
class Translate:
    """`texts` are the report's own headings and notes, keyed by their English."""

    lang: str
    texts: dict[str, str]

    def __call__(self, text: str, /, **fields: object) -> str:
        return self.texts.get(text, text).format(**fields)

    def message(self, notice: Notice) -> str:
        return notice.text(self.lang)


@functools.cache
def translator(lang: str) -> Translate:
    if lang not in LANGUAGES:
        raise InputError(f"No report in the language {lang}. Choose {' or '.join(LANGUAGES)}.")
    if lang == "en":
        return Translate(lang, {})
    catalogue = read_toml(bundled("data") / "messages" / f"{lang}.toml")
    return Translate(lang, catalogue["texts"] | catalogue["names"])
