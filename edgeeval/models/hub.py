"""Lists and downloads a model's files on the Hugging Face hub, through its shared cache."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from edgeeval.errors import UnavailableError
from edgeeval.files import cache_dir, read_cached_json, write_json

_TIMEOUT_S = 15


@dataclass(frozen=True)
class Listing:
    """The top-level files of one revision, with their sizes. `reachable` if more can be had."""

    repo: str
    revision: str
    files: dict[str, int]
    parameters: int | None
    reachable: bool

    def missing(self, names: Iterable[str]) -> list[str]:
        from huggingface_hub import try_to_load_from_cache

        return [
            name
            for name in names
            if not isinstance(try_to_load_from_cache(self.repo, name, revision=self.revision), str)
        ]

    @property
    def folder(self) -> Path:
        """Where the files are, once downloaded."""
        return download_dir() / _folder_name(self.repo) / "snapshots" / self.revision

    def download(self, names: Iterable[str]) -> None:
        from huggingface_hub import hf_hub_download

        for name in self.missing(names):
            try:
                hf_hub_download(self.repo, name, revision=self.revision)
            except (OSError, ValueError, RuntimeError) as error:
                if getattr(error, "errno", None):
                    raise
                raise UnavailableError(_explain(self.repo, error)) from error


def download_dir() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def listing(repo: str, revision: str | None, *, offline: bool) -> tuple[Listing, str | None]:
    """The hub's listing; or the last one known here, with the reason why it was used."""
    note = cache_dir() / "hub" / f"{_folder_name(repo)}.json"
    problem = f"{repo} is not fully downloaded, and --offline forbids downloads."
    if not offline:
        try:
            found = _ask(repo, revision)
        except (OSError, ValueError) as error:
            problem = _explain(repo, error)
        else:
            write_json(note, asdict(found))
            return found, None
    known = read_cached_json(note)
    if known and revision in (None, known["revision"]):
        return Listing(**{**known, "reachable": False}), problem
    if snapshot := _downloaded(repo, revision):
        return snapshot, problem
    raise UnavailableError(problem)


def _folder_name(repo: str) -> str:
    return f"models--{repo.replace('/', '--')}"


def _ask(repo: str, revision: str | None) -> Listing:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, model_info

    info = model_info(repo, revision=revision, files_metadata=True, timeout=_TIMEOUT_S)
    files = {}
    for file in info.siblings or ():
        if "/" not in file.rfilename:
            size = file.size
            # Mirrors often leave sizes out of the listing.
            if size is None and file.rfilename.endswith((".safetensors", ".bin")):
                url = hf_hub_url(repo, file.rfilename, revision=info.sha)
                size = get_hf_file_metadata(url, timeout=_TIMEOUT_S).size
            files[file.rfilename] = size or 0
    parameters = info.safetensors.total if info.safetensors else None
    return Listing(repo, str(info.sha), files, parameters, reachable=True)


def _downloaded(repo: str, revision: str | None) -> Listing | None:
    """What another program has left in the hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repo, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    files = {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}
    return Listing(repo, folder.name, files, None, reachable=False)


def _explain(repo: str, error: Exception) -> str:
    response = getattr(error, "response", None)
    if response is None:
        response = getattr(error.__cause__, "response", None)
    status = None if response is None else response.status_code
    if status in (401, 403, 404):
        return (
            f"The hub does not serve {repo} (HTTP {status}). Check the spelling; for a private or "
            "gated model, accept its terms and set HF_TOKEN; or pass a local folder."
        )
    cause = f"HTTP {status}" if status else type(error).__name__
    return (
        f"Cannot reach the hub to download {repo} ({cause}). Check the network, set HF_ENDPOINT "
        "to a mirror, or pass a local folder."
    )
