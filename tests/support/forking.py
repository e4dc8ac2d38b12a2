"""Runs llama.cpp's converter in a fork of a process that has imported torch and Transformers.

That saves 7 of the 9 seconds of a tiny conversion. A command in a process of its own starts the
converter as the product does.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

_LIBRARIES = ["transformers.models.auto.tokenization_auto", "transformers.tokenization_utils_fast"]


def python(arguments, typed, environment, *, folder):
    """As `processes.python`, for arguments that are -B, a script and its own."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["torch", *_LIBRARIES])
    with tempfile.TemporaryDirectory() as scratch:
        answers, log = Path(scratch, "answers"), Path(scratch, "log")
        answers.write_bytes(typed)
        child = forks.Process(target=_run, args=(arguments[1:], environment, folder, answers, log))
        child.start()
        child.join()
        return child.exitcode, log.read_text("utf-8", "replace")


def _run(arguments, environment, folder, answers, log):
    import huggingface_hub.constants
    import transformers.utils.hub

    # Both read HF_HUB_OFFLINE on import.
    huggingface_hub.constants.HF_HUB_OFFLINE = transformers.utils.hub._is_offline_mode = True
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    with answers.open() as sys.stdin, log.open("wb") as output:
        for number in (1, 2):
            os.dup2(output.fileno(), number)
        sys.argv, sys.dont_write_bytecode = arguments, True
        sys.path.insert(0, str(Path(arguments[0]).parent))
        runpy.run_path(arguments[0], run_name="__main__")
