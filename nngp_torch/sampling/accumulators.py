"""Mergeable float64 summaries of values [draws, ...]."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor


def _centred(values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the deviations from it; exactly the value and zero for a constant."""
    first = values[0]
    deviations = values - first
    shift = deviations.mean(0)
    return first + shift, deviations.sub_(shift)


@dataclass(frozen=True)
class Moments:
    """Mean and spread. The spread is kept as a root, since a deep kernel's square can underflow."""

    count: int
    mean: Tensor
    spread: Tensor  # √Σ(value − mean)²

    @classmethod
    def of(cls, values: Tensor) -> Self:
        mean, deviations = _centred(values.double())
        size = deviations.abs().amax(0).clamp_(min=1e-307)
        return cls(len(values), mean, deviations.div_(size).square_().sum(0).sqrt_() * size)

    def merge(self, other: Self) -> Self:
        count, change = self.count + other.count, other.mean - self.mean
        between = change * (self.count * other.count / count) ** 0.5
        spread = torch.hypot(torch.hypot(self.spread, other.spread), between)
        return type(self)(count, self.mean.add(change, alpha=other.count / count), spread)

    @property
    def std(self) -> Tensor:
        return self.spread / (self.count - 1) ** 0.5

    @property
    def variance(self) -> Tensor:
        return self.std.square()

    @property
    def stderr(self) -> Tensor:
        return self.std / self.count**0.5


@dataclass(frozen=True)
class JointMoments:
    """Mean and covariance along the last axis, for the errors of functions of several means."""

    count: int
    mean: Tensor
    products: Tensor  # Σ of outer products of deviations

    @classmethod
    def of(cls, values: Tensor) -> Self:
        mean, deviations = _centred(values.double())
        deviations = deviations.movedim(0, -1)
        return cls(len(values), mean, deviations @ deviations.mT)

    def merge(self, other: Self) -> Self:
        count, change = self.count + other.count, other.mean - self.mean
        between = change[..., :, None] * (change[..., None, :] * (self.count * other.count / count))
        mean = self.mean.add(change, alpha=other.count / count)
        return type(self)(count, mean, between.add_(self.products).add_(other.products))

    @property
    def covariance(self) -> Tensor:
        return self.products / (self.count - 1)


@dataclass(frozen=True)
class Prefix:
    """The raw values of the first `limit` draws."""

    limit: int
    values: Tensor

    @classmethod
    def of(cls, values: Tensor, start: int, limit: int) -> Self:
        return cls(limit, values[: max(0, limit - start)].clone())

    def merge(self, other: Self) -> Self:
        if not len(other.values):
            return self
        return type(self)(self.limit, torch.cat([self.values, other.values])[: self.limit])


Accumulator = Moments | JointMoments | Prefix


class Tally(dict[str, Any]):
    """Named accumulators."""

    def merged(self, other: "Tally") -> "Tally":
        if not self:
            return other
        if self.keys() != other.keys():
            names = ", ".join(sorted(self.keys() ^ other.keys()))
            raise ValueError(f"observe must return the same names for every chunk; {names} varied")
        for name, part in other.items():
            if isinstance(part, Moments) and part.mean.shape != self[name].mean.shape:
                raise ValueError(f"observe must return {name} in one shape for every chunk")
        return Tally({name: part.merge(other[name]) for name, part in self.items()})

    def to(self, device: torch.device | str) -> "Tally":
        def moved(part: Accumulator) -> Accumulator:
            fields = vars(part).values()
            return type(part)(*(f.to(device) if isinstance(f, Tensor) else f for f in fields))  # type: ignore[arg-type]

        return Tally({name: moved(part) for name, part in self.items()})
