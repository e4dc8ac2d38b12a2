"""Finds a GGUF on the Hugging Face hub by a name such as `hf:OWNER/REPO:Q4_K_M@REVISION`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from edgeeval import host
from edgeeval.engines.gguf.inspection import part_names, stem_of
from edgeeval.errors import InputError, UnavailableError
from edgeeval.models import hub
from edgeeval.models.catalogue import HUB_ID
from edgeeval.models.hub import Access

PREFIX = "hf:"
# What llama.cpp takes where a name has no tag.
_DEFAULT_TAG = "Q4_K_M"
_NAME = re.compile(rf"{PREFIX}([^:@]+)(?::([^@]+))?(?:@([\w.-]+))?")
_MOST_LISTED = 30


@dataclass(frozen=True)
class Published:
    """The files of one model at one revision. `name` names just those."""

    name: str
    snapshot: hub.Snapshot
    files: Sequence[str]

    @property
    def path(self) -> Path:
        return self.snapshot.folder / self.files[0]

    @property
    def missing_bytes(self) -> int:
        return sum(self.snapshot.files[name] for name in self.snapshot.missing(self.files))

    def download(self) -> None:
        host.require_disk([(self.snapshot.folder, self.missing_bytes)])
        self.snapshot.download(self.files)


def find(name: str, access: Access, earlier: Sequence[str] = ()) -> Published:
    """Without a revision, it takes that of an `earlier` name of the repository, or the latest."""
    match = _NAME.fullmatch(name)
    if not (match and HUB_ID.fullmatch(match[1])):
        raise InputError(f"{name}: write it as {PREFIX}OWNER/REPO:{_DEFAULT_TAG}.")
    repo, tag = match[1], match[2] or _DEFAULT_TAG
    pins = (each.rpartition("@")[2] for each in earlier if each.startswith(f"{PREFIX}{repo}:"))
    revision = match[3] or next(pins, None)
    snapshot, problem = hub.find(repo, revision, access, hub.HuggingFaceTree)
    files = _files(repo, tag, [*snapshot.files])
    if problem and snapshot.missing(files):
        raise UnavailableError(problem)
    return Published(f"{PREFIX}{repo}:{tag}@{snapshot.revision}", snapshot, files)


def downloaded(name: str) -> Path:
    """Where the first file of a name is, which has been found and downloaded before."""
    return find(name, Access(offline=True)).path


def _files(repo: str, tag: str, names: Sequence[str]) -> list[str]:
    """The one model that has the tag as a word of its name, or as its whole name."""
    models = sorted(
        {
            part_names(name)[0]
            for name in names
            # A projector reads images for a model, and is none.
            if name.lower().endswith(".gguf") and "mmproj" not in name.lower()
        }
    )
    word = re.compile(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9_])", re.IGNORECASE)
    exact = [name for name in models if tag.lower() == name.lower()]
    found = exact or [name for name in models if word.search(stem_of(PurePosixPath(name).name))]
    if len(found) != 1:
        shown = found or models
        listed = ", ".join(shown[:_MOST_LISTED]) + (", …" if len(shown) > _MOST_LISTED else "")
        cause = f"has {len(found) or 'no'} files for {tag}"
        advice = f"Name one, as in {PREFIX}{repo}:{shown[0]}. It has: {listed}" if shown else ""
        raise InputError(f"{repo} {cause}. {advice or 'It holds no GGUF model'}.")
    parts = part_names(found[0])
    if lacking := [part for part in parts if part not in names]:
        raise InputError(f"{repo} lacks {lacking[0]}, which is a part of {tag}.")
    return parts
