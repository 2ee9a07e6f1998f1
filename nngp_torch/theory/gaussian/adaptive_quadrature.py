"""Adaptive Gauss-Legendre intervals for many one-dimensional functions at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor

EPS = 2.0**-52
ORDER = 24
_TOLERANCE = 2e-14  # of one interval, relative to the function's L² norm
_MAX_ROUNDS = 60
_MAX_INTERVALS = 4096  # for one function


@cache
def _rule(order: int) -> tuple[Tensor, Tensor]:
    nodes, weights = legendre.leggauss(order)
    return torch.from_numpy((nodes + 1) / 2), torch.from_numpy(weights / 2)


def gauss_rule(low: Tensor, high: Tensor, order: int = ORDER) -> tuple[Tensor, Tensor]:
    """Nodes and weights [..., order] on the intervals [low, high]."""
    nodes, weights = _rule(order)
    width = (high - low)[..., None]
    return torch.addcmul(low[..., None], width, nodes), width * weights


@cache
def to_series() -> Tensor:
    """From values at an interval's nodes (rows) to Legendre coefficients (columns)."""
    return torch.from_numpy(
        np.linalg.inv(legendre.legvander(legendre.leggauss(ORDER)[0], ORDER - 1)).T
    )


@cache
def _operators() -> tuple[Tensor, Tensor]:
    """From an interval's values to (two ends, top three coefficients), and to its derivative."""
    nodes, _ = legendre.leggauss(ORDER)
    series = to_series().numpy().T
    ends = legendre.legvander(np.array([-1.0, 1.0]), ORDER - 1) @ series
    derivative = 2 * legendre.legvander(nodes, ORDER - 2) @ legendre.legder(series)
    return torch.from_numpy(np.vstack([ends, series[-3:]]).T), torch.from_numpy(derivative.T)


@dataclass(frozen=True)
class PiecewisePolynomials:
    """Intervals on which each function is a polynomial, to rounding. `owner` names the function."""

    owner: Tensor
    low: Tensor  # [intervals], like `owner` and `high`
    high: Tensor
    values: Tensor  # [intervals, ORDER]
    misfit: Tensor  # each interval's bound on its share of an integral's error
    count: int  # of functions

    def total(self, by_interval: Tensor) -> Tensor:
        """Each function's sum over its intervals."""
        return by_interval.new_zeros(self.count).index_add_(0, self.owner, by_interval)

    def integrate(self, values: Tensor) -> Tensor:
        """Each function's integral of `values` [intervals, ORDER] at the nodes."""
        return self.total((values @ _rule(ORDER)[1]) * (self.high - self.low))

    def at(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """A single function's values at any points, and a bound on their errors."""
        low, order = self.low.sort()
        interval = order[(torch.searchsorted(low, points, right=True) - 1).clamp(min=0)]
        width = (self.high - self.low)[interval]
        basis = legendre.legvander(
            (2 * (points - self.low[interval]) / width - 1).numpy(), ORDER - 1
        )
        series = self.values @ to_series()
        return (series[interval] * torch.from_numpy(basis)).sum(-1), self.misfit[interval] / width

    def derivative(self) -> Tensor:
        return self.values @ _operators()[1] / (self.high - self.low)[:, None]


def sampled_with_ends(
    function: Callable[[Tensor], Tensor], low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor]:
    """Values [intervals, ORDER + 2], and how far from a polynomial each interval's are.

    The last two are just inside the ends, so that a kink can't hide between an end and a node.
    """
    inset = 4 * EPS * torch.maximum(low.abs(), high.abs())
    values = function(torch.column_stack([gauss_rule(low, high)[0], low + inset, high - inset]))
    residuals = values[:, :ORDER] @ _operators()[0]
    residuals[:, :2] -= values[:, ORDER:]
    return values, residuals.abs().amax(1)


def refine(
    function: Callable[[Tensor, Tensor], Tensor],
    edges: Tensor,
    noise: float = 0.0,
    rounds: int = _MAX_ROUNDS,
) -> PiecewisePolynomials:
    """Bisect the intervals between `edges` [functions, points] until each one is resolved.

    `function(owner, z)` evaluates function `owner[i]` at `z[i]`. Rounding errors of `noise`
    times the root of a function's size are not chased.
    """
    edges = edges.sort(1).values
    count, kept = len(edges), edges[:, 1:] > edges[:, :-1]
    owner, low, high = kept.nonzero()[:, 0], edges[:, :-1][kept], edges[:, 1:][kept]
    finished: list[tuple[Tensor, ...]] = []
    settled_squares = edges.new_zeros(count)
    for round_number in range(1, rounds + 1):
        evaluated, residual = sampled_with_ends(partial(function, owner), low, high)
        values, width = evaluated[:, :ORDER], high - low
        squares = (values.square() * (width[:, None] * _rule(ORDER)[1])).sum(1)
        size = settled_squares.index_add(0, owner, squares).sqrt()[owner]
        # Near a pole the square of the function, which we also integrate, converges more slowly.
        height = (evaluated.abs().amax(1) / size.clamp(min=1e-300)).clamp(min=1)
        misfit = residual * width * height
        unresolved = misfit > _TOLERANCE * size + noise * size.sqrt()
        has_room = torch.bincount(owner[unresolved], minlength=count)[owner] < _MAX_INTERVALS // 2
        split = unresolved & has_room & (round_number < rounds)
        finished.append(tuple(each[~split] for each in (owner, low, high, values, misfit)))
        if not split.any():
            break
        settled_squares.index_add_(0, owner[~split], squares[~split])
        owner, low, high = owner[split].repeat(2), low[split], high[split]
        middle = (low + high) / 2
        low, high = torch.cat([low, middle]), torch.cat([middle, high])
    owner, low, high, values, misfit = (torch.cat(parts) for parts in zip(*finished))
    return PiecewisePolynomials(owner, low, high, values, misfit, count)
