"""Mergeable float64 summaries of values [draws, ...]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ..display import Displayed
from ..primitives.arrays import empty_result, sqrt_

_SLICE = 2**18  # numbers of a large array that the CPU works on at once, within cache


def _in_slices(
    work: Callable[..., tuple[Tensor, Tensor]], shape: torch.Size, *arrays: Tensor
) -> tuple[Tensor, Tensor]:
    """Two results of `shape` from arrays [..., *shape], entry by entry."""
    device, entries = arrays[0].device, shape.numel()
    step = max(2**12, _SLICE * entries // max(1, sum(each.numel() for each in arrays)))
    if entries <= step or device.type != "cpu":
        return work(*arrays)
    results = empty_result((2, *shape), device)
    slices = (each.flatten(-len(shape)).split(step, -1) for each in (results, *arrays))
    for target, *parts in zip(*slices):
        target[0], target[1] = work(*parts)
    return results[0], results[1]


def _mean_and_spread(values: Tensor) -> tuple[Tensor, Tensor]:
    first = values[0].double()
    changes = values.to(torch.float64, copy=True).sub_(first)
    shift = changes.mean(0)
    mean, size = first + shift, None
    if values.dtype == torch.float64:  # the squares of narrower types stay in range
        size = first.abs().add_(changes[-1].abs()).add_(shift.abs())
        size += size == 0
        changes, shift = changes.div_(size), shift / size
    squares = changes.mul_(changes).sum(0).addcmul_(shift, shift, value=-len(values))
    spread = sqrt_(squares.clamp_(min=0))
    return mean, spread if size is None else spread.mul_(size)


@dataclass(frozen=True)
class Moments(Displayed):
    """Mean and spread. The spread is kept as a root, since a deep kernel's square can underflow."""

    count: int
    mean: Tensor
    spread: Tensor  # √Σ(value − mean)²

    @classmethod
    def of(cls, values: Tensor) -> Self:
        if not len(values):
            return cls(0, values.double().sum(0), values.double().sum(0))
        return cls(len(values), *_in_slices(_mean_and_spread, values.shape[1:], values))

    @classmethod
    def of_sums(cls, sums: Tensor, group: int, count: int) -> Self:
        """Of `count` values, each replaced by the mean of its group. Only the last group may be short."""
        if group == 1:
            return cls.of(sums)
        whole, rest = divmod(count, group)
        if whole and rest:
            return cls.of_sums(sums[:-1], group, whole * group).merge(
                cls.of_sums(sums[-1:], rest, rest)
            )
        size, moments = rest or group, cls.of(sums)
        return cls(count, moments.mean.div_(size), moments.spread.div_(size**0.5))

    def merge(self, other: Self) -> Self:
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count

        def merged(
            mean: Tensor, spread: Tensor, other_mean: Tensor, other_spread: Tensor
        ) -> tuple[Tensor, Tensor]:
            change = other_mean - mean
            size = change.abs().add_(spread).add_(other_spread).clamp_(min=1e-307)
            squares = (change / size).square_().mul_(self.count * other.count / count)
            for part in (spread / size, other_spread / size):
                squares.addcmul_(part, part)
            return mean.add(change, alpha=other.count / count), sqrt_(squares).mul_(size)

        arrays = self.mean, self.spread, other.mean, other.spread
        return type(self)(count, *_in_slices(merged, self.mean.shape, *arrays))

    def _parts(self) -> dict[str, object]:
        errors = {"variance": self.variance, "stderr": self.stderr} if self.count > 1 else {}
        return {"mean": self.mean, **errors, "count": self.count}

    @property
    def std(self) -> Tensor:
        return self.spread / (self.count - 1) ** 0.5

    @property
    def variance(self) -> Tensor:
        return self.std.square()

    @property
    def stderr(self) -> Tensor:
        return self.spread / (self.count * (self.count - 1)) ** 0.5

    @property
    def effective_count(self) -> Tensor:
        """(Σ w)² / Σ w², if the values are importance weights w."""
        return self.count / (1 + (self.spread / self.mean) ** 2 / self.count)


@dataclass(frozen=True)
class JointMoments:
    """Mean and covariance along the last axis, for the errors of functions of several means."""

    count: int
    mean: Tensor
    products: Tensor  # Σ of outer products of deviations

    @classmethod
    def of(cls, values: Tensor) -> Self:
        mean = values.double().mean(0)
        deviations = (values - mean).movedim(0, -1)
        return cls(len(values), mean, deviations @ deviations.mT)

    def merge(self, other: Self) -> Self:
        if not (self.count and other.count):
            return self if self.count else other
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

    @property
    def draws(self) -> int:
        return max(part.count for part in self.values() if not isinstance(part, Prefix))

    def merged(self, other: "Tally") -> "Tally":
        if not self:
            return other
        if self.keys() != other.keys():
            names = ", ".join(sorted(self.keys() ^ other.keys()))
            raise ValueError(f"observe must return the same names for every chunk; {names} varied")
        for name, part in other.items():
            has_shapes = isinstance(part, Moments) and part.count and self[name].count
            if has_shapes and part.mean.shape != self[name].mean.shape:
                raise ValueError(f"observe must return {name} in one shape for every chunk")
        return Tally({name: part.merge(other[name]) for name, part in self.items()})

    def to(self, device: torch.device | str) -> "Tally":
        def moved(part: Accumulator) -> Accumulator:
            fields = vars(part).values()
            return type(part)(*(f.to(device) if isinstance(f, Tensor) else f for f in fields))  # type: ignore[arg-type]

        return Tally({name: moved(part) for name, part in self.items()})
