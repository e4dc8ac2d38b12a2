"""A Transformers model with frozen weights, and a trainable gain on the outputs of its norms.

Weights are held in 16 bits and all else in fp32. Several chats go through in one sequence, in
which the start that they share is evaluated once.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeeval import host
from edgeeval.engines.base import import_package
from edgeeval.engines.openmp import adaptive_spinning
from edgeeval.engines.scoring import prefix_of
from edgeeval.engines.torch.fisher import Floats
from edgeeval.engines.torch.session import release_memory
from edgeeval.errors import ResourceError
from edgeeval.protocols import Query, Scores
from edgeeval.records import Device

PACK_TOKENS = 320
"""The most tokens in one pass besides the first shared start, unless a single chat has more."""
# The rows of a matrix that are widened to fp32 at a time.
_BLOCK = 1024


@dataclass(frozen=True, eq=False)
class Lesson:
    """A chat with the baseline's reply, and the baseline's likeliest tokens at each position."""

    chat: Query
    scores: Scores

    @property
    def own_tokens(self) -> int:
        """Its tokens after the start that it shares with other chats."""
        return self.chat.length - len(prefix_of(self.chat))


Pack = Sequence[Lesson]


def packs_of(lessons: Sequence[Lesson]) -> list[Pack]:
    """The lessons in groups that each go through in one pass, those that start alike together."""
    packs: list[list[Lesson]] = []
    tokens, start = 0, None
    for lesson in sorted(lessons, key=lambda lesson: prefix_of(lesson.chat)):
        previous, start = start, prefix_of(lesson.chat)
        tokens += lesson.own_tokens if start == previous else lesson.chat.length
        if not packs or tokens > PACK_TOKENS:
            packs.append([])
            tokens = lesson.own_tokens
        packs[-1].append(lesson)
    return [*packs]


def product_type(handle: str) -> Any:
    """bf16 where the device has instructions for it. Emulated, it is slower than fp32."""
    torch, family = import_package("torch"), handle.partition(":")[0]
    if family == "cpu":
        has_bf16 = torch.cpu._is_avx512_bf16_supported()
        native = has_bf16 and torch.backends.cpu.get_cpu_capability() == "AVX512"
    else:
        native = family == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


@contextmanager
def computing_on(device: Device) -> Iterator[None]:
    """Have torch use our threads and kernels that repeat their results, then free its memory."""
    torch = import_package("torch")
    with ExitStack() as stack:
        stack.callback(release_memory, device)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(host.threads())
        stack.enter_context(adaptive_spinning())
        if device.kind != "cpu":
            from torch.nn.attention import SDPBackend, sdpa_kernel

            # The fused kernels add up their gradients in whatever order their threads finish.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise ResourceError(
                f"{device.name} ran out of memory while tuning. Close other programs that use it "
                "and run the command again, which goes on from where it stopped."
            ) from error


class _LayerDoneError(Exception):
    """Ends a forward pass once the layer of interest has been evaluated."""


class Student:
    """`gains` holds, for each norm, how far the multiplier of each of its outputs is from 1."""

    def __init__(self, model: Any, handle: str) -> None:
        self._torch = torch = import_package("torch")
        self.model, self._handle = model.requires_grad_(False), handle
        self._products = product_type(handle)
        self.gains: dict[str, Any] = {}
        self._trims_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._packs_chats = False
        embedding = model.get_input_embeddings()
        embedding.register_forward_hook(lambda _module, _given, output: output.float())
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.forward = functools.partial(_linear, module, self._products)
            elif module is not embedding:
                for parameter in module.parameters(recurse=False):
                    parameter.data = parameter.data.float()
        model.to(handle)

    def weights(self) -> dict[str, Any]:
        """Each module's weight, by the module's name."""
        modules = self.model.named_modules()
        found = ((name, getattr(module, "weight", None)) for name, module in modules)
        return {name: weight for name, weight in found if self._torch.is_tensor(weight)}

    def name_of(self, module: Any) -> str | None:
        return next((name for name, each in self.model.named_modules() if each is module), None)

    def replace_weight(self, names: Sequence[str], rows: Iterator[Floats]) -> None:
        """Give these modules one new matrix. Where the rows end early, the old ones stay."""
        torch = self._torch
        stored = torch.bfloat16 if self._products == torch.bfloat16 else torch.float16
        weight, start = self.model.get_submodule(names[0]).weight.to(stored, copy=True), 0
        for block in rows:
            weight[start : start + len(block)] = torch.from_numpy(block)
            start += len(block)
        for name in names:
            self.model.get_submodule(name).weight = torch.nn.Parameter(weight, requires_grad=False)

    def add_gain(self, name: str) -> None:
        """Multiply a norm's outputs, which scales its vector whether or not 1 is added to that."""
        module = self.model.get_submodule(name)
        gain = self._torch.zeros(len(module.weight), device=self._handle, requires_grad=True)
        module.register_forward_hook(lambda _module, _given, output: output * (1 + gain))
        self.gains[name] = gain

    def try_packing(self, lessons: Sequence[Lesson]) -> None:
        """Put chats in one sequence from now on, if that leaves the longest one's odds as they are.

        It does not where a layer is recurrent, or attends to a window that is shorter than a chat.
        """
        other, *_, longest = sorted((each.chat for each in lessons), key=lambda chat: chat.length)
        with self._torch.no_grad():
            alone = self.logits([longest]).log_softmax(-1)
            # A model's own code can refuse a full mask with any error.
            with suppress(Exception):
                packed = self._forward(*_packed([other, longest]))[-len(alone) :].log_softmax(-1)
                divergence = (alone.exp() * (alone - packed)).sum(-1).mean()
                self._packs_chats = bool(divergence < 0.005)

    def logits(self, chats: Sequence[Query]) -> Any:
        """A row for each position of each chat."""
        return self._torch.cat([self._forward(*inputs) for inputs in self._passes(chats)])

    def input_moments(self, packs: Sequence[Pack]) -> Iterator[tuple[list[str], Any]]:
        """Layer by layer, the names of the matrices that read one input, and its `x.T @ x`.

        One layer's sums are held at a time, and the layers before it give their stored output.
        """
        torch = self._torch
        lists = (each for each in self.model.modules() if isinstance(each, torch.nn.ModuleList))
        layers = max(lists, key=lambda each: sum(weight.numel() for weight in each.parameters()))
        names = {module: name for name, module in self.model.named_modules()}
        passes = [inputs for pack in packs for inputs in self._passes([x.chat for x in pack])]
        outputs: list[Any] = [None] * len(passes)
        sums: dict[str, Any] = {}
        readers: dict[str, list[str]] = {}
        number, last_input, first_reader = 0, None, ""

        def add(module: Any, given: Any) -> None:
            nonlocal last_input, first_reader
            if given[0] is not last_input:
                last_input, first_reader = given[0], names[module]
                rows = last_input.flatten(0, -2).to(self._products)
                if first_reader in sums:
                    sums[first_reader] += rows.T @ rows
                else:
                    sums[first_reader] = (rows.T @ rows).float()
            if number == 0:
                readers.setdefault(first_reader, []).append(names[module])

        def keep(_module: Any, _given: Any, output: Any) -> None:
            outputs[number] = output
            raise _LayerDoneError

        try:
            for layer in layers:
                matrices = (each for each in layer.modules() if type(each) is torch.nn.Linear)
                hooks = [matrix.register_forward_pre_hook(add) for matrix in matrices]
                hooks.append(layer.register_forward_hook(keep))
                for number in range(len(passes)):
                    with torch.no_grad(), suppress(_LayerDoneError):
                        self._forward(*passes[number])
                for hook in hooks:
                    hook.remove()
                layer.forward = lambda *_given, **_named: outputs[number]  # noqa: B023
                while readers:
                    first, sharing = readers.popitem()
                    yield sharing, sums.pop(first)
        finally:
            for layer in layers:
                vars(layer).pop("forward", None)

    def _passes(self, chats: Sequence[Query]) -> list[tuple[dict[str, Any], Any]]:
        if self._packs_chats:
            return [_packed(chats)]
        return [
            (
                {"input_ids": np.array([chat.request.ids + chat.forced])},
                np.arange(chat.length - chat.positions, chat.length),
            )
            for chat in chats
        ]

    def _forward(self, arrays: dict[str, Any], scored: Any) -> Any:
        torch = self._torch
        inputs = {name: torch.from_numpy(array).to(self._handle) for name, array in arrays.items()}
        scored = torch.from_numpy(scored).to(self._handle)
        if self._trims_logits:
            return self.model(**inputs, logits_to_keep=scored, use_cache=False).logits[0]
        return self.model(**inputs, use_cache=False).logits[0, scored]


def _packed(chats: Sequence[Query]) -> tuple[dict[str, Any], Any]:
    """A model's inputs for these chats in one sequence, and the places that are scored."""
    ids: list[int] = []
    starts: dict[tuple[int, ...], list[int]] = {}
    places = []
    for chat in chats:
        start = prefix_of(chat)
        if start not in starts:
            starts[start] = [*range(len(ids), len(ids) + len(start))]
            ids += start
        rest = (chat.request.ids + chat.forced)[len(start) :]
        places.append(starts[start] + [*range(len(ids), len(ids) + len(rest))])
        ids += rest
    positions, visible = np.zeros(len(ids), np.int64), np.zeros((len(ids), len(ids)), bool)
    for own in places:
        positions[own] = np.arange(len(own))
        visible[np.ix_(own, own)] = np.tri(len(own), dtype=bool)
    mask = np.where(visible, 0, np.finfo(np.float32).min).astype(np.float32)
    scored = [n for chat, own in zip(chats, places, strict=True) for n in own[-chat.positions :]]
    arrays = {"input_ids": np.array(ids), "position_ids": positions, "attention_mask": mask[None]}
    return {name: array[None] for name, array in arrays.items()}, np.array(scored)


def _linear(module: Any, kind: Any, inputs: Any) -> Any:
    output = _product().apply(inputs, module.weight, kind)
    return output if module.bias is None else output + module.bias.float()


@functools.cache
def _product() -> Any:
    """A matrix product in a given type, which keeps no converted weights for the backward pass."""
    torch = import_package("torch")

    def forward(context: Any, inputs: Any, weight: Any, kind: Any) -> Any:
        context.weight, context.kind, inputs = weight, kind, inputs.to(kind)
        if weight.dtype == kind:
            return (inputs @ weight.T).float()
        return torch.cat([inputs @ block.to(kind).T for block in weight.split(_BLOCK)], -1).float()

    def backward(context: Any, gradients: Any) -> tuple[Any, None, None]:
        weight, kind = context.weight, context.kind
        gradients = gradients.to(kind)
        if weight.dtype == kind:
            return (gradients @ weight).float(), None, None
        blocks = zip(gradients.split(_BLOCK, -1), weight.split(_BLOCK), strict=True)
        return sum((part @ block.to(kind)).float() for part, block in blocks), None, None

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Product", (torch.autograd.Function,), methods)
