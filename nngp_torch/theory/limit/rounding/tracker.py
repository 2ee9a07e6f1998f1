"""Following each entry's error through rules that could amplify it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ....inputs import reciprocal
from ..own_pass import TIGHTEST_TOLERANCE, OwnPass
from ..pairs import Pairs
from ..rules.base import Entries, Rule
from ..rules.channels import Gram
from ..rules.nonlinear import Activate
from ..rules.sites import SiteMap, TiedAttention
from ..schedule import Carried
from ..statistics import Statistics
from .bounds import ErrorBounds
from .exact_parallels import exactly_parallel
from .growth import ROUNDING


class RoundingTracker:
    """For one run over some pairs. Errors are absolute, and leave out those of the two norms.

    With `finds_parallels`, sign gives exactly ±1 where its arguments are exactly parallel.
    """

    def __init__(self, rules: Sequence[Rule], bounds: ErrorBounds, finds_parallels: bool) -> None:
        self._rules, self._bounds, self._finds_parallels = rules, bounds, finds_parallels
        self.worst: Tensor | None = None  # each pair's relative error, after the worst activation

    def follow(self, rule: Rule, sources: Sequence[Carried], kernel: Tensor, at: Entries) -> Tensor:
        if isinstance(rule, Gram):
            return torch.zeros_like(kernel)  # an activation counts the rounding of its argument
        errors = [source.error for source in sources if source.error is not None]
        if isinstance(rule, Activate):
            return self._activated(rule, sources[0].kernel, errors[0], kernel, at)
        bounds = self._bounds
        if isinstance(rule, SiteMap):
            magnitudes, statistics = rule.magnitudes(1, at.statistics)
            error = magnitudes.linear(errors, replace(at, statistics=statistics))
            error = error * at.outer(bounds.coherence[rule.slot].sqrt())
        else:
            error = rule.linear(errors, at)
        if rule.slot not in bounds.fresh:
            return error
        # An error in a variance that has partly cancelled goes into every correlation with it.
        cancelled = bounds.cancelled[rule.slot]
        from_norms = kernel.abs() * (at.left(cancelled) + at.right(cancelled)) / 2
        return error + at.outer(bounds.fresh[rule.slot].sqrt()) + from_norms

    def _activated(
        self, rule: Activate, covariance: Tensor, inherited: Tensor, kernel: Tensor, at: Entries
    ) -> Tensor:
        errors = self._bounds.of_activation(rule, *at.indices)
        moments = errors.moments
        rho = moments.correlation(covariance, *at.indices)
        if at.has_diagonal:
            rho = at.with_diagonal(rho, 0.0)
        size = at.outer(moments.square.sqrt())
        gap = (1 - (kernel * reciprocal(size)).abs()).clamp(min=ROUNDING)
        error = (inherited * at.outer(moments.inverse_scale)).add_(ROUNDING)
        error = errors.grown(error, 1 - rho.abs(), gap)
        error += errors.from_scales(gap) + moments.error(at.tolerance)
        error.clamp_(max=2)  # a correlation can be no further off
        if self._finds_parallels and rule.activation.degree == 0:
            candidates = (rho.abs() > 1 - 8 * ROUNDING) & (inherited == 0)
            exact = exactly_parallel(self._rules, rule.sources[0], rho, candidates, at)
            kernel[exact], error[exact] = rho[exact].sign(), 0
        if at.has_diagonal:
            error = at.with_diagonal(error, 0.0)
        by_pair = error.flatten(at.pairs.rows.ndim).mean(-1) if rule.sites else error
        self.worst = by_pair if self.worst is None else torch.maximum(self.worst, by_pair)
        return error * size


def error_bounds(own: OwnPass, outputs: Sequence[int], statistics: Statistics) -> ErrorBounds:
    """Bounds under which every variance is accurate, or an `AccuracyError`."""
    rules = own.schedule.rules
    bounds = ErrorBounds(rules, outputs, statistics)
    if bounds.worth_measuring:
        provisional = ErrorBounds(rules, outputs, statistics, measured={})
        bounds = ErrorBounds(rules, outputs, statistics, _errors_between_sites(own, provisional))
    bounds.require_accurate_variances()
    return bounds


def _errors_between_sites(own: OwnPass, bounds: ErrorBounds) -> dict[int, Tensor]:
    """What `ErrorBounds` calls `measured`, by tracking each input with itself."""
    schedule, x = own.schedule, bounds.statistics.x
    queries = {rule.queries for rule in schedule.rules if isinstance(rule, TiedAttention)}
    parts: dict[int, list[Tensor]] = {}
    for inputs in own.chunks(torch.arange(len(x), device=x.device)):
        tracker = RoundingTracker(schedule.all_rules, bounds, finds_parallels=True)
        pairs = Pairs.own(inputs)
        for rule, result in schedule.run(
            bounds.statistics, pairs, TIGHTEST_TOLERANCE, tracker=tracker
        ):
            if rule.slot in queries and result.error is not None:
                rows = result.error.reshape(len(inputs), *rule.sites, math.prod(rule.sites))
                parts.setdefault(rule.slot, []).append(rows.amax(-1))
            elif isinstance(rule, SiteMap):
                error = schedule.aligned(rule.slot, result).error
                assert error is not None
                parts.setdefault(rule.slot, []).append(error)
    return {slot: torch.cat(errors) for slot, errors in parts.items()}
