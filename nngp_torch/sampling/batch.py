"""The layer step h = A Z, where Z is standard normal and A Aᵀ = Σ (eq. 15).

With A the scaled activations, Z is the weight matrix. With A a triangular factor of Σ, the law is
the same and Z has one row for each input.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from ..primitives import is_large, is_large_product, matmul, matmul_transposed
from .factors import AffinePlan, triangular_factor
from .grams import Strips, gram, least_gap, whole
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
class Precision:
    """How precisely a batch is computed."""

    dtype: torch.dtype
    by_qr: bool


class _Factored(NamedTuple):
    pivots: Tensor
    variances: Tensor
    info: Tensor


class Batch:
    """Networks that go through the layers together, while they are drawn at one precision."""

    def __init__(
        self,
        stream: Stream,
        size: int,
        precision: Precision,
        tile: int,
        kept: int,
        chosen: Tensor | None = None,
    ) -> None:
        """It computes the `chosen` networks of `size`, or all, and holds `kept` neurons of each layer."""
        self.stream, self.precision, self.dtype, self.kept = (
            stream,
            precision,
            precision.dtype,
            kept,
        )
        self._size, self._chosen, self._tile = size, chosen, tile
        self.draws = size if chosen is None else len(chosen)
        self.neurons: dict[int, Scaled] = {}  # by layer
        self._factored: list[_Factored] = []
        self._gaps: list[Tensor] = []
        self._tied: dict[str, TiedMatrix] = {}

    def keep(self, layer: int, h: Tensor, scale: float) -> bool:
        """Hold the neurons that observers want. True if h itself is held, and must not change."""
        if not self.kept:
            return False
        itself = self.kept >= h.shape[-1] and h.is_contiguous()
        self.neurons[layer] = Scaled(h if itself else h[..., : self.kept].clone(), scale)
        return itself

    def normals(self, *shape: int) -> Tensor:
        """[draws, *shape]."""
        normals = self.stream.normal(self._size, *shape)
        return (normals if self._chosen is None else normals[self._chosen]).to(self.dtype)

    def affine(self, plan: AffinePlan, a: Tensor, strips: Strips | None) -> Tensor:
        """h [draws, rows, neurons] from a [draws or 1, P, *sites, n]; `strips` are those of a aᵀ."""
        law, tie = plan.operation.law, plan.operation.tie
        if tie:
            if tie not in self._tied:
                draw = partial(self._rows_of_normals, plan.neurons)
                self._tied[tie] = TiedMatrix(draw, explicit=not plan.conditional)
            return self._tied[tie](plan.wide_factor(a).to(self.dtype).expand(self.draws, -1, -1))
        if plan.conditional and not self.precision.by_qr:
            covariance = plan.covariance(
                gram(a.flatten(1, -2)) if strips is None else whole(strips)
            )
            return self.multiply(self._cholesky(covariance, plan.may_be_silent), plan)
        if law.gaussian:
            return self.multiply(plan.exact_factor(a), plan)
        rows = plan.rows(a)
        h = self.multiply(rows, plan) if law.entries else self._rotate(rows, plan.neurons)
        h *= plan.gain
        return h.add_(self.normals(1, plan.neurons), alpha=plan.bias) if plan.bias else h

    def _rows_of_normals(self, neurons: int, rows: int) -> Tensor:
        return self.normals(rows, neurons)

    def multiply(self, factor: Tensor, plan: AffinePlan) -> Tensor:
        """A Z, drawn a tile at a time so that a large weight matrix is never whole in memory."""
        entries = plan.operation.law.entries
        assert entries is not None
        factor = factor.to(self.dtype).expand(self.draws, -1, -1)
        (_, rows, rank), parts = factor.shape, []
        across = max(1024 if is_large(rows) else 128, self._tile // (self._size * rank))
        for start in range(0, plan.neurons, across):
            count = min(across, plan.neurons - start)
            # Z is drawn in the layout that its product prefers.
            if is_large_product(rows, rank, count):
                parts.append(matmul_transposed(factor, entries(partial(self.normals, count, rank))))
            else:
                parts.append(matmul(factor, entries(partial(self.normals, rank, count))))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def _rotate(self, a: Tensor, neurons: int) -> Tensor:
        """a W for Haar-orthogonal W, of which only the rows that a spans need drawing."""
        size = max(a.shape[-1], neurons)
        factor = triangular_factor(a) if a.shape[-2] < a.shape[-1] else a
        q, r = torch.linalg.qr(self.normals(size, factor.shape[-1]))
        haar = q[:, :neurons] * (r.diagonal(dim1=1, dim2=2).sign() * size**0.5)[:, None]
        return factor.to(haar) @ haar.mT

    def _cholesky(self, covariance: Tensor, may_be_silent: bool) -> Tensor:
        if covariance.shape[-1] == 1:
            return covariance.sqrt()
        variances = covariance.diagonal(dim1=-2, dim2=-1)
        if may_be_silent:
            silent = variances == 0
            covariance, variances = covariance + torch.diag_embed(silent), variances + silent
        factor, info = torch.linalg.cholesky_ex(covariance)
        pivots = factor.diagonal(dim1=-2, dim2=-1)
        if is_large(factor.shape[-1]):  # views would keep every layer's matrices alive
            pivots, variances = pivots.clone(), variances.clone()
        self._factored.append(_Factored(pivots, variances, info))
        return factor * ~silent[..., None] if may_be_silent else factor

    def check_gaps(self, strips: Strips) -> None:
        """Have `least_pivots` also cover a float32 Gram matrix that needs no factor."""
        if self.dtype != torch.float32:
            return
        if is_large(strips[-1].shape[-1]):  # many inputs often outnumber the neurons
            self._gaps.append(least_gap(strips))
        else:
            self._cholesky(strips[0], may_be_silent=True)

    def least_pivots(self) -> Tensor | None:
        """Each network's least share of a variance that a pivot kept; 0 or NaN if a factor failed."""
        least = list(self._gaps)
        if self._factored:
            pivots, variances, infos = zip(*self._factored)
            shares = torch.cat(pivots, 1).square_().div_(torch.cat(variances, 1))
            least.append(shares.amin(1) * (torch.stack(infos).amax(0) == 0))
        return reduce(torch.minimum, least) if least else None
