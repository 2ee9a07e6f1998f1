"""The hidden layers as a function of a chain's position, whose prior is N(0, I).

Each layer is h = A Z, where A Aᵀ is the covariance of the training inputs and Z is part of the position.
A is the inputs in a basis of their span at layer 1. Above that it is the scaled activations, so that Z is
the weight matrix, or in a layer far wider than P the covariance's symmetric root. Unlike a Cholesky
factor, that has a bounded derivative in the activations, however singular the covariance.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...networks.activations import Activation
from ...networks.program.operations import Affine
from ...primitives.bases import triangular_factor
from ...primitives.streams import Stream
from .problem import ROOT_BEYOND, ChainProblem


class _SymmetricRoot(torch.autograd.Function):
    """Autograd through `eigh` fails where eigenvalues meet, though the root is smooth there."""

    @staticmethod
    def forward(context: Any, covariance: Tensor) -> Tensor:
        # A diverged trajectory is rejected later, and mustn't make `eigh` raise.
        finite = covariance.isfinite().flatten(1).all(1)[:, None, None]
        values, vectors = torch.linalg.eigh(torch.where(finite, covariance, 0.0))
        roots = torch.where(finite[:, 0], values.clamp(min=0).sqrt(), math.nan)
        context.save_for_backward(roots, vectors)
        return vectors * roots[:, None] @ vectors.mT

    @staticmethod
    def backward(context: Any, slope: Tensor) -> Tensor:
        roots, vectors = context.saved_tensors
        limits = torch.finfo(roots.dtype)
        floor = math.sqrt(limits.eps) * roots[:, -1:, None] + limits.tiny
        sums = roots[:, None] + roots[:, :, None] + floor
        return vectors @ (vectors.mT @ slope @ vectors / sums) @ vectors.mT


def scaled(affine: Affine, a: Tensor) -> Tensor:
    """What N(0, 1) weights act on: a [..., n] with its gain, and a column for the bias."""
    rows = a * math.sqrt(affine.weight_var / a.shape[-1])
    if not affine.bias_var:
        return rows
    return functional.pad(rows, (0, 1), value=math.sqrt(affine.bias_var))


class _Split(NamedTuple):
    """All inputs' rows in an orthonormal basis of the training rows' span, and the test rows' rest."""

    inside: Tensor  # [..., P + T, rank]
    outside: Tensor  # a factor [..., T, any] of the rest's Gram matrix

    @classmethod
    def of(cls, rows: Tensor, basis: Tensor, points: int) -> "_Split":
        inside = rows @ basis.mT
        rest = rows[..., points:, :] - inside[..., points:, :] @ basis
        return cls(inside, triangular_factor(rest) if rest.shape[-2] < rest.shape[-1] else rest)

    def times_weights(self, normals: Tensor, stream: Stream) -> Tensor:
        """The data say nothing of the weights outside the span, so those are drawn from the prior."""
        h, (tests, rank) = self.inside @ normals, self.outside.shape[-2:]
        h[:, -tests:] += self.outside @ stream.normals((rank, normals.shape[2]), h.dtype)
        return h


def _has_a_slope(activation: Activation) -> bool:
    h = torch.linspace(-10, 10, 1000, dtype=torch.float64, device="cpu")
    return bool(activation.derivative(h).any())


class HiddenLayers:
    """Positions are [chains, size]."""

    def __init__(self, problem: ChainProblem, device: torch.device) -> None:
        self._chain, self._points = problem.chain.with_numbers(), len(problem.x)
        points, layers = self._points, self._chain.layers
        self.inputs = self._chain.features(torch.cat([problem.x, problem.test]).detach()).to(device)
        rows = scaled(layers[0].affine, self.inputs)
        _, values, basis = torch.linalg.svd(rows[:points], full_matrices=False)
        rank = max(1, int((values > 1e-14 * values[0]).sum()))
        self._first = _Split.of(rows[None], basis[None, :rank], points)
        self._first_factor = self._first.inside[0, :points]

        fan_ins = [n + bool(layer.bias_var) for n, layer in zip(problem.widths, layers[1:])]
        self._uses_root = [False, *(fan_in > ROOT_BEYOND * points for fan_in in fan_ins)]
        ranks = [rank, *(points if root else n for n, root in zip(fan_ins, self._uses_root[1:]))]
        self._shapes = list(zip(ranks, problem.widths))
        self.size = sum(map(math.prod, self._shapes))
        self.has_slope = [_has_a_slope(layer.activation) for layer in layers]

    def _normals(self, position: Tensor) -> list[Tensor]:
        parts = position.split([math.prod(shape) for shape in self._shapes], 1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self._shapes)]

    def features(self, position: Tensor) -> Tensor:
        """The readout's [chains, P, m], of the training inputs, in the position's dtype."""
        rows = self._first_factor.to(position.dtype).expand(len(position), -1, -1)
        for index, normals in enumerate(self._normals(position)):
            if self._uses_root[index]:
                rows = _SymmetricRoot.apply(rows @ rows.mT)
            h = torch.bmm(rows, normals)
            a = self._chain.layers[index].activation(h if self.has_slope[index] else h.detach())
            rows = scaled(self._chain.affine(index + 2), a)
        return rows

    def activations(self, position: Tensor, stream: Stream) -> Iterator[Tensor]:
        """Of layers 1 … M, each [chains, P + T, n], for the training and the test inputs."""
        first, *others = self._normals(position)
        layers = self._chain.layers
        a = layers[0].activation(self._first.times_weights(first, stream))
        yield a
        for layer, normals, uses_root in zip(layers[1:], others, self._uses_root[1:]):
            rows = scaled(layer.affine, a)
            if uses_root:
                # In this basis the training rows are their covariance's symmetric root.
                left, _, right = torch.linalg.svd(rows[:, : self._points], full_matrices=False)
                h = _Split.of(rows, left @ right, self._points).times_weights(normals, stream)
            else:
                h = rows @ normals
            a = layer.activation(h)
            yield a

    def readout_features(self, last: Tensor) -> Tensor:
        return scaled(self._chain.source.readout, last)
