"""The first and second derivatives of one layer's map K → F(K), for every pair of inputs.

They are finite differences in (log s_u, ρ, log s_v) of expectations that are good to 1e-13. Unlike
Price's theorem, that needs no derivative of φ, so kinks and jumps need no special care.
"""

from functools import cache
from itertools import combinations

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ..gaussian.expectations import expectations
from ..limit.diagonal import Step, reciprocal

_TOLERANCE = 5e-14
_LEAST_GAP = 1e-7  # closer to ρ = ±1 nothing changes: fluctuations of ρ vanish with the gap


def _first(values: dict[int, Tensor], step: Tensor) -> Tensor:
    return (8 * (values[1] - values[-1]) - (values[2] - values[-2])) / (12 * step)


def _second(values: dict[int, Tensor], step: Tensor) -> Tensor:
    return (16 * (values[1] + values[-1]) - (values[2] + values[-2]) - 30 * values[0]) / (
        12 * step**2
    )


class Linearisation:
    """Pairs are μ < ν, and a pair's state is its triple (K_μμ, K_μν, K_νν)."""

    def __init__(self, step: Step, below: Tensor) -> None:
        moments, points = step.moments, len(below)
        self.rows, self.columns = u, v = torch.triu_indices(points, points, 1)
        self.rho = (below[u, v] * step.gain[u] * step.gain[v] + step.bias[u] * step.bias[v]).clamp(
            -1, 1
        )
        gap = 1 - self.rho.abs()
        if moments.jumps.any() and ((gap < _LEAST_GAP) & (gap > 1e-14)).any():
            raise AccuracyError(
                f"activation {moments.activation} jumps, so its 1/N terms diverge for nearly "
                "parallel inputs; make them equal or move them apart"
            )
        gap = gap.clamp(min=_LEAST_GAP)
        nudge = 2e-3 / (moments.drift / 5).clamp(1, 20)
        offsets = torch.arange(-2, 3, dtype=torch.float64)[:, None]
        around = expectations(
            moments.activation, (moments.scale * (offsets * nudge).exp()).flatten()
        )
        steps, centre = (nudge[u], 1e-2 * gap, nudge[v]), (1 - gap).copysign(self.rho)

        @cache
        def value(*moves: tuple[int, int]) -> Tensor:
            a, b, c = (dict(moves).get(axis, 0) for axis in range(3))
            if not len(u):
                return centre
            return around.values(
                centre + b * steps[1], u + (a + 2) * points, v + (c + 2) * points, _TOLERANCE
            )

        slope, curvature = centre.new_zeros(len(u), 3), centre.new_zeros(len(u), 3, 3)
        for axis, size in enumerate(steps):
            line = {k: value((axis, k)) if k else value() for k in range(-2, 3)}
            slope[:, axis], curvature[:, axis, axis] = _first(line, size), _second(line, size)
        for i, j in combinations(range(3), 2):
            near, far = (
                sum(a * b * value((i, a * k), (j, b * k)) for a in (1, -1) for b in (1, -1))
                for k in (1, 2)
            )
            curvature[:, i, j] = curvature[:, j, i] = (16 * near - far) / (48 * steps[i] * steps[j])
        value.cache_clear()
        curvature[1 - self.rho.abs() < 1e-14, 1, 1] = 0
        self.pair_slope, self.pair_curvature = self._in_entries(step, slope, curvature)
        line = dict(zip(range(-2, 3), around.square.view(5, points)))
        first, second, unit = _first(line, nudge), _second(line, nudge), step.gain.square()
        self.diagonal_slope = first * unit / 2
        self.diagonal_curvature = (second / 4 - first / 2) * unit * unit

    def _in_entries(self, step: Step, slope: Tensor, curvature: Tensor) -> tuple[Tensor, Tensor]:
        """The chain rule to (K_μμ, K_μν, K_νν), through their changes relative to Σ's size."""
        rho, (by_u, by_rho, by_v) = self.rho, slope.T
        change = torch.diag(rho.new_tensor([0.5, 1, 0.5])).repeat(len(rho), 1, 1)
        change[:, 1, 0] = change[:, 1, 2] = -rho / 2
        bend = change.mT @ curvature @ change
        bend += by_rho[:, None, None] * (
            rho[:, None, None] * rho.new_tensor([[0.75, 0, 0.25], [0, 0, 0], [0.25, 0, 0.75]])
            - rho.new_tensor([[0, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0]])
        )
        bend[:, 0, 0] -= by_u / 2
        bend[:, 2, 2] -= by_v / 2
        gu, gv = step.gain[self.rows], step.gain[self.columns]
        unit = torch.stack([gu * gu, gu * gv, gv * gv], 1)
        return (slope[:, None] @ change)[:, 0] * unit, bend * unit[:, None] * unit[..., None]

    def triples(self, matrix: Tensor) -> Tensor:
        u, v = self.rows, self.columns
        return torch.stack([matrix[..., u, u], matrix[..., u, v], matrix[..., v, v]], -1)

    def matrix(self, diagonal: Tensor, pairs: Tensor) -> Tensor:
        result = torch.diag_embed(diagonal)
        result[..., self.rows, self.columns] = result[..., self.columns, self.rows] = pairs
        return result

    def jacobian(self, device: torch.device | None = None) -> "Jacobian":
        own, pairs = self.diagonal_slope, self.pair_slope
        direct = self.matrix(own, pairs[:, 1])
        through_row = torch.zeros_like(direct)
        through_row[self.rows, self.columns] = pairs[:, 0]
        through_row[self.columns, self.rows] = pairs[:, 2]
        return Jacobian(direct.to(device), through_row.to(device))


class Jacobian:
    """J, as a map of symmetric matrices [..., P, P]."""

    def __init__(self, direct: Tensor, through_row: Tensor) -> None:
        self._direct, self._through_row = direct, through_row

    def __call__(self, change: Tensor) -> Tensor:
        part = self._through_row * change.diagonal(dim1=-2, dim2=-1)[..., None]
        return torch.addcmul(part + part.mT, self._direct, change)


def next_kernels(step: Step, kernels: Tensor, weight_var: float, bias_var: float) -> Tensor:
    """F(K) for a batch of kernels [draws, P, P]."""
    draws, points, _ = kernels.shape
    covariance = weight_var * kernels + bias_var
    scale = covariance.diagonal(dim1=1, dim2=2).sqrt()
    moments = expectations(step.moments.activation, scale.flatten())
    result = torch.diag_embed(moments.square.view(draws, points))
    if points > 1:
        u, v = torch.triu_indices(points, points, 1, device=kernels.device)
        inverse, first = reciprocal(scale), torch.arange(draws, device=u.device)[:, None] * points
        rho = (covariance[:, u, v] * inverse[:, u] * inverse[:, v]).clamp_(-1, 1)
        result[:, u, v] = result[:, v, u] = moments.values(rho, first + u, first + v, 1e-12)
    return result
