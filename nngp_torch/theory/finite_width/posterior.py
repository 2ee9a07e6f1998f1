"""The Bayesian posterior at finite width, and its first order in 1/N.

Given Kᴸ the readout is a Gaussian process, so the posterior is a mixture over prior draws that are
weighted by their evidence.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...networks.program.chain import DenseChain
from ...torch_settings import in_any_mode
from ..prediction.conditioning import condition
from ..prediction.rounding import kernel_rounding
from .chain_limit import ChainLimit
from .corrections import chain_corrections, covariance_replicates, require_memory_for_corrections
from .sampled_shift import SampledShift

_MOST_FOR_THE_COVARIANCE = 12  # inputs; up to here its Sobol points are far more precise


@dataclass(frozen=True)
class Component:
    """The Gaussian process's posterior for one Kᴸ, or for each of a batch."""

    log_evidence: Tensor  # [...]
    mean: Tensor  # of the readout, [..., test]
    mean_square: Tensor  # [..., test]

    @property
    def variance(self) -> Tensor:
        return self.mean_square - self.mean.square()


@dataclass(frozen=True)
class PosteriorShift:
    """Coefficients of 1/N. The first axis has independent estimates, whose spread is their error."""

    kernels: Tensor  # [replicates, L+1, P, P], of the reported layers
    mean: Tensor  # [replicates, test]
    variance: Tensor  # [replicates, test]


@dataclass(frozen=True)
class PosteriorMixture:
    """The first inputs have the targets `y` [train], and the others are test inputs."""

    chain: DenseChain
    y: Tensor
    noise_var: float

    def given(self, kernels: Tensor) -> Component:
        """The component of each Kᴸ [..., P, P]."""
        count, y = len(self.y), self.y.to(kernels)
        covariance = self.chain.source.readout.covariance((kernels + kernels.mT) / 2)
        fit = condition(
            covariance[..., :count, :count],
            covariance[..., :count, count:],
            covariance.diagonal(dim1=-2, dim2=-1)[..., count:],
            y[:, None],
            self.noise_var,
            kernel_rounding(self.chain.source),
        )
        mean = fit.mean[..., 0]
        return Component(fit.log_evidence, mean, fit.variance + mean.square())

    @in_any_mode
    def first_order(self, x: Tensor) -> PosteriorShift:
        """How far the posterior on the inputs x [P, n₀] is from the Gaussian process's."""
        require_memory_for_corrections(len(x), self.chain.depth)
        limit = ChainLimit(self.chain, x, "the posterior")
        sampled = SampledShift(limit, self.y, self.noise_var)
        if len(x) > _MOST_FOR_THE_COVARIANCE or len(limit.kernels[0]) < len(x):
            kernels, mean, variance = sampled.replicates()
            reported = kernels[:, list(self.chain.observed)]
            return PosteriorShift(reported[..., limit.index, :][..., limit.index], mean, variance)
        last, covariance = limit.kernels[-1], covariance_replicates(limit)
        # Layers up to ℓ pull on K^ℓ through its own covariance; later layers add independent noise.
        pulled = torch.einsum("rlabcd,lcd->rlab", covariance, sampled.evidence_gradients())
        kernels = chain_corrections(limit).mean + pulled

        def predictions(kernel: Tensor) -> Tensor:
            component = self.given(kernel)
            return torch.stack([component.mean, component.mean_square])

        with torch.enable_grad():
            slope = torch.func.jacrev(predictions)(last)
            curvature = torch.func.jacrev(torch.func.jacrev(predictions))(last)
        moved = torch.einsum("qtab,rab->qrt", slope, kernels[:, -1])
        curved = torch.einsum("qtabcd,rabcd->qrt", curvature, covariance[:, -1])
        mean, mean_square = moved + curved / 2
        variance = mean_square - 2 * self.given(last).mean * mean
        return PosteriorShift(kernels[:, list(self.chain.observed)], mean, variance)
