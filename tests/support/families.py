"""Tiny models of the families that people ship: `python -m tests.support.families FOLDER NAME...`.

It runs under Transformers 5, so each folder is as a fine-tune is saved today, and holds
`reference.npz` with torch's ids and logits for PROMPTS. FOLDER holds llama.cpp's `models`. The
templates and vocabularies are the real ones where that has them, and otherwise stand-ins.
"""

import sys
from pathlib import Path

import gguf
import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, processors
from tokenizers import pre_tokenizers as splitters
from tokenizers.models import BPE

from tests.support.decoding import greedy
from tests.support.models import SMOL, edit_json

PROMPTS = ["Tell me about rain.", "你好，今天 12345 度", "Waves  roll in.\n\n" * 9 + "Why?"]
STEPS = 4
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 2048,
    "initializer_range": 0.1,
    "tie_word_embeddings": True,
}
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?LETTER+|DIGITS"
_REST = r"| ?[^\s\p{L}MARK\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# How each of llama.cpp's byte-level vocabularies splits text: its letters, digits and marks.
_SPLITS = {
    "qwen2": (r"\p{L}", r"\p{N}", ""),
    "qwen35": (r"[\p{L}\p{M}]", r"\p{N}", r"\p{M}"),
    "llama-bpe": (r"\p{L}", r"\p{N}{1,3}", ""),
}
_CHATML = ["<|im_start|>", "<|im_end|>"]
_THINKING = [*_CHATML, "<think>", "</think>"]
_GEMMA_4 = ["<|turn>", "<|channel>", "<channel|>"]
_LAYERS = ["sliding_attention", "full_attention"]
_LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 1024}


def _turns(start, end, bos=""):
    turn = f"{start.replace('ROLE', '{{ m.role }}')}{{{{ m.content }}}}{end}"
    ask = f"{{% if add_generation_prompt %}}{start.replace('ROLE', 'assistant')}{{% endif %}}"
    return f"{bos}{{% for m in messages %}}{turn}{{% endfor %}}{ask}"


# By family: the model type and its settings, the vocabulary, the template, the markers that the
# vocabulary may lack, its BOS, and its end tokens.
FAMILIES = {
    "qwen3": (
        ("qwen3", {"head_dim": 32}),
        ("qwen2", "Qwen-Qwen3-0.6B", _THINKING, None, ["<|im_end|>", "<|endoftext|>"]),
    ),
    "qwen3.5": (
        (
            "qwen3_5_text",
            {"head_dim": 32, "num_hidden_layers": 4}
            | {"linear_key_head_dim": 32, "linear_value_head_dim": 32}
            | {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
            | {
                "rope_parameters": {"rope_type": "default", "rope_theta": 1e7}
                | {"partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]}
            },
        ),
        ("qwen35", "Qwen3.5-4B", _THINKING, None, ["<|im_end|>", "<|endoftext|>"]),
    ),
    "llama3.2": (
        (
            "llama",
            {
                "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0}
                | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
                | {"original_max_position_embeddings": 64}
            },
        ),
        (
            *("llama-bpe", "meta-llama-Llama-3.2-3B-Instruct", [], "<|begin_of_text|>"),
            ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"],
        ),
    ),
    "gemma3": (
        ("gemma3_text", {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}),
        (
            *("gemma-4", "google-gemma-2-2b-it", ["<start_of_turn>"], "<bos>"),
            ["<eos>", "<end_of_turn>"],
        ),
    ),
    "gemma4": (
        (
            "gemma4_text",
            {"head_dim": 32, "global_head_dim": 64, "hidden_size_per_layer_input": 8}
            | {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "sliding_window": 16}
            | {"layer_types": _LAYERS * 2, "final_logit_softcapping": 30.0},
        ),
        ("gemma-4", "google-gemma-4-31B-it", _GEMMA_4, "<bos>", ["<eos>", "<turn|>"]),
    ),
    "phi4-mini": (
        (
            "phi3",
            {"original_max_position_embeddings": 1024, "sliding_window": 4096}
            | {
                "rope_parameters": _LONG_ROPE
                | {"partial_rotary_factor": 0.75}
                | dict.fromkeys(("short_factor", "long_factor"), [1.0] * 12)
            },
        ),
        (
            *("smollm2", _turns("<|ROLE|>", "<|end|>"), ["<|user|>", "<|assistant|>"], None),
            ["<|endoftext|>", "<|end|>"],
        ),
    ),
    "lfm2": (
        ("lfm2", {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}),
        ("smollm2", "LFM2-8B-A1B", _CHATML, "<|startoftext|>", ["<|im_end|>"]),
    ),
    "granite4": (
        (
            "granitemoehybrid",
            {"layer_types": ["mamba", "attention"], "position_embedding_type": "nope"}
            | {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 128}
            | {"mamba_n_heads": 4, "mamba_d_head": 32, "mamba_d_state": 16, "mamba_chunk_size": 16}
            | {"embedding_multiplier": 12.0, "residual_multiplier": 0.22, "logits_scaling": 4.0}
            | {"attention_multiplier": 0.03125},
        ),
        (
            *("smollm2", "ibm-granite-granite-4.0", ["<|start_of_role|>", "<|end_of_role|>"], None),
            ["<|end_of_text|>"],
        ),
    ),
    "hunyuan": (
        ("hunyuan_v1_dense", {"head_dim": 32}),
        (
            "smollm2",
            _turns("<|hy_ROLE|>", "<|hy_end|>", "{{ bos_token }}"),
            *(["<|hy_user|>", "<|hy_assistant|>"], "<|hy_start|>", ["<|hy_end|>"]),
        ),
    ),
    "llama2": (
        ("llama", {}),
        ("llama-spm", _turns("<|im_start|>ROLE\n", "<|im_end|>\n"), _CHATML, "<s>", ["<|im_end|>"]),
    ),
    # Transformers has no MiniCPM. Granite computes the same, with its three scales renamed.
    "minicpm4": (
        (
            "granite",
            {"embedding_multiplier": 12.0, "residual_multiplier": 1.4 / 2**0.5}
            | {"logits_scaling": 4.0, "attention_multiplier": 32**-0.5},
        ),
        ("llama-spm", _turns("<|im_start|>ROLE\n", "<|im_end|>\n"), _CHATML, "<s>", ["<|im_end|>"]),
    ),
}
_AS_MINICPM = {"architectures": ["MiniCPMForCausalLM"], "model_type": "minicpm", "rope_theta": 1e4}
_AS_MINICPM |= {"scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 16, "rope_parameters": None}


def _tokenizer(models, name):
    """A tokenizer.json made from one of llama.cpp's vocabularies, or else SmolLM2's."""
    if name == "smollm2":
        return Tokenizer.from_pretrained(SMOL)
    tokens, kinds, merges = _vocabulary(models / f"ggml-vocab-{name}.gguf")
    ids = {token: number for number, token in enumerate(tokens)}
    if name in _SPLITS:
        made = Tokenizer(BPE(ids, merges, ignore_merges=name == "llama-bpe"))
        letter, digits, mark = _SPLITS[name]
        rule = _WORDS.replace("LETTER", letter).replace("DIGITS", digits)
        words = splitters.Split(Regex(rule + _REST.replace("MARK", mark)), "isolated")
        as_bytes = splitters.ByteLevel(add_prefix_space=False, use_regex=False)
        made.pre_tokenizer, made.decoder = (
            splitters.Sequence([words, as_bytes]),
            decoders.ByteLevel(),
        )
    else:
        # A SentencePiece vocabulary lists its pieces in the order in which they merge.
        cuts = ((token[:n], token[n:]) for token in tokens for n in range(1, len(token)))
        merges = merges or [pair for pair in cuts if pair[0] in ids and pair[1] in ids]
        made = Tokenizer(BPE(ids, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
        start = [normalizers.Prepend("▁")] if name == "llama-spm" else []
        made.normalizer = normalizers.Sequence([*start, normalizers.Replace(" ", "▁")])
        made.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    marking = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
    _add(
        made, [t for t, kind in zip(tokens, kinds, strict=True) if kind in marking and t[0] == "<"]
    )
    return made


def _vocabulary(path):
    """A GGUF's tokens, their types and its merges. The gguf package takes a minute over these."""
    data = path.read_bytes()

    def texts(key):
        if (at := data.find(f"tokenizer.ggml.{key}".encode())) < 0:
            return []
        at += len(f"tokenizer.ggml.{key}") + 16
        count, found = int.from_bytes(data[at - 8 : at], "little"), []
        if key == "token_type":
            return np.frombuffer(data, "<i4", count, at).tolist()
        for _ in range(count):
            start = at + 8
            at = start + int.from_bytes(data[at:start], "little")
            found.append(data[start:at].decode())
        return found

    return texts("tokens"), texts("token_type"), [tuple(m.split(" ")) for m in texts("merges")]


def _add(tokenizer, markers):
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in markers])


def write(models, name, folder):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    (kind, settings), (vocabulary, template, markers, bos, ends) = FAMILIES[name]
    own = _tokenizer(models, vocabulary)
    _add(own, [*markers, *ends, *filter(None, [bos])])
    # The converter knows a byte-level tokenizer by its ids for a text, with any BOS that it adds.
    if bos and vocabulary != "smollm2":
        first = [(bos, own.token_to_id(bos))]
        own.post_processor = processors.TemplateProcessing(f"{bos} $A", f"{bos} $A {bos} $B", first)
    if "{" not in template:
        template = (models / "templates" / f"{template}.jinja").read_text("utf-8")
    named = {"bos_token": bos, "eos_token": ends[0], "chat_template": template}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=own, **named)
    ids = {"eos_token_id": [*map(own.token_to_id, ends)], "pad_token_id": None}
    ids |= {"bos_token_id": bos and own.token_to_id(bos), "vocab_size": own.get_vocab_size()}
    if name == "granite4":
        ids["vocab_size"] += -ids["vocab_size"] % 8
    if name == "gemma4":
        ids["vocab_size_per_layer_input"] = ids["vocab_size"]
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES | settings | ids))
    for each in (weight for weight in model.parameters() if weight.dim() == 1):
        each.data += torch.randn_like(each) / 10
    model.eval().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if name == "minicpm4":
        edit_json(folder / "config.json", **_AS_MINICPM)
    reference = {}
    for number, prompt in enumerate(PROMPTS):
        chat = [{"role": "user", "content": prompt}]
        options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
        asked = tokenizer.apply_chat_template(chat, date_string="01 Jan 2025", **options)
        asked = [ids["bos_token_id"], *asked] if bos and asked[0] != ids["bos_token_id"] else asked
        reply, logits = greedy(model, asked, STEPS)
        reference |= {f"ids{number}": asked, f"reply{number}": reply, f"logits{number}": logits}
    np.savez(folder / "reference.npz", **reference)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for family in sys.argv[2:]:
        write(root / "models", family, root / family)
