"""The GGUF engine: llama.cpp's converter, quantizer and devices."""

from __future__ import annotations

import dataclasses
import pickle
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from edgeeval import host, platforms, processes
from edgeeval.engines.base import Engine
from edgeeval.engines.gguf import converter, inspection, llama, mix, published, tuned
from edgeeval.engines.gguf.context import kv_type
from edgeeval.engines.gguf.imatrix import Imatrix, read_imatrix
from edgeeval.engines.gguf.session import GgufSession
from edgeeval.engines.gguf.vocabulary import GgufVocabulary
from edgeeval.errors import InputError
from edgeeval.models import wrappers
from edgeeval.models.source import Source
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Artifact, Device, Level, digest

_BUILD_FLAGS = {"cuda": "CUDA", "metal": "METAL", "vulkan": "VULKAN", "rocm": "HIP", "cann": "CANN"}
# The models whose repeated head the converter would write, and that llama.cpp runs without it.
_HEAD_OPTIONAL = (
    *("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_text", "smollm3"),
    *("exaone4", "falcon", "granite", "lfm2", "olmo", "phi3", "starcoder2"),
)


class GgufEngine(Engine):
    format, package = "gguf", "llama-cpp-python"
    full_precision, default_level = "f16", "q4_k_m"
    suffix, self_contained, cpu_handle = ".gguf", True, "CPU"
    converter_script = converter.SCRIPT
    accelerator_kinds = automatic_kinds = tuple(_BUILD_FLAGS)

    def find_level(self, name: str) -> Level | None:
        return mix.find_level(name)

    def recognizes(self, name: str) -> bool:
        return name.startswith((inspection.OLLAMA_PREFIX, published.PREFIX)) or super().recognizes(
            name
        )

    def inspect(self, name: str) -> Artifact:
        if name.startswith(published.PREFIX):
            return _measured(published.downloaded(name))
        if not name.startswith(inspection.OLLAMA_PREFIX):
            return _measured(Path(name).expanduser())
        name = name.removeprefix(inspection.OLLAMA_PREFIX)
        return dataclasses.replace(_measured(inspection.find_in_ollama(name)), name=name)

    def with_variant(self, artifact: Artifact, variant: str) -> Artifact:
        changed = dataclasses.replace(artifact, variant=variant)
        kind = gguf.GGMLQuantizationType[kv_type(changed).upper()]
        block, size = gguf.GGML_QUANT_SIZES[kind]
        if odd := [n for n in inspection.head_sizes(Path(artifact.path)) if not n or n % block]:
            raise InputError(
                f"+{variant} needs attention heads whose size is a multiple of {block}, and this "
                f"model's have {odd[0]}."
            )
        values = artifact.kv_bytes_per_token // inspection.KV_VALUE_BYTES
        return dataclasses.replace(changed, kv_bytes_per_token=values * size // block)

    def files(self, path: Path) -> list[Path]:
        return inspection.parts_of(path)

    def vocabulary(self, artifact: Artifact) -> GgufVocabulary:
        return GgufVocabulary(Path(artifact.path))

    def kv_value_bytes(self, level: Level) -> int:
        return inspection.KV_VALUE_BYTES

    def downloads(self) -> dict[str, int]:
        return {} if converter.is_present() else {"llama.cpp's converter": converter.ARCHIVE_BYTES}

    def check(self, source: Source, offline: bool, observer: Observer) -> None:
        """Get the converter, and refuse a model that it cannot turn into a file that loads."""
        config = source.config()
        # It pads such a model's list of tokens, but not its embedding.
        has_mamba = {"mamba", "linear_attention"}.intersection(config.get("layer_types") or ())
        if (
            config.get("model_type") == "granitemoehybrid"
            and has_mamba
            and config.get("vocab_size", 0) % 8
        ):
            raise InputError(
                f"{source.name} has {config['vocab_size']} tokens, and llama.cpp needs a "
                "multiple of 8. Call resize_token_embeddings with pad_to_multiple_of=8, and "
                "save the model again."
            )
        if not converter.is_present():
            with observer.task("Getting llama.cpp's converter"):
                converter.fetch(offline=offline)
        code = [converter.folder() / converter.SCRIPT, *converter.folder().glob("conversion/*.py")]
        for architecture in (wrappers.plain_architecture(config).get("architectures") or [])[:1]:
            if not any(f'"{architecture}"'.encode() in path.read_bytes() for path in code):
                raise InputError(
                    f"llama.cpp's converter does not know the architecture {architecture}. "
                    "If you have GGUF files of this model, use --baseline FILE --candidate FILE."
                )

    def cache_key(self, content: str, origin: Source | Artifact, level: Level) -> list[object]:
        if isinstance(origin, Source) and _drops_head(origin):
            content = digest(content, "no head")
        if isinstance(origin, Source) and _lacks_draft_layers(origin):
            content = digest(content, "no draft layers")
        return [content, level.name, level.method, converter.identity(), llama.version()]

    def convert(self, source: Source, level: Level, target: Path) -> None:
        # On a full disk, Python before 3.12.8 keeps half a .pyc file, which breaks later imports.
        program = ["-B", *[str(Path(__file__).with_name("tied.py"))] * _drops_head(source)]
        program.append(str(converter.folder() / converter.SCRIPT))
        # The converter reads braces in the output name as a template, hence the relative name.
        options = ["--outtype", level.name, "--outfile", target.name]
        if _lacks_draft_layers(source):
            options.append("--no-mtp")
        # Some of its paths ask whether to run the model's own code. With no answer they do not.
        answers = b"y\n" * 20 if source.trusted else b""
        with source.staged() as staged:
            what = f"Converting {staged.name} to GGUF"
            processes.write_with(
                what, [*program, str(staged), *options], target, answers, converter.CAUSES
            )

    def quantize(
        self, original: Path, level: Level, target: Path, imatrix: Imatrix | None = None
    ) -> None:
        # The output inherits the original's metadata, where a key can be blanked but not removed.
        reader = inspection.open_gguf(original)
        keys = (inspection.IMATRIX_FILE, inspection.IMATRIX_SHA256)
        metadata: dict[str, Any] = {
            key: "" for key in keys if inspection.metadata_value(reader, key)
        }
        importance = {}
        if imatrix and level.takes_imatrix:
            imatrix.require_fit(original)
            importance = {name: values.tobytes() for name, values in imatrix.values.items()}
            metadata |= imatrix.metadata()
        # On Windows llama.cpp cannot write to a path outside ASCII, so it gets the bare name.
        paths = (str(Path(__file__).with_name("quantizer.py")), str(original), target.name)
        arguments = [*paths, str(level.method), str(host.threads())]
        recipe = {name: int(gguf.GGMLQuantizationType[kind]) for name, kind in level.recipe}
        metadata |= {inspection.MIX: level.name} if recipe else {}
        given = pickle.dumps((importance, metadata, recipe))
        processes.write_with(f"Quantizing to {level.name}", arguments, target, given)

    def read_imatrix(self, path: Path) -> Imatrix:
        return read_imatrix(path)

    def write_tiny_model(self, target: Path) -> None:
        """An f16 Llama with random weights and no vocabulary, in rows wide enough for K-quants."""
        layers, width, hidden, heads, kv_heads, tokens = 2, 256, 768, 4, 2, 512
        writer = gguf.GGUFWriter(target, "llama")
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(tokens)
        writer.add_context_length(1024)
        writer.add_block_count(layers)
        writer.add_embedding_length(width)
        writer.add_feed_forward_length(hidden)
        writer.add_head_count(heads)
        writer.add_head_count_kv(kv_heads)
        writer.add_layer_norm_rms_eps(1e-5)
        block = {
            **dict.fromkeys(("attn_norm", "ffn_norm"), (width,)),
            **dict.fromkeys(("attn_q", "attn_output"), (width, width)),
            **dict.fromkeys(("attn_k", "attn_v"), (width // heads * kv_heads, width)),
            **dict.fromkeys(("ffn_gate", "ffn_up"), (hidden, width)),
            "ffn_down": (width, hidden),
        }
        shapes = {"token_embd": (tokens, width), "output_norm": (width,), "output": (tokens, width)}
        shapes |= {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
        rng = np.random.default_rng(0)
        for name, shape in shapes.items():
            if name.endswith("norm"):
                writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
            else:
                writer.add_tensor(f"{name}.weight", rng.normal(0, 0.1, shape).astype(np.float16))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def converter_folder(self) -> Path | None:
        return converter.folder() if converter.is_present() else None

    def cpu_features(self) -> str:
        return llama.cpu_features()

    def built_for(self) -> set[str]:
        return llama.backends() - {"cpu"}

    def accelerators(self) -> list[Device]:
        return llama.cards()

    def install_command(self, kind: str) -> str:
        return platforms.with_variable(
            "CMAKE_ARGS", f"-DGGML_{_BUILD_FLAGS[kind]}=on", llama.REINSTALL
        )

    def open(self, arm: ArmSpec) -> GgufSession:
        return GgufSession(arm)


def _measured(path: Path) -> Artifact:
    """A file's measurements, and in its recipe what it was tuned on."""
    artifact = inspection.inspect_gguf(path)
    if not (outcome := tuned.outcome_of(path)):
        return artifact
    recipe = {**(artifact.recipe or {}), "tuned": outcome.text()}
    return dataclasses.replace(artifact, recipe=recipe)


def _drops_head(source: Source) -> bool:
    """Whether a GGUF leaves out a stored head, because it only repeats the embedding."""
    optional = source.config().get("model_type") in _HEAD_OPTIONAL
    return optional and source.checkpoint.weights.repeats_head


def _lacks_draft_layers(source: Source) -> bool:
    """Transformers saves some Qwen models without the MTP layers that the converter counts on."""
    is_qwen = str(source.config().get("model_type")).startswith(("qwen3_5", "qwen3_next"))
    return is_qwen and not source.checkpoint.weights.has_draft_layers
