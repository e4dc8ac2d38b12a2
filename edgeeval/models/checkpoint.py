"""The one check of a checkpoint: every engine gets the same model from it, or it is refused.

Left alone, Transformers and llama.cpp's converter each settle an unclear folder in their own way.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib.metadata
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.files import read_text
from edgeeval.models import sentencepiece_model, tensors, transformers5, wrappers
from edgeeval.models.tensors import Tensor
from edgeeval.models.transformers5 import Json
from edgeeval.notices import Notice, some_of

CONFIG, SETTINGS, TOKENIZER = "config.json", "tokenizer_config.json", "tokenizer.json"
END_OF_TEXT = "<|endoftext|>"
_ADAPTER_FILE = re.compile(r"adapter_config\.json|.*adapter(s|_model).*\.(safetensors|bin|npz)")
_ADAPTER_TENSOR = re.compile(r"\.(lora_\w+|base_layer)(\.|$)")
_MERGE = (
    "Merge it into its base model (PEFT's merge_and_unload, then save_pretrained to a new folder) "
    "and pass that folder."
)
_WEIGHT_TENSOR = re.compile(r"(weight\w*|W_q|_blocks)$")
_HEAD = re.compile(r"(^|\.)(lm_head|embed_out)\.weight$")
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|embed_in|wte|word_embeddings|embeddings?)\.weight$")
# Older checkpoints store rotary frequencies and causal masks beside the weights.
_BUFFERS = (".inv_freq", ".attn.bias", ".attention.bias", ".masked_bias")
# Transformers 4 and 5 name these differently, and text never passes through them.
_NOT_FOR_TEXT = re.compile(r"(^|\.)(vision_tower|audio_tower|visual|multi_modal_projector)\.")
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "n_ctx")
# What llama.cpp's converter gives a model whose context has no limit, such as Mamba.
_ENDLESS_CONTEXT = 2**20


@dataclass(frozen=True)
class ModelFiles:
    """A model's files with their sizes. Its Python files are among them only when trusted."""

    name: str
    folder: Path
    weights: dict[str, int]
    support: dict[str, int]
    trusted: bool

    def path(self, name: str) -> Path:
        return self.folder / name

    def text(self, name: str) -> str:
        return read_text(self.path(name))

    def config(self, name: str = CONFIG) -> dict[str, Any]:
        """One of the model's JSON files, or nothing if it is not here."""
        path = self.path(name)
        if not path.is_file():
            return {}
        try:
            # Only a library writes that file, and it is too large to search for an encoding.
            value = json.loads(path.read_bytes() if name == TOKENIZER else read_text(path))
        except ValueError as error:
            raise InputError(f"{path}: not valid JSON ({error}).") from error
        if not isinstance(value, dict):
            raise InputError(f"{path}: not a JSON object.")
        return value

    @property
    def has_sentencepiece(self) -> bool:
        """Whether the converter gets a SentencePiece model: the folder's, or one made for it."""
        return sentencepiece_model.NAME in self.support or self.lacks_sentencepiece

    @functools.cached_property
    def lacks_sentencepiece(self) -> bool:
        """Whether the converter needs that file, and it is to be made from tokenizer.json."""
        is_needed = self.config().get("model_type") in sentencepiece_model.NEEDED_BY
        is_absent = sentencepiece_model.NAME not in self.support
        return is_needed and is_absent and sentencepiece_model.can_be_made(self.config(TOKENIZER))


@dataclass(frozen=True)
class Shape:
    """A model's sizes, each 0 where its config does not say."""

    layers: int
    width: int
    context_length: int
    kv_values_per_token: int
    experts: int
    vocabulary: int


@dataclass(frozen=True)
class Weights:
    """The number of weights, less a stored head that only repeats the embedding.

    `renamed` gives the name that the engines get for a stored tensor, or None if it is left out.
    `has_draft_layers` is true where layers for multi-token prediction (MTP) are stored.
    """

    count: int
    repeats_head: bool
    renamed: dict[str, str | None]
    has_draft_layers: bool


def shape_of(config: dict[str, Any]) -> Shape:
    """Measures a model from its config, without loading it."""
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else config
    # Some configs, such as Gemma 3's, hold only what differs from their class's defaults.
    if "model_type" in text and not any(text.get(key) for key in _CONTEXT_KEYS):
        text = {_CONTEXT_KEYS[-1]: _ENDLESS_CONTEXT} | _class_defaults(text) | text

    def size(*names: str) -> int:
        values = (text.get(name) for name in names)
        return next((value for value in values if type(value) is int and value > 0), 0)

    layers, width = size("num_hidden_layers", "n_layer"), size("hidden_size", "n_embd")
    heads = size("num_attention_heads", "n_head") or 1
    head_size = size("head_dim") or width // heads
    return Shape(
        layers=layers,
        width=width,
        context_length=size(*_CONTEXT_KEYS),
        kv_values_per_token=2 * layers * (size("num_key_value_heads") or heads) * head_size,
        experts=size("num_experts", "num_local_experts", "n_routed_experts"),
        vocabulary=size("vocab_size"),
    )


def _class_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that Transformers gives this type of model where its config has none."""
    from transformers import CONFIG_MAPPING

    kind = str(config.get("model_type"))
    return dict(CONFIG_MAPPING[kind]().to_dict()) if kind in CONFIG_MAPPING else {}


def ties_embeddings(config: dict[str, Any]) -> bool:
    # Transformers leaves the key out of a saved config only where it is true.
    return bool(config.get("tie_word_embeddings", True))


def lacking_weights(report: dict[str, Any]) -> list[str]:
    """By Transformers' report, the weights that it filled at random and that a chat would use."""
    return sorted(name for name in report["missing_keys"] if not _NOT_FOR_TEXT.search(name))


def require_no_adapter(where: str, names: Collection[str], *, has_base: bool) -> None:
    """Refuses a LoRA adapter by the files' names, so before any download."""
    if found := sorted(filter(_ADAPTER_FILE.fullmatch, names)):
        beside = " beside its base weights, which would run without it" if has_base else ""
        other = " If it is merged already, move the adapter's files away." if has_base else ""
        raise InputError(
            f"{where} holds an adapter ({found[0]}){beside}. As the model to evaluate, give an "
            f"adapter in a local folder of its own. Otherwise: {_MERGE}{other}"
        )


class Checkpoint:
    """Checks a model's small files. `weights` checks the others, which it alone needs."""

    def __init__(self, source: ModelFiles) -> None:
        self._source = source
        self._config = source.config()
        nested = self._config.get("text_config")
        self._text = {**self._config, **nested} if isinstance(nested, dict) else self._config
        self._require_unquantized()
        self.files = weight_files(source)
        """The weight files that every engine reads."""
        config = wrappers.plain_architecture(self._model_config())
        self.rewritten = rewritten_tokenizer(source)
        """The settings that the engines get in place of the folder's own, by file name."""
        if config != self._config:
            self.rewritten[CONFIG] = config
        self._tokens = _Tokens(source, self.rewritten.get(SETTINGS) or source.config(SETTINGS))
        rows = self._text.get("vocab_size")
        unused = self._require_tokens(rows) if isinstance(rows, int) else []
        self.warnings = (*unused, *self._end_token_warnings(), *self._mended(config))
        """What a user should know of the small files. `Source.notices` adds the weights'."""

    @functools.cached_property
    def weights(self) -> Weights:
        name, (found, renamed) = self._source.name, self._tensors()
        for tensor in found.values():
            if _ADAPTER_TENSOR.search(tensor.name):
                raise InputError(f"{name} holds an adapter's tensors ({tensor.name}). {_MERGE}")
            if _WEIGHT_TENSOR.search(tensor.name) and not tensor.is_float:
                is_mlx = tensor.name.removesuffix("weight") + "biases" in found
                raise self._quantized(f"{tensor.name} is stored as {tensor.dtype}", mlx=is_mlx)
        head = next((tensor for tensor in found.values() if _HEAD.search(tensor.name)), None)
        tables = [t for t in found.values() if _EMBEDDING.search(t.name) and len(t.shape) == 2]
        embedding = max(tables, key=lambda tensor: tensor.shape[0], default=None)
        if embedding:
            self._require_tokens(embedding.shape[0])
        repeated = self._repeated_head(head, embedding, found.values())
        counted = (t for t in found.values() if t is not repeated and not t.name.endswith(_BUFFERS))
        drafts = any("mtp" in plain.split(".") for plain in found)
        return Weights(sum(tensor.size for tensor in counted), bool(repeated), renamed, drafts)

    def weight_warnings(self) -> Iterator[Notice]:
        """What was taken out of the weights' names, and which heads are left out."""
        model, renamed = self._source.name, self.weights.renamed
        if moved := [name for name in renamed if renamed[name]]:
            names = {"old": moved[0], "new": str(renamed[moved[0]])}
            yield Notice("tensors-renamed", model=model, count=len(moved), **names)
        if dropped := [name for name in renamed if not renamed[name]]:
            yield Notice("heads-left-out", model=model, tensors=some_of(dropped, 3))

    def _mended(self, config: Json) -> Iterator[Notice]:
        model, named = self._source.name, self._config.get("architectures")
        if (own := config.get("architectures")) != named:
            yield Notice("architecture-renamed", model=model, old=named or "-", new=own or "-")
        if self._source.lacks_sentencepiece:
            yield Notice("sentencepiece-made", model=model)

    def _require_unquantized(self) -> None:
        config = {**self._text, **self._config}
        if isinstance(mlx := config.get("quantization"), dict) and "bits" in mlx:
            raise self._quantized(f"{CONFIG} gives {mlx['bits']} bits", mlx=True)
        for key in ("quantization_config", "compression_config"):
            if value := config.get(key) or self._text.get(key):
                method = value.get("quant_method") if isinstance(value, dict) else None
                raise self._quantized(
                    f"{CONFIG} has a {key}" + (f" for {method}" if method else "")
                )

    def _quantized(self, sign: str, *, mlx: bool = False) -> InputError:
        what = "an MLX model, already quantized" if mlx else "already quantized"
        return InputError(
            f"{self._source.name} is {what} ({sign}), so it cannot be a full-precision baseline "
            "or the source of another level. Pass the model that it was made from."
        )

    def _model_config(self) -> Json:
        where = f"{self._source.name}: in {CONFIG},"
        try:
            return transformers5.model_config(self._config)
        except transformers5.ConflictError as error:
            raise InputError(
                f"{where} {error}, so the engines could run different models. "
                "Remove the one that is wrong."
            ) from error
        except transformers5.NoOldFormError as error:
            if not importlib.metadata.version("transformers").startswith("4."):
                return self._config
            raise InputError(
                f"{where} {error}, which Transformers 4 would not apply. "
                "Install transformers 5, and use GGUF or torch levels."
            ) from error

    def _tensors(self) -> tuple[dict[str, Tensor], dict[str, str | None]]:
        """The tensors under the names that the engines get, and those names where they are new."""
        stored = tensors.read([self._source.folder / name for name in self.files])
        renamed = wrappers.plain_names([tensor.name for tensor in stored], self._config)
        found: dict[str, Tensor] = {}
        for tensor in stored:
            name = renamed.get(tensor.name, tensor.name)
            if name is None:
                continue
            plain = dataclasses.replace(tensor, name=name, stored_name=tensor.name)
            if (first := found.setdefault(name, plain)) is not plain:
                files = " and ".join(dict.fromkeys([first.file.name, tensor.file.name]))
                twice = "both hold" if first.file != tensor.file else "holds two copies of"
                raise InputError(
                    f"{self._source.name}: {files} {twice} {name}. Keep the weights that you mean "
                    "in a folder of their own."
                )
        return found, renamed

    def _repeated_head(
        self, head: Tensor | None, embedding: Tensor | None, every: Collection[Tensor]
    ) -> Tensor | None:
        """The stored head, if it only repeats the embedding. Refuses a head that is in doubt.

        llama.cpp uses a head if one is stored, and Transformers 4 goes by the config.
        """
        name, tied = self._source.name, self._text.get("tie_word_embeddings")
        if head and embedding:
            if tied is None:
                tied = _class_defaults(self._text).get("tie_word_embeddings")
            if not tied:
                return None
            if tensors.equal(head, embedding):
                return head
            raise InputError(
                f"{name}: tie_word_embeddings is true, but its stored {head.name} differs from "
                f"{embedding.name}, so the engines would run different heads. Set it to false in "
                f"{CONFIG} to use the stored head, or remove that tensor to use the embedding."
            )
        only = head or embedding
        if only and sum(tensor.shape[:1] == only.shape[:1] for tensor in every) == 1:
            if head:
                raise InputError(
                    f"{name}: its files hold {head.name} but no embedding. "
                    "Save the model again with save_pretrained."
                )
            if tied is False and not self._config.get("tie_word_embeddings"):
                raise InputError(
                    f"{name}: tie_word_embeddings is false, but its files lack lm_head.weight. Set "
                    f"it to true in {CONFIG} if the embedding is the head, or save the model again."
                )
        return None

    def _require_tokens(self, rows: int) -> list[Notice]:
        """Refuses a token past the embedding. An unused one, as in Gemma 3 1B, is a warning."""
        name, tokens = self._source.name, self._tokens
        past = sorted((number, text) for text, number in tokens.ids.items() if number >= rows)
        for number, text in past:
            if not tokens.is_unused(text):
                raise InputError(
                    f"{name}: the token {text!r} has id {number}, past the end of the embedding "
                    f"({rows} rows). Call resize_token_embeddings and save the model again, or "
                    "use the tokenizer that it was trained with."
                )
        return [Notice("token-past-embedding", model=name, token=text) for _, text in past[:1]]

    def _end_token_warnings(self) -> Iterator[Notice]:
        source, tokens = self._source, self._tokens
        file = "generation_config.json" if "generation_config.json" in source.support else CONFIG
        value = source.config(file).get("eos_token_id")
        ends = [n for n in (value if isinstance(value, list) else [value]) if isinstance(n, int)]
        own = tokens.named.get("eos_token", "")
        if not ends or own not in tokens.ids:
            return
        # Many models list other special tokens too, such as the end of a document or a tool call.
        special = {tokens.ids[text] for text in tokens.special if text in tokens.ids}
        if tokens.ids[own] not in ends or not special.issuperset(ends):
            texts = {number: text for text, number in tokens.ids.items()}
            yield Notice(
                "end-tokens-differ",
                model=source.name,
                file=file,
                tokens=[f"{texts.get(end, 'id')} ({end})" for end in ends],
                token=f"{own} ({tokens.ids[own]})",
            )


def weight_files(source: ModelFiles) -> list[str]:
    """The weight files to read. Refuses a folder where the engines would choose differently.

    Transformers prefers a single file to an index, and the converter an index.
    """
    present = list(source.weights)
    single = "model.safetensors" if present[0].endswith(".safetensors") else "pytorch_model.bin"
    listed: set[str] = set()
    for index in dict.fromkeys(["model.safetensors.index.json", f"{single}.index.json"]):
        if index in source.support:
            weight_map = source.config(index).get("weight_map")
            if not isinstance(weight_map, dict) or not weight_map:
                raise InputError(f"{source.name}: {index} lists no weights. Download it again.")
            listed = set(map(str, weight_map.values()))
            if missing := sorted(listed.difference(present)):
                raise InputError(
                    f"{source.name}: its index lists {missing[0]}, which is not there. Download "
                    f"it, or remove {index} if that is left from an earlier save."
                )
    files = sorted(listed) or present
    if single in present and (others := [name for name in files if name != single]):
        raise InputError(
            f"{source.name} holds both {single} and shards such as {others[0]}, so the engines "
            "could read different weights. Keep the set that you mean in a folder of its own."
        )
    parts = re.search(r"-of-(\d+)\.", files[0])
    if parts and not listed and len(files) != int(parts[1]):
        raise InputError(
            f"{source.name} has no index, and {len(files)} weight files where {files[0]} is one "
            f"of {int(parts[1])}. Download or save the model again, into an empty folder."
        )
    return files


def rewritten_tokenizer(source: ModelFiles) -> dict[str, Json]:
    """The tokenizer's files that must change for every library to read them alike, by name."""
    own = source.config(SETTINGS)
    settings = transformers5.tokenizer_config(own)
    has_template = settings.get("chat_template") or "chat_template.jinja" in source.support
    if not has_template and (template := source.config("chat_template.json").get("chat_template")):
        settings["chat_template"] = template
    # Beside a SentencePiece model the converter looks here alone, where Transformers 5 lists none.
    if source.lacks_sentencepiece or ("backend" in settings and source.has_sentencepiece):
        added = map(dict, source.config(TOKENIZER).get("added_tokens") or ())
        settings.setdefault("added_tokens_decoder", {str(each.pop("id")): each for each in added})
    kind = str(source.config().get("model_type"))
    # The converter tells Phi-4's byte-level vocabulary from Phi-3's by this name alone.
    is_phi = kind == "phi3" and "auto_map" not in own
    if is_phi and not source.has_sentencepiece and TOKENIZER in source.support:
        settings["tokenizer_class"] = "GPT2Tokenizer"
    # Gemma 4's turn markers would become ordinary text, since its converter looks only here.
    if kind.startswith("gemma4"):
        tokens = source.config(TOKENIZER).get("added_tokens") or ()
        settings["additional_special_tokens"] = [t["content"] for t in tokens if t.get("special")]
    files = {SETTINGS: settings}
    if "backend" in own and own.get("tokenizer_class") == "GPT2Tokenizer":
        files[TOKENIZER] = transformers5.with_digit_split(source.config(TOKENIZER))
    return {name: new for name, new in files.items() if new != source.config(name)}


class _Tokens:
    """Each token's id, read from the tokenizer's files without the cost of loading it."""

    def __init__(self, source: ModelFiles, settings: Json) -> None:
        self._source, self._settings = source, settings
        try:
            self._read()
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"{source.name}: its tokenizer files are damaged.") from error

    def _read(self) -> None:
        source = self._source
        state = source.config(TOKENIZER)
        base = state.get("model", {}).get("vocab") or {}
        if isinstance(base, list):
            base = {entry[0]: number for number, entry in enumerate(base)}
        listed = (self._settings.get("added_tokens_decoder") or {}).items()
        added = [{**each, "id": n} for n, each in listed] + (state.get("added_tokens") or [])
        numbers = source.config("added_tokens.json") | {t["content"]: t["id"] for t in added}
        self.ids: dict[str, int] = {text: int(n) for text, n in (base | numbers).items()}
        self.special = {each["content"] for each in added if each.get("special")}
        named = self._settings
        if "added_tokens_decoder" not in named:
            named = named | source.config("special_tokens_map.json")
        keys = [f"{role}_token" for role in ("bos", "eos", "unk", "pad")]
        self.named = {key: _content(named[key]) for key in keys if named.get(key)}
        # Transformers gives the next free id to a token that only the settings name.
        extra = map(_content, named.get("additional_special_tokens") or ())
        for text in (*self.named.values(), *extra) if base else ():
            self.special.add(text)
            self.ids.setdefault(text, len(self.ids))

    def is_unused(self, token: str) -> bool:
        """Whether it is a special token that no chat holds, and that the converter skips."""
        source = self._source
        template = str(self._settings.get("chat_template"))
        if "chat_template.jinja" in source.support:
            template = source.text("chat_template.jinja")
        used = token in template or token in map(self.named.get, ("bos_token", "eos_token"))
        return source.has_sentencepiece and token in self.special and not used


def _content(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)
