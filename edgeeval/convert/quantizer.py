"""Quantizes a GGUF: `python quantizer.py SOURCE TARGET FTYPE THREADS`.

It is a program of its own because llama.cpp's quantizer ignores Ctrl-C and can crash its process.
"""

import os
import sys


def main() -> int:
    import llama_cpp

    source, target, ftype, threads = sys.argv[1:]
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{ftype}")
    params.nthread = int(threads)
    return int(llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), params))


if __name__ == "__main__":
    sys.exit(main())
