"""The limit kernels of a network that has no formula, from very wide samples.

The mean kernel is K + b/N + c/N² + …, so three widths give K without its first two biases. A wide
network costs no more for each neuron than a narrow one, and the narrower widths get little weight.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..arguments import AccuracyError
from ..inputs import entry_sizes
from ..networks.module import FromModule
from ..networks.network import Network
from ..theory.limit.api import require_formula
from .ensemble import Ensemble
from .modules.wide import STEP, WideModule
from .packing import Parts
from .running import RunningMean, draws_for

DEFAULT_TARGET = 3e-3
MODULE_WORK = 2**31  # numbers computed for a module's limit by default; some seconds
_MULTIPLES = (1, STEP, STEP**2)
# The weights that cancel b alone, and both b and c, for widths in the ratio STEP = 8.
_LINEAR, _QUADRATIC = (0, -1 / 7, 8 / 7), (1 / 441, -72 / 441, 512 / 441)
_LEAST_DRAWS = 50  # for an honest standard error
_WIDENINGS = 4
_LEAST_WORK = 2**16  # that a network is counted as; a tiny one's time is mostly overhead
_LARGEST_TRUNCATION = 0.05  # that is reported as an error, where there is no time for larger widths
_SIGNIFICANT = 4  # standard errors


def has_formula(net: Network, x: Tensor, readout: bool = False) -> bool:
    """Whether `kernels` gives the limit, and if `readout`, whether the readout has one too."""
    try:
        program = net.program(x) if readout else net.program_of_layers(x)
        require_formula(program)
    except ValueError:
        return False
    return True


def narrowest_width(net: Network, x: Tensor) -> int:
    """A width at which Σ 1/n is modest, and every layer has whole neurons and whole heads."""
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
        ensembles = [ensemble_at(narrowest * each) for each in _MULTIPLES]
        self.means = [RunningMean(each) for each in ensembles]
        # Each width gets neurons in proportion to its weight, which gives the least error.
        self._shares = [
            abs(weight / _QUADRATIC[-1]) * _MULTIPLES[-1] / multiple
            for weight, multiple in zip(_QUADRATIC, _MULTIPLES)
        ]
        self.work = sum(share * each.work for share, each in zip(self._shares, ensembles))

    def draw(self, at_widest: int) -> None:
        """The narrower widths cost little, and show the truncation only if their errors are honest."""
        for mean, share in zip(self.means[:-1], self._shares):
            mean.draw_until(max(_LEAST_DRAWS, math.ceil(share * at_widest)))
        self.means[-1].draw_until(at_widest)

    @property
    def std(self) -> Tensor:
        return self.means[-1].kernels.std

    def _combined(self, weights: list[float] | tuple[float, ...]) -> tuple[Tensor, Tensor]:
        moments = [mean.kernels for mean in self.means]
        size = entry_sizes(moments[-1].mean)  # tiny kernels' errors can't be squared
        terms = [weight * each.mean for weight, each in zip(weights, moments)]
        stderrs = [each.stderr for each in moments]
        if (few := moments[-1].count) < _LEAST_DRAWS:  # their own spread may be small by luck
            stderrs[-1] = stderrs[-1].maximum(moments[-2].std / math.sqrt(STEP * few))
        errors = [weight * each / size for weight, each in zip(weights, stderrs)]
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


class SampledLimit(NamedTuple):
    kernels: Tensor  # K⁰ … Kᴸ
    error: Tensor  # with the truncation
    draws: int  # at the largest width
    std: Tensor  # between those networks; behind a fixed width it doesn't vanish


def extrapolated(
    ensemble_at: Callable[[int], Ensemble],
    narrowest: int,
    draws: int | None,
    target: float | None,
    layers: list[int] | slice = slice(None),
    most_work: float = math.inf,
) -> SampledLimit:
    """`draws` are the networks at the largest width or, with a `target`, the most of them.

    Only the errors of the `layers` count. Short of the target, it stops once it has computed about
    `most_work` numbers, with the error that it has reached.
    """
    most = draws or 10**9
    for _ in range(_WIDENINGS):
        extrapolation = _Extrapolation(ensemble_at, narrowest)
        affordable = max(_LEAST_DRAWS, most_work / max(extrapolation.work, _LEAST_WORK))
        wanted = min(most, _LEAST_DRAWS) if target else most
        while True:
            extrapolation.draw(wanted)
            limit, stderr, truncation = extrapolation.result()
            error, size, drawn = torch.hypot(stderr, truncation), entry_sizes(limit), wanted
            worst, noise, bias = (
                float((each / size)[layers].max()) for each in (error, stderr, truncation)
            )
            within_reach = max(target, noise * math.sqrt(drawn / affordable)) if target else noise
            if bias > within_reach / 2 + 1e-7:
                break  # the widths are too narrow
            if target is None or worst <= target or drawn >= affordable - 1:
                return SampledLimit(limit, error, drawn, extrapolation.std)
            wanted = draws_for(target, worst, drawn, most if math.isinf(affordable) else 10**30)
            wanted = int(min(wanted, affordable))
        if affordable < 4 * _LEAST_DRAWS and bias < _LARGEST_TRUNCATION:
            extrapolation.draw(int(affordable))  # larger widths would cost too much
            limit, stderr, truncation = extrapolation.result()
            error, drawn = torch.hypot(stderr, truncation), max(drawn, int(affordable))
            return SampledLimit(limit, error, drawn, extrapolation.std)
        narrowest *= 4
    raise AccuracyError(
        f"the mean kernel doesn't settle as 1/N up to width {narrowest * 16:,}; the network may have "
        "no limit, or need a looser target_error"
    )


def sampled_limit(
    net: Network,
    x: Tensor,
    options: dict[str, Any],
    draws: int | None,
    target: float | None,
    layers: list[int] | slice,
) -> SampledLimit:
    """`options` are those of an `Ensemble`; the other arguments are those of `estimate`."""
    is_default = draws is None and target is None
    target = DEFAULT_TARGET if is_default else target
    counted = Parts.reported(layers, net.depth) if options["backward"] else layers
    if not isinstance(net, FromModule):
        ensemble_at = partial(Ensemble, net, x, **options)
        return extrapolated(ensemble_at, narrowest_width(net, x), draws, target, counted)
    wide = WideModule(net, partial(Ensemble, x=x, **options), options["backward"])
    every_layer = list(range(net.depth + 1))
    wide.require_limit(every_layer if options["backward"] or isinstance(layers, slice) else layers)
    most_work = MODULE_WORK if is_default else math.inf
    return extrapolated(wide.ensemble_at, wide.narrowest, draws, target, counted, most_work)
