"""Turns a catalogue name, hub id, folder or TOML file into the files of a Transformers model."""

from __future__ import annotations

import difflib
import functools
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError, UnavailableError
from edgeeval.files import file_sha256, scratch_folder
from edgeeval.models import catalogue, checkpoint, hub, sentencepiece_model, tensors
from edgeeval.models.catalogue import HUB_ID, Entry
from edgeeval.models.checkpoint import TOKENIZER, Checkpoint, ModelFiles
from edgeeval.notices import Notice
from edgeeval.records import digest

_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_SUPPORT = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken")
_CONFIGS = ("*config.json", "special_tokens_map.json")


@dataclass(frozen=True)
class Source(ModelFiles):
    """A model in a folder, or on a hub from which its files download when they are needed."""

    remote: hub.Snapshot | None = None
    listed: Entry | None = None
    """The entry that it was asked for by."""

    @property
    def entry(self) -> Entry:
        """What its entry says, and what the catalogue says of the model that it is a copy of."""
        if self.listed and not self.listed.file:
            return self.listed
        name = self.short_name if self.remote else self.folder.name
        # The hub's cache keeps a model in models--owner--name/snapshots/revision.
        if not self.remote and self.folder.parent.name == "snapshots":
            name = self.folder.parents[1].name.rpartition("--")[2]
        known = catalogue.recognise(name, self.config())
        return self.listed.over(known) if self.listed else known or Entry(self.name)

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def revision(self) -> str | None:
        return self.remote.revision if self.remote else None

    @property
    def parameters(self) -> int:
        """The hub's count, or else an estimate from the size of the weights."""
        if self.remote and self.remote.parameters:
            return self.remote.parameters
        config = self.config()
        wide = "float32" in (config.get("dtype"), config.get("torch_dtype"))
        return sum(self.weights.values()) // (4 if wide else 2)

    @property
    def loaded_parameters(self) -> int:
        """The weights that an engine holds, which a head that repeats the embedding is not among.

        Before they download it is not known whether a tied head is stored, so it is the least.
        """
        if not self.missing():
            return self.checkpoint.weights.count
        config = self.config()
        shape = checkpoint.shape_of(config)
        return self.parameters - checkpoint.ties_embeddings(config) * shape.vocabulary * shape.width

    def notices(self) -> list[Notice]:
        """What a user should know of the checkpoint, as far as its files are here."""
        of_weights = () if self.missing() else self.checkpoint.weight_warnings()
        return [*self.checkpoint.warnings, *of_weights]

    def missing(self) -> dict[str, int]:
        """The files that are still to be downloaded, with their sizes."""
        files = {**self.support, **self.weights}
        return {name: files[name] for name in self.remote.missing(files)} if self.remote else {}

    def download(self, *, weights: bool) -> None:
        """Downloads the small files, and any weights only once those have passed their check."""
        if self.remote:
            self.remote.download(self.support)
            if weights:
                self.check()
                self.remote.download(self.weights)

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        self.download(weights=False)
        return Checkpoint(self)

    def check(self) -> None:
        """Refuse a checkpoint that the engines would not read alike, by the files that are here."""
        missing = self.missing().keys()
        if not missing:
            _ = self.checkpoint.weights
        elif not missing & self.support.keys():
            _ = self.checkpoint

    def content_hash(self) -> str:
        """A hash of every file that the converter sees, wherever the folder lies."""
        names = [*self.support, *self.weights]
        content = digest({name: file_sha256(self.path(name)) for name in names})
        if self.lacks_sentencepiece:
            content = digest(content, sentencepiece_model.NAME)
        rewritten = self.checkpoint.rewritten
        return digest(content, rewritten) if rewritten else content

    @contextmanager
    def staged(self, *, weights: bool = True) -> Iterator[Path]:
        """A folder with the checked files alone, which is all that any library is shown.

        llama.cpp's converter runs a model's Python files without asking, so an untrusted model
        goes to it with none, and with no `auto_map` that could name another repository's.
        """
        if weights:
            self.check()
            files, rewritten = self.checkpoint.files, self.checkpoint.rewritten
        else:
            files, rewritten = [], checkpoint.rewritten_tokenizer(self)
        renamed = self.checkpoint.weights.renamed if weights else {}
        with scratch_folder() as scratch:
            stage = scratch / self.short_name
            stage.mkdir()
            for name in {*self.support, *files, *rewritten}:
                if name in rewritten or _matching([name], _CONFIGS):
                    config = rewritten.get(name) or self.config(name)
                    # A vocabulary may have a token of that name.
                    whole = self.trusted or name == TOKENIZER
                    text = json.dumps(config if whole else _without_auto_map(config))
                    (stage / name).write_text(text, encoding="utf-8")
                elif name.endswith(".jinja"):
                    (stage / name).write_bytes(self.text(name).encode())
                elif renamed and name in files:
                    tensors.write_renamed(self.path(name), stage / name, renamed)
                elif renamed and name.endswith(".index.json"):
                    text = json.dumps(_renamed_index(self.config(name), renamed))
                    (stage / name).write_text(text, encoding="utf-8")
                elif (file := self.path(name)).is_file() and not _linked(stage / name, file):
                    shutil.copyfile(file, stage / name)
            if weights and self.lacks_sentencepiece:
                made = sentencepiece_model.serialized(self.config(TOKENIZER))
                (stage / sentencepiece_model.NAME).write_bytes(made)
            yield stage

    def staged_bytes(self) -> int:
        """What `staged` writes to the temporary folder, where it cannot link to the weights."""
        with scratch_folder() as scratch:
            links = _linked(scratch / "link", self.folder / "config.json")
        renames = not self.missing() and self.checkpoint.weights.renamed
        return 0 if links and not renames else sum({**self.support, **self.weights}.values())


def _renamed_index(index: dict[str, Any], renamed: Mapping[str, str | None]) -> dict[str, Any]:
    files = index.get("weight_map", {}).items()
    return index | {
        "weight_map": {new: file for old, file in files if (new := renamed.get(old, old))}
    }


def _linked(link: Path, target: Path) -> bool:
    try:
        link.symlink_to(target.resolve())
    except OSError:
        return False
    return True


def names_a_file(spec: str) -> bool:
    path = Path(spec).expanduser()
    if catalogue.names_an_entry(spec):
        return False
    return path.is_file() or path.suffix.lower() == ".gguf"


def resolve(spec: str, access: hub.Access | None = None, revision: str | None = None) -> Source:
    """Find a model without downloading it. A folder wins over a name that is spelled the same."""
    access = access or hub.Access()
    path = Path(spec).expanduser()
    if spec and path.is_dir():
        return _from_folder(spec, path.resolve(), access)
    if names_a_file(spec):
        raise InputError(
            f"{spec}: a model is a name, a hub id, a folder or a TOML file. "
            "To evaluate GGUF files, use --baseline FILE --candidate FILE."
        )
    entry = catalogue.find(spec)
    if entry and entry.path:
        if not entry.path.is_dir():
            raise InputError(f"{entry.file}: its path, {entry.path}, is not a folder.")
        return _from_folder(str(entry.path), entry.path, access, entry)
    return from_hub(spec, access, revision)


def from_hub(spec: str, access: hub.Access, revision: str | None = None) -> Source:
    entry = catalogue.find(spec)
    if entry is None and not HUB_ID.fullmatch(spec):
        usable, problems = catalogue.survey()
        names = [known.name for known in usable if known.role == "chat"]
        close = difflib.get_close_matches(spec.lower(), names, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        if "," in spec:
            hint = " For several, repeat --model."
        raise InputError(
            f"Unknown model '{spec}': not a folder, a hub id (owner/name) or a catalogue name."
            f"{hint} The catalogue has: {', '.join(names)}."
            + (f" {problems[0]}" if problems else "")
        )
    repo = (entry and entry.hub_id) or spec
    remote, problem = hub.find(repo, revision, access)
    if problem and not _matching(remote.files, _WEIGHTS):
        raise UnavailableError(problem)
    files = _choose(repo, remote.files, access.trusted)
    source = Source(repo, remote.folder, *files, access.trusted, remote, entry)
    if problem and not _is_whole(source):
        raise UnavailableError(problem)
    return source


def _is_whole(source: Source) -> bool:
    """Whether every file is here. Offline, only the index shows a shard to be missing."""
    first = next(iter(source.weights))
    index = "model.safetensors" if first.endswith(".safetensors") else "pytorch_model.bin"
    shards = source.config(f"{index}.index.json").get("weight_map", {}).values()
    return not source.missing() and set(shards) <= source.weights.keys()


def export_folder(path: Path) -> Path:
    """Where an export's tokenizer and configs lie. On the hub, that is above its folder onnx/."""
    folder = path if path.is_dir() else path.parent
    is_inner = folder.name == "onnx" and not any(folder.glob("tokenizer*"))
    return folder.parent if is_inner and (folder.parent / checkpoint.CONFIG).is_file() else folder


def without_weights(folder: Path) -> Source:
    """The tokenizer and configs that lie beside an exported model."""
    names = _matching((file.name for file in folder.iterdir() if file.is_file()), _SUPPORT)
    return Source(str(folder), folder, {}, dict.fromkeys(names, 0), trusted=False)


def _from_folder(
    where: str, folder: Path, access: hub.Access, entry: Entry | None = None
) -> Source:
    sizes = {file.name: file.stat().st_size for file in folder.iterdir() if file.is_file()}
    files = _choose(where, sizes, access.trusted)
    return Source(entry.name if entry else folder.name, folder, *files, access.trusted, None, entry)


def _matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    visible = sorted(name for name in names if not name.startswith("."))
    return [name for name in visible if any(fnmatch(name, pattern) for pattern in patterns)]


def _choose(
    where: str, files: dict[str, int], trusted: bool
) -> tuple[dict[str, int], dict[str, int]]:
    weights = _matching(files, _WEIGHTS[:1]) or _matching(files, _WEIGHTS[1:])
    checkpoint.require_no_adapter(where, _matching(files, ["*"]), has_base=bool(weights))
    if not weights or "config.json" not in files:
        advice = "Pass a folder that Transformers' save_pretrained wrote."
        if _matching(files, ["*quant*_config.json"]):
            advice = "It is already quantized: pass the model that it was made from."
        elif _matching(files, ["*.gguf"]):
            advice = "It holds GGUF files: pass those with --baseline FILE --candidate FILE."
        lacking = "config.json" if weights else "model weights (model*.safetensors)"
        raise InputError(f"{where}: no {lacking}. {advice}")
    support = _matching(files, (*_SUPPORT, "*.py") if trusted else _SUPPORT)
    return {name: files[name] for name in weights}, {name: files[name] for name in support}


def _without_auto_map(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_auto_map(inner) for key, inner in value.items() if key != "auto_map"}
