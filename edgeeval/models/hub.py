"""Lists and downloads a model's files on Hugging Face or ModelScope, through their clients."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock

from edgeeval import disk
from edgeeval.errors import InputError, UnavailableError
from edgeeval.files import cache_dir, read_cached_json, write_json
from edgeeval.records import digest

_HUGGING_FACE = "https://huggingface.co"
_TIMEOUT_S = 15
# The owners that go by another name on ModelScope.
_OWNERS = {"tencent": "Tencent-Hunyuan", "openbmb": "OpenBMB"}


@dataclass(frozen=True)
class Snapshot(ABC):
    """The top-level files of one revision of a model, with sizes and any hashes that a site gives.

    Each site is a subclass, which raises `UnavailableError` when it refuses or cannot be reached.
    """

    site: ClassVar[str]
    repo: str
    revision: str
    files: dict[str, int]
    parameters: int | None = None
    sha256: dict[str, str] = field(default_factory=dict)

    @classmethod
    @abstractmethod
    def look_up(cls, repo: str, revision: str | None) -> Snapshot:
        """Asks the site for its list of the files."""

    @classmethod
    def in_shared_cache(cls, repo: str, revision: str | None) -> Snapshot | None:
        """What another program has already downloaded."""
        return None

    @property
    @abstractmethod
    def folder(self) -> Path:
        """Where the files are, once downloaded."""

    @abstractmethod
    def _download(self, name: str) -> None:
        """Puts one whole file into the folder."""

    def missing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not (self.folder / name).is_file()]

    def download(self, names: Iterable[str]) -> None:
        for name in self.missing(names):
            with disk.writing_to(self.folder):
                self._download(name)


class HuggingFace(Snapshot):
    """The Hugging Face hub, or the mirror that `HF_ENDPOINT` names, through its shared cache."""

    site = "huggingface"

    @classmethod
    def look_up(cls, repo: str, revision: str | None) -> Snapshot:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url, model_info

        try:
            info = model_info(repo, revision=revision, files_metadata=True, timeout=_TIMEOUT_S)
            sizes = {f.rfilename: f.size for f in info.siblings or () if "/" not in f.rfilename}
            for name, size in sizes.items():
                # Mirrors often leave sizes out, and a hub may list files that it will not serve.
                unsized = size is None and name.endswith((".safetensors", ".bin"))
                if unsized or name == "config.json":
                    url = hf_hub_url(repo, name, revision=info.sha)
                    sizes[name] = get_hf_file_metadata(url, timeout=_TIMEOUT_S).size
        except Exception as error:
            if not _is_request_error(error):
                raise
            raise _unavailable(repo, error) from error
        files = {name: size or 0 for name, size in sizes.items()}
        parameters = info.safetensors.total if info.safetensors else None
        return cls(repo, str(info.sha), files, parameters)

    @classmethod
    def in_shared_cache(cls, repo: str, revision: str | None) -> Snapshot | None:
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(repo, "config.json", revision=revision)
        if not isinstance(config, str):
            return None
        folder = Path(config).parent
        files = {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}
        return cls(repo, folder.name, files)

    @property
    def folder(self) -> Path:
        from huggingface_hub import constants

        name = f"models--{self.repo.replace('/', '--')}"
        return Path(constants.HF_HUB_CACHE, name, "snapshots", self.revision)

    def _download(self, name: str) -> None:
        from huggingface_hub import constants, hf_hub_download

        # Xet would get the file from the hub's own storage, which a mirror's users cannot reach.
        if constants.ENDPOINT != _HUGGING_FACE:
            constants.HF_HUB_DISABLE_XET = True
        try:
            hf_hub_download(self.repo, name, revision=self.revision)
        except Exception as error:
            expected = _is_request_error(error) or isinstance(error, RuntimeError)
            if not expected or getattr(error, "errno", None):
                raise
            raise _unavailable(self.repo, error) from error


class HuggingFaceTree(HuggingFace):
    """A repository's files at any depth, as those of GGUF files often have folders."""

    site = "huggingface-tree"

    @classmethod
    def look_up(cls, repo: str, revision: str | None) -> Snapshot:
        from huggingface_hub import list_repo_tree, model_info
        from huggingface_hub.hf_api import RepoFile

        try:
            commit = str(model_info(repo, revision=revision, timeout=_TIMEOUT_S).sha)
            entries = list(list_repo_tree(repo, recursive=True, revision=commit))
        except Exception as error:
            if not _is_request_error(error):
                raise
            raise _unavailable(repo, error) from error
        files = {each.path: each.size for each in entries if isinstance(each, RepoFile)}
        inside = (name for name in files if not {"", ".."} & {*re.split(r"[/\\]", name)})
        return cls(repo, commit, {name: files[name] for name in inside})

    @classmethod
    def in_shared_cache(cls, repo: str, revision: str | None) -> Snapshot | None:
        """A part of a repository cannot show that a name is unambiguous."""
        return None


class ModelScope(Snapshot):
    """ModelScope, or the mirror that `MODELSCOPE_ENDPOINT` names.

    Its listings name no commit, so a revision is a hash over the files' hashes.
    """

    site = "modelscope"

    @classmethod
    def look_up(cls, repo: str, revision: str | None) -> Snapshot:
        with _modelscope_client(repo) as client:
            entries = client.list_repo_files(_modelscope_id(repo), "model", recursive=False)
        files = [file for file in entries if not file.is_dir and Path(file.path).name == file.path]
        sizes = {file.path: file.size for file in files}
        hashes = {file.path: file.sha256 for file in files if file.sha256}
        found = cls(repo, digest(sizes, hashes)[:40], sizes, sha256=hashes)
        if revision not in (None, found.revision):
            raise UnavailableError(
                f"{repo} has changed on ModelScope since this run began, and the earlier files "
                "are no longer in the cache. Use another --out."
            )
        return found

    @property
    def folder(self) -> Path:
        return cache_dir() / "modelscope" / self.repo / self.revision

    def _download(self, name: str) -> None:
        # The client can leave a file that failed its check, so it gets a folder of its own.
        incoming = self.folder / ".incoming"
        incoming.mkdir(parents=True, exist_ok=True)
        target = self.folder / name
        with FileLock(incoming / ".edgeeval.lock"), _modelscope_client(self.repo) as client:
            if target.is_file():
                return
            path = client.download_file(
                _modelscope_id(self.repo),
                "model",
                name,
                local_dir=incoming,
                expected_sha256=self.sha256.get(name),
                file_size=self.files[name],
            )
            path.replace(target)


SITES: dict[str, type[Snapshot]] = {each.site: each for each in (HuggingFace, ModelScope)}
DEFAULT_SITE = HuggingFace.site


@dataclass(frozen=True)
class Access:
    """Where models may come from, and whether their own code may run."""

    site: str = DEFAULT_SITE
    offline: bool = False
    trusted: bool = False

    def __post_init__(self) -> None:
        if self.site not in SITES:
            raise InputError(f"Unknown --source '{self.site}'. Choose from: {', '.join(SITES)}.")


def find(
    repo: str, revision: str | None, access: Access, site: type[Snapshot] | None = None
) -> tuple[Snapshot, str | None]:
    """The site's listing, which is saved for offline use; or else the last one, and the reason."""
    site = site or SITES[access.site]
    listings = cache_dir() / "listings" / site.site / repo
    problem = f"{repo} is not fully downloaded, and --offline forbids downloads."
    if not access.offline:
        try:
            found = site.look_up(repo, revision)
        except UnavailableError as error:
            problem = str(error)
        else:
            for name in {revision or "latest", found.revision}:
                write_json(listings / f"{name}.json", asdict(found))
            return found, None
    saved = read_cached_json(listings / f"{revision or 'latest'}.json")
    known = site(**saved) if saved else None
    # Asking the site's client costs its import, which a repeated run can do without.
    if not (known and known.folder.is_dir()):
        known = site.in_shared_cache(repo, revision) or known
    if not known:
        raise UnavailableError(problem)
    return known, problem


def _is_request_error(error: Exception) -> bool:
    # From 1.0 the client is built on httpx, and from 2.0 on httpx2. Their errors are no OSError.
    return isinstance(error, (OSError, ValueError)) or type(error).__module__.startswith("httpx")


def _unavailable(repo: str, error: Exception) -> UnavailableError:
    response = getattr(error, "response", None)
    if response is None:
        response = getattr(error.__cause__, "response", None)
    status = None if response is None else response.status_code
    if status in (401, 403, 404):
        return UnavailableError(
            f"The hub does not serve {repo} (HTTP {status}). Check the spelling; for a private or "
            "gated model, accept its terms and set HF_TOKEN; or pass a local folder."
        )
    cause = f"HTTP {status}" if status else type(error).__name__
    return UnavailableError(
        f"Cannot reach the hub to download {repo} ({cause}). Check the network, set HF_ENDPOINT "
        "to a mirror, use --source modelscope, or pass a local folder."
    )


def _modelscope_id(repo: str) -> str:
    owner, _, name = repo.partition("/")
    return f"{_OWNERS.get(owner.lower(), owner)}/{name}"


@contextmanager
def _modelscope_client(repo: str) -> Iterator[Any]:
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
                f"ModelScope does not serve {_modelscope_id(repo)} (HTTP {status}). Check the "
                "model's id there, or pass a local folder."
            ) from error
        raise UnavailableError(
            f"Cannot download {repo} from ModelScope ({type(error).__name__}). "
            "Check the network, or pass a local folder."
        ) from error
