"""The limit kernels of a network that has no formula, from very wide samples.

The mean kernel is K + b/N + c/N² + …, so three widths give K without its first two biases. A wide
network costs no more for each neuron than a narrow one, and the narrower widths get little weight.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import torch
from torch import Tensor

from ..arguments import AccuracyError
from ..inputs import entry_sizes
from ..networks.module import FromModule
from ..networks.network import Network
from ..theory.limit.api import require_formula
from .ensemble import Ensemble
from .running import RunningMean, draws_for

DEFAULT_TARGET = 3e-3
_MULTIPLES = (1, 8, 64)
# The weights that cancel b alone, and both b and c.
_LINEAR, _QUADRATIC = (0, -1 / 7, 8 / 7), (1 / 441, -72 / 441, 512 / 441)
_LEAST_DRAWS = 50  # for an honest standard error
_WIDENINGS = 4
_SIGNIFICANT = 4  # standard errors


def has_formula(net: Network, x: Tensor) -> bool:
    """Whether `kernels` gives the limit."""
    try:
        program = net.program(x)
        program.require_limit()
        require_formula(program)
    except ValueError:
        return False
    return True


def _narrowest(net: Network, x: Tensor) -> int:
    """A width at which Σ 1/n is modest, and every layer has whole neurons and whole heads."""
    if isinstance(net, FromModule):
        return 16
    program, step = net.program(x), 1
    widths = [affine.width for _, affine in program.affines() if affine.width.ratio]
    if any(affine.law.moments <= 4 for _, affine in program.affines()):
        raise ValueError("weights must have a fourth moment for a limit by sampling")
    for width in widths:
        for ratio in width.blocks:
            step = math.lcm(
                step, (Fraction(ratio).limit_denominator(16) / width.multiple).denominator
            )
    # The inputs' own channels, where Concat has put them beside wide ones, must be the fewer.
    beside = (2 * node.width.fixed / node.width.ratio for node in program.nodes if node.width.ratio)
    least = max(16, 2 * sum(1 / width.ratio for width in widths), *beside)
    return step * math.ceil(least / step)


class _Extrapolation:
    def __init__(self, ensemble_at: Callable[[int], Ensemble], narrowest: int) -> None:
        self.means = [RunningMean(ensemble_at(narrowest * each)) for each in _MULTIPLES]

    def draw(self, at_widest: int) -> None:
        """Each width gets neurons in proportion to its weight, which gives the least error."""
        for mean, multiple, weight in zip(self.means, _MULTIPLES, _QUADRATIC):
            share = abs(weight / _QUADRATIC[-1]) * _MULTIPLES[-1] / multiple
            mean.draw_until(max(min(at_widest, _LEAST_DRAWS), math.ceil(share * at_widest)))

    def _combined(self, weights: list[float] | tuple[float, ...]) -> tuple[Tensor, Tensor]:
        moments = [mean.kernels for mean in self.means]
        size = entry_sizes(moments[-1].mean)  # tiny kernels' errors can't be squared
        terms = [weight * each.mean for weight, each in zip(weights, moments)]
        errors = [weight * each.stderr / size for weight, each in zip(weights, moments)]
        return torch.stack(terms).sum(0), torch.stack(errors).norm(dim=0) * size

    def result(self) -> tuple[Tensor, Tensor, Tensor]:
        """The limit, its standard error, and a bound on what the neglected orders leave."""
        limit, stderr = self._combined(_QUADRATIC)
        last_order, noise = self._combined([a - b for a, b in zip(_QUADRATIC, _LINEAR)])
        limit[0] = self.means[-1].kernels.mean[0]
        last_order[0] = 0
        return limit, stderr, (last_order.abs() - noise).clamp(min=0) + self._slower_than_assumed()

    def _slower_than_assumed(self) -> Tensor:
        """Under 1/N the second step in width changes the mean by an eighth of the first's change."""
        (first, _), (second, noise) = self._combined((1, -1, 0)), self._combined((0, 1, -1))
        return (second.abs() - first.abs() / 4 - _SIGNIFICANT * noise).clamp(min=0)


def sampled_limit(
    net: Network,
    x: Tensor,
    ensemble_at: Callable[[int], Ensemble],
    draws: int | None,
    target_error: float | None,
) -> tuple[Tensor, Tensor, int]:
    """K⁰ … Kᴸ, their errors with the truncation, and the networks drawn at the largest width.

    `draws` are those networks or, with a `target_error`, the most of them.
    """
    target = DEFAULT_TARGET if draws is None and target_error is None else target_error
    most, narrowest = draws or 10**9, _narrowest(net, x)
    for _ in range(_WIDENINGS):
        extrapolation = _Extrapolation(ensemble_at, narrowest)
        wanted = min(most, _LEAST_DRAWS) if target else most
        while True:
            extrapolation.draw(wanted)
            limit, stderr, truncation = extrapolation.result()
            error, size = torch.hypot(stderr, truncation), entry_sizes(limit)
            drawn, worst = extrapolation.means[-1].draws, float((error / size).max())
            if (truncation / size).max() > (target or float((stderr / size).max())) / 2 + 1e-7:
                break  # the widths are too narrow
            if target is None or worst <= target:
                return limit, error, drawn
            wanted = draws_for(target, worst, drawn, most)
        narrowest *= 4
    raise AccuracyError(
        f"the mean kernel doesn't settle as 1/N up to width {narrowest * 16:,}; the network may have "
        "no limit, or need a looser target_error"
    )
