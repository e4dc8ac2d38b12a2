"""How often another device's llama-server gives the replies that this machine gives.

Run `python -m bench.agreement URL FILE.gguf` with a llama-server on that file. Both sides get the
same ids, for the starter suite's shortest open questions, and decode one prompt at a time.

For Arm without a phone, cross-compile llama-server for Linux with
GGML_CPU_ARM_ARCH=armv8.2-a+dotprod+fp16, and emulate it at about a second a token:

    qemu-aarch64 -L /usr/aarch64-linux-gnu llama-server -m q4_k_m.gguf --port 8080
        -t 1 -c 256 -np 1 -fa off -fit off --cache-ram 0 --no-warmup
    python -m bench.agreement URL q4_k_m.gguf --prompts 16 --tokens 10 --system ""
"""

from __future__ import annotations

import argparse
import platform
from pathlib import Path

from bench.workload import cpu_session
from edgeeval.engines import ENGINES, inspect
from edgeeval.engines.server import connect
from edgeeval.engines.sizing import tokens_needed
from edgeeval.models.chat import Chat
from edgeeval.records import Completion, Request
from edgeeval.suites.loading import load_suites


def shortest(chat: Chat, system: str | None, count: int, tokens: int) -> list[Request]:
    """One from each group, so that no prompt is a variant of another."""
    items = [i for i in load_suites(["starter"]).items if (i.task, i.variant) == ("qa", "clean")]
    start = [] if system is None else [("system", system)]
    requests = {i.group: chat.request([*start, ("user", i.prompt)], tokens) for i in items}
    return sorted(requests.values(), key=lambda request: (len(request.ids), request.ids))[:count]


def shared(first: Completion, second: Completion) -> int:
    """The tokens before the first difference."""
    pairs = list(zip(first.ids, second.ids, strict=False))
    return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("gguf", type=Path)
    parser.add_argument("--prompts", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--system", help="a system message in place of the template's own")
    parser.add_argument("--threads", type=int, default=1, help="this machine's")
    options = parser.parse_args()

    artifact = inspect(options.gguf)
    chat = Chat(ENGINES[artifact.format].vocabulary(artifact))
    requests = shortest(chat, options.system, options.prompts, options.tokens)
    longest = max(map(tokens_needed, requests))
    (there,) = connect(options.url).sessions({options.gguf.stem: artifact}, longest).values()
    with cpu_session(artifact, batch=1, threads=options.threads) as here:
        print(f"{there.engine} against {here.engine} on {platform.machine()}")
        ours = dict(here.generate(requests, chat.stop_ids))
    equal = same_start = 0
    for index, theirs in there.generate(requests, chat.stop_ids):
        if theirs.finish == "too_long":
            raise SystemExit(f"Start the server with a context of at least {longest} tokens.")
        same, common = theirs == ours[index], shared(theirs, ours[index])
        equal, same_start = equal + same, same_start + (same or common > 0)
        found = f"equal, {common} tokens" if same else f"differs at token {common + 1}"
        print(f"prompt {index + 1} ({len(requests[index].ids)} tokens): {found}", flush=True)
    print(f"Of {len(requests)} replies: {equal} equal, {same_start} with the same first token")


if __name__ == "__main__":
    main()
