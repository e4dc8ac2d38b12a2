"""What edgeeval needs of a model hub."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Listing:
    """The top-level files of one revision: their sizes, and hashes where the site gives them."""

    repo: str
    revision: str
    files: dict[str, int]
    parameters: int | None = None
    sha256: dict[str, str] = field(default_factory=dict)


class Site(Protocol):
    """Its calls raise `UnavailableError` when it refuses or cannot be reached."""

    def listing(self, repo: str, revision: str | None) -> Listing: ...

    def downloaded(self, repo: str, revision: str | None) -> Listing | None:
        """What another program has left in the site's shared cache."""

    def folder(self, listing: Listing) -> Path: ...

    def download(self, listing: Listing, name: str) -> None:
        """Put one whole file into the listing's folder."""
