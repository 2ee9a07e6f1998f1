"""The layer step h = A Z, where Z is standard normal and A Aᵀ = Σ (eq. 15).

With A the scaled activations, Z is the weight matrix. With A a triangular factor of Σ, the law is
the same and Z has one row for each input.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..networks.weights import WeightLaw
from ..primitives import is_large, times_transposed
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

    def __init__(
        self,
        stream: Stream,
        size: int,
        level: Level,
        tile: int,
        kept: int,
        chosen: Tensor | None = None,
    ) -> None:
        """It computes the `chosen` networks of a block of `size`, or all of them."""
        self.stream, self.level, self._tile, self._kept = stream, level, tile, kept
        self._size, self._chosen, self.draws = size, chosen, size if chosen is None else len(chosen)
        self.fields: list[Scaled] = []
        self._factored: list[tuple[Tensor, Tensor, Tensor]] = []
        self._gaps: list[Tensor] = []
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
        across = max(128, self._tile // (self._size * rank))
        for start in range(0, neurons, across):
            count = min(across, neurons - start)
            if is_large(
                *left.shape[1:], count
            ):  # Z is drawn in the layout that its product prefers
                parts.append(
                    times_transposed(left, law.entries(partial(self._normals, count, rank)))
                )
            else:
                parts.append(torch.bmm(left, law.entries(partial(self._normals, rank, count))))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def _normals(self, *shape: int) -> Tensor:
        normals = self.stream.normal(self._size, *shape)
        return (normals if self._chosen is None else normals[self._chosen]).to(self.level.dtype)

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
        upper, info = torch.linalg.cholesky_ex(covariance.mT, upper=True)  # LAPACK's own layout
        factor = upper.mT
        pivots = factor.diagonal(dim1=-2, dim2=-1)
        if is_large(factor.shape[-1]):  # views would keep every layer's matrices alive
            pivots, variances = pivots.clone(), variances.clone()
        self._factored.append((pivots, variances, info[:, None]))
        return factor * ~silent[..., None] if any_silent else factor

    def watch(self, a_gram: Tensor) -> None:
        """Have `least_pivots` also cover a float32 Gram matrix that needs no factor."""
        if self.level.dtype != torch.float32:
            return
        if not is_large(a_gram.shape[-1]):
            self._cholesky(a_gram, any_silent=True)
            return
        # Many inputs often outnumber the neurons, so only their pairwise gaps are watched.
        inverse = a_gram.diagonal(dim1=-2, dim2=-1).rsqrt().nan_to_num_(posinf=0.0)
        rho = (a_gram * inverse[..., None]).mul_(inverse[:, None]).abs_()
        rho.diagonal(dim1=-2, dim2=-1).zero_()
        self._gaps.append(1 - rho.amax((1, 2)))

    def least_pivots(self) -> Tensor | None:
        """Each network's least share of a variance that a pivot kept; 0 or NaN if a factor failed."""
        least = list(self._gaps)
        if self._factored:
            pivots, variances, infos = (torch.cat(each, 1) for each in zip(*self._factored))
            least.append((pivots.square_() / variances).amin(1) * (infos.amax(1) == 0))
        return torch.stack(least).amin(0) if least else None
