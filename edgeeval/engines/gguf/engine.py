"""The GGUF engine: llama.cpp's converter, quantizer and devices."""

from __future__ import annotations

import dataclasses
import os
import pickle
import sys
from pathlib import Path

from edgeeval import host, processes
from edgeeval.engines.base import Engine
from edgeeval.engines.gguf import converter, llama, ollama
from edgeeval.engines.gguf.imatrix import Imatrix, check_imatrix
from edgeeval.engines.gguf.inspection import (
    IMATRIX_FILE,
    IMATRIX_SHA256,
    inspect_gguf,
    metadata_value,
    open_gguf,
)
from edgeeval.engines.gguf.session import GgufSession
from edgeeval.engines.gguf.vocabulary import GgufVocabulary
from edgeeval.errors import InputError
from edgeeval.models.source import Source
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Artifact, Device, Level, digest

_BUILD_FLAGS = {"cuda": "CUDA", "metal": "METAL", "vulkan": "VULKAN", "rocm": "HIP", "cann": "CANN"}
# The models whose repeated head the converter would write, and that llama.cpp runs without it.
HEAD_OPTIONAL = (
    *("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_text", "smollm3"),
    *("exaone4", "falcon", "granite", "lfm2", "olmo", "phi3", "starcoder2"),
)


class GgufEngine(Engine):
    format, package = "gguf", "llama-cpp-python"
    full_precision, default_level = "f16", "q4_k_m"
    suffix, self_contained, cpu_handle = ".gguf", True, "CPU"
    accelerator_kinds = automatic_kinds = tuple(_BUILD_FLAGS)

    def recognizes(self, name: str) -> bool:
        return name.startswith(ollama.PREFIX) or super().recognizes(name)

    def inspect(self, name: str) -> Artifact:
        if not name.startswith(ollama.PREFIX):
            return inspect_gguf(Path(name).expanduser())
        name = name.removeprefix(ollama.PREFIX)
        return dataclasses.replace(inspect_gguf(ollama.find(name)), name=name)

    def vocabulary(self, artifact: Artifact) -> GgufVocabulary:
        return GgufVocabulary(Path(artifact.path))

    def kv_value_bytes(self, level: Level) -> int:
        return 2

    def downloads(self) -> dict[str, int]:
        return {} if converter.is_present() else {"llama.cpp's converter": converter.ARCHIVE_BYTES}

    def check(self, source: Source, offline: bool, observer: Observer) -> None:
        """Get the converter, and refuse an architecture that its code never names."""
        if not converter.is_present():
            with observer.task("Getting llama.cpp's converter"):
                converter.fetch(offline=offline)
        code = [converter.folder() / converter.SCRIPT, *converter.folder().glob("conversion/*.py")]
        for architecture in (source.config().get("architectures") or [])[:1]:
            if not any(f'"{architecture}"'.encode() in path.read_bytes() for path in code):
                raise InputError(
                    f"llama.cpp's converter does not know the architecture {architecture}. "
                    "If you have GGUF files of this model, use --baseline FILE --candidate FILE."
                )

    def cache_key(self, content: str, origin: Source | Artifact, level: Level) -> list[object]:
        if isinstance(origin, Source) and _drops_head(origin):
            content = digest(content, "no head")
        return [content, level.name, level.method, converter.identity(), llama.version()]

    def convert(self, source: Source, level: Level, target: Path) -> None:
        # On a full disk, Python before 3.12.8 keeps half a .pyc file, which breaks later imports.
        program = ["-B", *[str(Path(__file__).with_name("tied.py"))] * _drops_head(source)]
        program.append(str(converter.folder() / converter.SCRIPT))
        # The converter reads braces in the output name as a template, hence the relative name.
        options = ["--outtype", level.name, "--outfile", target.name]
        # Some of its paths ask whether to run the model's own code. With no answer they do not.
        answers = b"y\n" * 20 if source.trusted else b""
        with source.staged() as staged:
            what = f"Converting {staged.name} to GGUF"
            processes.write_with(what, [*program, str(staged), *options], target, answers)

    def quantize(
        self, original: Path, level: Level, target: Path, imatrix: Imatrix | None = None
    ) -> None:
        # The output inherits the original's metadata, where a key can be blanked but not removed.
        reader = open_gguf(original)
        inherited = [key for key in (IMATRIX_FILE, IMATRIX_SHA256) if metadata_value(reader, key)]
        metadata: dict[str, str | int] = dict.fromkeys(inherited, "")
        importance = {}
        if imatrix and level.takes_imatrix:
            imatrix.require_fit(original)
            importance = {name: values.tobytes() for name, values in imatrix.values.items()}
            metadata |= imatrix.metadata()
        check_imatrix([level], given=bool(importance))
        paths = (Path(__file__).with_name("quantizer.py"), original, target)
        arguments = [*map(os.fspath, paths), str(level.method), str(host.threads())]
        given = pickle.dumps((importance, metadata))
        processes.write_with(f"Quantizing to {level.name}", arguments, target, given)

    def cpu_features(self) -> str:
        return llama.cpu_features()

    def built_for(self) -> set[str]:
        return llama.backends() - {"cpu"}

    def accelerators(self) -> list[Device]:
        return llama.cards()

    def install_command(self, kind: str) -> str:
        flag = f'CMAKE_ARGS="-DGGML_{_BUILD_FLAGS[kind]}=on"'
        setting = f"$env:{flag};" if sys.platform == "win32" else flag
        return f"{setting} {llama.REINSTALL}"

    def open(self, arm: ArmSpec) -> GgufSession:
        return GgufSession(arm, self.cpu())


def _drops_head(source: Source) -> bool:
    """Whether a GGUF leaves out a stored head, because it only repeats the embedding."""
    optional = source.config().get("model_type") in HEAD_OPTIONAL
    return optional and source.checkpoint.weights.repeats_head
