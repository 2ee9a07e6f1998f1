"""The first and second derivatives of one layer's map K → F(K), for every pair of inputs.

They are finite differences in (log s_u, ρ, log s_v) of expectations that are good to 1e-13. Unlike
Price's theorem, that needs no derivative of φ, so kinks and jumps need no special care.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import correlations
from ...networks.program.chain import ChainLayer
from ..gaussian.expectations import expectations

_TOLERANCE = 5e-14
_LEAST_GAP = 1e-7  # closer to ρ = ±1 nothing changes: fluctuations of ρ vanish with the gap
_PARALLEL = 1e-14  # a smaller gap is rounding
_OFFSETS = range(-2, 3)  # of the five-point stencils, in steps


def _first_derivative(values: dict[int, Tensor], step: Tensor) -> Tensor:
    return (8 * (values[1] - values[-1]) - (values[2] - values[-2])) / (12 * step)


def _second_derivative(values: dict[int, Tensor], step: Tensor) -> Tensor:
    near, far = values[1] + values[-1], values[2] + values[-2]
    return (16 * near - far - 30 * values[0]) / (12 * step**2)


@dataclass(frozen=True)
class Jacobian:
    """J, as a map of symmetric matrices [..., P, P]."""

    direct: Tensor  # ∂F_μν / ∂K_μν
    through_row: Tensor  # ∂F_μν / ∂K_μμ, for μ ≠ ν

    def __call__(self, change: Tensor) -> Tensor:
        part = self.through_row * change.diagonal(dim1=-2, dim2=-1)[..., None]
        return torch.addcmul(part + part.mT, self.direct, change)

    def transposed(self, gradient: Tensor) -> Tensor:
        """From a symmetric gradient [P, P] in F(K) to that in K."""
        return self.direct * gradient + torch.diag(2 * (self.through_row * gradient).sum(1))


class Linearisation:
    """The derivatives of a layer's map at the kernel `below` [P, P], on the CPU.

    Pairs are μ < ν, listed by `rows` and `columns`. A pair's state is its triple (K_μμ, K_μν, K_νν).
    diagonal_slope, diagonal_curvature: [P], of F_μμ in K_μμ.
    pair_slope, pair_curvature: [pairs, 3] and [pairs, 3, 3], of F_μν in the triple.
    """

    def __init__(self, layer: ChainLayer, below: Tensor) -> None:
        covariance, points = layer.affine.covariance(below), len(below)
        scale = covariance.diagonal().sqrt()
        self.moments = expectations(layer.activation, scale)
        self.rows, self.columns = torch.triu_indices(points, points, 1)
        self.rho = correlations(covariance)[self.rows, self.columns].clamp(-1, 1)
        self._refuse_close_pairs_at_a_jump()

        # Σ_μν / (s_μ s_ν) changes by gain_μ gain_ν for each unit of K_μν.
        self._gain = torch.where(scale > 0, layer.weight_var**0.5 / scale, 0.0)
        self._log_step = 2e-3 / (self.moments.drift / 5).clamp(1, 20)
        offsets = scale.new_tensor(_OFFSETS)[:, None]
        nearby_scales = scale * (offsets * self._log_step).exp()
        self._nearby = expectations(layer.activation, nearby_scales.flatten())

        squares = dict(zip(_OFFSETS, self._nearby.square.view_as(nearby_scales)))
        first = _first_derivative(squares, self._log_step)
        second = _second_derivative(squares, self._log_step)
        unit = self._gain.square()
        self.diagonal_slope = first * unit / 2
        self.diagonal_curvature = (second / 4 - first / 2) * unit * unit
        self.pair_slope, self.pair_curvature = self._in_entries(*self._pair_derivatives())

    def _refuse_close_pairs_at_a_jump(self) -> None:
        gap = 1 - self.rho.abs()
        nearly_parallel = (gap < _LEAST_GAP) & (gap > _PARALLEL)
        if self.moments.jumps.any() and nearly_parallel.any():
            raise AccuracyError(
                f"activation {self.moments.activation} jumps, so its 1/N terms diverge for nearly "
                "parallel inputs; make them equal or move them apart"
            )

    def _pair_derivatives(self) -> tuple[Tensor, Tensor]:
        """The gradient [pairs, 3] and the Hessian [pairs, 3, 3] of F_μν in (log s_μ, ρ, log s_ν)."""
        u, v, points = self.rows, self.columns, len(self._gain)
        slope, curvature = self.rho.new_zeros(len(u), 3), self.rho.new_zeros(len(u), 3, 3)
        if not len(u):
            return slope, curvature
        gap = (1 - self.rho.abs()).clamp(min=_LEAST_GAP)
        centre = (1 - gap).copysign(self.rho)
        steps = self._log_step[u], 1e-2 * gap, self._log_step[v]

        @cache
        def at(along_u: int, along_rho: int, along_v: int) -> Tensor:
            rows = u + _OFFSETS.index(along_u) * points
            columns = v + _OFFSETS.index(along_v) * points
            return self._nearby.values(centre + along_rho * steps[1], rows, columns, _TOLERANCE)

        def moved(offsets: dict[int, int]) -> Tensor:
            return at(*(offsets.get(axis, 0) for axis in range(3)))

        def cross_difference(i: int, j: int, size: int) -> Tensor:
            corners = product((1, -1), repeat=2)
            terms = [a * b * moved({i: a * size, j: b * size}) for a, b in corners]
            return torch.stack(terms).sum(0)

        for axis, step in enumerate(steps):
            line = {offset: moved({axis: offset}) for offset in _OFFSETS}
            slope[:, axis] = _first_derivative(line, step)
            curvature[:, axis, axis] = _second_derivative(line, step)
        for i, j in combinations(range(3), 2):
            mixed = 16 * cross_difference(i, j, 1) - cross_difference(i, j, 2)
            curvature[:, i, j] = curvature[:, j, i] = mixed / (48 * steps[i] * steps[j])
        curvature[1 - self.rho.abs() < _PARALLEL, 1, 1] = 0
        return slope, curvature

    def _in_entries(self, slope: Tensor, curvature: Tensor) -> tuple[Tensor, Tensor]:
        """The chain rule to (K_μμ, K_μν, K_νν), through their changes relative to Σ's size."""
        rho, (by_u, by_rho, by_v) = self.rho, slope.T
        # The first derivatives of (log s_μ, ρ, log s_ν) in those changes; then the second of each.
        change = torch.diag(rho.new_tensor([0.5, 1, 0.5])).repeat(len(rho), 1, 1)
        change[:, 1, 0] = change[:, 1, 2] = -rho / 2
        bend = change.mT @ curvature @ change
        bend += by_rho[:, None, None] * (
            rho[:, None, None] * rho.new_tensor([[0.75, 0, 0.25], [0, 0, 0], [0.25, 0, 0.75]])
            - rho.new_tensor([[0, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0]])
        )
        bend[:, 0, 0] -= by_u / 2
        bend[:, 2, 2] -= by_v / 2
        gu, gv = self._gain[self.rows], self._gain[self.columns]
        unit = torch.stack([gu * gu, gu * gv, gv * gv], 1)
        return (slope[:, None] @ change)[:, 0] * unit, bend * unit[:, None] * unit[..., None]

    def triples(self, matrix: Tensor) -> Tensor:
        """Each pair's three entries [..., pairs, 3] of a matrix [..., P, P]."""
        u, v = self.rows, self.columns
        return torch.stack([matrix[..., u, u], matrix[..., u, v], matrix[..., v, v]], -1)

    def matrix(self, diagonal: Tensor, pairs: Tensor) -> Tensor:
        """The symmetric matrix with these entries [..., P] and [..., pairs]."""
        result = torch.diag_embed(diagonal)
        result[..., self.rows, self.columns] = result[..., self.columns, self.rows] = pairs
        return result

    def jacobian(self, device: torch.device | None = None) -> Jacobian:
        direct = self.matrix(self.diagonal_slope, self.pair_slope[:, 1])
        through_row = torch.zeros_like(direct)
        through_row[self.rows, self.columns] = self.pair_slope[:, 0]
        through_row[self.columns, self.rows] = self.pair_slope[:, 2]
        return Jacobian(direct.to(device), through_row.to(device))

    def triple_jacobians(self) -> Tensor:
        """J [pairs, 3, 3] on each pair's triple."""
        jacobians = torch.zeros_like(self.pair_curvature)
        jacobians[:, 0, 0] = self.diagonal_slope[self.rows]
        jacobians[:, 1] = self.pair_slope
        jacobians[:, 2, 2] = self.diagonal_slope[self.columns]
        return jacobians
