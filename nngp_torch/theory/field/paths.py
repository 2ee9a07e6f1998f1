"""The cost of a path K¹ … Kᵐ through the layers. Its minima are the action's saddles."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...networks.program.chain import DenseChain
from .layer_rate import LayerRate, layer_rate

RESIDUAL = 1e-6  # the most that an answer may have


@dataclass(frozen=True)
class KernelPath:
    """A kernel for each layer, which a network has with probability exp(−N cost)."""

    cost: float
    kernels: Tensor  # K⁰ … Kᵐ
    rates: list[LayerRate]  # of layers 1 … m
    gradient: Tensor  # of the cost, in the free kernels
    residual: float  # of eqs. 28 and 30, relative

    @property
    def tilts(self) -> Tensor:
        return torch.stack([torch.zeros_like(self.kernels[0]), *(rate.tilt for rate in self.rates)])


@dataclass(frozen=True)
class PathCost:
    """The cost as a function of the free kernels, for a chain whose variances are numbers.

    typical: K⁰ … Kᵐ of the limit.
    end: the value at which Kᵐ is held; without it Kᵐ is free too.
    source: b [P] on every neuron of layer m + 1, the last, which adds exactly ½ α bᵀΣb.
    """

    chain: DenseChain
    typical: Tensor
    end: Tensor | None = None
    source: Tensor | None = None

    @property
    def length(self) -> int:
        """m."""
        return len(self.typical) - 1

    @property
    def free(self) -> int:
        """Layers 1 … `free` have free kernels."""
        return self.length if self.end is None else self.length - 1

    def free_part(self, kernels: Tensor) -> Tensor:
        """Of values for layers 0 … m."""
        return kernels[1 : 1 + self.free]

    def source_gradient(self) -> Tensor:
        """Of the source's cost, in Kᵐ."""
        assert self.source is not None
        last = self.chain.layers[-1]
        return last.ratio * last.weight_var * torch.outer(self.source, self.source) / 2

    def evaluate(self, free: Tensor, near: KernelPath | None = None) -> KernelPath | None:
        """The path through these kernels, with tilts sought from `near`. None if it can't occur."""
        free = self._with_fixed_diagonals(free, 1.0)
        kernels = torch.cat([self.typical[:1], free])
        if self.end is not None:
            kernels = torch.cat([kernels, self.end[None]])
        rates, cost, gradient = [], 0.0, torch.zeros_like(kernels)
        for index, layer in enumerate(self.chain.layers[: self.length]):
            covariance, guess = layer.affine.covariance(kernels[index]), None
            if near:  # λΣ changes more slowly than λ
                shrink = layer.affine.covariance(near.kernels[index]).trace() / covariance.trace()
                guess = near.rates[index].tilt * min(1.0, float(shrink))
            rate = layer_rate(layer.activation, covariance, kernels[index + 1], guess)
            if rate is None:
                return None
            rates.append(rate)
            cost += layer.ratio * rate.value
            gradient[index + 1] += layer.ratio * rate.tilt / 2
            gradient[index] -= layer.ratio * layer.weight_var * rate.by_covariance
        if self.source is not None:
            last = self.chain.layers[-1]
            variance = self.source @ last.affine.covariance(kernels[-1]) @ self.source
            cost += last.ratio * float(variance) / 2
            gradient[-1] += self.source_gradient()
        gradient = self._with_fixed_diagonals(self.free_part(gradient), 0.0)
        roots = torch.linalg.cholesky(free)
        of_kernels = (roots.mT @ gradient @ roots).abs().flatten() / max(1, cost)
        residual = max([*of_kernels.tolist(), *(rate.residual for rate in rates)], default=0.0)
        return KernelPath(cost, kernels, rates, gradient, residual)

    def attempt(self, free: Tensor, near: KernelPath | None = None) -> KernelPath | None:
        """As `evaluate`, but also None where the path is beyond what can be computed."""
        try:
            return self.evaluate(free, near)
        except (AccuracyError, torch.linalg.LinAlgError):
            return None

    def _with_fixed_diagonals(self, free: Tensor, diagonal: float) -> Tensor:
        """With this value on the diagonals of the layers of sign, which can't change."""
        layers = self.chain.layers[: len(free)]
        is_sign = torch.tensor([layer.activation.degree == 0 for layer in layers], dtype=torch.bool)
        on_diagonal = torch.eye(free.shape[-1], dtype=torch.bool)
        return torch.where(is_sign[:, None, None] & on_diagonal, diagonal, free)
