"""llama-server in several settings, and a client that keeps all of its slots busy."""

from __future__ import annotations

import http.client
import json
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from bench.peers import children, native
from bench.workload import BATCH, Run, Workload
from edgeeval.engines.sizing import tokens_needed
from edgeeval.errors import EdgeEvalError
from edgeeval.records import Request

PROGRAM = "llama-server"
HOST = "127.0.0.1"


class Setting(NamedTuple):
    slots: int
    arguments: tuple[str, ...] = ()


USUAL, UNIFIED = Setting(BATCH), Setting(BATCH, ("--kv-unified",))
# Which is fastest depends on the machine, model and prompts, so all are measured. A unified cache
# without flash attention is left out: every token would attend over all the slots' cells.
SETTINGS = {
    f"{BATCH} slots": USUAL,
    f"{BATCH} slots, unified KV": UNIFIED,
    f"{2 * BATCH} slots, no repacking": Setting(2 * BATCH, ("--no-repack",)),
    f"{4 * BATCH} slots, no repacking": Setting(4 * BATCH, ("--no-repack",)),
}
_LOAD_S = 300
_REPLY_S = 3600


def measure(workload: Workload, level: str, setting: Setting) -> Run:
    """It is given token ids, which spares it the template, the tokenizer and the reply's parser."""
    requests = workload.requests()
    # The server is killed first on the way out, which frees any thread that still waits for it.
    with ThreadPoolExecutor(setting.slots) as pool, serving(workload, level, setting) as port:
        started = time.perf_counter()
        count = sum(pool.map(partial(_complete, port), requests))
        return Run(count, time.perf_counter() - started)


@contextmanager
def serving(workload: Workload, level: str, setting: Setting = USUAL) -> Iterator[int]:
    """The port of a fresh server, which holds no prompt of an earlier round."""
    # A slot stops one token short of its context.
    size = max(map(tokens_needed, workload.requests())) + 1
    command = [
        *native.command(PROGRAM, workload.artifacts[level], size, setting.slots),
        *("--parallel", setting.slots, "--host", HOST, "--port", 0, "--offline", "--no-ui"),
        # Each slot keeps the template's prefix. No prompt recurs, so copies in RAM only cost time.
        *("--cache-ram", 0),
        *setting.arguments,
    ]
    with children.started(PROGRAM, command, native.environment()) as server:
        try:
            yield _port(server)
        except (OSError, http.client.HTTPException) as error:
            raise server.failure(f"stopped answering ({error})") from error


def _port(server: children.Child) -> int:
    """The free port that the server took, which it logs once its model is loaded."""
    deadline = time.monotonic() + _LOAD_S
    while not (match := re.search(rf"listening on http://{HOST}:(\d+)\s", server.output())):
        if (code := server.process.poll()) is not None:
            raise server.failure(f"ended with exit code {code}")
        if time.monotonic() > deadline:
            raise server.failure(f"was not listening after {_LOAD_S} s")
        time.sleep(0.1)
    return int(match[1])


def _complete(port: int, request: Request) -> int:
    body = {
        "prompt": request.ids,
        "n_predict": request.max_tokens,
        "cache_prompt": True,
        "temperature": 0,
        "repeat_penalty": 1.0,
        # The shortest chain that the server treats as greedy: one pass over the logits.
        "samplers": ["top_k"],
        "top_k": 1,
        "response_fields": ["content", "tokens_predicted", "stop_type"],
    }
    with closing(http.client.HTTPConnection(HOST, port, timeout=_REPLY_S)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/completion", json.dumps(body), headers)
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
    if response.status != http.HTTPStatus.OK:
        raise EdgeEvalError(f"{PROGRAM} answered {response.status}: {text[:300]}")
    reply = json.loads(text)
    return int(reply["tokens_predicted"]) - int(reply["stop_type"] == "eos")
