"""The typical size of each value of a program, and the scale that is held apart from its array.

A deep network's values can leave float32's range. Homogeneous operations don't mind a factor, so
their arrays are drawn at unit size, and the true value is the array times its scale.
"""

import math
from collections.abc import Sequence

import torch

from ..inputs import LARGEST_KERNEL, SMALLEST_KERNEL, out_of_range
from ..networks.program import operations as ops
from ..networks.program.program import Program


def mean_square(operation: ops.Operation, of_sources: Sequence[float]) -> float:
    """Roughly that of the result. It need only be right to a few orders of magnitude."""
    match operation:
        case ops.Affine():
            return float(operation.covariance(torch.tensor(of_sources[0], dtype=torch.float64)))
        case ops.Add():
            return sum(c * c * square for c, square in zip(operation.coefficients, of_sources))
        case ops.Pointwise(activation=activation):
            return activation.unit_square * (of_sources[0] if activation.degree == 1 else 1.0)
        case ops.Mix():
            gains = (float(matrix.abs().sum(1).max()) for matrix in operation.matrices)
            return of_sources[0] * math.prod(gains) ** 2
        case ops.Normalise():
            return of_sources[0] / (of_sources[0] + operation.eps) if of_sources[0] else 0.0
        case ops.Attend():
            return of_sources[-1]
    return max(of_sources)


def needs_true_values(operation: ops.Operation) -> bool:
    if isinstance(operation, ops.Pointwise):
        return operation.activation.degree is None
    return isinstance(operation, ops.Normalise | ops.Attend | ops.Concatenate)


def typical_squares(program: Program, of_fixed: dict[int, float]) -> list[float]:
    """Of every node but the readout, from those of the values that aren't random."""
    squares: list[float] = []
    for place, node in enumerate(program.nodes[:-1]):
        if not node.random:
            squares.append(of_fixed[place])
            continue
        square = mean_square(node.operation, [squares[each] for each in node.operation.sources])
        if square and not SMALLEST_KERNEL < square < LARGEST_KERNEL:
            raise out_of_range(program.layer_of(place), too_large=square > 1)
        squares.append(square)
    return squares


def held_scales(program: Program, squares: list[float]) -> list[float]:
    """Affine maps and sums can take any scale at no cost; other operations pass theirs on."""
    nodes = program.nodes

    def chosen(place: int) -> float:
        readers = [nodes[each].operation for each in program.consumers[place]]
        if any(map(needs_true_values, readers)):
            return 1.0
        return math.sqrt(squares[place]) or 1.0

    def of_affine(place: int) -> float:
        """A summand takes the scale at which it can be added as it is."""
        (reader, *others) = program.consumers[place] or [place]
        total = nodes[reader].operation
        if others or not isinstance(total, ops.Add):
            return chosen(place)
        coefficient = abs(total.coefficients[total.sources.index(place)])
        return chosen(reader) / coefficient if coefficient else chosen(place)

    scales: list[float] = []
    for place, node in enumerate(nodes[:-1]):
        operation = node.operation
        forgets_size = isinstance(operation, ops.Pointwise) and operation.activation.degree == 0
        if not node.random or needs_true_values(operation) or forgets_size:
            scales.append(1.0)
        elif isinstance(operation, ops.Affine):
            scales.append(of_affine(place))
        elif isinstance(operation, ops.Add):
            scales.append(chosen(place))
        else:
            scales.append(scales[operation.sources[0]])
    return scales
