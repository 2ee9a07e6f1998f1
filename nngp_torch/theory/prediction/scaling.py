"""Centring and scaling features and targets by the training rows."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ...networks.network import Network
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


def feature_scaling(net: Network, rows: Tensor, shape: tuple[int, ...]) -> Scaling:
    """A table's columns have units of their own. The sites of an image or a sequence share theirs."""
    x = net.reshaped(rows, shape)
    program = net.program(x)
    if takes_tokens(program, x):
        return Scaling.none(rows)
    if not shape:
        return Scaling.of(rows)
    columns = torch.arange(rows.shape[1], device=rows.device).to(rows)
    places = program.features(net.reshaped(columns[None], shape), 0).long()
    channels = places.shape[-1] if places.ndim > 2 else 1
    return Scaling.of(rows, places.reshape(-1, channels))
