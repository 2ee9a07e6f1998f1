"""The layer step h = A Z, where Z is standard normal and A Aᵀ = Σ (eq. 15).

With A the scaled activations, Z is the weight matrix. With A a triangular factor of Σ, the law is
the same and Z has one row for each input.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..networks.weights import WeightLaw
from .factors import Affine, gram, triangular_factor
from .streams import Stream
from .tied import TiedMatrix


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


class Drawing:
    """One block of networks while it is drawn, at one level of precision."""

    def __init__(self, stream: Stream, draws: int, level: Level, tile: int, kept: int) -> None:
        self.stream, self.draws, self.level, self._tile, self._kept = (
            stream,
            draws,
            level,
            tile,
            kept,
        )
        self.fields: list[Scaled] = []
        self._pivots: list[Tensor] = []
        self._failures: list[Tensor] = []
        self._tied: dict[str, TiedMatrix] = {}

    def keep(self, h: Scaled) -> bool:
        """Hold the neurons that observers want. True if h itself is held, and must not change."""
        whole = self._kept >= h.values.shape[-1] and h.values.is_contiguous()
        if self._kept:
            self.fields.append(h if whole else Scaled(h.values[..., : self._kept].clone(), h.scale))
        return whole

    def preactivate(
        self, affine: Affine, a: Tensor, a_gram: Tensor | None, neurons: int, any_silent: bool
    ) -> Tensor:
        """The term `affine` of h, from the activations a [draws or 1, rows, fan-in].

        `a_gram` is a aᵀ, if that is at hand. `any_silent` says that some rows may be all zeros.
        """
        if affine.conditional and not affine.tie and not self.level.by_qr:
            covariance = affine.covariance(gram(a) if a_gram is None else a_gram)
            return self.multiply(self._cholesky(covariance, any_silent), neurons, affine.law)
        if a_gram is not None:
            self.watch(a_gram)
        if affine.tie:
            fresh = TiedMatrix(lambda rows: self._normals(rows, neurons), not affine.conditional)
            factor = affine.wide_factor(a).to(self.level.dtype).expand(self.draws, -1, -1)
            return self._tied.setdefault(affine.tie, fresh)(factor)
        if affine.law.gaussian:
            return self.multiply(affine.exact_factor(a), neurons, affine.law)
        a = affine.gathered(a)
        h = (
            self.multiply(a, neurons, affine.law)
            if affine.law.entries
            else self._rotate(a, neurons)
        )
        h *= affine.gain
        return h.add_(self._normals(1, neurons), alpha=affine.bias) if affine.bias else h

    def multiply(self, factor: Tensor, neurons: int, law: WeightLaw) -> Tensor:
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

    def _rotate(self, a: Tensor, neurons: int) -> Tensor:
        """a W for Haar-orthogonal W, of which only the rows that a spans need drawing."""
        size = max(a.shape[-1], neurons)
        factor = triangular_factor(a) if a.shape[-2] < a.shape[-1] else a
        q, r = torch.linalg.qr(self._normals(size, factor.shape[-1]))
        haar = q[:, :neurons] * (r.diagonal(dim1=1, dim2=2).sign() * size**0.5)[:, None]
        return factor.to(haar) @ haar.mT

    def _cholesky(self, covariance: Tensor, any_silent: bool) -> Tensor:
        if covariance.shape[-1] == 1:
            return covariance.sqrt()
        variances = covariance.diagonal(dim1=-2, dim2=-1)
        if any_silent:
            silent = variances == 0
            covariance, variances = covariance + torch.diag_embed(silent), variances + silent
        factor, info = torch.linalg.cholesky_ex(covariance)
        self._pivots.append((factor.diagonal(dim1=-2, dim2=-1).square() / variances).min())
        self._failures.append(info)
        return factor * ~silent[..., None] if any_silent else factor

    def watch(self, a_gram: Tensor) -> None:
        """Have `factors_hold` also cover a float32 Gram matrix that needs no factor."""
        if self.level.dtype == torch.float32:
            self._cholesky(a_gram, any_silent=True)

    def factors_hold(self, least_gap: float) -> Tensor | None:
        """Whether every Cholesky factor exists, and each pivot keeps `least_gap` of its variance."""
        if not self._pivots:
            return None
        return (torch.stack(self._pivots).min() > least_gap) & ~torch.cat(self._failures).any()
