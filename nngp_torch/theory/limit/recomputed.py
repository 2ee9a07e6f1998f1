"""Derivatives of any order for a result that is computed without autograd.

A derivative of a sum of parts is the sum of the parts' derivatives, so it is the same kind of
function again. Each order is therefore evaluated one part at a time, on plain tensors, by plain
reverse-mode autograd. Parts need nothing else to serve forward mode and `torch.func`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import EllipsisType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...transforms import has_derivatives, is_transformed, members
from ...workers import run_in_order

Index = tuple[slice | EllipsisType, ...]


class Part(NamedTuple):
    """result[where] = compute(*leaves). Parts cover the result once.

    With `mirrored`, the transpose also fills the place with the last two slices swapped.
    """

    where: Index
    compute: Callable[..., Tensor]
    mirrored: bool = False


def with_derivatives(
    fast: Callable[..., Tensor], parts: Callable[[], Sequence[Part]], leaves: Sequence[Tensor]
) -> Tensor:
    """`fast(*leaves)`, with the derivatives of `parts()`, which is called when one is taken.

    `fast` and the parts get plain tensors, so they may branch on values, and `fast` may leave torch.
    Of tensors that the caller's `torch.func` may have wrapped, they and `parts` can read only the
    shape and device. In a part, a leaf requires a gradient only if it is being differentiated.
    """
    if not is_transformed() and not has_derivatives(*leaves):
        with torch.inference_mode(False), torch.no_grad():
            return fast(*(leaf.detach() for leaf in leaves))
    whole = _Sum(
        lambda *plain: (fast(*plain),), lambda: [_as_term(part, len(leaves)) for part in parts()]
    )
    return _Recomputed.apply(whole, *leaves)[0]


class _Place(NamedTuple):
    tensor: int  # its number among the arguments, or among the results
    where: Index


@dataclass(frozen=True)
class _Term:
    reads: list[_Place]
    writes: list[_Place]
    compute: Callable[..., Sequence[Tensor]]  # from one piece for each read, one for each write

    def pulled_back(self, arguments: int, wanted: list[int]) -> "_Term":
        """From the arguments and the results' gradients, to the gradients of those `wanted`."""
        chosen = [number for number, place in enumerate(self.reads) if place.tensor in wanted]
        return _Term(
            self.reads + [_Place(arguments + tensor, index) for tensor, index in self.writes],
            [_Place(wanted.index(self.reads[k].tensor), self.reads[k].where) for k in chosen],
            partial(self._gradients, chosen),
        )

    def _gradients(self, chosen: list[int], *pieces: Tensor) -> Sequence[Tensor]:
        is_nested = any(piece.requires_grad for piece in pieces)
        arguments, outers = list(pieces[: len(self.reads)]), pieces[len(self.reads) :]
        for number in chosen:
            if not arguments[number].requires_grad:
                arguments[number] = arguments[number].detach().requires_grad_()
        live = [pair for pair in zip(self.compute(*arguments), outers) if pair[0].requires_grad]
        if not live:
            return [torch.zeros_like(arguments[number]) for number in chosen]
        return torch.autograd.grad(
            [result for result, _ in live],
            [arguments[number] for number in chosen],
            [outer for _, outer in live],
            create_graph=is_nested,
            materialize_grads=True,
        )


def _as_term(part: Part, leaves: int) -> _Term:
    reads = [_Place(number, (...,)) for number in range(leaves)]
    writes = [_Place(0, part.where)]
    if part.mirrored:
        *leading, down, across = part.where
        writes.append(_Place(0, (*leading, across, down)))

    def compute(*pieces: Tensor) -> list[Tensor]:
        values = part.compute(*pieces)
        return [values, values.mT] if part.mirrored else [values]

    return _Term(reads, writes, compute)


@dataclass(frozen=True)
class _Sum:
    """A function from tensors to tensors, and the terms that add up to it."""

    evaluate: Callable[..., tuple[Tensor, ...]]
    terms: Callable[[], list[_Term]]

    def pulled_back(self, arguments: int, wanted: list[int]) -> "_Sum":
        terms = [term.pulled_back(arguments, wanted) for term in self.terms()]
        return _Sum(partial(_add_gradients, terms, wanted), lambda: terms)


def _add_gradients(terms: list[_Term], wanted: list[int], *tensors: Tensor) -> tuple[Tensor, ...]:
    totals = tuple(tensors[number].new_zeros(tensors[number].shape) for number in wanted)

    def work(term: _Term) -> list[tuple[_Place, Tensor]]:
        # Autograd's own thread for a GPU may be the one that is waiting for this worker.
        with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            pieces = [tensors[tensor][index].clone() for tensor, index in term.reads]
            return list(zip(term.writes, term.compute(*pieces)))

    def receive(pieces: list[tuple[_Place, Tensor]]) -> None:
        for (tensor, index), piece in pieces:
            totals[tensor][index].add_(piece)

    run_in_order(work, terms, receive, tensors[0].device)
    if not _finite(totals) and _finite(tensors):
        raise AccuracyError(
            "the derivative leaves float64's range; rescale the inputs, or reduce depth or weight_var"
        )
    return totals


def _finite(tensors: Sequence[Tensor]) -> bool:
    return all(each.isfinite().all() for each in tensors)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(function: _Sum, *arguments: Tensor) -> tuple[Tensor, ...]:
        # Detaching also frees a result that is a view to be changed in place.
        results = function.evaluate(*(each.detach() for each in arguments))
        return tuple(each.detach() for each in results)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
        context.function, *arguments = inputs
        context.shapes = [each.shape for each in output]
        context.save_for_backward(*arguments)
        context.save_for_forward(*arguments)
        context.set_materialize_grads(False)  # a constant must not count as differentiated

    @staticmethod
    def _zeros(context: Any) -> list[Tensor]:
        like = context.saved_tensors[0]
        zero = torch.zeros((), dtype=like.dtype, device=like.device)
        return [zero.expand(shape) for shape in context.shapes]

    @staticmethod
    def backward(context: Any, *outers: Tensor | None) -> tuple[Tensor | None, ...]:
        arguments, needed = context.saved_tensors, context.needs_input_grad[1:]
        wanted = [number for number, is_needed in enumerate(needed) if is_needed]
        given = [
            zero if outer is None else outer
            for outer, zero in zip(outers, _Recomputed._zeros(context))
        ]
        reverse = context.function.pulled_back(len(arguments), wanted)
        gradients = dict(zip(wanted, _Recomputed.apply(reverse, *arguments, *given)))
        return None, *(gradients.get(number) for number in range(len(arguments)))

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        # The reverse pass is linear in the results' gradients, so its own reverse is the forward one.
        arguments = (*context.saved_tensors, *_Recomputed._zeros(context))
        moving = [number for number, tangent in enumerate(tangents) if tangent is not None]
        reverse = context.function.pulled_back(len(tangents), moving)
        forward = reverse.pulled_back(len(arguments), list(range(len(tangents), len(arguments))))
        return _Recomputed.apply(forward, *arguments, *(tangents[number] for number in moving))

    @staticmethod
    def vmap(info: Any, axes: Any, *batch: Any) -> tuple[tuple[Tensor, ...], int]:
        results = [_Recomputed.apply(*member) for member in members(info.batch_size, axes, batch)]
        return tuple(torch.stack(each) for each in zip(*results)), 0
