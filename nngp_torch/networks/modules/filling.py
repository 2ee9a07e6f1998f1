"""Following the operations that fill tensors, so as to know their laws without drawing them."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .laws import Draw, Kind, Piece, RandomTensor, Unreadable
from .memory import dense_extent, extent_of, filled, flat, is_dense, memory_of, untouched_zeros

Arguments = dict[str, Any]  # of an operation, by name, with their defaults

_BLANK = {"empty", "empty_like", "new_empty", "zeros", "zeros_like", "new_zeros"}
_COPIES = {"clone", "_to_copy"}
_LINEAR = {"mul", "div", "add", "sub", "neg"}
_COMPARISONS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}


class Filling(NamedTuple):
    """A random operation gives shift + scale · (the numbers of a draw)."""

    kind: Kind
    shift: float
    scale: float
    probability: float = 0.0


# These take only a shape or a dtype from their argument.
FILLED = {"ones_like", "full_like", "new_ones", "new_full"}


def name_of(operation: Any) -> str:
    return str(operation.overloadpacket.__name__)


def by_name(operation: Any, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    declared = operation._schema.arguments
    given = {each.name: value for each, value in zip(declared, args)}
    return {each.name: each.default_value for each in declared} | given | kwargs


def filling_of(name: str, given: Arguments) -> Filling | None:
    """None unless it is one of the random operations that can be read."""
    if any(isinstance(given.get(key), Tensor) for key in ("mean", "std", "p")):
        return None
    if name in ("normal", "normal_", "randn", "randn_like"):
        return Filling("gaussian", given.get("mean", 0.0), given.get("std", 1.0))
    if name in ("uniform_", "rand", "rand_like"):
        low, high = given.get("from", 0.0), given.get("to", 1.0)
        return Filling("uniform", (low + high) / 2, (high - low) / 12**0.5)
    return Filling("mask", 0.0, 1.0, given["p"]) if name == "bernoulli_" else None


class Laws:
    """Of the memory that holds random numbers. None are ever drawn, and that memory stays untouched."""

    def __init__(self) -> None:
        self.draws: list[Draw] = []
        self.is_building = True
        self._pieces: dict[int, list[Piece]] = {}
        self._held: list[Tensor] = []  # so that no other storage takes their addresses
        self._seed = torch.initial_seed()

    def of(self, tensor: Tensor) -> RandomTensor | None:
        """None if it holds no such numbers."""
        if memory_of(tensor) not in self._pieces:
            return None
        extent = extent_of(tensor)
        inside = (p.within(extent.start, extent.stop) for p in self._pieces[memory_of(tensor)])
        pieces = tuple(each.moved(-extent.start) for each in inside if each.start < each.stop)
        return RandomTensor(tensor.shape, tensor.stride(), pieces, flat(tensor)) if pieces else None

    def forget(self, tensor: Tensor) -> None:
        self._pieces.pop(memory_of(tensor), None)

    def name_parameters(self, module: nn.Module) -> None:
        for name, parameter in module.named_parameters():
            if not nn.parameter.is_lazy(parameter) and (law := self.of(parameter)):
                named = {"parameter": name, "is_trainable": parameter.requires_grad}
                self._put(parameter, [replace(piece, **named) for piece in law.pieces])  # type: ignore[arg-type]

    def _put(self, target: Tensor, pieces: list[Piece]) -> Tensor:
        """In the place of all that it held. The pieces count from its start."""
        extent, earlier = dense_extent(target), self._pieces.get(memory_of(target), [])
        every = [piece.within(0, extent.start) for piece in earlier]
        every += [piece.moved(extent.start) for piece in pieces]
        every += [piece.within(extent.stop, piece.stop) for piece in earlier]
        self._pieces[memory_of(target)] = [piece for piece in every if piece.start < piece.stop]
        self._held.append(target.detach())
        return target

    def made_afresh(self, name: str, given: Arguments) -> Tensor | None:
        """The result of an operation that reads no numbers; None if it is of another kind."""
        filling = filling_of(name, given)
        writes_zeros = name == "zero_" or (name == "fill_" and _is_zero(given["value"]))
        if writes_zeros and self.is_building and is_dense(given["self"]):
            return filled(self._put(given["self"], []), 0)
        if filling is None:
            return _blank(name, given) if name in _BLANK else None
        if given.get("generator") is not None or torch.initial_seed() != self._seed:
            raise Unreadable("it seeds a generator of its own")
        target = given["self"] if name.endswith("_") else _blank(name, given)
        if not target.is_floating_point():
            raise Unreadable(f"it draws random numbers as {target.dtype}")
        size = target.numel()
        draw = Draw(len(self.draws), filling.kind, size, filling.probability, self.is_building)
        self.draws.append(draw)
        if not filling.scale:
            return filled(self._put(target, []), filling.shift)
        return self._put(target, [Piece(0, size, draw, 0, filling.shift, filling.scale)])

    def transformed(self, name: str, given: Arguments, run: Callable[[], Tensor]) -> Tensor | None:
        """The result of an operation on random memory; None if its law isn't one of ours."""
        target, other = given.get("self"), given.get("other")
        if not isinstance(target, Tensor):
            return None
        if name in ("fill_", "zero_", "copy_") and self.is_building:
            source = given.get("src", given.get("value"))
            if isinstance(source, Tensor) and self.of(source):
                return self._copied(source, target)
            self._put(target, [])
            return run()
        if name == "mul" and isinstance(other, Tensor) and self.of(other):
            target, other = other, target
        law, number = self.of(target), self._as_a_number(other, target)
        if law is None or not is_dense(target):
            return None
        if name in _COPIES:
            dtype = given.get("dtype") or target.dtype
            if not dtype.is_floating_point:
                return None
            keeps_strides = given.get("memory_format") in (None, torch.preserve_format)
            like = target if keeps_strides else None
            return self._copied(target, untouched_zeros(target.shape, dtype, like))
        if name in _COMPARISONS and number is not None and not any(law.gaps()):
            # As when a truncated normal is cut where it never reaches. The answer broadcasts.
            ends = (end for piece in law.pieces for end in piece.bounds)
            if not any(_COMPARISONS[name](end, number) for end in ends):
                return torch.zeros((), dtype=torch.bool, device="cpu")
        is_linear = name.rstrip("_") in _LINEAR and not given.get("rounding_mode")
        if is_linear and (number is not None or other is None):
            factor, addend = _factor_and_addend(name.rstrip("_"), number or 0.0, given)
            in_place = name.endswith("_")
            result = target if in_place else untouched_zeros(target.shape, target.dtype, target)
            return self._copied(target, result, factor, addend)
        return None

    def _as_a_number(self, value: object, beside: Tensor) -> float | None:
        if isinstance(value, Tensor):
            is_one_constant = (
                value.numel() == 1 and value.ndim <= beside.ndim and not self.of(value)
            )
            return float(value) if is_one_constant else None
        return float(value) if isinstance(value, int | float) else None

    def _copied(
        self, source: Tensor, target: Tensor, factor: float = 1, addend: float = 0
    ) -> Tensor | None:
        """target = factor · source + addend, if their numbers lie in the same order."""
        steps = zip(source.shape, source.stride(), target.stride())
        if source.shape != target.shape or any(size > 1 and a != b for size, a, b in steps):
            return None
        law = self.of(source)
        assert law is not None
        if not factor:
            return filled(self._put(target, []), addend)
        for gap in law.gaps():
            flat(target)[gap] = law.constants[gap] * factor + addend
        scaled = [
            replace(p, shift=p.shift * factor + addend, scale=p.scale * factor) for p in law.pieces
        ]
        return self._put(target, scaled)


def _is_zero(value: object) -> bool:
    return isinstance(value, int | float) and value == 0


def _factor_and_addend(name: str, number: float, given: Arguments) -> tuple[float, float]:
    if name in ("add", "sub"):
        return 1.0, number * given["alpha"] * (1 if name == "add" else -1)
    if name == "div":
        return 1 / number, 0.0
    return (number if name == "mul" else -1.0), 0.0


def _blank(name: str, given: Arguments) -> Tensor:
    source = given.get("self")
    shape = given["size"] if "size" in given else given["self"].shape
    dtype = given.get("dtype") or (torch.get_default_dtype() if source is None else source.dtype)
    keeps_strides = given.get("memory_format") in (None, torch.preserve_format)
    like = source if name.endswith("_like") and keeps_strides else None
    return untouched_zeros(tuple(shape), dtype, like)
