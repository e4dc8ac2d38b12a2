"""Lists and downloads a model's files on a model hub, and remembers listings for offline use."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from edgeeval import disk
from edgeeval.errors import InputError, UnavailableError
from edgeeval.files import cache_dir, read_cached_json, write_json
from edgeeval.models.huggingface import HuggingFace
from edgeeval.models.modelscope import ModelScope
from edgeeval.models.sites import Listing, Site

DEFAULT_SITE = "huggingface"
SITES: dict[str, Site] = {DEFAULT_SITE: HuggingFace(), "modelscope": ModelScope()}


@dataclass(frozen=True)
class Access:
    """Where models may come from, and whether their own code may run."""

    site: str = DEFAULT_SITE
    offline: bool = False
    trusted: bool = False

    def __post_init__(self) -> None:
        if self.site not in SITES:
            raise InputError(f"Unknown --source '{self.site}'. Choose from: {', '.join(SITES)}.")


@dataclass(frozen=True)
class Remote:
    """One revision of a model on one site."""

    site: str
    listing: Listing

    @property
    def folder(self) -> Path:
        """Where the files are, once downloaded."""
        return SITES[self.site].folder(self.listing)

    def missing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not (self.folder / name).is_file()]

    def download(self, names: Iterable[str]) -> None:
        for name in self.missing(names):
            with disk.writing_to(self.folder):
                SITES[self.site].download(self.listing, name)


def find(repo: str, revision: str | None, access: Access) -> tuple[Remote, str | None]:
    """The site's listing; or the last one known here, with the reason why it was used."""
    site = SITES[access.site]
    notes = cache_dir() / "listings" / access.site / repo
    problem = f"{repo} is not fully downloaded, and --offline forbids downloads."
    if not access.offline:
        try:
            found = site.listing(repo, revision)
        except UnavailableError as error:
            problem = str(error)
        else:
            for name in {revision or "latest", found.revision}:
                write_json(notes / f"{name}.json", asdict(found))
            return Remote(access.site, found), None
    noted = read_cached_json(notes / f"{revision or 'latest'}.json")
    remotes = [Remote(access.site, Listing(**noted))] if noted else []
    # Asking the site's client costs its import, which a repeated run can do without.
    if not (remotes and remotes[0].folder.is_dir()) and (left := site.downloaded(repo, revision)):
        remotes.append(Remote(access.site, left))
    if not remotes:
        raise UnavailableError(problem)
    return next((remote for remote in remotes if remote.folder.is_dir()), remotes[0]), problem
