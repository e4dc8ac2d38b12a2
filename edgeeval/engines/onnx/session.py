"""Greedy decoding of an ONNX export on onnxruntime."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edgeeval.engines.cohorts import Cache, CohortSession, Ints, Network
from edgeeval.engines.onnx import GRAPH, devices
from edgeeval.engines.session import Logits
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.notices import Notice
from edgeeval.records import Device

_PAST, _PRESENT = "past_key_values", "present"
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class OnnxSession(CohortSession):
    """Runs a decoder with a KV cache, in the layout of optimum or onnxruntime-genai."""

    LIBRARY = "onnxruntime"

    @property
    def engine(self) -> str:
        import onnxruntime

        return f"onnxruntime {onnxruntime.__version__}"

    def _warnings(self) -> list[Notice]:
        if self._batch != 1 and self._holds(b"DynamicQuantize"):
            return [Notice("dynamic-quantization", file=self._graph)]
        return [] if self._device.kind == "cpu" else super()._warnings()

    def _holds(self, operator: bytes) -> bool:
        with (
            self._graph.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return data.find(operator) >= 0

    @property
    def _graph(self) -> Path:
        path = Path(self._artifact.path)
        return path / GRAPH if path.is_dir() else path

    @contextmanager
    def _load(self) -> Iterator[Network]:
        session = _inference_session(self._graph, self._device, self._threads)
        # That operator counts a row's tokens from its start, so it cannot take padding on the left.
        pads = not self._holds(b"GroupQueryAttention")
        home = devices.cache_home(self._device)
        yield OnnxNetwork(session, self._artifact.kv_bytes_per_token, pads=pads, home=home)


def _inference_session(graph: Path, device: Device, threads: int) -> Any:
    """A session that computes on `device`. onnxruntime itself would fall back to the CPU."""
    import onnxruntime

    provider, _ = devices.provider(device)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # A thread that spins for longer keeps a core from the thread that it waits for.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    if provider != devices.CPU:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        session = devices.start_session(onnxruntime, str(graph), options, device)
    # onnxruntime's errors derive from Exception alone.
    except Exception as error:
        raise InputError(
            f"{graph}: onnxruntime {onnxruntime.__version__} cannot load it on {device.kind} "
            f"({str(error).strip()[:300]})."
        ) from error
    if provider != devices.CPU:
        _require_placed(session, provider, graph)
    return session


def _require_placed(session: Any, provider: str, graph: Path) -> None:
    if provider not in session.get_providers():
        raise InputError(
            f"onnxruntime's {provider} did not start, which usually means that its driver or "
            "libraries are missing. Run `edgeeval doctor`, or pass --device cpu."
        )
    # Python 3.10 and macOS 13 get onnxruntime 1.23, which does not tell where each node went.
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return
    homes = [
        part.ep_name
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
        if "MatMul" in node.op_type
    ]
    if 2 * homes.count(provider) <= len(homes):
        raise InputError(
            f"{graph}: {provider} takes {homes.count(provider)} of its {len(homes)} matrix "
            "products and leaves the rest to the CPU, so the result would not be that device's. "
            "Try another ONNX level, or pass --device cpu."
        )


class OnnxNetwork:
    """A loaded graph. Its cache is a list of OrtValues of [row, head, position, feature].

    They stay in `home`, since copying them from a card and back would double the time of a batch.
    """

    aligned = True

    def __init__(
        self,
        session: Any,
        kv_bytes_per_token: int = 0,
        *,
        pads: bool = True,
        home: tuple[str, int] = devices.MAIN_MEMORY,
    ) -> None:
        import onnxruntime

        self._session, self._home = session, home
        self._value = onnxruntime.OrtValue.ortvalue_from_numpy
        inputs = session.get_inputs()
        self._takes_positions = any(each.name == "position_ids" for each in inputs)
        self.stacks = pads and self._takes_positions
        past = [each for each in inputs if each.name.startswith(_PAST)]
        kind = np.dtype(_TYPES[past[0].type])
        # onnxruntime-genai leaves a head's size symbolic, so it follows from the whole cache's.
        usual = kv_bytes_per_token // kind.itemsize // sum(each.shape[1] for each in past)
        self._empty = {}
        for each in past:
            _, heads, _, size = each.shape
            shape = (1, heads, 0, size if isinstance(size, int) else usual)
            self._empty[each.name] = np.zeros(shape, kind)

    def forward(
        self, tokens: Ints, positions: Ints, mask: Ints, past: Cache, keep: int = 1
    ) -> tuple[Logits, Cache]:
        arrays = {"input_ids": tokens, "attention_mask": mask}
        if self._takes_positions:
            arrays["position_ids"] = positions
        feed = {name: self._value(np.ascontiguousarray(each)) for name, each in arrays.items()}
        past = past or [self._value(each.repeat(len(tokens), 0)) for each in self._empty.values()]
        feed |= dict(zip(self._empty, past, strict=True))
        binding = self._session.io_binding()
        try:
            for name, value in feed.items():
                binding.bind_ortvalue_input(name, value)
            binding.bind_output("logits")
            for name in self._empty:
                binding.bind_output(name.replace(_PAST, _PRESENT), *self._home)
            self._session.run_with_iobinding(binding)
        except Exception as error:
            raise EdgeEvalError(f"onnxruntime failed to decode: {str(error)[:300]}") from error
        # The outputs keep the binding alive, and with it they would keep the shorter cache.
        binding.clear_binding_inputs()
        logits, *present = binding.get_outputs()
        return logits.numpy()[:, -keep:].astype(np.float32), present

    def stack(self, rows: Sequence[tuple[Cache, int]], length: int) -> Cache:
        stacked, caches = [], {id(cache): cache for cache, _ in rows}
        for part, empty in enumerate(self._empty.values()):
            arrays = {key: cache[part].numpy() for key, cache in caches.items()}
            whole = np.zeros((len(rows), empty.shape[1], length, empty.shape[3]), empty.dtype)
            for target, (cache, row) in zip(whole, rows, strict=True):
                held = arrays[id(cache)][row]
                target[:, length - held.shape[1] :] = held
            stacked.append(self._value(whole))
        return stacked
