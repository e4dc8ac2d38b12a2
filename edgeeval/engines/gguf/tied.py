"""Runs llama.cpp's converter and leaves the output head out: `python tied.py SCRIPT ARGUMENTS`.

The converter writes a stored head even where it only repeats the embedding, which llama.cpp
would use in its place.
"""

import runpy
import sys
from pathlib import Path
from typing import Any


def main() -> None:
    del sys.argv[0]
    root = Path(sys.argv[0]).parent
    sys.path[:1] = [str(root), str(root / "gguf-py")]
    import gguf

    add = gguf.GGUFWriter.add_tensor

    def add_unless_head(writer: Any, name: str, *arguments: Any, **options: Any) -> None:
        if name != "output.weight":
            add(writer, name, *arguments, **options)

    gguf.GGUFWriter.add_tensor = add_unless_head
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
