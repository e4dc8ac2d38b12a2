"""Measures how far an error in each weight moves a model's predictions: the diagonal Fisher.

Only a matrix's sums by row and by column are kept, and the weights stay as they are stored, so it
takes little more memory than the weights. Products are computed in fp32 whatever that type is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeeval import host
from edgeeval.engines.base import import_package
from edgeeval.engines.torch.session import read_model
from edgeeval.errors import InputError
from edgeeval.protocols import Query

BATCH_TOKENS = 384
"""The most tokens in one pass, unless a single chat has more."""
_ROWS = 128
# The rows of a matrix that are widened to fp32 at a time.
_BLOCK = 1024
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Sample:
    """Some `rows` of a weight matrix, drawn where errors matter most.

    If they become `rows + error`, and the other rows fare alike, the KL divergence a token is about
    `row_weights @ error**2 @ column_weights`.
    """

    name: str
    rows: Floats
    row_weights: NDArray[np.float64]
    column_weights: NDArray[np.float64]
    is_head: bool


def samples(
    folder: Path, chats: Sequence[Query], advance: Callable[[], None], *, trusted: bool = False
) -> Iterator[Sample]:
    """A Sample of the embedding and of each linear layer, by its name in Transformers."""
    torch = import_package("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(host.threads())
    try:
        model = read_model(folder, "auto", trusted=trusted).requires_grad_(False)
        sums = _instrument(model)
        for number, batch in enumerate(_batches(chats)):
            _backward(model, batch, number)
            for _ in batch:
                advance()
        positions, head = sum(chat.positions for chat in chats), model.get_output_embeddings()
        for name, module in model.named_modules():
            if module in sums:
                yield _sample(name, module.weight, sums[module], positions, module is head)
    finally:
        torch.set_num_threads(before)


class _Sums:
    """A matrix's squared gradient for each chat, summed over the chats by row and by column."""

    def __init__(self, weight: Any) -> None:
        self.rows, self.columns = (weight.new_zeros(size).double() for size in weight.shape)

    def add_product(self, inputs: Any, gradients: Any) -> None:
        """Both are by chat and position. The gradient of the matrix itself is never formed."""
        self.rows += (gradients * (inputs @ inputs.mT @ gradients)).sum((0, 1))
        self.columns += (inputs * (gradients @ gradients.mT @ inputs)).sum((0, 1))

    def add_lookup(self, ids: Any, gradients: Any) -> None:
        for own, gradient in zip(ids, gradients, strict=True):
            rows, places = own.unique(return_inverse=True)
            summed = gradient.new_zeros(len(rows), gradient.shape[1]).index_add_(
                0, places, gradient
            )
            self.rows[rows] += summed.square().sum(1)
            self.columns += summed.square().sum(0)


def _instrument(model: Any) -> dict[Any, _Sums]:
    """Have the model compute in fp32, and fill each matrix's sums in its backward pass."""
    torch, embedding = import_package("torch"), model.get_input_embeddings()
    sums = {embedding: _Sums(embedding.weight)}

    def looked_up(module: Any, given: Any, output: Any) -> Any:
        widened = output.float().requires_grad_()
        widened.register_hook(functools.partial(sums[module].add_lookup, given[0]))
        return widened.clone()

    embedding.register_forward_hook(looked_up)
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            sums[module] = _Sums(module.weight)
            module.forward = functools.partial(_linear, module, sums[module])
        elif module is not embedding:
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.float()
    return sums


def _linear(module: Any, sums: _Sums, inputs: Any) -> Any:
    output = _product().apply(inputs.float(), module.weight, sums)
    return output if module.bias is None else output + module.bias.float()


@functools.cache
def _product() -> Any:
    """A matrix product that keeps no widened copy of its weights for the backward pass."""
    torch = import_package("torch")

    def forward(context: Any, inputs: Any, weight: Any, sums: _Sums) -> Any:
        context.save_for_backward(inputs, weight)
        context.sums = sums
        return torch.cat([inputs @ block.float().T for block in weight.split(_BLOCK)], -1)

    def backward(context: Any, gradients: Any) -> tuple[Any, None, None]:
        inputs, weight = context.saved_tensors
        by_chat = (each.reshape(-1, *each.shape[-2:]) for each in (inputs, gradients))
        context.sums.add_product(*by_chat)
        blocks = zip(gradients.split(_BLOCK, -1), weight.split(_BLOCK), strict=True)
        return sum(part @ block.float() for part, block in blocks), None, None

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Product", (torch.autograd.Function,), methods)


def _batches(chats: Sequence[Query]) -> Iterator[list[Query]]:
    """Chats of like length together, so that little is padding."""
    batch: list[Query] = []
    for chat in sorted(chats, key=lambda chat: chat.length):
        if batch and (len(batch) + 1) * chat.length > BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(chat)
    yield batch


def _backward(model: Any, batch: Sequence[Query], seed: int) -> None:
    """Send back from the replies' logits a random gradient whose covariance is their Fisher."""
    torch, length = import_package("torch"), max(chat.length for chat in batch)
    ids = [[*chat.request.ids, *chat.forced, *[0] * (length - chat.length)] for chat in batch]
    scored = [
        [chat.length - chat.positions <= n < chat.length for n in range(length)] for chat in batch
    ]
    # The padding follows each chat, where no position of the chat attends to it.
    logits = model(input_ids=torch.tensor(ids), use_cache=False).logits[torch.tensor(scored)]
    chances = logits.detach().softmax(-1)
    signs = torch.randint(2, chances.shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1
    noise = chances.sqrt() * signs
    logits.backward(noise - chances * noise.sum(-1, keepdim=True))


def _sample(name: str, weight: Any, sums: _Sums, positions: int, is_head: bool) -> Sample:
    """Take the Fisher as the product of its two sums, and draw rows by their expected cost."""
    rows, columns = (each.clamp(min=0).numpy() for each in (sums.rows, sums.columns))
    if not (np.isfinite(rows).all() and np.isfinite(columns).all()):
        raise InputError(f"The gradient of {name} is not finite, so no mix can be chosen.")
    sizes = np.concatenate(
        [block.float().square().sum(1).numpy() for block in weight.split(_BLOCK)]
    )
    # The floor leaves something to draw from a matrix that changes nothing.
    expected = rows * sizes + np.finfo(np.float32).tiny
    shares = expected / expected.sum()
    drawn = np.searchsorted(shares.cumsum(), (np.arange(_ROWS) + 0.5) / _ROWS)
    chosen, counts = np.unique(drawn, return_counts=True)
    row_weights = rows[chosen] / (rows.sum() or 1) * counts / (_ROWS * shares[chosen])
    values = weight[chosen.tolist()].float().numpy()
    return Sample(name, values, row_weights, columns / (2 * positions), is_head)
