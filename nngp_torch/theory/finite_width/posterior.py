"""The Bayesian posterior at finite width, for a few training inputs.

Given Kᴸ the readout is a Gaussian process, so the posterior is a mixture over prior draws that are
weighted by their evidence.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...networks.mlp import MLP
from ...torch_settings import in_any_mode
from ..prediction.conditioning import condition
from ..prediction.rounding import kernel_rounding
from .corrections import Expanded, corrections, covariance_replicates


@dataclass(frozen=True)
class Task:
    """The first inputs have the targets `y` [train], and the others are test inputs."""

    net: MLP
    y: Tensor
    noise_var: float

    def given(self, kernels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log evidence, and the test inputs' mean and mean square, for each Kᴸ [..., P, P]."""
        count, y = len(self.y), self.y.to(kernels)
        covariance = self.net.weight_var * (kernels + kernels.mT) / 2 + self.net.bias_var
        fit = condition(
            covariance[..., :count, :count],
            covariance[..., :count, count:],
            covariance.diagonal(dim1=-2, dim2=-1)[..., count:],
            y[:, None],
            self.noise_var,
            kernel_rounding(self.net),
        )
        mean = fit.mean[..., 0]
        return fit.log_evidence, mean, fit.variance + mean.square()

    @in_any_mode
    def first_order(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Coefficients of 1/N in the posterior's kernels [L+1, P, P], test means and test variances.

        Each has a leading axis of independent estimates, whose spread is the integration's error.
        """
        limit = Expanded(self.net, x, "the posterior")
        if len(limit.kernels[0]) < len(x):
            raise ValueError("data: experiment=posterior needs distinct inputs")
        last, covariance = limit.kernels[-1], covariance_replicates(limit)
        with torch.enable_grad():
            pulls = [torch.autograd.functional.jacobian(lambda k: self.given(k)[0], last)]
            for jacobian in limit.jacobians()[::-1]:
                pulls.append(torch.autograd.functional.vjp(jacobian, last, pulls[-1])[1])
            # Layers up to ℓ pull on K^ℓ through its own covariance; later layers add independent noise.
            kernels = corrections(self.net, x).mean + torch.einsum(
                "rlabcd,lcd->rlab", covariance, torch.stack(pulls[::-1])
            )

            def predictions(k: Tensor) -> Tensor:
                return torch.stack(self.given(k)[1:])

            slope = torch.func.jacrev(predictions)(last)
            curvature = torch.func.jacrev(torch.func.jacrev(predictions))(last)
        moved = torch.einsum("qtab,rab->qrt", slope, kernels[:, -1])
        mean, square = moved + torch.einsum("qtabcd,rabcd->qrt", curvature, covariance[:, -1]) / 2
        return kernels, mean, square - 2 * self.given(last)[1] * mean
