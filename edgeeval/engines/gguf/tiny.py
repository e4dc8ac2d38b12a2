"""Writes a tiny GGUF model, on which `doctor` checks the engine with no download."""

from __future__ import annotations

from pathlib import Path

import numpy as np


def write_tiny_model(path: Path) -> None:
    """An f16 Llama with random weights and no vocabulary, in rows wide enough for K-quants."""
    import gguf

    layers, width, hidden, heads, kv_heads, tokens = 2, 256, 768, 4, 2, 512
    writer = gguf.GGUFWriter(path, "llama")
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
