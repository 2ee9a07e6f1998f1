"""Centring and scaling features and targets by the training rows."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ...networks.program.program import Program
from .rounding import takes_tokens

_ROUNDING = 1e-14  # values that differ by a smaller share of their size are one constant


@dataclass(frozen=True)
class Scaling:
    """Of rows [P, columns]. A constant column has a `spread` of 0, and becomes 0 in any row."""

    centre: Tensor
    spread: Tensor

    @classmethod
    def none(cls, rows: Tensor) -> Self:
        return cls(torch.zeros_like(rows[0]), torch.ones_like(rows[0]))

    @classmethod
    def of(cls, rows: Tensor, groups: Tensor | None = None) -> Self:
        """To zero mean and unit variance. Each column of `groups` lists columns that share those."""
        places = torch.arange(rows.shape[1], device=rows.device)[None] if groups is None else groups
        pooled = rows[:, places].flatten(0, 1)
        size = pooled.abs().amax(0)
        size = torch.where(size > 0, size, 1.0)
        spread, centre = torch.std_mean(pooled / size, 0, correction=0)  # squares might overflow
        scaling = cls.none(rows)
        scaling.centre[places] = centre * size
        scaling.spread[places] = torch.where(spread > _ROUNDING, spread * size, 0.0)
        return scaling

    def applied(self, rows: Tensor) -> Tensor:
        return torch.where(self.spread > 0, (rows - self.centre) / self.spread, 0.0)

    def undone(self, rows: Tensor) -> Tensor:
        return self.centre + self.spread * rows


def target_scaling(y: Tensor) -> Scaling:
    """A constant target keeps its units, in which the user may state a noise."""
    scaling = Scaling.of(y)
    return replace(scaling, spread=torch.where(scaling.spread > 0, scaling.spread, 1.0))


def feature_scaling(program: Program, x: Tensor, is_table: bool) -> Scaling:
    """Of the flattened inputs x [P, ...].

    A table's columns have units of their own. The sites of an image or a sequence share theirs, so
    those are scaled by channel, or all together if the network sees no sites.
    """
    rows = x.flatten(1)
    if takes_tokens(program):
        return Scaling.none(rows)
    if is_table:
        return Scaling.of(rows)
    columns = torch.arange(rows.shape[1]).to(rows).view_as(x[:1])
    channels_last = program.fixed_value(columns, 0)
    if channels_last.sum() != columns.sum():  # an RNN reads one step at a time
        channels_last = columns
    channels = channels_last.shape[-1] if x.ndim > 2 else 1
    return Scaling.of(rows, channels_last.long().reshape(-1, channels))
