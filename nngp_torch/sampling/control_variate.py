"""An estimator of the mean kernel whose noise is O(1/N), and not O(1/√N).

M^ℓ = J M^(ℓ-1) + K^ℓ − F(K^(ℓ-1)) has mean zero exactly, whatever J is, so K^ℓ − M^ℓ is unbiased.
"""

from typing import Any

import torch
from torch import Tensor

from ..inputs import first_places
from ..networks.mlp import require_mlp
from ..networks.network import Network
from ..theory.finite_width.corrections import Expanded
from ..theory.finite_width.linearisation import next_kernels
from ..theory.gaussian.expectations import expectations
from ..workers import exact_arithmetic

THEORY_ERROR = 1e-11  # of F, which the spread across networks doesn't show


class ControlVariate:
    def __init__(self, net: Network, x: Any, width: int, device: torch.device) -> None:
        net = require_mlp(net, "control_variate")
        net.require_gaussian("control_variate")
        self._widths = net.widths(width)
        limit = Expanded(net.idealised(), x, "control_variate")
        with exact_arithmetic():
            self._layers = [(step, pairs.jacobian(device)) for step, pairs in limit.layers()]
        self._first_two, self._index = limit.kernels[:2].to(device), limit.index.to(device)
        self._distinct, self._variances = first_places(self._index), (net.weight_var, net.bias_var)

    def __call__(self, kernels: Tensor) -> Tensor:
        """K − M, from the sampled kernels [draws, L+1, P, P]."""
        kernels = kernels[:, :, self._distinct[:, None], self._distinct]
        steady = list(self._first_two[:, None].expand(-1, len(kernels), -1, -1))
        for below, (step, jacobian) in zip(kernels.unbind(1)[1:], self._layers[1:]):
            steady.append(
                next_kernels(step, below, *self._variances) - jacobian(below - steady[-1])
            )
        return torch.stack(steady, 1)[:, :, self._index[:, None], self._index]

    def squares(self, kernels: Tensor) -> Tensor:
        """Unbiased estimates [draws, L, P] of (K_μμ − its limit)², steadied in the same way."""
        weight_var, bias_var = self._variances
        sampled = kernels.diagonal(dim1=2, dim2=3)[..., self._distinct]
        results, noise = [], torch.zeros_like(sampled[:, 0])
        for index, ((step, jacobian), n) in enumerate(zip(self._layers, self._widths)):
            activation, limit = step.moments.activation, step.moments.square.to(sampled)
            scale = (weight_var * sampled[:, index] + bias_var).sqrt().flatten()
            mean = expectations(activation, scale).square.view_as(noise)
            fourth = expectations(activation.power(2), scale).square.view_as(noise)
            slope = jacobian(torch.eye(len(limit)).to(limit)).diagonal()
            results.append(
                (mean - limit).square() + (fourth - mean.square()) / n - slope.square() * noise
            )
            noise = (sampled[:, index + 1] - limit).square() - results[-1]
        return torch.stack(results, 1)[..., self._index]
