"""Exponentially small averages: tail probabilities of the kernel, and Z with extensive sources."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...arguments import AccuracyError, choice, finite_number, positive_number, whole_number
from ...networks.mlp import MLP
from ...options import MAX_DRAWS
from ...theory.field.layer_rate import can_occur
from ...theory.field.paths import Path, Problem
from ...theory.field.saddle import end_problem, refuse_an_edge_with_an_atom, source_problem
from ...torch_settings import in_any_mode
from ...workers import exact_arithmetic
from ..accumulators import Moments, Tally
from .tilted import Proposal, TiltedEnsemble

LEAST_EFFECTIVE = 20


@dataclass(frozen=True)
class Tail:
    log_probability: float
    stderr: float  # of that logarithm, so the probability's relative error
    effective_sample_size: float
    draws: int


def log_mean(shares: Moments, log_unit: float) -> Tail:
    if not shares.mean > 0:
        return Tail(-math.inf, math.inf, 0.0, shares.count)
    spread = float(shares.spread / shares.mean) ** 2 / shares.count
    error = float(shares.stderr / shares.mean)
    return Tail(
        math.log(float(shares.mean)) + log_unit, error, shares.count / (1 + spread), shares.count
    )


def _paths(problem: Problem, ratio: Tensor) -> list[Path]:
    """Every saddle, and the paths between them: at finite N those carry probability too."""
    even, *lone = problem.shares()
    # Where saddles are about to merge, probability spreads far along the lines between them.
    fractions = (1, 0.75, 0.55, 0.4, 0.27, 0.14, -0.14, -0.27) if len(lone) <= 6 else (1, 0.5)
    between = [even.lerp(share, fraction) for share in lone for fraction in fractions]
    return sorted(
        [*problem.minima(ratio), *problem.starts(ratio, between)], key=lambda path: path.cost
    )


def _one_input(problem: Problem) -> Problem:
    if problem.typical.shape[-1] != 1:
        raise ValueError(
            f"x must be one input for importance sampling; got {problem.typical.shape[-1]}"
        )
    return problem


def tail_proposal(net: MLP, x: Any, threshold: float, upper: bool) -> Proposal | None:
    """None if the event can't occur."""

    def log_value(kernel: Tensor) -> Tensor:
        return (kernel >= threshold if upper else kernel <= threshold).double().log()

    with exact_arithmetic():
        typical = _one_input(end_problem(net, x, torch.eye(len(x)))[0]).typical
        problem, ratio = end_problem(net, x, threshold)
        if (threshold <= typical[-1]) if upper else (threshold >= typical[-1]):  # not rare
            plain = Problem(net, typical).evaluate(typical[1:])
            assert plain is not None
            return Proposal(net, [plain], log_value)
        assert problem.end is not None
        if not can_occur(net.layers[-1].activation, problem.end):
            if threshold:
                refuse_an_edge_with_an_atom("threshold", net, problem.end)
            return None
        return Proposal(net, _paths(problem, ratio), log_value)


def source_proposal(net: MLP, x: Any, source: float) -> Callable[[int], Proposal]:
    """At any width, for Z with the source on every neuron of the last layer, which is integrated exactly."""
    with exact_arithmetic():
        problem, ratio = source_problem(net, x, source)
        paths = _paths(_one_input(problem), ratio)

    def at_width(width: int) -> Proposal:
        strength = net.widths(width)[-1] * source**2 / 2
        return Proposal(
            net, paths, lambda kernel: -strength * (net.weight_var * kernel + net.bias_var)
        )

    return at_width


@in_any_mode
def tail(
    net: MLP,
    x: Any,
    width: int = 256,
    threshold: float = 2.0,
    side: str = "upper",
    draws: int | None = None,
    seed: int = 0,
    device: Any = "auto",
    target_error: float | None = None,
) -> Tail:
    """Pr(Kᴸ ≥ threshold), or ≤ for the lower side, for one input, by importance sampling.

    It draws 10,000 networks by default. With `target_error` it draws until the relative error is
    below that, and `draws` is the most that it may use.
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

    def receive(part: Tally) -> None:
        nonlocal total
        total = total.merged(part)

    def needed() -> int:
        if target_error is None or not total:
            return most if target_error is None else 4000
        found = log_mean(total["shares"], 0)
        excess = min(
            30, max((found.stderr / target) ** 2, 200 / max(1, found.effective_sample_size))
        )
        return math.ceil(1.2 * excess * found.draws) if excess > 1 else 0

    ensemble.run_until(lambda chunk: Tally(shares=Moments.of(chunk.shares)), receive, most, needed)
    result = log_mean(total["shares"], ensemble.log_unit)
    if result.effective_sample_size < LEAST_EFFECTIVE or result.stderr > target:
        raise AccuracyError(
            f"draws: {result.draws:,} give an effective sample size of only "
            f"{result.effective_sample_size:.0f}; raise draws, or pass target_error alone"
        )
    return replace(result, log_probability=min(0.0, result.log_probability))
