"""Products with random matrices and filters, lookups in random tables, and random summands."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ....primitives.windows import PADDING
from ...program.window import Window
from ..filling import Arguments
from .expressions import Expression, Product, Writer, summed, unscaled
from .layouts import POINTS, Placed, Rows, aligned, numbered
from .parameters import Parameter


@dataclass(frozen=True, eq=False)
class Entries:
    """A tensor of entries of a parameter. `index` holds their places in its draw, from 1."""

    parameter: Parameter
    index: Tensor

    @classmethod
    def of(cls, parameter: Parameter) -> "Entries":
        draw = parameter.draw
        return cls(parameter, parameter.standard([numbered(draw.size)] * (draw.number + 1)))


def product(
    writer: Writer,
    source: Expression,
    weight: Parameter,
    channels: int,
    window: Window | None = None,
) -> Product:
    """`weight` is arranged as [taps × the source's channels, channels]."""
    fan_in = source.channels * (window.taps if window else 1)
    weight.require_matrix(fan_in, channels)
    value, factor = writer.factored(source)
    return Product(
        sites=window.output if window else source.sites,
        channels=channels,
        source=value,
        weight=weight.times(factor),
        fan_in=fan_in,
        name=writer.builder.name,
        window=window,
    )


def dense(writer: Writer, rows: Rows, weight: Parameter, channels: int) -> Placed:
    """`weight` is arranged as [the rows' last axis, channels]."""
    if len(rows.channel):
        weight = weight.arranged(lambda matrix: matrix[rows.channel.argsort()])
    index = rows.index(numbered(channels).long() - 1)
    return Placed(product(writer, rows.expression, weight, channels), index)


def convolved(writer: Writer, placed: Placed, weight: Parameter, given: Arguments) -> Placed:
    """`given` has the arguments of torch's `convolution`, with the shapes `filters` and `result`."""
    if given["groups"] > 1:
        raise ValueError("it convolves in groups")
    points, channels, *extents = placed.index.shape
    if (points, channels) != (POINTS, placed.expression.channels):
        raise ValueError("its first two axes aren't those of the inputs and the channels")
    source, reads = placed.expression, _sites_by_axis(placed)
    if reads is None:
        layout = Expression(sites=tuple(extents), channels=channels)
        like = Placed(layout, numbered(POINTS, *extents, channels).movedim(-1, 1))
        source, reads = aligned(writer, placed, like), [np.arange(extent) for extent in extents]
    tables = [_taps(given, axis, sites) for axis, sites in enumerate(reads)]
    neurons, *output = given["result"][1:]
    filters = weight.arranged(
        lambda w: (w.transpose(0, 1) if given["transposed"] else w).movedim(1, -1).flatten(1).T
    )
    result = product(writer, source, filters, neurons, Window(source.sites, tuple(tables)))
    return Placed(result, numbered(POINTS, *output, neurons).movedim(-1, 1))


def _sites_by_axis(placed: Placed) -> list[np.ndarray] | None:
    """The site at each place of each spatial axis, if the axes were only padded or sliced."""
    sites, first = placed.expression.sites, placed.index[0, 0]
    if len(sites) != first.ndim:
        return None
    is_padding = (first == 0).numpy()
    coordinates = np.unravel_index(placed.coordinates.site[0, 0].numpy(), sites)
    expected = numbered(POINTS, *sites, placed.expression.channels).movedim(-1, 1)
    reads = []
    for axis, coordinate in enumerate(coordinates):
        others = tuple(each for each in range(first.ndim) if each != axis)
        reads.append(np.where(is_padding, PADDING, coordinate).max(others))
        with_zeros = torch.cat([expected, 0 * expected.narrow(2 + axis, 0, 1)], 2 + axis)
        chosen = np.where(reads[-1] == PADDING, sites[axis], reads[-1])
        expected = with_zeros.index_select(2 + axis, torch.from_numpy(chosen))
    return reads if torch.equal(expected, placed.index) else None


def _taps(given: Arguments, axis: int, sites: np.ndarray) -> np.ndarray:
    """[output, tap]: which of `sites` a filter reads along one axis."""
    stride, padding, dilation = (
        given[name][axis % len(given[name])] for name in ("stride", "padding", "dilation")
    )
    outputs = np.arange(given["result"][2 + axis])[:, None]
    offsets = dilation * np.arange(given["filters"][2 + axis]) - padding
    if given["transposed"]:
        place, remainder = np.divmod(outputs - offsets, stride)
    else:
        place, remainder = outputs * stride + offsets, 0
    is_read = (remainder == 0) & (place >= 0) & (place < len(sites))
    return np.where(is_read, sites[place % len(sites)], PADDING)


def with_summand(writer: Writer, placed: Placed, entries: Entries) -> Expression:
    """A whole tensor plus a bias, or plus a random vector for each position."""
    places, parameter = placed.array(entries.index).long() - 1, entries.parameter
    if places.min() < 0 or (places != places[0]).any() or parameter.draw.kind == "mask":
        raise ValueError(
            f"it adds {parameter.name}, which is neither a bias nor a table of positions"
        )
    vectors, chosen = places[0].unique(dim=0, return_inverse=True)
    expression, (inner, factor) = placed.expression, unscaled(placed.expression)
    takes_a_bias = isinstance(inner, Product) and not inner.written and not inner.bias
    if len(vectors) == 1 and takes_a_bias:
        assert isinstance(inner, Product)
        if inner.weight.is_trainable == parameter.is_trainable:
            return replace(inner.times(factor), bias=parameter.selected(vectors[0]))
    kinds = chosen.view(expression.sites).double()
    value = writer.builder.tokens(
        lambda x: kinds.to(x).expand(len(x), *kinds.shape), kinds.unique()
    )
    one_hot = writer.ready(value, 1 / math.sqrt(len(vectors)))
    return summed(
        expression, product(writer, one_hot, parameter.selected(vectors), expression.channels)
    )
