"""Holding a program against the module itself, on the same random numbers."""

import math

import torch
from torch import Tensor

from ...program import operations
from ..checking import real_run
from ..graph import Graph
from ..survey import Survey
from .converter import Conversion, refusal
from .parameters import Numbers

_TOLERANCE = {True: 2e-6, False: 2e-4}  # by whether it runs in float64, where parts may still round


def evaluated(conversion: Conversion, x: Tensor, numbers: Numbers) -> list[Tensor]:
    """The values [P, *sites, channels] of all but the readout, in the network with these numbers."""
    values: list[Tensor] = []
    nodes = conversion.program.nodes
    for place, node in enumerate(nodes[:-1]):
        operation, sources = node.operation, [values[each] for each in node.operation.sources]
        match operation:
            case operations.Tokens():
                values.append(operation.tokens(x))
            case operations.Input():
                values.append(operation.features(x))
            case operations.Affine():
                values.append(_affine(conversion, place, operation, sources[0], numbers))
            case operations.Mask():
                kept = conversion.writer.masks[place](numbers).view(sources[0].shape)
                values.append(sources[0] * kept / (1 - operation.rate))
            case operations.Deterministic():
                values.append(operation.apply(*(each[None] for each in sources))[0])
    return values


def _affine(
    conversion: Conversion, place: int, affine: operations.Affine, a: Tensor, numbers: Numbers
) -> Tensor:
    product = conversion.writer.products[place]
    weight = product.weight.standard(numbers) * math.copysign(1, product.weight.scale)
    if isinstance(conversion.program.nodes[affine.sources[0]].operation, operations.Tokens):
        h = weight[a.nan_to_num().long()] * ~a.isnan()[..., None]
    else:
        a = affine.window.patches(a).flatten(-2) if affine.window else a
        h = a @ weight / math.sqrt(len(weight))
    h = h * math.sqrt(affine.weight_var)
    if product.bias is None:
        return h
    return h + product.bias.standard(numbers) * math.copysign(
        math.sqrt(affine.bias_var), product.bias.scale
    )


def check(conversion: Conversion, graph: Graph, survey: Survey, x: Tensor) -> None:
    """Raises `NoFormula` unless the program gives what the module gives on these inputs."""
    numbers, expected = real_run(survey.runner, graph, x, conversion.writer.width)
    found = evaluated(conversion, x, numbers)
    compared = [(name, axes.inputs, graph.layers[name].a) for name, axes in survey.layers.items()]
    assert graph.output is not None
    assert survey.output_inputs_axis is not None
    for name, axis, variable in (
        *compared,
        ("the output", survey.output_inputs_axis, graph.output),
    ):
        # Sorted, since the order of an input's entries is free.
        own, real = (
            each.reshape(len(x), -1).sort().values
            for each in (
                found[conversion.places[variable]],
                expected[variable].double().movedim(axis, 0),
            )
        )
        tolerance = _TOLERANCE[survey.runner.in_float64] * torch.linalg.vector_norm(real)
        if own.shape != real.shape or not torch.linalg.vector_norm(own - real) <= tolerance:
            raise refusal(
                f"{name}: what was read of it differs from the module on the same weights, as "
                "when inputs interact or numbers leave torch"
            )
