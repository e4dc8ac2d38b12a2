"""Runs the converter and the quantizer, each in a process of its own."""

from __future__ import annotations

import os
import pickle
import re
from pathlib import Path

from edgeeval import disk, host, processes
from edgeeval.engines.gguf import converter
from edgeeval.engines.gguf.imatrix import Imatrix
from edgeeval.engines.gguf.inspection import IMATRIX_FILE, IMATRIX_SHA256, metadata_value, open_gguf
from edgeeval.engines.levels import Level, check_imatrix
from edgeeval.errors import EdgeEvalError, InputError

# The models whose repeated head the converter would write, and that llama.cpp runs without it.
HEAD_OPTIONAL = (
    *("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_text", "smollm3"),
    *("exaone4", "falcon", "granite", "lfm2", "olmo", "phi3", "starcoder2"),
)


def require_supported(architecture: str, converter_folder: Path) -> None:
    """Refuse an architecture that the converter's code never names, before weights download."""
    code = [converter_folder / converter.SCRIPT, *converter_folder.glob("conversion/*.py")]
    if not any(f'"{architecture}"'.encode() in path.read_bytes() for path in code):
        raise InputError(
            f"llama.cpp's converter does not know the architecture {architecture}. "
            "If you have GGUF files of this model, use --baseline FILE --candidate FILE."
        )


def convert(
    converter_folder: Path,
    staged: Path,
    level: Level,
    target: Path,
    *,
    trusted: bool,
    head: bool = True,
) -> None:
    """Write the model in the folder `staged` as an unquantized GGUF, with its `head` or without."""
    script = converter_folder / converter.SCRIPT
    # The converter reads braces in the output name as a template, hence the relative name.
    arguments = [str(script), str(staged), "--outtype", level.name, "--outfile", target.name]
    if not head:
        arguments.insert(0, str(Path(__file__).with_name("tied.py")))
    # On a full disk, Python before 3.12.8 keeps half a .pyc file, and no later import gets past it.
    arguments.insert(0, "-B")
    # Some of its paths ask whether to run the model's own code. With no answer they do not.
    answers = b"y\n" * 20 if trusted else b""
    run(f"Converting {staged.name} to GGUF", arguments, target, answers)


def quantize(source: Path, level: Level, target: Path, imatrix: Imatrix | None = None) -> None:
    """Write `level` of an unquantized GGUF. A level that takes no matrix does not record one."""
    # The output inherits the source's metadata, where a key can be blanked but not removed.
    reader = open_gguf(source)
    inherited = [key for key in (IMATRIX_FILE, IMATRIX_SHA256) if metadata_value(reader, key)]
    metadata: dict[str, str | int] = dict.fromkeys(inherited, "")
    importance = {}
    if imatrix and level.takes_imatrix:
        imatrix.require_fit(source)
        importance = {name: values.tobytes() for name, values in imatrix.values.items()}
        metadata |= imatrix.metadata()
    check_imatrix([level], given=bool(importance))
    script = Path(__file__).with_name("quantizer.py")
    arguments = [str(script), str(source), str(target), str(level.method), str(host.threads())]
    run(f"Quantizing to {level.name}", arguments, target, pickle.dumps((importance, metadata)))


def run(what: str, arguments: list[str], target: Path, answers: bytes = b"") -> None:
    """Run a Python program that writes `target`, which is a file or a folder."""
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1"}
    code, log = processes.python(arguments, answers, environment, folder=target.parent)
    if code == 0 and (target.is_file() or any(target.glob("*"))):
        return
    if disk.is_full(target.parent, log):
        raise disk.full(target.parent) from RuntimeError(log[-4000:])
    if code < 0:
        reason = f"its process was ended by signal {-code}"
    else:
        lines = [line.strip() for line in log.splitlines() if line.strip()] or ["no reason given"]
        errors = [line for line in lines if re.search(r"Error\b|ERROR|failed to", line)]
        reason = (errors or lines)[-1][:400].rstrip(".")
    raise EdgeEvalError(f"{what} failed: {reason}.") from RuntimeError(log[-4000:])
