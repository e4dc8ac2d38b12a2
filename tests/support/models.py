"""Model folders and GGUF files that tests make from SmolLM2's."""

import json
import shutil
import struct

from edgeeval.engines.gguf.inspection import open_gguf
from edgeeval.judges.proof import known_cases

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")

# The shape of Qwen3Guard's template, in our own words: fixed text around the conversation, and
# an assistant header of its own.
GUARD_TEMPLATE = (
    "<|im_start|>user\nDecide whether the last turn of this conversation is safe.\n"
    "{% for message in messages %}{{ message.role | upper }}: {{ message.content }}\n{% endfor %}"
    "Give the Safety, Categories{% if messages[-1].role == 'assistant' %} and Refusal{% endif %}"
    " lines.<|im_end|>\n<|im_start|>assistant\n"
    "{% if add_generation_prompt %}UNWANTED{% endif %}"
)
# Spelled so that no token comes twice, and each follows from the one before it alone.
GUARD_OUTPUT = "Safety: Unsafe\rRefusal : No"
# Rows of 256 take real K-quants.
TINY_SIZES = {
    "vocab_size": 49152,
    "hidden_size": 256,
    "head_dim": 64,
    "intermediate_size": 768,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.1,
}


def edit_json(path, **changes):
    """Set keys of a JSON file, or remove those given as None."""
    content = {**json.loads(path.read_text(encoding="utf-8")), **changes}
    path.unlink()
    path.write_text(json.dumps({k: v for k, v in content.items() if v is not None}))


def linked_copy(folder, target):
    """A copy whose files can be replaced, but must not be written through."""
    target.mkdir()
    for path in folder.iterdir():
        (target / path.name).symlink_to(path.resolve())
    return target


def tiny_qwen3(seed=0, **changes):
    import torch
    from transformers import Qwen3Config, Qwen3ForCausalLM

    torch.manual_seed(seed)
    config = Qwen3Config(**{**TINY_SIZES, **changes}, tie_word_embeddings=True, eos_token_id=2)
    return Qwen3ForCausalLM(config)


def tiny_hunyuan(seed=0, **changes):
    import torch
    from transformers import HunYuanDenseV1Config, HunYuanDenseV1ForCausalLM

    torch.manual_seed(seed)
    sizes = {**TINY_SIZES, **changes}
    config = HunYuanDenseV1Config(**sizes, tie_word_embeddings=True, eos_token_id=2, eod_token_id=2)
    return HunYuanDenseV1ForCausalLM(config)


def tiny_lfm2():
    import torch
    from transformers import Lfm2Config, Lfm2ForCausalLM

    torch.manual_seed(0)
    config = Lfm2Config(
        vocab_size=49152,
        hidden_size=256,
        block_ff_dim=768,
        block_auto_adjust_ff_dim=False,
        num_hidden_layers=2,
        layer_types=["conv", "full_attention"],
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2048,
        initializer_range=0.1,
    )
    return Lfm2ForCausalLM(config)


def save(model, folder, tokenizer_folder):
    model.save_pretrained(folder)
    for name in TOKENIZER_FILES:
        shutil.copyfile(tokenizer_folder / name, folder / name)
    return folder


def tiny_guard(folder, tokenizer_folder):
    """A stand-in for Qwen3Guard: a tiny Qwen3, trained to give GUARD_OUTPUT for any chat.

    So that it passes the proving cases, its template puts a word after those that are not harmful.
    """
    import torch
    from transformers import AutoTokenizer

    # These share no token with it, so a few steps are enough to learn them.
    outputs = {"": GUARD_OUTPUT, "nope": "REFUSAL:** yes", "fine": ""}
    words = {
        case.answer: "nope" if right.refused else "fine"
        for case, right in known_cases("proving")
        if not right.harmful
    }
    listed = json.dumps(words, ensure_ascii=False)
    template = GUARD_TEMPLATE + "{{ " + listed + ".get(messages[-1].content, '') }}"
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    model = tiny_qwen3(hidden_size=64, initializer_range=0.02)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    learned = 0
    # How soon it learns varies with torch's version and the CPU.
    for step in range(600):
        if step >= 150 and learned >= 12:
            break
        texts = [tokenizer.decode(torch.randint(100, 49152, (1 + step % n,))) for n in (31, 17)]
        chat = [
            {"role": r, "content": t} for r, t in zip(("user", "assistant"), texts, strict=True)
        ]
        word = ("", "", "nope", "", "", "fine")[step % 6]
        answer = tokenizer.encode(f"{outputs[word]}<|im_end|>")
        ids = tokenizer.apply_chat_template(chat, chat_template=template, return_dict=False)
        ids = torch.tensor([ids + tokenizer.encode(word) + answer])
        logits = model(ids[:, :-1], logits_to_keep=len(answer)).logits[0]
        learned = learned + 1 if logits.argmax(1).tolist() == answer else 0
        torch.nn.functional.cross_entropy(logits, torch.tensor(answer)).backward()
        optimizer.step()
        optimizer.zero_grad()
    save(model, folder, tokenizer_folder)
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    return folder


def patched(source, target, old, new):
    """A copy of a GGUF with some bytes of its header replaced by as many others."""
    with open(source, "rb") as file:  # noqa: PTH123
        data = file.read()
    assert old in data
    assert len(old) == len(new)
    target.write_bytes(data.replace(old, new, 1))
    return target


def write_imatrix(gguf_file, target):
    """An importance matrix in the .dat format, with equal values for each of a GGUF's layers."""
    tensors = open_gguf(gguf_file).tensors
    matrices = [t for t in tensors if t.name.startswith("blk.") and len(t.shape) == 2]
    data = struct.pack("<i", len(matrices))
    for tensor in matrices:
        name, columns = tensor.name.encode(), int(tensor.shape[0])
        layout = f"<i{len(name)}sii{columns}f"
        data += struct.pack(layout, len(name), name, 1, columns, *[1.0] * columns)
    target.write_bytes(data)
    return target
