"""The layer step h = A Z, where Z is standard normal and A Aᵀ = Σ (eq. 15).

With A the scaled activations, Z is the weight matrix. With A a triangular factor of Σ, the law is
the same and Z has one row for each input.
"""

from dataclasses import dataclass
from functools import partial, reduce

import torch
from torch import Tensor

from ..networks.weights import WeightLaw
from ..primitives import is_large, is_large_product, times, times_transposed
from .factors import Affine, triangular_factor
from .grams import gram, least_gap, whole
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
    """One batch of networks while it is drawn, at one level of precision."""

    def __init__(
        self,
        stream: Stream,
        size: int,
        level: Level,
        tile: int,
        kept: int,
        chosen: Tensor | None = None,
    ) -> None:
        """It computes the `chosen` networks of a batch of `size`, or all of them."""
        self.stream, self.level, self._tile, self.kept = stream, level, tile, kept
        self._size, self._chosen = size, chosen
        self.draws = size if chosen is None else len(chosen)
        self.fields: list[Scaled] = []
        self._factored: list[tuple[Tensor, Tensor, Tensor]] = []
        self._gaps: list[Tensor] = []
        self._tied: dict[str, TiedMatrix] = {}

    def keep(self, h: Tensor, scale: float) -> bool:
        """Hold the neurons that observers want. True if h itself is held, and must not change."""
        if not self.kept:
            return False
        itself = self.kept >= h.shape[-1] and h.is_contiguous()
        self.fields.append(Scaled(h if itself else h[..., : self.kept].clone(), scale))
        return itself

    def preactivate(
        self, affine: Affine, a: Tensor, panels: list[Tensor] | None, neurons: int, any_silent: bool
    ) -> Tensor:
        """The term `affine` of h, from the activations a [draws or 1, rows, fan-in].

        `panels` are those of a aᵀ, if at hand. `any_silent` says that some rows may be all zeros.
        """
        if affine.conditional and not affine.tie and not self.level.by_qr:
            covariance = affine.covariance(gram(a) if panels is None else whole(panels))
            return self.multiply(self._cholesky(covariance, any_silent), neurons, affine.law)
        if panels is not None:
            self.watch(panels)
        if affine.tie:
            fresh = TiedMatrix(lambda rows: self._normals(rows, neurons), not affine.conditional)
            factor = affine.wide_factor(a).to(self.level.dtype).expand(self.draws, -1, -1)
            return self._tied.setdefault(affine.tie, fresh)(factor)
        if affine.law.gaussian:
            return self.multiply(affine.exact_factor(a), neurons, affine.law)
        a, law = affine.gathered(a), affine.law
        h = self.multiply(a, neurons, law) if law.entries else self._rotate(a, neurons)
        h *= affine.gain
        return h.add_(self._normals(1, neurons), alpha=affine.bias) if affine.bias else h

    def multiply(self, factor: Tensor, neurons: int, law: WeightLaw) -> Tensor:
        """A Z, drawn a tile at a time so that a large weight matrix is never whole in memory."""
        assert law.entries is not None
        if factor.dtype != self.level.dtype or len(factor) != self.draws:
            factor = factor.to(self.level.dtype).expand(self.draws, -1, -1)
        (_, rows, rank), parts = factor.shape, []
        across = max(1024 if is_large(rows) else 128, self._tile // (self._size * rank))
        for start in range(0, neurons, across):
            count = min(across, neurons - start)
            # Z is drawn in the layout that its product prefers.
            if is_large_product(rows, rank, count):
                z = law.entries(partial(self._normals, count, rank))
                parts.append(times_transposed(factor, z))
            else:
                parts.append(times(factor, law.entries(partial(self._normals, rank, count))))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def _normals(self, *shape: int) -> Tensor:
        normals = self.stream.normal(self._size, *shape)
        if self._chosen is not None:
            normals = normals[self._chosen]
        return normals if normals.dtype == self.level.dtype else normals.to(self.level.dtype)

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
        pivots = factor.diagonal(dim1=-2, dim2=-1)
        if is_large(factor.shape[-1]):  # views would keep every layer's matrices alive
            pivots, variances = pivots.clone(), variances.clone()
        self._factored.append((pivots, variances, info))
        return factor * ~silent[..., None] if any_silent else factor

    def watch(self, panels: list[Tensor]) -> None:
        """Have `least_pivots` also cover a float32 Gram matrix that needs no factor."""
        if self.level.dtype != torch.float32:
            return
        if is_large(panels[-1].shape[-1]):  # many inputs often outnumber the neurons
            self._gaps.append(least_gap(panels))
        else:
            self._cholesky(panels[0], any_silent=True)

    def least_pivots(self) -> Tensor | None:
        """Each network's least share of a variance that a pivot kept; 0 or NaN if a factor failed."""
        least = list(self._gaps)
        if self._factored:
            pivots, variances, infos = zip(*self._factored)
            shares = torch.cat(pivots, 1).square_().div_(torch.cat(variances, 1))
            least.append(shares.amin(1) * (torch.stack(infos).amax(0) == 0))
        return reduce(torch.minimum, least) if least else None
