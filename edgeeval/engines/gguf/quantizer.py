"""Quantizes a GGUF: `python quantizer.py SOURCE TARGET FTYPE THREADS`.

It is a program of its own because llama.cpp's quantizer ignores Ctrl-C and can crash its process.
Its standard input is a pickled triple: importance values as float32 bytes by tensor, metadata, and
a mix's type numbers by tensor.
"""

import ctypes
import os
import pickle
import re
import sys


def main() -> int:
    import llama_cpp

    source, target, ftype, threads = sys.argv[1:]
    importance, metadata, recipe = pickle.load(sys.stdin.buffer)
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{ftype}")
    params.nthread = int(threads)
    # Each array ends with a zeroed element.
    if importance:
        entries = (llama_cpp.llama_model_imatrix_data * (len(importance) + 1))()
        for entry, (name, data) in zip(entries, importance.items(), strict=False):
            entry.name, entry.size = name.encode(), len(data) // 4
            entry.data = ctypes.cast(data, ctypes.POINTER(ctypes.c_float))
        params.imatrix = entries
    if recipe:
        types = (llama_cpp.llama_model_tensor_override * (len(recipe) + 1))()
        for each, (name, number) in zip(types, recipe.items(), strict=False):
            each.pattern, each.type = f"^{re.escape(name)}$".encode(), number
        params.tt_overrides = types
    if metadata:
        overrides = (llama_cpp.llama_model_kv_override * (len(metadata) + 1))()
        for override, (key, value) in zip(overrides, metadata.items(), strict=False):
            override.key = key.encode()
            if isinstance(value, str):
                override.tag = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_STR
                override.value.val_str = value.encode()
            else:
                override.tag = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_INT
                override.value.val_i64 = value
        params.kv_overrides = overrides
    return int(llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), params))


if __name__ == "__main__":
    sys.exit(main())
