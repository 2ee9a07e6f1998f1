"""Matrices A with A Aᵀ = Σ. Arrays are [draws, rows, columns], and a row is an input at a site."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..networks.weights import WeightLaw
from ..networks.wiring import Sites, Window


@dataclass(frozen=True, eq=False)
class Affine:
    """gain · a W + bias · b, where a window first gathers each site's neighbours."""

    gain: float
    bias: float
    conditional: bool  # factor Σ, and don't draw the weights
    law: WeightLaw
    window: Window | None = None
    sites: Sites = ()
    tie: str | None = None  # terms with one name share their W and b

    def gathered(self, a: Tensor) -> Tensor:
        return self.window.patches(a, self.sites) if self.window else a

    def covariance(self, a_gram: Tensor) -> Tensor:
        if self.window:
            count, shape = len(self.sites), (-1, *self.sites)
            axes = [(2 + axis, 3 + count + axis) for axis in range(count)]
            summed = self.window.total(a_gram.unflatten(2, shape).unflatten(1, shape), axes)
            a_gram = summed.flatten(2 + count).flatten(1, 1 + count)
        covariance = a_gram * self.gain**2
        return covariance.add_(self.bias**2) if self.bias else covariance

    def wide_factor(self, a: Tensor) -> Tensor:
        factor = self.gathered(a) * self.gain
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
