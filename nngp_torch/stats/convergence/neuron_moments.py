"""Skewness, kurtosis and covariances of squares, over all neurons, with errors across networks."""

import torch
from torch import Tensor

from ...sampling.accumulators import JointMoments
from ..delta import delta_method

_SUMS = 7  # for each input: four powers, pairs of squares, the layer below's square, their product
_ROUNDING = 1e-8  # all the error there is where opposite inputs cancel each other's skewness


def namesake_products(h: Tensor, below: Tensor) -> Tensor:
    """Σ_i h_i² below_i² [draws, P], over the neurons that both layers have."""
    shared = min(h.shape[-1], below.shape[-1])
    return torch.linalg.vector_norm(h[..., :shared] * below[..., :shared], dim=-1).double().square()


def joint_moments(powers: Tensor, widths: list[int], namesakes: Tensor | None) -> JointMoments:
    """All that `moment_statistics` needs, from the sums [draws, L, 4, P] of h … h⁴ over each layer.

    `namesakes` [draws, L, P] are left out of the products between layers.
    """
    n = powers.new_tensor(widths)[:, None]
    means = powers / n[..., None]
    second, fourth = means[:, :, 1], means[:, :, 3]
    pairs = (n * second.square() - fourth) / (n - 1).clamp(min=1)  # h_i² h_j² over all i ≠ j
    below = second.roll(1, 1)
    across, total = below * second, n * n.roll(1, 0)
    if namesakes is not None:
        others = (total - torch.minimum(n, n.roll(1, 0))).clamp(min=1)
        across = (total * across - namesakes) / others
    extra = torch.stack([pairs, below, across], 2)
    return JointMoments.of(torch.cat([means, extra], 2).flatten(2))


def mean_squares(joint: JointMoments) -> Tensor:
    """E h² [L, P]."""
    return joint.mean.unflatten(-1, (_SUMS, -1))[:, 1]


def unit_changes(factors: Tensor) -> Tensor:
    """The factor of each mean of `joint_moments`, if h is multiplied by `factors` [L, P]."""
    square, below = factors**2, factors.roll(1, 0) ** 2
    return torch.cat([factors, square, factors**3, square**2, square**2, below, square * below], 1)


def moment_statistics(joint: JointMoments, widths: list[int]) -> dict[str, tuple[Tensor, Tensor]]:
    """Each statistic [L], averaged over inputs, and its error by the delta method.

    A statistic that doesn't exist is NaN: pairs in a layer of one neuron, or below layer 1.
    """

    def statistics(mean: Tensor) -> dict[str, Tensor]:
        m1, m2, m3, m4, pairs, below, across = mean.unflatten(-1, (_SUMS, -1)).unbind(1)
        variance = m2 - m1**2
        by_input = {
            "skewness": (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5,
            "excess_kurtosis": (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2 - 3,
            "neuron_dependence": pairs / m2**2 - 1,
            "layer_dependence": across / (m2 * below) - 1,
        }
        return {name: values.mean(-1) for name, values in by_input.items()}

    results = delta_method(joint, statistics, _ROUNDING)
    results["neuron_dependence"][0][torch.tensor(widths) < 2] = torch.nan
    results["layer_dependence"][0][0] = torch.nan
    return results
