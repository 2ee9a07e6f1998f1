"""Exponentially small averages: tail probabilities of the kernel, and Z with extensive sources."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...arguments import AccuracyError, choice, finite_number, positive_number, whole_number
from ...display import Displayed
from ...networks.network import Inputs, Network
from ...options import MAX_DRAWS
from ...theory.field.layer_rate import can_occur
from ...theory.field.paths import KernelPath, PathCost
from ...theory.field.saddle import ending_at, free_cost, refuse_an_edge_with_an_atom, with_source
from ...theory.field.search import deviation_shares, minima, starts
from ...torch_settings import in_any_mode
from ...workers import exact_arithmetic
from ..accumulators import Moments, Tally
from .tilted import Proposal, TiltedEnsemble, WeightedDraws

LEAST_EFFECTIVE = 20
_PILOT_DRAWS = 4000
_TRUSTED_EFFECTIVE = 200  # draws stop at a target only once its error is this well known
_MOST_GROWTH = 30  # of the draws in one round


@dataclass(frozen=True)
class Tail(Displayed):
    """The probability of a rare kernel."""

    log_probability: float
    stderr: float  # of that logarithm, so the probability's relative error
    effective_sample_size: float
    draws: int


def log_mean(shares: Moments, log_unit: float) -> Tail:
    """The logarithm of the mean of `shares`, which are in units of exp(log_unit)."""
    if not shares.mean > 0:
        return Tail(-math.inf, math.inf, 0.0, shares.count)
    log_probability = math.log(float(shares.mean)) + log_unit
    error = float(shares.stderr / shares.mean)
    return Tail(log_probability, error, float(shares.effective_count), shares.count)


def _paths(cost: PathCost) -> list[KernelPath]:
    """Every saddle, and the paths between them: at finite N those carry probability too."""
    even, *lone = deviation_shares(cost)
    # Where saddles are about to merge, probability spreads far along the lines between them.
    fractions = (1, 0.75, 0.55, 0.4, 0.27, 0.14, -0.14, -0.27) if len(lone) <= 6 else (1, 0.5)
    between = [even.lerp(share, fraction) for share in lone for fraction in fractions]
    return sorted([*minima(cost), *starts(cost, between)], key=lambda path: path.cost)


def _cost_of_one_input(net: Network, x: Inputs, feature: str) -> PathCost:
    cost = free_cost(net, x, feature)
    points = cost.typical.shape[-1]
    if points != 1:
        raise ValueError(f"x must be one input for importance sampling; got {points}")
    return cost


def tail_proposal(net: Network, x: Inputs, threshold: float, upper: bool) -> Proposal | None:
    """For Pr(Kᴸ ≥ threshold), or ≤ if not `upper`, of one input. None if the event can't occur."""

    def log_value(kernel: Tensor) -> Tensor:
        return (kernel >= threshold if upper else kernel <= threshold).double().log()

    with exact_arithmetic():
        free = _cost_of_one_input(net, x, "the rate")
        chain, typical = free.chain, float(free.typical[-1])
        is_rare = threshold > typical if upper else threshold < typical
        if not is_rare:
            untilted = free.evaluate(free.typical[1:])
            assert untilted is not None
            return Proposal(chain, [untilted], log_value)
        cost = ending_at(free, threshold)
        assert cost.end is not None
        if not can_occur(chain.layers[-1].activation, cost.end):
            if threshold:
                refuse_an_edge_with_an_atom("threshold", chain, cost.end)
            return None
        return Proposal(chain, _paths(cost), log_value)


def source_proposal(net: Network, x: Inputs, source: float) -> Callable[[int], Proposal]:
    """At any width, for Z with the source on every neuron of the last layer, which is integrated exactly."""
    with exact_arithmetic():
        cost = with_source(_cost_of_one_input(net, x, "the saddle"), source)
        chain, paths = cost.chain, _paths(cost)

    def at_width(width: int) -> Proposal:
        strength = chain.widths(width)[-1] * source**2 / 2
        return Proposal(
            chain, paths, lambda kernel: -strength * chain.covariance(chain.depth, kernel)
        )

    return at_width


@in_any_mode
def tail(
    net: Network,
    x: Inputs,
    width: int = 256,
    threshold: float = 2.0,
    side: str = "upper",
    draws: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    target_error: float | None = None,
) -> Tail:
    """Pr(Kᴸ ≥ threshold), or ≤ for the lower side, by importance sampling.

    net: a chain of dense layers with Gaussian weights.
    x: one input, [1, n₀].
    width: N.
    threshold: a value of Kᴸ.
    side: "upper" or "lower".
    draws: 10,000 networks by default; with `target_error`, the most that it may use.
    target_error: draw until the probability's relative error is below this.
    seed, device: as for `sample`.
    """
    upper = choice("side", side, ("upper", "lower")) == "upper"
    threshold = finite_number("threshold", threshold)
    target = math.inf if target_error is None else positive_number("target_error", target_error)
    default = 10_000 if target_error is None else 10**7
    most = whole_number("draws", default if draws is None else draws, low=2, high=MAX_DRAWS)
    proposal = tail_proposal(net, x, threshold, upper)
    if proposal is None:
        return Tail(-math.inf, 0.0, math.inf, 0)
    ensemble, total = TiltedEnsemble(proposal, width, seed, device), Tally()

    def measure(chunk: WeightedDraws) -> Tally:
        return Tally(shares=Moments.of(chunk.shares))

    def needed() -> int:
        if target_error is None:
            return most
        if not total:
            return _PILOT_DRAWS
        found = log_mean(total["shares"], 0)
        for_the_target = (found.stderr / target) ** 2
        for_its_error = _TRUSTED_EFFECTIVE / max(1, found.effective_sample_size)
        excess = min(_MOST_GROWTH, max(for_the_target, for_its_error))
        return math.ceil(1.2 * excess * found.draws) if excess > 1 else 0

    drawn = 0
    while (wanted := min(most, needed())) > drawn:
        total = ensemble.tally(measure, range(drawn, wanted), total)
        drawn = wanted
    result = log_mean(total["shares"], ensemble.log_unit)
    if result.effective_sample_size < LEAST_EFFECTIVE or result.stderr > target:
        raise AccuracyError(
            f"draws: {result.draws:,} give an effective sample size of only "
            f"{result.effective_sample_size:.0f}; raise draws, or pass target_error alone"
        )
    return replace(result, log_probability=min(0.0, result.log_probability))
