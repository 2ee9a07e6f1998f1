"""Elementwise operations: multiples, sums, dropout, and functions of one value."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...program.builder import Value
from ..graph import Call, instances, kind_of, replaced
from .expressions import Expression, Function, Writer, scaled, summed, unscaled
from .functions import Formula
from .layouts import Placed, aligned, mapped, whole
from .weighted import Entries, with_summand


def number_in(value: Any) -> float | None:
    """If it is a number, or a constant with the same one everywhere."""
    if isinstance(value, Tensor):
        first = value.flatten()[0]
        return float(first) if (value == first).all() else None
    return float(value) if isinstance(value, int | float) else None


def times(operand: Any, factor: float) -> Any:
    if isinstance(operand, Placed):
        return replace(operand, expression=scaled(operand.expression, factor))
    if isinstance(operand, Entries):
        return replace(operand, parameter=operand.parameter.times(factor))
    return operand * factor


def _broadcast(operand: Any, shape: torch.Size) -> Any:
    is_random = isinstance(operand, Placed | Entries)
    return replace(operand, index=operand.index.expand(shape)) if is_random else operand


def elementwise(
    writer: Writer, call: Call, args: list[Any], kwargs: dict[str, Any]
) -> Placed | Entries:
    """In `args`, constants are tensors."""
    kind, shape = kind_of(call), call.results[0].shape
    args = [_broadcast(each, shape) for each in args]
    if kind == "neg":
        return times(args[0], -1.0)
    if kind in ("add", "sub"):
        factor = kwargs.get("alpha", 1) * (1 if kind == "add" else -1)
        return plus(writer, args[0], times(args[1], factor))
    if (
        kind == "div"
        and not kwargs.get("rounding_mode")
        and isinstance(args[1], Tensor | int | float)
    ):
        return multiplied(writer, args[0], 1 / torch.as_tensor(args[1], dtype=torch.float64))
    if kind == "mul":
        return multiplied(writer, *args)
    return function(writer, call.operation, args, kwargs)


def _random_first(first: Any, second: Any) -> tuple[Any, Any]:
    for kind in (Placed, Entries):
        if isinstance(first, kind) or isinstance(second, kind):
            return (first, second) if isinstance(first, kind) else (second, first)
    return first, second


def plus(writer: Writer, first: Any, second: Any) -> Placed:
    first, second = _random_first(first, second)
    if not isinstance(first, Placed):
        raise ValueError("it adds to a parameter something that is no layer's output")
    if number_in(second) == 0:
        return first
    first = whole(writer, first)
    if isinstance(second, Entries):
        second = _broadcast(second, first.index.shape)
        return Placed(with_summand(writer, first, second), first.index)
    if not isinstance(second, Placed) or _are_nonlinear_in_one_value(first, second):
        return function(writer, torch.add, [first, second], {})
    return Placed(summed(first.expression, aligned(writer, second, first)), first.index)


def multiplied(writer: Writer, first: Any, second: Any) -> Placed | Entries:
    first, second = _random_first(first, second)
    if (factor := number_in(second)) is not None:
        return times(first, factor)
    if isinstance(first, Placed) and isinstance(second, Tensor):
        return mapped(writer, first, lambda tensor: tensor * second)
    if (
        isinstance(first, Placed)
        and isinstance(second, Entries)
        and second.parameter.draw.kind == "mask"
    ):
        return _masked(writer, whole(writer, first), second)
    return function(writer, torch.mul, [first, second], {})


def _masked(writer: Writer, placed: Placed, entries: Entries) -> Placed:
    places = placed.array(entries.index).long() - 1
    if len(places.unique()) < places.numel():
        raise ValueError("several entries share one of its dropout mask")
    mask, (value, factor) = entries.parameter.selected(places), writer.factored(placed.expression)
    writer.uses.add(mask)
    value = value.mask(1 - mask.draw.probability)
    writer.masks[value.place] = mask.standard
    return Placed(writer.ready(value, factor * mask.scale * mask.draw.probability), placed.index)


def _argument_place(expression: Expression) -> int | None:
    inner, _ = unscaled(expression)
    if isinstance(inner, Function):
        return inner.argument.place
    return inner.written[0].place if inner.written else None


def _are_nonlinear_in_one_value(first: Placed, second: Placed) -> bool:
    places = {_argument_place(each.expression) for each in (first, second)}
    return len(places) == 1 and None not in places and torch.equal(first.index, second.index)


def function(writer: Writer, operation: Any, args: list[Any], kwargs: dict[str, Any]) -> Placed:
    """Of one random value, and of numbers."""
    if parameters := instances([args, kwargs], Entries):
        name = parameters[0].parameter.name
        raise ValueError(f"it takes {name} as a gain or an argument, and not as weights or a bias")
    operands = instances([args, kwargs], Placed)
    if any(not torch.equal(each.index, operands[0].index) for each in operands):
        raise ValueError("it combines different entries of random values")
    if len({each.expression for each in operands}) == 1:
        operands = [whole(writer, operands[0])] * len(operands)
    arguments: dict[int, Value] = {}

    def formula_of(operand: Placed) -> Formula:
        is_the_first = operand.expression is given[0].expression
        expression = (operands[0] if is_the_first else operand).expression
        inner, factor = unscaled(expression)
        if isinstance(inner, Function):
            argument, formula = inner.argument, inner.formula
        else:
            (argument, factor), formula = writer.factored(expression), Formula()
        arguments[argument.place] = argument
        return formula.times(factor)

    def one_number(constant: Tensor) -> Tensor:
        if number_in(constant) is None:
            raise ValueError("it has a constant that differs between channels or sites")
        return constant.flatten()[0]

    given = instances([args, kwargs], Placed)
    args, kwargs = replaced(replaced([args, kwargs], Tensor, one_number), Placed, formula_of)
    if len(arguments) > 1:
        raise ValueError("it is not linear in two different random values")
    (argument,), like = arguments.values(), operands[0]
    result = Function(
        sites=like.expression.sites,
        channels=like.expression.channels,
        argument=argument,
        formula=Formula(operation, args, kwargs),
        name=writer.builder.name,
    )
    return Placed(result, like.index)
