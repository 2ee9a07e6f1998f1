"""Where the entries of an array [inputs, *sites, channels] lie in one of the module's tensors.

Reshaping, slicing and padding are followed by applying them to the entries' numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...program.operations import Mix
from ...program.window import Sites
from .expressions import Expression, Writer

POINTS = 2  # the inputs on which a module is recorded
_LARGEST_MAP = 2**24  # entries of a matrix over all sites
_MIXES = "it takes some of the channels, treats them unequally, or mixes channels or inputs"


def numbered(*shape: int) -> Tensor:
    """From 1, since 0 stands for padding; as floats, which every operation takes."""
    return torch.arange(1, math.prod(shape) + 1, dtype=torch.float64, device="cpu").view(shape)


class Coordinates(NamedTuple):
    point: Tensor
    site: Tensor
    channel: Tensor


@dataclass(frozen=True, eq=False)
class Placed:
    """A tensor. `index` has its shape, and holds the `numbered` entries of the expression."""

    expression: Expression
    index: Tensor

    @property
    def shape(self) -> tuple[int, int, int]:
        return POINTS, math.prod(self.expression.sites), self.expression.channels

    @property
    def coordinates(self) -> Coordinates:
        """They mean nothing where the index is 0."""
        entry, (_, sites, channels) = self.index.long() - 1, self.shape
        return Coordinates(entry // (sites * channels), entry // channels % sites, entry % channels)

    @property
    def is_whole(self) -> bool:
        """Whether it holds each entry once."""
        size = math.prod(self.shape)
        return self.index.numel() == size and bool(
            self.index.long().flatten().bincount(minlength=size + 1)[1:].all()
        )

    def tensor(self, array: Tensor) -> Tensor:
        """Its values, from the expression's."""
        return torch.cat([array.new_zeros(1), array.expand(self.shape).flatten()])[
            self.index.long()
        ]

    def array(self, tensor: Tensor) -> Tensor:
        """The reverse, for one that is whole."""
        array = tensor.new_empty(self.index.numel())
        array[self.index.long() - 1] = tensor.expand(self.index.shape)
        return array.view(self.shape)


def whole(writer: Writer, placed: Placed) -> Placed:
    """With any choice or repetition of sites written out."""
    return placed if placed.is_whole else mapped(writer, placed, lambda tensor: tensor)


def aligned(writer: Writer, placed: Placed, like: Placed) -> Expression:
    """The same tensor, with the sites and the index of another, which is whole."""
    if placed.expression.sites == like.expression.sites and torch.equal(placed.index, like.index):
        return placed.expression
    return mapped(writer, placed, lambda tensor: tensor, like).expression


def mapped(
    writer: Writer, placed: Placed, linear: Callable[[Tensor], Tensor], like: Placed | None = None
) -> Placed:
    """The result of a linear function that acts on the sites alone. Trials give its matrices."""
    generator = torch.Generator().manual_seed(0)
    trial = 1 + torch.rand(placed.shape, generator=generator, dtype=torch.float64, device="cpu")
    result = like or _layout_after(placed, linear, trial[:1, :, :1])
    if result.expression.channels != placed.expression.channels:
        raise ValueError(_MIXES)

    def image(array: Tensor) -> Tensor:
        return result.array(linear(placed.tensor(array)).double())

    def columns(vectors: Tensor) -> Tensor:
        """The images [output sites, count] of vectors [sites, count], one in each channel."""
        parts = vectors.split(placed.shape[2], 1)
        padded = (torch.nn.functional.pad(p, (0, placed.shape[2] - p.shape[1])) for p in parts)
        return torch.cat([image(part)[0] for part in padded], 1)[:, : vectors.shape[1]]

    before, after, expected = placed.expression.sites, result.expression.sites, image(trial)
    for find in (_matrices_by_axis, _one_matrix):
        if matrices := find(columns, before, after):
            found = Mix((), matrices, after).apply(trial[None]).view(expected.shape)
            if (found - expected).norm() <= 1e-12 * expected.norm():
                value, factor = writer.factored(placed.expression)
                return Placed(writer.ready(value.mix(matrices, after), factor), result.index)
    raise ValueError(_MIXES)


def _layout_after(placed: Placed, linear: Callable[[Tensor], Tensor], by_site: Tensor) -> Placed:
    """An entry's input and channel show in how it answers to a factor for each."""
    points, _, channels = placed.shape
    plain = linear(placed.tensor(by_site)).double()
    found, site_axes = [], set(range(plain.ndim))
    for factors in (numbered(points, 1, 1), numbered(channels)):
        ratios = linear(placed.tensor(by_site * factors)) / plain
        known = ratios.nan_to_num(0, 0, 0).round()
        for axis in range(plain.ndim):  # padding takes after its neighbours
            largest = known.amax(axis, keepdim=True)
            if ((known == largest) | (known == 0)).all():
                known = largest
            else:
                site_axes.discard(axis)
        found.append(known.expand(plain.shape).long().flatten() - 1)
    groups, count = found[0] * channels + found[1], plain.numel() // (points * channels)
    in_groups, order = groups.sort(stable=True)
    if not torch.equal(
        in_groups, (numbered(points * channels).long() - 1).repeat_interleave(count)
    ):
        raise ValueError(_MIXES)
    index = torch.empty_like(plain).flatten()
    index[order] = numbered(points, count, channels).mT.flatten()
    sites = tuple(plain.shape[axis] for axis in sorted(site_axes))
    sites = () if count == 1 else sites if math.prod(sites) == count else (count,)
    return Placed(Expression(sites=sites, channels=channels), index.view(plain.shape))


def _matrices_by_axis(
    columns: Callable[[Tensor], Tensor], before: Sites, after: Sites
) -> tuple[Tensor, ...]:
    """If the map is a product of one for each axis, its images of slabs of ones are their columns."""
    after = after or (1,) * len(before)
    if len(before) < 2 or len(after) != len(before):
        return ()
    matrices: list[Tensor] = []
    for axis, extent in enumerate(before):
        slabs = torch.eye(extent, dtype=torch.float64, device="cpu")
        slabs = slabs.view(extent, *[1] * (len(before) - axis - 1), extent).expand(*before, extent)
        images = columns(slabs.reshape(-1, extent)).view(*after, extent)
        totals = images.sum(-1)
        if not axis:
            largest: list[Any] = list(np.unravel_index(int(totals.abs().argmax()), after))
        matrix = images[(*largest[:axis], slice(None), *largest[axis + 1 :])]
        matrices.append(matrix / totals[tuple(largest)] if axis else matrix)
    return tuple(matrices)


def _one_matrix(
    columns: Callable[[Tensor], Tensor], before: Sites, after: Sites
) -> tuple[Tensor, ...]:
    count = math.prod(before)
    if count * max(count, math.prod(after)) > _LARGEST_MAP:
        raise ValueError(f"it is no product of maps along each axis of its {count} sites")
    return (columns(torch.eye(count, dtype=torch.float64, device="cpu")),)


@dataclass(frozen=True, eq=False)
class Rows:
    """A tensor whose last axis holds all the channels of an expression, at one site of one input."""

    expression: Expression
    row: Tensor  # input × sites + site, in the shape of the other axes
    channel: Tensor  # at each place of the last axis

    def index(self, channel: Tensor) -> Tensor:
        """Of a tensor with the same rows and these channels."""
        return (self.row[..., None] * len(channel) + channel + 1).double()


def as_rows(writer: Writer, placed: Placed) -> Rows:
    placed = whole(writer, placed)
    expression, (_, sites, channels) = placed.expression, placed.shape
    if sites > 1 and placed.index.shape[-1] == sites * channels:
        value, factor = writer.factored(expression)
        expression, channels = writer.ready(value.flatten(), factor), sites * channels
    entry = placed.index.long() - 1
    rows = Rows(
        expression, entry[..., 0] // channels, entry.reshape(-1, entry.shape[-1])[0] % channels
    )
    if len(rows.channel) != channels or not torch.equal(rows.index(rows.channel), placed.index):
        raise ValueError("it acts along an axis that isn't that of the channels")
    return rows
