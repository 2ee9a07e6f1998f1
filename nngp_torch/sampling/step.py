"""The layer step h = A Z, where Z is standard normal and A Aᵀ = Σ (eq. 15).

With A the scaled activations, Z is the weight matrix. With A a triangular factor of Σ, the law is
the same and Z has one row for each input. Arrays are [draws, inputs, neurons].
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..networks.weights import WeightLaw
from .streams import Stream

_GRAM_TERMS = 2**13  # longer float32 sums drop their small terms, which biases a kernel


@dataclass(frozen=True)
class Scaled:
    """The array values · scale. Holding the scale apart keeps deep networks within float32."""

    values: Tensor
    scale: float

    def dense(self) -> Tensor:
        return self.values.double() * self.scale


@dataclass(frozen=True)
class Level:
    """How precisely a block is computed."""

    dtype: torch.dtype
    by_qr: bool


@dataclass(frozen=True)
class Affine:
    """Σ = gain² a aᵀ + bias², for the activations a."""

    gain: float
    bias: float
    conditional: bool  # factor Σ, and don't draw the weights
    law: WeightLaw
    silent: Tensor | None  # 1 for each input whose Σ_μμ is always zero


def gram(a: Tensor) -> Tensor:
    if a.shape[-1] <= _GRAM_TERMS:
        return torch.bmm(a, a.mT)
    parts = [torch.bmm(part, part.mT) for part in a.split(_GRAM_TERMS, -1)]
    total = parts[0].double()
    for part in parts[1:]:
        total += part
    return total.to(a.dtype)


def exact_factor(affine: Affine, a: Tensor) -> Tensor:
    """A from the activations themselves. It exists for a singular Σ and keeps close inputs apart."""
    factor = a * affine.gain
    if affine.bias:
        factor = torch.nn.functional.pad(factor, (0, 1), value=affine.bias)
    return triangular_factor(factor) if affine.conditional else factor


def triangular_factor(factor: Tensor) -> Tensor:
    """Cholesky's factor of factor · factorᵀ, by QR. The padding treats silent inputs as it does."""
    silent = ~factor.any(-1)
    padded = torch.cat([factor, torch.diag_embed(silent.to(factor.dtype))], -1)
    factor = torch.linalg.qr(padded.mT, mode="r").R.mT
    flipped = factor.diagonal(dim1=-2, dim2=-1)[:, None] < 0
    return torch.where(flipped, -factor, factor) * ~silent[..., None]


class Drawing:
    """One block of networks while it is drawn, at one level of precision."""

    def __init__(self, stream: Stream, draws: int, level: Level, tile: int, kept: int) -> None:
        self.stream, self.draws, self.level, self._tile = stream, draws, level, tile
        self._kept = kept
        self.fields: list[Scaled] = []
        self._pivots: list[Tensor] = []
        self._failures: list[Tensor] = []

    def keep(self, h: Scaled) -> bool:
        """Hold the neurons that observers want. True if h itself is held, and must not change."""
        whole = self._kept >= h.values.shape[-1]
        if self._kept:
            self.fields.append(h if whole else Scaled(h.values[..., : self._kept].clone(), h.scale))
        return whole

    def preactivate(self, affine: Affine, a: Tensor, a_gram: Tensor | None, neurons: int) -> Tensor:
        """The next layer's h from the activations a [draws or 1, inputs, fan-in].

        `a_gram` is a aᵀ; without it, a is taken to be a ready factor of Σ.
        """
        if affine.law.gaussian:
            return self._multiply(
                a if a_gram is None else self._factor(affine, a, a_gram), neurons, affine.law
            )
        if a_gram is not None:
            self.watch(a_gram)
        h = (
            self._multiply(a, neurons, affine.law)
            if affine.law.entries
            else self._rotate(a, neurons)
        )
        h *= affine.gain
        if affine.bias:
            h.add_(self._normals(1, neurons), alpha=affine.bias)
        return h

    def _rotate(self, a: Tensor, neurons: int) -> Tensor:
        """a W for Haar-orthogonal W, of which only the rows that a spans need drawing."""
        size = max(a.shape[-1], neurons)
        factor = triangular_factor(a) if a.shape[-2] < a.shape[-1] else a
        normals = self._normals(size, factor.shape[-1])
        q, r = torch.linalg.qr(normals)
        haar = q[:, :neurons] * (r.diagonal(dim1=1, dim2=2).sign() * size**0.5)[:, None]
        return factor.to(haar) @ haar.mT

    def _factor(self, affine: Affine, a: Tensor, a_gram: Tensor) -> Tensor:
        if self.level.by_qr or not affine.conditional:
            self.watch(a_gram)
            return exact_factor(affine, a)
        covariance = a_gram * affine.gain**2
        if affine.bias:
            covariance += affine.bias**2
        if covariance.shape[-1] == 1:
            return covariance.sqrt_()
        if affine.silent is not None:
            covariance.diagonal(dim1=-2, dim2=-1).add_(affine.silent)
        factor = self._cholesky(covariance)
        return (
            factor if affine.silent is None else factor * (1 - affine.silent[:, None]).to(a.dtype)
        )

    def watch(self, a_gram: Tensor) -> None:
        """Have `factors_hold` also cover a float32 Gram matrix that needs no factor."""
        if self.level.dtype == torch.float32 and a_gram.shape[-1] > 1:
            self._cholesky(a_gram + torch.diag_embed(a_gram.diagonal(dim1=-2, dim2=-1) == 0))

    def _cholesky(self, covariance: Tensor) -> Tensor:
        factor, info = torch.linalg.cholesky_ex(covariance)
        pivots, variances = (each.diagonal(dim1=-2, dim2=-1) for each in (factor, covariance))
        self._pivots.append(pivots.square().div_(variances))
        self._failures.append(info)
        return factor

    def factors_hold(self, least_gap: float) -> list[Tensor]:
        """Flags: every Cholesky factor exists, and each pivot keeps `least_gap` of its variance."""
        if not self._pivots:
            return []
        return [torch.cat(self._pivots).min() > least_gap, ~torch.cat(self._failures).any()]

    def _multiply(self, factor: Tensor, neurons: int, law: WeightLaw) -> Tensor:
        """A Z, drawn a tile at a time so that a large weight matrix is never whole in memory."""
        assert law.entries is not None
        left = factor.to(self.level.dtype).expand(self.draws, -1, -1)
        rank, parts = left.shape[-1], []
        across = max(64, self._tile // (self.draws * rank))
        for start in range(0, neurons, across):
            normals = partial(self._normals, rank, min(across, neurons - start))
            parts.append(torch.bmm(left, law.entries(normals)))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def _normals(self, *shape: int) -> Tensor:
        return self.stream.normal(self.draws, *shape).to(self.level.dtype)
