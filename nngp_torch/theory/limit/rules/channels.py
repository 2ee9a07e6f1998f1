"""The rules that make, add and average groups of channels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import torch
from torch import Tensor

from ....networks.program.operations import Affine, Tokens
from ....primitives.arrays import joined
from ..statistics import Statistics
from .base import Entries, Rule

_FEATURES_AT_ONCE = 2**20
_FEW_CHANNELS = 4  # too few for a matrix product at each site


def _crossed_products(left: Tensor, right: Tensor) -> Tensor:
    """[rows, columns, sites, sites], from features [rows or columns, sites, channels]."""
    products = left.flatten(0, 1) @ right.flatten(0, 1).T
    return products.view(*left.shape[:2], *right.shape[:2]).transpose(1, 2).contiguous()


def _aligned_products(left: Tensor, right: Tensor) -> Tensor:
    """[rows, columns, sites]."""
    if left.shape[1] == 1:
        return _crossed_products(left, right)[..., 0]
    if left.shape[-1] > _FEW_CHANNELS:
        return torch.einsum("rsn,csn->rcs", left, right).contiguous()
    (a, b), *others = zip(*(each.movedim(-1, 0).contiguous() for each in (left, right)))
    products = a[:, None] * b
    for a, b in others:
        products.addcmul_(a[:, None], b)
    return products


@dataclass(frozen=True, eq=False, kw_only=True)
class Gram(Rule):
    """K = a·a′ / n, for a function a of the inputs alone."""

    entries: int  # of a, for one input

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        raise NotImplementedError("a Gram matrix has no sources")

    def features(self, statistics: Statistics, inputs: Tensor) -> Tensor:
        """[inputs, all sites, channels]."""
        a = statistics.program.fixed_value(statistics.x[inputs], self.place)
        return a.reshape(len(inputs), -1, a.shape[-1])

    def kernel(self, kernels: Sequence[Tensor], at: Entries) -> Tensor:
        sites = self.sites * 2 if at.crossed else self.sites
        if at.pairs.is_own:
            chunks = at.pairs.rows.split(max(1, _FEATURES_AT_ONCE // self.entries))
            parts = [self._own(inputs, at) for inputs in chunks]
            return joined(parts).view(-1, *sites)
        left = self.features(at.statistics, at.pairs.rows[:, 0])
        right = self.features(at.statistics, at.pairs.columns[0])
        channels = left.shape[-1]
        if at.crossed:  # the features are far fewer than their products
            products = _crossed_products(left / channels, right)
        else:
            products = _aligned_products(left, right).div_(channels)
        gram = products.view(len(left), len(right), *sites)
        # The two passes round differently, and an input must stay exactly parallel to itself.
        if at.has_diagonal and self.slot in at.statistics.variances:
            return at.with_diagonal(gram, at.on_diagonal(at.statistics.variances[self.slot]))
        return gram

    def _own(self, inputs: Tensor, at: Entries) -> Tensor:
        a = self.features(at.statistics, inputs)
        return (a @ a.mT if at.crossed else a.square().sum(-1)).div_(a.shape[-1])


class TokenGram(Gram):
    """The same for one-hot features, which are never formed: K is 1 between equal tokens."""

    def _tokens(self, statistics: Statistics, inputs: Tensor) -> Tensor:
        """[*inputs, all sites]."""
        operation = statistics.program.nodes[self.place].operation
        assert isinstance(operation, Tokens)
        return operation.tokens(statistics.x[inputs.flatten()]).reshape(*inputs.shape, -1)

    def kernel(self, kernels: Sequence[Tensor], at: Entries) -> Tensor:
        left, right = (self._tokens(at.statistics, i) for i in (at.pairs.rows, at.pairs.columns))
        equal = left[..., None] == right[..., None, :] if at.crossed else left == right
        shape = (*equal.shape[: at.pairs.rows.ndim], *self.sites * (2 if at.crossed else 1))
        return equal.to(left.dtype).reshape(shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Weights(Rule):
    """An `Affine`: Σ from the mean of K over the window. Trainable weights add Σ to the NTK."""

    def affine(self, statistics: Statistics) -> Affine:
        """With the variance of one tap, which turns a sum over the window into its mean."""
        affine = statistics.program.nodes[self.place].operation
        assert isinstance(affine, Affine)
        if affine.window is None:
            return affine
        return replace(affine, weight_var=affine.weight_var / affine.taps)

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        return _covariance(replace(self.affine(at.statistics), bias_var=0.0), changes[0], at)

    def kernel(self, kernels: Sequence[Tensor], at: Entries) -> Tensor:
        return _covariance(self.affine(at.statistics), kernels[0], at)

    def tangent(
        self,
        tangents: Sequence[Tensor | None],
        kernels: Sequence[Tensor],
        kernel: Tensor,
        at: Entries,
    ) -> Tensor | None:
        inherited = super().tangent(tangents, kernels, kernel, at)
        if not self.affine(at.statistics).trainable:
            return inherited
        return kernel if inherited is None else inherited.add_(kernel)


def _covariance(affine: Affine, kernel: Tensor, at: Entries) -> Tensor:
    weight, bias = affine.weight_var, affine.bias_var
    if affine.window is None:
        return affine.covariance(kernel)
    if isinstance(weight, Tensor) or isinstance(bias, Tensor):
        return affine.covariance(affine.window.total(kernel, at.site_axes))
    return affine.window.total(kernel, at.site_axes, weight, bias)


def _combination(factors: Sequence[float], arrays: Sequence[Tensor]) -> Tensor:
    total = arrays[0] if factors[0] == 1 else arrays[0] * factors[0]
    for factor, array in zip(factors[1:], arrays[1:]):
        total = total.add(array, alpha=factor)
    return total


@dataclass(frozen=True, eq=False, kw_only=True)
class Sum(Rule):
    """Σ c_i a_i of independent sources: K = Σ c_i² K_i + Σ_(i≠j) c_i c_j m_i m_j′."""

    coefficients: tuple[float, ...]
    uncentred: tuple[int, ...]  # the positions, among the sources, of those that have a mean

    @property
    def uses_means(self) -> bool:
        return len(self.uncentred) > 1

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        return _combination([each**2 for each in self.coefficients], changes)

    def kernel(self, kernels: Sequence[Tensor], at: Entries) -> Tensor:
        total = self.linear(kernels, at)
        for both in combinations(self.uncentred, 2):
            a, b = (self.coefficients[i] * at.statistics.means[self.sources[i]] for i in both)
            total = total + (at.left(a) * at.right(b) + at.left(b) * at.right(a))
        return total

    def mean(self, means: Sequence[Tensor], statistics: Statistics) -> Tensor:
        return _combination(self.coefficients, means)


@dataclass(frozen=True, eq=False, kw_only=True)
class ChannelAverage(Rule):
    """The kernel of several groups together, which have these `shares` of the channels."""

    shares: tuple[float, ...]

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        return _combination(self.shares, changes)

    def mean(self, means: Sequence[Tensor], statistics: Statistics) -> Tensor:
        return _combination(self.shares, means)
