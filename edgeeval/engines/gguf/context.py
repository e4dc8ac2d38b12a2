"""A llama.cpp context with one KV sequence per lane, behind a small typed interface."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgeeval.engines.base import bundled_recipes
from edgeeval.engines.gguf import llama
from edgeeval.engines.session import Logits
from edgeeval.errors import EdgeEvalError
from edgeeval.records import Artifact
from edgeeval.threads import OwnThread

CHUNK = 512
USUAL_KV = "f16"
State = ctypes.Array[ctypes.c_uint8]
"""All that one lane holds."""


def kv_type(artifact: Artifact) -> str:
    """The type of the keys and values in the cache, as llama.cpp's options name it."""
    variants = bundled_recipes(artifact.format)["variants"]
    return str(variants[artifact.variant]["kv_type"]) if artifact.variant else USUAL_KV


def settings(*, single: bool, kv: str = USUAL_KV) -> dict[str, object]:
    """The pinned settings that change logits, which belong to every reply's key.

    A `single` reply at a time takes llama-cpp-python's defaults, to reproduce its output. All else
    uses flash attention, as llama.cpp's server does: it skips the padding that long neighbours
    add, and is quicker behind a long prefix. Quantized values cannot do without it.
    """
    return {"n_ubatch": CHUNK, "flash_attention": not single or kv != USUAL_KV, "kv_type": kv}


def _shares_amx() -> bool:
    """Whether llama.cpp computes with Intel's AMX tiles beside another engine that may use them.

    It sets up a thread's tiles only once. Where torch has computed since, on the same thread or
    its OpenMP team, the next product is an illegal instruction.
    """
    return "AMX" in llama.cpu_features() and bool({"torch", "onnxruntime"} & sys.modules.keys())


class Context:
    """Lanes of `size` tokens each over a loaded model, on its card with `offload`.

    One call can give logits for `outputs` tokens, by default one for each lane. `watcher` is
    llama.cpp's callback for each node of the graph.
    """

    def __init__(
        self,
        model: Any,
        lanes: int,
        size: int,
        threads: int,
        *,
        single: bool = False,
        offload: bool = False,
        outputs: int = 0,
        watcher: Any = None,
        kv: str = USUAL_KV,
    ) -> None:
        self._lib = lib = llama.library()
        params = lib.llama_context_default_params()
        params.n_ctx = lanes * size
        params.n_seq_max, params.n_outputs_max = lanes, outputs or lanes
        params.n_batch = params.n_ubatch = CHUNK
        params.n_threads = params.n_threads_batch = threads
        flash = settings(single=single, kv=kv)["flash_attention"]
        params.flash_attn_type = (
            lib.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash else lib.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        params.type_k = params.type_v = getattr(lib, f"GGML_TYPE_{kv.upper()}")
        params.kv_unified = False
        # A sliding-window cache would drop the shared prefix that lanes are cut back to.
        params.swa_full = True
        params.op_offload = params.offload_kqv = offload
        if watcher:
            params.cb_eval = watcher
        self._context = lib.llama_init_from_model(model, params)
        if not self._context:
            raise EdgeEvalError(
                f"llama.cpp could not allocate {lanes} lanes of {size} tokens. "
                "Close other programs or lower --batch."
            )
        self._memory = lib.llama_get_memory(self._context)
        self._batch = lib.llama_batch_init(CHUNK, 0, 1)
        self._vocabulary = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))
        self._thread = OwnThread() if not offload and _shares_amx() else None
        self.lanes, self.offload = lanes, offload
        self.cancelled = False
        self.can_truncate = not (
            lib.llama_model_is_recurrent(model) or lib.llama_model_is_hybrid(model)
        )

    def close(self) -> None:
        if self._thread:
            self._thread.close()
        self._lib.llama_batch_free(self._batch)
        self._lib.llama_free(self._context)

    def decode(self, entries: Sequence[tuple[int, int, int]], outputs: int) -> Logits:
        """Evaluate (lane, position, token) entries; give the logits of the last `outputs`."""
        return self.decode_for(entries, range(len(entries) - outputs, len(entries)))

    def decode_for(self, entries: Sequence[tuple[int, int, int]], outputs: Sequence[int]) -> Logits:
        """Evaluate entries, and give the logits of those at the ascending indices in `outputs`.

        The result is a view that the next call overwrites.
        """
        if self.cancelled:
            raise EdgeEvalError("Decoding was cancelled.")
        batch = self._batch
        tokens, positions, counts = batch.token, batch.pos, batch.n_seq_id
        sequences, wanted = batch.seq_id, batch.logits
        for slot, (lane, position, token) in enumerate(entries):
            tokens[slot], positions[slot], counts[slot] = token, position, 1
            sequences[slot][0] = lane
            wanted[slot] = slot in outputs
        batch.n_tokens = len(entries)
        decode = functools.partial(self._lib.llama_decode, self._context, batch)
        # After a failed call the next one succeeds on a wrong cache, so none may go unchecked.
        if code := self._thread.call(decode) if self._thread else decode():
            raise EdgeEvalError(f"llama.cpp failed to decode (code {code}).")
        pointer = self._lib.llama_get_logits(self._context)
        return np.ctypeslib.as_array(pointer, (len(outputs), self._vocabulary))

    def truncate(self, lane: int, length: int) -> None:
        """Keep only the first `length` tokens of a lane."""
        if not self._lib.llama_memory_seq_rm(self._memory, lane, length or -1, -1):
            raise EdgeEvalError("llama.cpp could not cut a lane's cache back. Use --batch 1.")

    def erase(self, kept: Sequence[int]) -> None:
        """Zero the whole cache but for the tokens that the `kept` lanes hold.

        Cutting a lane back only masks its values, and a masked NaN still makes every sum NaN.
        """
        states = {lane: self.save(lane) for lane in kept}
        self._lib.llama_memory_clear(self._memory, True)
        for lane, state in states.items():
            self.restore(lane, state)

    def save(self, lane: int) -> State:
        size: int = self._lib.llama_state_seq_get_size(self._context, lane)
        state = (ctypes.c_uint8 * size)()
        self._lib.llama_state_seq_get_data(self._context, state, len(state), lane)
        return state

    def restore(self, lane: int, state: State) -> None:
        """Put a saved state into an empty lane."""
        if not self._lib.llama_state_seq_set_data(self._context, state, len(state), lane):
            raise EdgeEvalError("llama.cpp could not restore a lane's cache. Use --batch 1.")

    def copy(self, source: int, target: int) -> None:
        """Make one lane a copy of another. Copying only part of a lane aborts the process."""
        self.truncate(target, 0)
        self._lib.llama_memory_seq_cp(self._memory, source, target, -1, -1)
