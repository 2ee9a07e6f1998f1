"""A set of pairs of inputs, and the layout of arrays over them."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...networks.wiring import Sites


def site_axes(dimensions: int, crossed: bool = False) -> list[tuple[int, ...]]:
    """The trailing axes of each spatial dimension: two if an array pairs every site with every other."""
    return [(axis - dimensions, axis) if crossed else (axis,) for axis in range(-dimensions, 0)]


@dataclass(frozen=True)
class Pairs:
    """`rows` and `columns` broadcast: a column and a row for a tile, or two equal lists.

    Arrays are [*pairs, *sites], for the same site of both inputs, or with `crossed`
    [*pairs, *sites, *sites]. With `apart`, equal indices stand for two inputs of one norm.
    """

    rows: Tensor
    columns: Tensor
    crossed: bool = False
    apart: bool = False

    @cached_property
    def same(self) -> tuple[Tensor, ...]:
        """Where an input meets itself; empty if nowhere."""
        places = (self.rows == self.columns).nonzero(as_tuple=True)
        return places if len(places[0]) and not self.apart else ()

    def indices(self, sites: Sites) -> tuple[Tensor, Tensor]:
        """Both members' places in flat arrays over (input, site)."""
        if not sites:
            return self.rows, self.columns
        count, ones = math.prod(sites), (1,) * len(sites) * self.crossed
        within = torch.arange(count, device=self.rows.device)
        rows, columns = (each[..., None] * count + within for each in (self.rows, self.columns))
        return rows.unflatten(-1, (*sites, *ones)), columns.unflatten(-1, (*ones, *sites))

    def put_diagonal(self, array: Tensor, values: Tensor | float, sites: Sites) -> None:
        """Set the entries of an (input, site) with itself, from flat `values`."""
        if not self.same:
            return
        count, shape = math.prod(sites), array.shape[: self.rows.ndim]
        if isinstance(values, Tensor):
            values = values.view(-1, count)[self.rows.expand(shape)[self.same]]
        entries = (
            array.view(*shape, count, count).diagonal(0, -2, -1)
            if self.crossed
            else array.view(*shape, count)
        )
        entries[self.same] = values

    def gram(self, a: Tensor) -> Tensor:
        """Mean products over the last axis of a [P, *sites, n], for a tile."""
        left, right, sites = a[self.rows[:, 0]], a[self.columns[0]], a.shape[1:-1]
        if not sites:
            return (left @ right.T).div_(a.shape[-1])
        formula = "rsn,ctn->rcst" if self.crossed else "rsn,csn->rcs"
        products = torch.einsum(formula, left.flatten(1, -2), right.flatten(1, -2)) / a.shape[-1]
        return products.reshape(len(left), len(right), *sites * (1 + self.crossed)).contiguous()

    def view(self, array: Tensor) -> Tensor:
        """The mean over sites."""
        return array.flatten(self.rows.ndim).mean(-1) if array.ndim > self.rows.ndim else array
