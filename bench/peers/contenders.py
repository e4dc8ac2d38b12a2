"""Who runs at which level, and the targets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from bench.peers import (
    batched_bench,
    inspect_eval,
    llama_server,
    native,
    one_at_a_time,
    ours,
    transformers_generate,
)
from bench.workload import BATCH, Run, Workload

OURS = "edgeeval"
MOST_OUTSIDE_DECODE = 0.05


@dataclass(frozen=True)
class Contender:
    """One row of the table. It is compared with edgeeval at `level`.

    `target` is the least ratio of edgeeval's speed to its own. Rows that share a name and a level
    are settings of one program, and the target is judged on the fastest of them.
    """

    name: str
    level: str
    label: str
    measure: Callable[[Workload], Run]
    target: float | None = None
    needs: tuple[Callable[[], object], ...] = ()
    answers_prompts: bool = True


def _at(level: str) -> Iterator[Contender]:
    quantized = level != "f16"
    server = partial(native.program, llama_server.PROGRAM)
    yield Contender(OURS, level, "edgeeval", partial(ours.measure, level=level))
    for label, setting in llama_server.SETTINGS.items():
        yield Contender(
            "llama-server",
            level,
            f"llama-server, {label}",
            partial(llama_server.measure, level=level, setting=setting),
            target=1.5 if quantized else None,
            needs=(server,),
        )
    if quantized:
        yield Contender(
            "llama-cpp-python",
            level,
            "llama-cpp-python, one at a time",
            partial(one_at_a_time.measure, level=level),
            target=3.5,
        )
        yield Contender(
            "inspect-ai",
            level,
            f"inspect-ai {inspect_eval.VERSION} on llama-server",
            partial(inspect_eval.measure, level=level),
            needs=(server, inspect_eval.python),
        )
    else:
        yield Contender(
            "transformers",
            level,
            f"Transformers `generate`, fp32, batch {BATCH}",
            transformers_generate.measure,
            target=4.0,
        )
    yield Contender(
        "batched-bench",
        level,
        f"llama-batched-bench, {BATCH} sequences (the ceiling)",
        partial(batched_bench.measure, level=level),
        needs=(partial(native.program, batched_bench.PROGRAM),),
        answers_prompts=False,
    )


LEVELS = ("q4_k_m", "f16")
CONTENDERS = tuple(contender for level in LEVELS for contender in _at(level))
