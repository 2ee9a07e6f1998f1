"""From the programs that a module is at several widths to the one that it tends to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ...program import operations
from ...program.operations import Add, Affine, Operation
from ...program.program import Node, NoFormula, Program
from ...program.width import Width
from ...weights import LAWS
from .converter import Conversion, refusal
from .functions import are_equal, trial_points
from .trends import Trend, trend_of

_EARLIER_LAYERS = "(layers= can name earlier ones alone)"


class Undecided(NoFormula):
    """More widths may show where a number tends."""


class OtherOperations(NoFormula):
    """The programs at some widths differ in their operations."""


def require_one_structure(conversions: Sequence[Conversion]) -> None:
    first, *others = (each.program for each in conversions)
    for other in others:
        if len(other.nodes) != len(first.nodes) or other.observations != first.observations:
            raise OtherOperations(str(refusal("it has other operations at other widths")))
        for own, node in zip(first.nodes, other.nodes):
            if own.sites != node.sites or not _are_alike(
                own.operation, node.operation, conversions[0].writer.builder.x
            ):
                raise refusal(
                    f"{own.name}: it changes with the width, in more than its size and its scale"
                )


def _are_alike(first: Operation, second: Any, x: Tensor) -> bool:
    if type(first).__name__ != type(second).__name__ or first.sources != second.sources:
        return False
    match first:
        case operations.Tokens():
            return bool(first.tokens(x).nan_to_num(-1).equal(second.tokens(x).nan_to_num(-1)))
        case operations.Input():
            own, other = (each.features(x) for each in (first, second))
            return own.shape == other.shape and torch.allclose(own, other, rtol=1e-12, atol=0)
        case operations.Pointwise():
            return are_equal(first.activation(trial_points()), second.activation(trial_points()))
        case operations.Mix():
            return all(
                torch.allclose(a, b, rtol=1e-12, atol=0)
                for a, b in zip(first.matrices, second.matrices)
            )
        case Affine():
            reads = [
                [t.tolist() for t in op.window.reads] if op.window else [] for op in (first, second)
            ]
            return reads[0] == reads[1] and first.trainable == second.trainable
    return isinstance(first, Add) or vars(first) == vars(second)


def limit_program(conversions: Sequence[Conversion]) -> Program:
    """Their widths must be ones at which no layer's size is rounded."""
    require_one_structure(conversions)
    first, nodes = conversions[0].program, list[Node]()
    for place, node in enumerate(first.nodes[:-1]):
        operation = node.operation
        if isinstance(operation, Affine):
            operation = _affine(conversions, place)
        elif isinstance(operation, Add):
            operation = _sum(conversions, place)
        nodes.append(replace(node, operation=operation, width=_width(node, operation, nodes)))
    program = replace(first, nodes=(*nodes, first.nodes[-1]))
    _require_wide_layers(program)
    _require_continuity(program)
    return program if nodes[-1].width.ratio else with_its_own_readout(program)


def with_its_own_readout(program: Program) -> Program:
    """For an output of fixed width. If that is one dense layer, it needs no readout on top."""
    *_, output, readout = program.nodes
    operation, is_last = output.operation, readout.operation.sources == (len(program.nodes) - 2,)
    is_dense = isinstance(operation, Affine) and not output.sites and not operation.window
    if is_last and is_dense and program.nodes[operation.sources[0]].random:
        return replace(program, nodes=program.nodes[:-1])
    return program


def _trend(
    conversions: Sequence[Conversion], place: int, what: str, read: Callable[[Any], float]
) -> Trend:
    widths = [each.writer.width for each in conversions]
    values = [read(each.program.nodes[place].operation) for each in conversions]
    name, trend = conversions[0].program.nodes[place].name, trend_of(widths, values)
    if trend is None:
        raise Undecided(str(refusal(f"{name}: {what} follows no simple law in the width")))
    if math.isinf(trend.limit):
        raise ValueError(
            f"{name}: {what} grows without bound, from {values[0]:.3g} at width {widths[0]} to "
            f"{values[-1]:.3g} at {widths[-1]}, so there is no limit; pass match_width to keep "
            "the variances that the module has at one width"
        )
    return trend


def _affine(conversions: Sequence[Conversion], place: int) -> Affine:
    node, product = conversions[0].program.nodes[place], conversions[0].writer.products[place]
    assert isinstance(node.operation, Affine)
    weight = _trend(
        conversions,
        place,
        f"the variance × fan-in of {product.weight.name}",
        lambda op: op.weight_var,
    )
    bias, law = Trend(0.0), node.operation.law
    if len({each.writer.products[place].weight.draw.kind for each in conversions}) > 1:
        raise refusal(f"{node.name}: the law of its weights changes with the width")
    if product.bias:
        bias = _trend(
            conversions, place, f"the variance of {product.bias.name}", lambda op: op.bias_var
        )
        has_few_uniform_terms = not law.gaussian and not product.source.node.random and weight.limit
        if bias.limit and product.bias.draw.kind != "gaussian" and not has_few_uniform_terms:
            raise ValueError(
                f"{product.bias.name} is uniform and doesn't vanish with the width, so the module "
                "doesn't have the NNGP as its limit; net.idealised() does"
            )
    if not weight.limit and not product.source.node.random:
        law = LAWS["gaussian"]  # only its variance counts at order 1/N
    sizes = [(each.writer.width, each.writer.products[place].channels) for each in conversions]
    (narrow, few), (wide, many) = sizes[:2]
    ratio = (many - few) / (wide - narrow)
    width = Width({ratio: 1} if ratio else {}, round(few - ratio * narrow))
    if ratio < 0 or any(width.at(at) != size for at, size in sizes):
        raise refusal(f"{node.name}: its size doesn't grow in proportion to the width")
    if product.weight.starts_at_zero and not ratio:  # an NTK of zero would mislead
        raise refusal(f"{node.name}: its weights start at zero {_EARLIER_LAYERS}")
    return replace(
        node.operation,
        weight_var=weight.limit,
        bias_var=bias.limit,
        width=width,
        law=law,
        drifts=(weight.drift, bias.drift),
        is_an_output=not ratio,
    )


def _sum(conversions: Sequence[Conversion], place: int) -> Add:
    operation = conversions[0].program.nodes[place].operation
    assert isinstance(operation, Add)

    def limit(number: int) -> float:
        what, sign = "the square of a factor", operation.coefficients[number]
        square = _trend(conversions, place, what, lambda op: op.coefficients[number] ** 2)
        return math.copysign(math.sqrt(square.limit), sign)

    return replace(operation, coefficients=tuple(map(limit, range(len(operation.sources)))))


def _width(node: Node, operation: Operation, nodes: list[Node]) -> Width:
    sources = [nodes[each] for each in operation.sources]
    match operation:
        case Affine():
            return operation.width
        case operations.Input():
            return node.width
        case operations.Flatten():
            return sources[0].width * math.prod(sources[0].sites)
        case operations.Concatenate():
            return reduce(Width.__add__, (each.width for each in sources))
    return sources[0].width


def _require_wide_layers(program: Program) -> None:
    """A random value of fixed width stays random, so only linear steps may lead from it to the output."""
    for node in program.nodes[:-1]:
        for source in (program.nodes[each] for each in node.operation.sources):
            is_linear = isinstance(node.operation, Add | operations.Mix | operations.Flatten)
            if source.random and not source.width.ratio and not is_linear:
                raise refusal(
                    f"{node.name}: it acts on {source.name}, whose width stays {source.width}, "
                    f"and such a bottleneck or output stays random at any width {_EARLIER_LAYERS}"
                )


def _require_continuity(program: Program) -> None:
    """A value that vanishes may be replaced by zero only if nothing magnifies it again."""
    vanishes = any(
        (isinstance(op, Affine) and not op.weight_var)
        or (isinstance(op, Add) and not all(op.coefficients))
        for op in (node.operation for node in program.nodes)
    )
    if not vanishes:
        return
    near_zero = torch.tensor([-1e-200, 0, 1e-200], dtype=torch.float64, device="cpu")
    for node in program.nodes:
        operation = node.operation
        jumps = (
            isinstance(operation, operations.Pointwise)
            and operation.activation(near_zero).std() > 1e-12
        )
        if jumps or (isinstance(operation, operations.Normalise) and operation.eps < 1e-14):
            raise refusal(f"{node.name}: it may magnify a value that vanishes with the width")
