"""Rewrites the settings that Transformers 5 saves in the form that versions 4 and 5 both read.

Version 4 ignores the keys that it does not know, and runs its own defaults in their place.
"""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]

# The models with RoPE in 4.57, the last release of 4. Any later one has only the new form.
_KNOWN_TO_4 = """
    apertus arcee aria_text bamba bitnet cohere cohere2 dbrx deepseek_v2 deepseek_v3 diffllama doge
    dots1 emu3_text_model ernie4_5 ernie4_5_moe exaone4 falcon falcon_h1 flex_olmo fuyu gemma gemma2
    gemma3_text gemma3n_text glm glm4 glm4_moe gpt_neox gpt_neox_japanese gpt_oss granite granitemoe
    granitemoehybrid granitemoeshared helium hunyuan_v1_dense hunyuan_v1_moe jetmoe lfm2 llama
    llama4_text longcat_flash minimax ministral mistral mixtral mllama_text_model modernbert-decoder
    moshi nemotron olmo olmo2 olmo3 olmoe persimmon phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_moe
    qwen3_next recurrent_gemma seed_oss smollm3 stablelm starcoder2 vaultgemma zamba2
""".split()  # noqa: SIM905
_ROPE_TYPES = ("default", "linear", "dynamic", "yarn", "longrope", "llama3")
_OUTSIDE_SCALING = ("rope_theta", "partial_rotary_factor")
# The models whose sliding layers take no scaling, with the key that holds those layers' theta.
_SLIDING_THETA = {
    "gemma3_text": "rope_local_base_freq",
    "gemma3n_text": "rope_local_base_freq",
    "modernbert-decoder": "local_rope_theta",
    "olmo3": "rope_theta",
}
_NEOX_KEYS = {"rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct"}
_OLD_KEYS = {
    "gpt_neox": _NEOX_KEYS,
    "gpt_neox_japanese": _NEOX_KEYS,
    "modernbert-decoder": {"rope_theta": "global_rope_theta"},
    "qwen3_moe": {"num_local_experts": "num_experts"},
}
_GRANITE_LAYERS = {"linear_attention": "mamba", "full_attention": "attention"}


class NoOldFormError(ValueError):
    """Only Transformers 5 can run these settings."""


class ConflictError(ValueError):
    """The old and the new form are both there, and differ."""


def model_config(config: Json) -> Json:
    """config.json and the configs nested in it. One in the old form comes back equal."""
    config = {key: _value(value) for key, value in config.items()}
    kind = str(config.get("model_type"))
    known = kind in _KNOWN_TO_4
    old = {}
    if isinstance(rope := config.get("rope_parameters"), dict) and (known or "auto_map" in config):
        old = _old_rope(rope, kind)
    for new, name in _OLD_KEYS.get(kind, {}).items():
        if new in old or (new in config and name not in config):
            old[name] = {**config, **old}[new]
    for key, value in old.items():
        if config.get(key) is not None and _compared(config[key]) != _compared(value):
            raise ConflictError(f"{key} is {config[key]}, but rope_parameters gives {value}")
    if added := {k: v for k, v in old.items() if config.get(k) is None and v is not None}:
        config |= added
        # A model's own code may read either form.
        if known:
            config.pop("rope_parameters", None)
    if kind == "granitemoehybrid" and isinstance(layers := config.get("layer_types"), list):
        config["layer_types"] = [_GRANITE_LAYERS.get(layer, layer) for layer in layers]
    return config


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_value, value))
    if not isinstance(value, dict):
        return value
    return float(value["__float__"]) if value.keys() == {"__float__"} else model_config(value)


def _old_rope(rope: Json, kind: str) -> Json:
    by_layer = {name: each for name, each in rope.items() if name.endswith("_attention")}
    if not by_layer:
        return _flat_rope(rope, kind)
    if not all(isinstance(each, dict) for each in by_layer.values()):
        raise NoOldFormError("rope_parameters leaves some layers without RoPE")
    layers = {name: _flat_rope(each, kind) for name, each in by_layer.items()}
    full = layers.get("full_attention") or next(iter(layers.values()))
    if key := _SLIDING_THETA.get(kind):
        sliding = layers.get("sliding_attention", {**full, "rope_scaling": None})
        old = {key: sliding.get("rope_theta"), **full}
        if not sliding["rope_scaling"] and old[key] == sliding.get("rope_theta"):
            return old
    elif all(each == full for each in layers.values()):
        return full
    raise NoOldFormError(f"rope_parameters differ between {' and '.join(layers)} layers")


def _flat_rope(rope: Json, kind: str) -> Json:
    method, scaling = _scaling(rope)
    if method not in _ROPE_TYPES:
        raise NoOldFormError(f"rope_parameters has the type {method}")
    old = {key: rope[key] for key in _OUTSIDE_SCALING if rope.get(key) is not None}
    if method == "default":
        return {**old, "rope_scaling": None}
    if kind != "phi3":
        return {**old, "rope_scaling": {**scaling, "rope_type": method, "type": method}}
    # Its config class takes exactly three keys.
    if length := scaling.pop("original_max_position_embeddings", None):
        old["original_max_position_embeddings"] = length
    if scaling.keys() != {"short_factor", "long_factor"}:
        raise NoOldFormError(f"rope_parameters has the keys {', '.join(scaling)}")
    return {**old, "rope_scaling": {**scaling, "type": method}}


def _scaling(rope: Json) -> tuple[str, Json]:
    """The type, which goes by two names, and its parameters."""
    scaling = {k: v for k, v in rope.items() if k not in (*_OUTSIDE_SCALING, "rope_type", "type")}
    return rope.get("rope_type") or rope.get("type") or "default", scaling


def _compared(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    method, scaling = _scaling(value)
    return None if method == "default" else (method, scaling)


def tokenizer_config(settings: Json) -> Json:
    """tokenizer_config.json. One in the old form comes back equal."""
    settings = dict(settings)
    if isinstance(settings.get("extra_special_tokens"), list):
        listed = settings.get("additional_special_tokens") or []
        extra = [token for token in settings.pop("extra_special_tokens") if token not in listed]
        settings["additional_special_tokens"] = [*listed, *extra]
    if named := settings.pop("model_specific_special_tokens", None):
        settings["extra_special_tokens"] = named
    # Version 5 saves tokenizer.json alone, and some of 4's classes would look for other files.
    saved_whole = settings.get("backend") == "tokenizers" and "auto_map" not in settings
    if saved_whole or str(settings.get("tokenizer_class")).startswith("TokenizersBackend"):
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    return settings


def with_digit_split(state: Json) -> Json:
    """tokenizer.json as 5's GPT2Tokenizer saves it, with the split of digits that this class drops.

    GPT-2's own rule joins digits, so a vocabulary that never does was made with that split.
    """
    splitter, vocabulary = state.get("pre_tokenizer") or {}, state.get("model", {}).get("vocab", ())
    joins = any(token in vocabulary for token in ("00", "10", "12", "Ġ1", "Ġ2"))
    if splitter.get("type") != "ByteLevel" or joins or "1" not in vocabulary:
        return state
    steps = [{"type": "Digits", "individual_digits": True}, splitter]
    return {**state, "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
