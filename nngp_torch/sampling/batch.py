"""The layer step h = A Z, where Z is standard normal and A Aᵀ = Σ (eq. 15).

With A the scaled activations, Z is the weight matrix. With A a triangular factor of Σ, the law is
the same and Z has one row for each input.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..networks.weights import WeightLaw
from ..primitives import triangles
from ..primitives.streams import Stream
from .factors import AffinePlan
from .lazy_matrix import ExplicitMatrix, GaussianMatrix, Matrix, OrthogonalMatrix


@dataclass(frozen=True)
class Scaled:
    """The array values · scale. Holding the scale apart keeps deep networks within float32."""

    values: Tensor
    scale: float

    def dense(self) -> Tensor:
        return self.values.to(torch.float64, copy=True).mul_(self.scale)


@dataclass(frozen=True)
class Precision:
    """How precisely a batch is computed."""

    dtype: torch.dtype
    by_qr: bool


class Batch:
    """Networks that go through the layers together, while they are drawn at one precision."""

    def __init__(
        self, stream: Stream, precision: Precision, kept: int, packed: Tensor, group: int = 1
    ) -> None:
        """It holds `kept` neurons of each layer. `packed` takes their Gram matrices, summed by `group`."""
        self.stream, self.kept = stream, kept
        self.precision, self.dtype = precision, precision.dtype
        self.draws, self._packed, self._group = len(stream.networks), packed, group
        self.neurons: dict[int, Scaled] = {}  # by layer
        # The least share of a variance that a pivot kept, which says how much rounding has grown.
        self.least_pivots = packed.new_ones(self.draws)
        self._tied: dict[str, tuple[Matrix, Tensor | None]] = {}  # with their biases

    def keep(self, layer: int, h: Tensor, scale: float) -> bool:
        """Hold the neurons that observers want. True if h itself is held, and must not change."""
        if not self.kept:
            return False
        h = h.detach()
        itself = self.kept >= h.shape[-1] and h.is_contiguous()
        self.neurons[layer] = Scaled(h if itself else h[..., : self.kept].clone(), scale)
        return itself

    def finish(self, kept: int) -> None:
        """Let go of all but the results, and `kept` neurons of each layer."""
        if kept < self.kept:
            held, self.neurons, self.kept = self.neurons, {}, kept
            for layer, field in held.items():
                self.keep(layer, field.values, field.scale)
        self._tied.clear()

    def room_for(self, layer: int) -> Tensor:
        """Where its Gram matrices go."""
        return self._packed[:, layer - 1]

    def record_gram(self, layer: int, a: Tensor) -> Tensor:
        """That of a layer's features [draws, P, n], as triangles."""
        return triangles.grams(a.detach(), self.room_for(layer), self._group)

    def check_gaps(self, gram: Tensor) -> None:
        """Have `least_pivots` also cover a float32 Gram matrix that needs no factor."""
        if self.dtype == torch.float32:
            triangles.lower_to_least_gap(gram, self.least_pivots[: len(gram)])

    def normals(self, *shape: int) -> Tensor:
        """[draws, *shape]."""
        return _normals(self.stream, self.dtype, *shape)

    @property
    def _least_unless_exact(self) -> Tensor | None:
        return None if self.precision.by_qr else self.least_pivots

    def affine(self, plan: AffinePlan, a: Tensor, gram: Tensor | None) -> Tensor:
        """h [draws, rows, neurons] from a [draws or 1, P, *sites, n], whose `gram` may be at hand."""
        law = plan.operation.law
        if plan.operation.tie or a.requires_grad or law.entries is None:
            return self._by_a_matrix(plan, a)
        if plan.conditional and self.precision.by_qr:
            return self.multiply(plan.exact_factor(a), plan)
        if plan.conditional:
            gram = plan.gram(a) if gram is None else gram
            factor = triangles.cholesky(gram, self.least_pivots, plan.gain**2, plan.bias**2)
            return self.multiply(factor, plan)
        rows, entries = plan.source_rows(a.to(self.dtype)), None if law.gaussian else law.entries
        h = self.stream.product(rows, plan.neurons, plan.gain, plan.reads, entries=entries)
        return h.add_(self.normals(1, plan.neurons), alpha=plan.bias) if plan.bias else h

    def multiply(self, factor: Tensor, plan: AffinePlan) -> Tensor:
        """A Z, for a factor of Σ."""
        return self.stream.product(
            factor.to(self.dtype), plan.neurons, is_triangular=plan.conditional
        )

    def matrix(self, law: WeightLaw, fan_in: int, neurons: int, lazily: bool) -> Matrix:
        """A new one for each network. Only Gaussian and orthogonal ones can be drawn `lazily`."""
        # Not a method, which would tie the matrix and this batch into a cycle of references.
        normals = partial(_normals, self.stream, self.dtype)
        if law.entries is not None:
            if lazily and law.gaussian:
                return GaussianMatrix(fan_in, neurons, normals, self._least_unless_exact)
            return ExplicitMatrix(law.entries(self.stream.source((fan_in, neurons), self.dtype)))
        orthogonal = OrthogonalMatrix(fan_in, neurons, normals, self._least_unless_exact)
        if lazily:
            return orthogonal
        identity = torch.eye(min(fan_in, neurons), dtype=self.dtype, device=self._packed.device)
        whole = orthogonal.times(identity.expand(self.draws, -1, -1), transposed=neurons < fan_in)
        return ExplicitMatrix(whole.mT if neurons < fan_in else whole)

    def _by_a_matrix(self, plan: AffinePlan, a: Tensor) -> Tensor:
        """For weights that may be met again, at a later step or on the way back."""
        rows, law, tie = plan.rows(a.to(self.dtype)), plan.operation.law, plan.operation.tie
        if tie in self._tied:
            matrix, bias = self._tied[tie]
        else:
            fan_in, neurons = rows.shape[-1], plan.neurons
            few_rows = rows.shape[1] < min(fan_in, neurons)
            lazily = few_rows if law.entries is None else plan.conditional
            matrix = self.matrix(law, fan_in, neurons, lazily)
            bias = self.normals(1, neurons) if plan.bias else None
            if tie:
                self._tied[tie] = matrix, bias
        h = matrix(rows.expand(self.draws, -1, -1), plan.gain)
        return h if bias is None else h.add_(bias, alpha=plan.bias)


def _normals(stream: Stream, dtype: torch.dtype, *shape: int) -> Tensor:
    return stream.normals(shape, dtype)
