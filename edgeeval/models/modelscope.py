"""ModelScope, or the mirror that `MODELSCOPE_ENDPOINT` names, through its own client."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from edgeeval.errors import InputError, UnavailableError
from edgeeval.files import cache_dir
from edgeeval.models.sites import Listing
from edgeeval.records import digest

if TYPE_CHECKING:
    from modelscope_hub import HubApi

# The hub's owners that go by another name here.
_OWNERS = {"tencent": "Tencent-Hunyuan", "openbmb": "OpenBMB"}


class ModelScope:
    """A `Site`. Its listings name no commit, so a revision is a hash over the files' hashes."""

    def listing(self, repo: str, revision: str | None) -> Listing:
        with _client(repo) as client:
            entries = client.list_repo_files(_own_id(repo), "model", recursive=False)
        files = [file for file in entries if not file.is_dir and Path(file.path).name == file.path]
        sizes = {file.path: file.size for file in files}
        hashes = {file.path: file.sha256 for file in files if file.sha256}
        found = Listing(repo, digest(sizes, hashes)[:40], sizes, sha256=hashes)
        if revision not in (None, found.revision):
            raise UnavailableError(
                f"{repo} has changed on ModelScope since this run began, and the earlier files "
                "are no longer in the cache. Use another --out."
            )
        return found

    def downloaded(self, repo: str, revision: str | None) -> Listing | None:
        return None

    def folder(self, listing: Listing) -> Path:
        return cache_dir() / "modelscope" / listing.repo / listing.revision

    def download(self, listing: Listing, name: str) -> None:
        # The client can leave a file that failed its check, so it gets a folder of its own.
        incoming = self.folder(listing) / ".incoming"
        incoming.mkdir(parents=True, exist_ok=True)
        target = self.folder(listing) / name
        with FileLock(incoming / ".edgeeval.lock"), _client(listing.repo) as client:
            if target.is_file():
                return
            path = client.download_file(
                _own_id(listing.repo),
                "model",
                name,
                local_dir=incoming,
                expected_sha256=listing.sha256.get(name),
                file_size=listing.files[name],
            )
            path.replace(target)


def _own_id(repo: str) -> str:
    owner, _, name = repo.partition("/")
    return f"{_OWNERS.get(owner.lower(), owner)}/{name}"


@contextmanager
def _client(repo: str) -> Iterator[HubApi]:
    try:
        from modelscope_hub import HubApi, errors
    except ModuleNotFoundError as error:
        raise InputError(
            "--source modelscope needs ModelScope's client: pip install modelscope-hub"
        ) from error
    try:
        yield HubApi()
    except errors.HubError as error:
        status = getattr(error, "status_code", None)
        if status in (401, 403, 404):
            raise UnavailableError(
                f"ModelScope does not serve {_own_id(repo)} (HTTP {status}). Check the model's id "
                "there, or pass a local folder."
            ) from error
        raise UnavailableError(
            f"Cannot download {repo} from ModelScope ({type(error).__name__}). "
            "Check the network, or pass a local folder."
        ) from error
