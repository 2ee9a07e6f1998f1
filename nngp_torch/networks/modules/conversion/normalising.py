"""Layer norm and RMS norm: torch's own, and those that are written out with means."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..filling import Arguments
from .arithmetic import multiplied, number_in, plus
from .expressions import Expression, Writer
from .layouts import Placed, as_rows

_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0}


@dataclass(frozen=True, eq=False)
class Centred:
    """A tensor less its mean over some axes, or the square of that."""

    of: Placed
    axes: tuple[int, ...]
    is_squared: bool = False


@dataclass(frozen=True, eq=False)
class Mean:
    of: Placed
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class MeanSquare:
    """(the mean square + eps)^power, of a tensor that may first be centred."""

    of: Placed
    axes: tuple[int, ...]
    centre: bool
    eps: float = 0.0
    power: float = 1.0


Statistic = Centred | Mean | MeanSquare


def normalised(
    writer: Writer, placed: Placed, axes: tuple[int, ...], eps: float, centre: bool
) -> Placed:
    last = tuple(range(-len(axes), 0))
    moved = placed.index.movedim(axes, last)
    rows = as_rows(writer, replace(placed, index=moved.flatten(last[0])))
    value = writer.value(rows.expression).normalise(eps, centre)
    return Placed(
        writer.ready(value), rows.index(rows.channel).view(moved.shape).movedim(last, axes)
    )


def layer_norm(writer: Writer, given: Arguments, centre: bool) -> Any:
    axes = tuple(range(-len(given["normalized_shape"]), 0))
    eps = torch.finfo(torch.float64).eps if given["eps"] is None else given["eps"]
    result: Any = normalised(writer, given["input"], axes, eps, centre)
    if given["weight"] is not None:
        result = multiplied(writer, result, given["weight"])
    return result if given.get("bias") is None else plus(writer, result, given["bias"])


def frozen_batch_norm(writer: Writer, given: Arguments) -> Any:
    """In evaluation mode, with running statistics that all channels share."""
    names = "running_mean", "running_var", "weight", "bias"
    usual = 0.0, 1.0, 1.0, 0.0
    numbers = [u if given[n] is None else number_in(given[n]) for n, u in zip(names, usual)]
    mean, variance, gain, bias = numbers
    if mean is None or variance is None or gain is None or bias is None:
        raise ValueError("its statistics or its gains differ between channels")
    factor = gain / (variance + given["eps"]) ** 0.5
    return plus(writer, multiplied(writer, given["input"], factor), bias - mean * factor)


def statistic_of(
    kind: str, given: Arguments, squares: dict[Expression, Placed]
) -> Statistic | None:
    """If the call is a mean or a variance over the channels. `squares` has what is a square of what."""
    operand = given.get("self")
    if kind not in ("mean", "var", "std") or not given.get("dim") or not given["keepdim"]:
        return None
    placed = operand.of if isinstance(operand, Centred) else operand
    if not isinstance(placed, Placed):
        return None
    axes = tuple(sorted(axis % placed.index.ndim for axis in given["dim"]))
    channel = placed.coordinates.channel
    if (channel == channel.amax(axes, keepdim=True)).all():
        return None
    if kind != "mean":
        if given.get("correction") != 0:
            raise ValueError("its variance has Bessel's correction; pass correction=0")
        return MeanSquare(placed, axes, True, power=0.5 if kind == "std" else 1.0)
    if isinstance(operand, Centred):
        return (
            MeanSquare(placed, axes, True) if operand.is_squared and operand.axes == axes else None
        )
    if placed.expression in squares:
        return MeanSquare(replace(squares[placed.expression], index=placed.index), axes, False)
    return Mean(placed, axes)


def is_a_square(kind: str, args: list[Any]) -> bool:
    if kind == "mul":
        return args[0] is args[1] or _are_the_same(*args)
    return kind == "pow" and number_in(args[1]) == 2


def _are_the_same(first: Any, second: Any) -> bool:
    if not isinstance(first, Placed) or not isinstance(second, Placed):
        return False
    return first.expression is second.expression and torch.equal(first.index, second.index)


def with_statistic(
    writer: Writer, kind: str, args: list[Any], kwargs: Arguments
) -> Statistic | Placed:
    """One step of a normalisation that is written out."""
    if kind in ("mul", "add") and not isinstance(args[0], MeanSquare):
        args = args[::-1]
    first, second = args[0], args[-1]
    number = number_in(second)
    is_plain = kwargs.get("alpha", 1) == 1 and not kwargs.get("rounding_mode")
    match first, second:
        case _ if kind in ("_to_copy", "clone", "alias"):
            return first
        case Placed(), Mean() if kind == "sub" and is_plain and _are_the_same(first, second.of):
            return Centred(first, second.axes)
        case Centred(is_squared=False), _ if is_a_square(kind, args):
            return replace(first, is_squared=True)
        case MeanSquare(power=1.0), _ if (
            kind == "add" and is_plain and number is not None and number >= 0
        ):
            return replace(first, eps=first.eps + number)
        case MeanSquare(), _ if kind in _POWERS or (kind == "pow" and number):
            return replace(first, power=first.power * (number or _POWERS[kind]))
        case MeanSquare(power=-0.5), _ if kind == "mul" and _is_measured_by(second, first):
            return normalised(writer, first.of, first.axes, first.eps, first.centre)
        case _, MeanSquare(power=0.5) if (
            kind == "div" and is_plain and _is_measured_by(first, second)
        ):
            return normalised(writer, second.of, second.axes, second.eps, second.centre)
    raise ValueError("it uses a mean over the channels outside a layer norm")


def _is_measured_by(operand: Placed | Statistic | Tensor, square: MeanSquare) -> bool:
    if isinstance(operand, Centred):
        is_alike = square.centre and operand.axes == square.axes and not operand.is_squared
        return is_alike and _are_the_same(operand.of, square.of)
    return not square.centre and _are_the_same(operand, square.of)
