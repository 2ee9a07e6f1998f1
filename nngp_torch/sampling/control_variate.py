"""An estimator of the mean kernel whose noise is O(1/N), and not O(1/√N).

M^ℓ = J M^(ℓ-1) + K^ℓ − F(K^(ℓ-1)) has mean zero exactly, whatever J is, so K^ℓ − M^ℓ is unbiased.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ..inputs import first_places
from ..networks.program.chain import DenseChain
from ..networks.program.width import Width
from ..theory.finite_width.chain_limit import ChainLimit
from ..theory.finite_width.sampled_map import next_kernels
from ..theory.gaussian.expectations import expectations
from ..workers import exact_arithmetic

THEORY_ERROR = 1e-11  # of F, which the spread across networks doesn't show
# Hermite series hold up to 8,192 terms for each variance, and a few dozen for each pair.
_VARIANCES_AT_ONCE, _PAIRS_AT_ONCE = 2**13, 2**19


class ControlVariate:
    """For networks of one chain with Gaussian weights, on the inputs x [P, n₀], at N = `width`.

    It takes and gives every layer 0 … M of the chain, so sample `chain.program`.
    """

    def __init__(self, chain: DenseChain, x: Tensor, width: int, device: torch.device) -> None:
        self._widths = chain.widths(width)
        # Any J will do, so a layer of fixed width takes that of a wide one.
        wide = chain.with_affines(lambda affine: replace(affine, width=Width.growing(1.0)))
        limit = ChainLimit(wide, x, "control_variate")
        with exact_arithmetic():
            self._jacobians = limit.jacobians(device)
        self._layers, self._limit = limit.chain.layers, limit.kernels.to(device)
        self._index = limit.index.to(device)
        self._distinct = first_places(self._index)
        points = len(self._distinct)
        self._draws_at_once = max(1, min(_VARIANCES_AT_ONCE // points, _PAIRS_AT_ONCE // points**2))

    def __call__(self, kernels: Tensor) -> Tensor:
        """K − M, from the sampled kernels [draws, M+1, P, P], in the same shape."""
        if all(layer.activation.closed_form for layer in self._layers):
            return self._steadied(kernels)
        return torch.cat([self._steadied(part) for part in kernels.split(self._draws_at_once)])

    def squares(self, kernels: Tensor) -> Tensor:
        """Unbiased estimates [draws, M, P] of (K_μμ − its limit)², steadied in the same way."""
        return torch.cat([self._squares(part) for part in kernels.split(self._draws_at_once)])

    def _steadied(self, kernels: Tensor) -> Tensor:
        kernels = kernels[:, :, self._distinct[:, None], self._distinct]
        # K⁰ isn't random, and so F(K⁰) is the limit's K¹.
        steady = list(self._limit[:2, None].expand(-1, len(kernels), -1, -1))
        for index in range(1, len(self._layers)):
            below = kernels[:, index]
            inherited = self._jacobians[index](below - steady[-1])
            steady.append(next_kernels(self._layers[index], below) - inherited)
        return torch.stack(steady, 1)[:, :, self._index[:, None], self._index]

    def _squares(self, kernels: Tensor) -> Tensor:
        sampled = kernels.diagonal(dim1=2, dim2=3)[..., self._distinct]
        results, noise = [], torch.zeros_like(sampled[:, 0])
        for index, (layer, n) in enumerate(zip(self._layers, self._widths)):
            limit = self._limit[index + 1].diagonal()
            scale = layer.affine.covariance(sampled[:, index]).sqrt().flatten()
            mean = expectations(layer.activation, scale).square.view_as(noise)
            fourth = expectations(layer.activation.power(2), scale).square.view_as(noise)
            expected = (mean - limit).square() + (fourth - mean.square()) / n
            slope = self._jacobians[index].direct.diagonal()
            results.append(expected - slope.square() * noise)
            noise = (sampled[:, index + 1] - limit).square() - results[-1]
        return torch.stack(results, 1)[..., self._index]
