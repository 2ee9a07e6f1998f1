"""The posterior's 1/N terms for many inputs, where the kernel's covariance [P, P, P, P] can't be held.

A function f of Kᴸ moves by f′ : (D + C : G) + ½ f″ : C, where G is the log evidence's gradient. Each layer
adds Cov(φφᵀ) / α to C, and both contractions with that are averages over its neurons in the limit.
"""

import math

import torch
from torch import Tensor

from ...workers import exact_arithmetic
from .chain_limit import ChainLimit
from .corrections import chain_corrections
from .fluctuations import REPLICATES, square_root_factor

_NEURONS_AT_ONCE = 1024
_WORK = 2**29  # neurons × P², for one layer of one replicate
_FEWEST_NEURONS, _MOST_NEURONS = 2**11, 2**14


class SampledShift:
    """For targets y [train] at the first of the limit's inputs; the others are test inputs."""

    def __init__(self, limit: ChainLimit, y: Tensor, noise_var: float) -> None:
        self._limit, self._jacobians = limit, limit.jacobians()
        readout, train = limit.chain.source.readout, len(y)
        # Rows that read the training and the test inputs from the distinct ones.
        rows = torch.eye(len(limit.kernels[0]), dtype=torch.float64)[limit.index]
        covariance = rows @ readout.covariance(limit.kernels[-1]) @ rows.T
        noisy = covariance[:train, :train] + noise_var * torch.eye(train, dtype=torch.float64)
        whitening = torch.linalg.solve_triangular(
            torch.linalg.cholesky(noisy), torch.eye(train, dtype=torch.float64), upper=False
        )
        rows = rows * math.sqrt(readout.weight_var)  # Σ changes by weight_var δK
        self._white = whitening @ rows[:train]
        self._dual = self._white.T @ (whitening @ y)  # (Σ + noise)⁻¹ y
        # Each test output less its prediction. The mean changes by residualᵀ δK dual.
        self._residuals = rows[train:] - (whitening @ covariance[:train, train:]).T @ self._white

    def replicates(self) -> tuple[Tensor, Tensor, Tensor]:
        """Estimates of the shifts of the kernels [replicates, M+1, P, P], the means and the variances."""
        shifts, gradients = chain_corrections(self._limit).mean, self.evidence_gradients()[1:]
        factors = [
            square_root_factor(layer.affine.covariance(below))
            for layer, below in zip(self._limit.chain.layers, self._limit.kernels)
        ]
        with exact_arithmetic():
            found = [
                self._replicate(seed, factors, gradients, shifts) for seed in range(REPLICATES)
            ]
        kernels, mean, variance = map(torch.stack, zip(*found))
        return kernels, mean, variance

    def evidence_gradients(self) -> Tensor:
        """∂ log evidence / ∂K^ℓ [M+1, P, P] at the limit, through the layers above ℓ."""
        gradients = [(self._dual.outer(self._dual) - self._white.T @ self._white) / 2]
        for jacobian in reversed(self._jacobians):
            gradients.append(jacobian.transposed(gradients[-1]))
        return torch.stack(gradients[::-1])

    def _replicate(
        self, seed: int, factors: list[Tensor], gradients: Tensor, shifts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        limit, generator = self._limit, torch.Generator().manual_seed(seed)
        neurons = min(max(_WORK // len(factors[0]) ** 2, _FEWEST_NEURONS), _MOST_NEURONS)
        # A fluctuation costs P² numbers however many neurons make it, so large ones are few.
        in_a_fluctuation = 32 if len(factors[0]) <= 256 else 256
        rounds = neurons // _NEURONS_AT_ONCE
        pulls, curved = torch.zeros_like(shifts), shifts.new_zeros(2, len(self._residuals))
        for _ in range(rounds):
            pull, fluctuations = torch.zeros_like(shifts[0]), torch.zeros_like(shifts[:1])
            for index, layer in enumerate(limit.chain.layers):
                factor, kernel = factors[index], limit.kernels[index + 1]
                normals = torch.randn(_NEURONS_AT_ONCE, len(factor), generator=generator)
                phi = layer.activation(normals.double() @ factor.T)
                gains = (phi @ gradients[index] * phi).sum(1) - (gradients[index] * kernel).sum()
                added = (phi.T * gains) @ phi / len(phi) - kernel * gains.mean()
                pull = self._jacobians[index](pull) + added / layer.ratio
                pulls[index + 1] += pull
                # Matrices whose covariance is C.
                groups = phi.unflatten(0, (-1, in_a_fluctuation))
                scale = math.sqrt(in_a_fluctuation / layer.ratio)
                own = torch.baddbmm(
                    kernel, groups.mT, groups, beta=-scale, alpha=scale / in_a_fluctuation
                )
                fluctuations = own.add_(self._jacobians[index](fluctuations))
            curved += self._second_order(fluctuations)
        kernels = shifts + pulls / rounds
        moved = self._residuals @ kernels[-1]
        mean, variance = curved / rounds
        return kernels, mean + moved @ self._dual, variance + (moved * self._residuals).sum(1)

    def _second_order(self, fluctuations: Tensor) -> Tensor:
        """Of the means and the variances, [2, test]. The variance gains the mean's own."""
        moved = self._residuals @ fluctuations
        white = moved @ self._white.T
        mean = -(white @ (fluctuations @ self._dual @ self._white.T)[..., None])[..., 0]
        variance = (moved @ self._dual).square() - white.square().sum(2)
        return torch.stack([mean.mean(0), variance.mean(0)])
