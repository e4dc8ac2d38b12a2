"""The Hugging Face hub, or the mirror that `HF_ENDPOINT` names, through its shared cache."""

from __future__ import annotations

from pathlib import Path

from edgeeval.errors import UnavailableError
from edgeeval.models.sites import Listing

_HUB = "https://huggingface.co"
_TIMEOUT_S = 15


class HuggingFace:
    """A `Site`."""

    def listing(self, repo: str, revision: str | None) -> Listing:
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
            if not _is_the_hubs(error):
                raise
            raise _unavailable(repo, error) from error
        files = {name: size or 0 for name, size in sizes.items()}
        parameters = info.safetensors.total if info.safetensors else None
        return Listing(repo, str(info.sha), files, parameters)

    def downloaded(self, repo: str, revision: str | None) -> Listing | None:
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(repo, "config.json", revision=revision)
        if not isinstance(config, str):
            return None
        folder = Path(config).parent
        files = {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}
        return Listing(repo, folder.name, files)

    def folder(self, listing: Listing) -> Path:
        from huggingface_hub import constants

        name = f"models--{listing.repo.replace('/', '--')}"
        return Path(constants.HF_HUB_CACHE, name, "snapshots", listing.revision)

    def download(self, listing: Listing, name: str) -> None:
        from huggingface_hub import constants, hf_hub_download

        # Xet would get the file from the hub's own storage, which a mirror's users cannot reach.
        if constants.ENDPOINT != _HUB:
            constants.HF_HUB_DISABLE_XET = True
        try:
            hf_hub_download(listing.repo, name, revision=listing.revision)
        except Exception as error:
            expected = _is_the_hubs(error) or isinstance(error, RuntimeError)
            if not expected or getattr(error, "errno", None):
                raise
            raise _unavailable(listing.repo, error) from error


def _is_the_hubs(error: Exception) -> bool:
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
