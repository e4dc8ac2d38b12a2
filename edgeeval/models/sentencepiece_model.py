"""Makes again the tokenizer.model that Transformers 5 leaves out, which some converters need."""

from __future__ import annotations

from typing import Any

NAME = "tokenizer.model"
# Without that file llama.cpp's converter refuses these model types, or gives them other token ids.
NEEDED_BY = (
    *("gemma", "gemma2", "gemma3", "gemma3_text", "gemma3n", "gemma3n_text"),
    *("llama", "minicpm", "mistral", "phi3"),
)
_FIRST_BYTE = "<0x00>"


def can_be_made(state: dict[str, Any]) -> bool:
    """Whether a tokenizer.json holds a SentencePiece BPE model."""
    model = state.get("model") or {}
    vocabulary = model.get("vocab") or ()
    has_bytes = model.get("byte_fallback") and _FIRST_BYTE in vocabulary
    return model.get("type") == "BPE" and bool(has_bytes) and model.get("unk_token") in vocabulary


def serialized(state: dict[str, Any]) -> bytes:
    """The file's bytes. A piece's score gives it the rank that its first merge has."""
    from sentencepiece import sentencepiece_model_pb2 as schema

    model, made = state["model"], schema.ModelProto()
    made.trainer_spec.model_type, made.trainer_spec.byte_fallback = schema.TrainerSpec.BPE, True
    ranks: dict[str, int] = {}
    for merge in model["merges"]:
        ranks.setdefault("".join(merge.split(" ") if isinstance(merge, str) else merge), len(ranks))
    special = {token["content"] for token in state["added_tokens"] if token["special"]}
    kinds = schema.ModelProto.SentencePiece
    for text, number in sorted(model["vocab"].items(), key=lambda each: each[1]):
        kind = kinds.CONTROL if text in special else kinds.NORMAL
        if text == model["unk_token"]:
            kind = kinds.UNKNOWN
        elif 0 <= (byte := number - model["vocab"][_FIRST_BYTE]) < 256:
            text, kind = f"<0x{byte:02X}>", kinds.BYTE
        made.pieces.add(piece=text, score=-ranks.get(text, len(ranks)), type=kind)
    return bytes(made.SerializeToString())
