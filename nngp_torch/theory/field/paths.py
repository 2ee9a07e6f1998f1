"""Minimising the cost of a path K¹ … Kᵐ through the layers. Its minima are the action's saddles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...networks.mlp import MLP
from .layer_rate import LayerRate, layer_rate

RESIDUAL = 1e-6  # the most that an answer may have


@dataclass(frozen=True)
class Path:
    cost: float
    kernels: Tensor  # K⁰ … Kᵐ
    rates: list[LayerRate]  # of layers 1 … m
    gradient: Tensor  # of the cost, in the free kernels
    residual: float  # of eqs. 28 and 30, relative

    @property
    def tilts(self) -> Tensor:
        return torch.stack([torch.zeros_like(self.kernels[0]), *(rate.tilt for rate in self.rates)])


@dataclass(frozen=True)
class Problem:
    """The last kernel is held at `end`; or else it is free, and costs tr(pull · K) + offset."""

    net: MLP
    typical: Tensor  # K⁰ … Kᵐ of the limit
    end: Tensor | None = None
    pull: Tensor | None = None
    offset: float = 0.0

    @property
    def free(self) -> int:
        return len(self.typical) - 1 - (self.end is not None)

    def _keeping_diagonals(self, kernels: Tensor, diagonal: float) -> Tensor:
        """sign's kernel has a fixed diagonal."""
        fixed = torch.tensor(
            [layer.activation.degree == 0 for layer in self.net.layers[: len(kernels)]],
            dtype=torch.bool,
        )
        return torch.where(
            fixed[:, None, None] & torch.eye(kernels.shape[-1], dtype=torch.bool), diagonal, kernels
        )

    def evaluate(self, free: Tensor, near: Path | None = None) -> Path | None:
        net, free = self.net, self._keeping_diagonals(free, 1.0)
        kernels = torch.cat(
            [self.typical[:1], free, *([] if self.end is None else [self.end[None]])]
        )
        rates, cost, gradient = [], self.offset, torch.zeros_like(kernels)
        for index, layer in enumerate(net.layers[: len(kernels) - 1]):
            covariance, guess = net.weight_var * kernels[index] + net.bias_var, None
            if near:  # λΣ changes more slowly than λ
                old = net.weight_var * near.kernels[index] + net.bias_var
                guess = near.rates[index].tilt * min(1.0, float(old.trace() / covariance.trace()))
            if (
                rate := layer_rate(layer.activation, covariance, kernels[index + 1], guess)
            ) is None:
                return None
            rates.append(rate)
            cost += layer.ratio * rate.value
            gradient[index + 1] += layer.ratio * rate.tilt / 2
            gradient[index] -= layer.ratio * net.weight_var * rate.by_covariance
        if self.pull is not None:
            cost += float((self.pull * kernels[-1]).sum())
            gradient[-1] += self.pull
        gradient = self._keeping_diagonals(gradient[1 : 1 + self.free], 0.0)
        roots = torch.linalg.cholesky(free)
        relative = (roots.mT @ gradient @ roots).abs().flatten().tolist()
        residual = max(
            [0.0, *(each / max(1, cost) for each in relative), *(rate.residual for rate in rates)]
        )
        return Path(cost, kernels, rates, gradient, residual)

    def attempt(self, free: Tensor, near: Path | None = None) -> Path | None:
        try:
            return self.evaluate(free, near)
        except (AccuracyError, torch.linalg.LinAlgError):
            return None

    def descend(self, path: Path) -> Path:
        """BFGS over Y, where K = R exp(Y) Rᵀ stays positive definite."""
        roots = torch.linalg.cholesky(path.kernels[1 : 1 + self.free])

        def kernels_at(y: Tensor) -> Tensor:
            square = y.view_as(roots)
            return roots @ torch.linalg.matrix_exp((square + square.mT) / 2) @ roots.mT

        def slope_at(y: Tensor, at: Path) -> Tensor:
            with torch.enable_grad():
                leaf = y.clone().requires_grad_()
                return torch.autograd.grad((kernels_at(leaf) * at.gradient).sum(), leaf)[0]

        y = roots.new_zeros(roots.numel())
        if not len(y):
            return path
        slope, identity = slope_at(y, path), torch.eye(len(y), dtype=y.dtype)
        inverse = identity / max(1.0, path.cost)
        if all(layer.activation.degree == 1 for layer in self.net.layers):
            # Such layers pay for their change of scale, so the cost's curvature is a chain's.
            later = torch.arange(1, self.free + 1, dtype=y.dtype)
            chain = torch.minimum(later, later[:, None]) - torch.outer(later, later) / (
                self.free + 1
            )
            inverse = 2 * torch.kron(chain, torch.eye(roots[0].numel(), dtype=y.dtype))
        for _ in range(40 + 5 * len(y)):
            if path.residual < RESIDUAL / 100:
                break
            step = -inverse @ slope
            step /= max(1.0, float(step.abs().max()) / 2)
            for _ in range(12):
                trial = self.attempt(kernels_at(y + step), path)
                # Close to the minimum the cost is flat to rounding, and only the residual tells.
                if trial and trial.cost < path.cost + (
                    1e-9 if trial.residual < path.residual else 1e-4 * float(slope @ step)
                ):
                    break
                step /= 2
            else:
                break
            y, path, earlier = y + step, trial, slope
            slope = slope_at(y, path)
            if (curvature := step @ (slope - earlier)) > 0:
                turn = identity - torch.outer(step, slope - earlier) / curvature
                inverse = turn @ inverse @ turn.T + torch.outer(step, step) / curvature
            else:
                inverse = 2 * inverse
        return path

    def starts(self, ratio: Tensor, shares: list[Tensor]) -> Iterator[Path]:
        """Paths on which layer ℓ has gone shares[ℓ] of the way to `ratio` times its typical kernel."""
        values, vectors = torch.linalg.eigh(ratio)
        logarithm = vectors * values.log() @ vectors.T
        roots = torch.linalg.cholesky(self.typical[1 : 1 + self.free])
        for share in shares:
            for damping in (1, 0.5, 0.2, 0):
                moved = torch.linalg.matrix_exp(
                    damping * share[: self.free, None, None] * logarithm
                )
                if path := self.attempt(roots @ moved @ roots.mT):
                    yield path
                    break

    def shares(self) -> list[Tensor]:
        """All layers share the deviation evenly; or one layer makes all of it, the narrowest first."""
        count = len(self.typical) - 1
        layers = torch.arange(count, dtype=torch.float64)
        order = sorted(
            range(count), key=lambda j: (self.net.layers[j].ratio, min(j, count - 1 - j))
        )
        return [(layers + 1) / count, *((layers >= j).double() for j in order if count > 1)]

    def minima(self, ratio: Tensor, most_starts: int = 9) -> list[Path]:
        """Distinct converged minima, the cheapest first."""
        found = sorted(
            map(self.descend, self.starts(ratio, self.shares()[:most_starts])), key=lambda p: p.cost
        )
        if not found:
            self.evaluate(self.typical[1 : 1 + self.free])  # for its message, if it has one
            return []
        converged = [path for path in found if path.residual < RESIDUAL]
        if not converged or converged[0].cost > found[0].cost + 1e-8:
            raise unconverged(found[0])
        distinct: list[Path] = []
        for path in converged:
            if not any(
                torch.allclose(path.kernels, other.kernels, rtol=1e-3, atol=0) for other in distinct
            ):
                distinct.append(path)
        return distinct


def unconverged(path: Path | None) -> AccuracyError:
    residual = path.residual if path else math.inf
    return AccuracyError(
        f"the saddle-point equations did not converge (residual {residual:.1g}); ask for a smaller deviation"
    )
