"""Matrices A with A Aᵀ = Σ. They are [draws, rows, columns], and a row is an input at a site."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..networks.program.operations import Affine


@dataclass(frozen=True, eq=False)
class AffinePlan:
    """An `Affine` at one width, between scaled arrays: gain · a W + bias · b."""

    operation: Affine
    neurons: int
    gain: float
    bias: float
    conditional: bool  # factor Σ, and don't draw the weights
    may_be_silent: bool  # some rows of Σ may well be all zeros

    def rows(self, a: Tensor) -> Tensor:
        """What each output site sees of a [draws, P, *sites, n], as [draws, rows, fan-in]."""
        window = self.operation.window
        return (window.patches(a).flatten(-2) if window else a).flatten(1, -2)

    def covariance(self, a_gram: Tensor) -> Tensor:
        """Σ from the Gram matrix of the source's rows."""
        if window := self.operation.window:
            count, shape = len(window.sites), (-1, *window.sites)
            axes = [(2 + axis, 3 + count + axis) for axis in range(count)]
            summed = window.total(a_gram.unflatten(2, shape).unflatten(1, shape), axes)
            a_gram = summed.flatten(2 + count).flatten(1, 1 + count)
        covariance = a_gram * self.gain**2
        return covariance.add_(self.bias**2) if self.bias else covariance

    def wide_factor(self, a: Tensor) -> Tensor:
        """The scaled activations, with a column for the bias."""
        factor = self.rows(a) * self.gain
        return torch.nn.functional.pad(factor, (0, 1), value=self.bias) if self.bias else factor

    def exact_factor(self, a: Tensor) -> Tensor:
        """From the activations themselves. It exists for a singular Σ and keeps close inputs apart."""
        factor = self.wide_factor(a)
        return triangular_factor(factor) if self.conditional else factor


def triangular_factor(factor: Tensor) -> Tensor:
    """Cholesky's factor of factor · factorᵀ, by QR. The padding treats silent rows as it does."""
    silent = ~factor.any(-1)
    padded = torch.cat([factor, torch.diag_embed(silent.to(factor.dtype))], -1)
    factor = torch.linalg.qr(padded.mT, mode="r").R.mT
    flipped = factor.diagonal(dim1=-2, dim2=-1)[:, None] < 0
    return torch.where(flipped, -factor, factor) * ~silent[..., None]
