"""The errors of each input's variances, and the largest that its kernel with any other can have.

These cost no more than the variances do. Most networks can't amplify rounding for any pair, and
then need no bookkeeping in the pass over pairs.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ....arguments import AccuracyError
from ....inputs import reciprocal
from ....primitives.arrays import sqrt_
from ...gaussian.adaptive_quadrature import EPS
from ...gaussian.expectations import Expectations
from ..own_pass import TIGHTEST_TOLERANCE
from ..pairs import Pairs
from ..rules.base import Entries, Rule
from ..rules.channels import Gram
from ..rules.nonlinear import Activate, Centre, Rescale
from ..rules.sites import SiteMap, TiedAttention
from ..statistics import Statistics
from .growth import BUDGET, ROUNDING, ActivationErrors

_VARIANCE_BUDGET = 1e-10  # for the relative error of a variance's root
_NEGLIGIBLE = 1e-11


class Errors(NamedTuple):
    """Absolute errors [inputs, *sites]. A bound b means that the pair (u, v) has at most √(b_u b_v)."""

    variance: Tensor  # half of the variance's, so that over the variance it is its root's
    rounding: Tensor  # a bound
    series: Tensor  # a bound, for each unit of the series' tolerance

    def bound(self, tolerance: float) -> Tensor:
        return self.rounding + tolerance * self.series


def _relative(error: Tensor, variance: Tensor) -> Tensor:
    """Infinite where a variance has cancelled, and zero where it is zero exactly."""
    return (error / variance.clamp(min=0)).masked_fill_(error == 0, 0.0)


def _all_relative(errors: Errors, variance: Tensor) -> Errors:
    """Flat. A variance is rarely zero, and then a plain division does."""
    divide = torch.div if variance.amin() > 0 else _relative
    return Errors(*(divide(each, variance).flatten() for each in errors))


class ErrorBounds:
    """For the `rules` in order, with the statistics of plain values.

    Pooling turns the errors between an input's own sites into those of a variance. The bounds stand
    for them, unless they were `measured`: the errors of variances [inputs, *sites] for a `SiteMap`,
    and for attention's queries the largest in each row.
    """

    def __init__(
        self,
        rules: Sequence[Rule],
        outputs: Sequence[int],
        statistics: Statistics,
        measured: Mapping[int, Tensor] | None = None,
    ) -> None:
        self.statistics, self._measured = statistics, measured
        self.errors: dict[int, Errors] = {}
        self.scale_errors: dict[int, Tensor] = {}  # of an activation's argument, relative and flat
        self.fresh: dict[int, Tensor] = {}  # a bound on what a linear rule adds
        self.cancelled: dict[int, Tensor] = {}  # the relative error that cancellation leaves
        self.coherence: dict[int, Tensor] = {}  # the share of a `SiteMap`'s errors that add up
        activations = [rule.activation for rule in rules if isinstance(rule, Activate)]
        all_closed = all(phi.closed_form for phi in activations)
        self._mean_error = 2 * ROUNDING if all_closed else TIGHTEST_TOLERANCE
        self._pairs = Pairs.own(torch.arange(len(statistics.x), device=statistics.x.device))
        self._judged: list[Rule] = []
        largest, judged_slots = [], set(outputs)
        for rule in rules:
            errors = self.errors[rule.slot] = self._errors_of(rule)
            if isinstance(rule, Activate) or rule.slot in judged_slots:
                relative = _all_relative(errors, statistics.variances[rule.slot])
                largest.append(torch.stack([each.amax() for each in relative]))
                self._judged.append(rule)
        self._largest = Errors(*torch.stack(largest).nan_to_num(nan=torch.inf).T.cpu())

    @property
    def first_inaccurate(self) -> Rule | None:
        """The first rule whose variances miss the accuracy."""
        missed = (self._largest.variance >= _VARIANCE_BUDGET).nonzero()
        return self._judged[int(missed[0])] if len(missed) else None

    @property
    def worth_measuring(self) -> bool:
        """Whether the bounds between an input's own sites may be all that is inaccurate."""
        if not self.coherence:
            return False
        cancelled = torch.stack([self.cancelled[slot].max() for slot in self.coherence])
        return bool(self.first_inaccurate) or not cancelled.max() < _NEGLIGIBLE

    def require_accurate_variances(self) -> None:
        if rule := self.first_inaccurate:
            raise AccuracyError(
                "the recursion for the variance amplifies rounding beyond 1e-9 by "
                f"{self.statistics.program.nodes[rule.place].name}; reduce depth, move weight_var "
                "away from this unstable point, or add a bias where terms cancel"
            )

    @property
    def series_tolerance(self) -> float:
        """The loosest tolerance for each activation that keeps their sum within the budget."""
        amplification = max(2.0, float(self._largest.series.max()))
        return max(TIGHTEST_TOLERANCE, BUDGET / 2 / amplification)

    def worst_case(self, tolerance: float) -> float:
        """The largest relative error that any pair can have after any activation."""
        return float(self._largest.bound(tolerance).max())

    def moments(self, rule: Activate) -> Expectations:
        moments = self.statistics.moments[rule.slot]
        assert isinstance(moments, Expectations)
        return moments

    def of_activation(self, rule: Activate, rows: Tensor, columns: Tensor) -> ActivationErrors:
        return ActivationErrors(self.moments(rule), self.scale_errors[rule.slot], rows, columns)

    def root_error(self, slot: int) -> Tensor:
        """The relative error of the root of a slot's variances."""
        return _relative(self.errors[slot].variance, self.statistics.variances[slot])

    def _errors_of(self, rule: Rule) -> Errors:
        variance = self.statistics.variances[rule.slot]
        if isinstance(rule, Gram):
            return Errors(EPS * variance, ROUNDING * variance, torch.zeros_like(variance))
        if isinstance(rule, Activate):
            return self._activated(rule)
        if isinstance(rule, SiteMap):
            return self._mapped(rule)
        at = Entries(self.statistics, self._pairs, rule.sites, False, rule.masked, 0.0)
        by_kind = zip(*(self.errors[slot] for slot in rule.sources))
        errors = Errors(*(rule.linear(arrays, at) for arrays in by_kind))
        if isinstance(rule, Rescale):
            return errors._replace(variance=self._rescaled(rule, errors.variance))
        if not rule.uses_means:
            return errors
        # The products of means are as large as the sources' variances, and may cancel them.
        size = rule.linear([self.statistics.variances[slot] for slot in rule.sources], at)
        if isinstance(rule, Centre):
            size = torch.maximum(size, self.statistics.variances[rule.whole])
        fresh = self.fresh[rule.slot] = self._mean_error * size
        self.cancelled[rule.slot] = fresh * reciprocal(variance)
        return Errors(errors.variance + fresh / 2, errors.rounding + fresh, errors.series)

    def _activated(self, rule: Activate) -> Errors:
        moments, variance = self.moments(rule), self.statistics.variances[rule.sources[0]]
        source = _all_relative(self.errors[rule.sources[0]], variance)
        scale_error = self.scale_errors[rule.slot] = source.variance.clamp(min=EPS)
        fresh = (moments.drift * scale_error).add_(moments.rounding)
        # The second order matters where the first vanishes, as for sign of what may be zero.
        grown = moments.elasticity.abs().add_(scale_error).mul_(scale_error)
        errors = Errors(
            variance=sqrt_(grown.square_().addcmul_(moments.norm_error, moments.norm_error)),
            rounding=fresh.addcmul_(moments.steepness, source.rounding.add_(ROUNDING)),
            series=source.series.mul_(moments.steepness).add_(moments.truncation),
        )
        return Errors(*(each.mul_(moments.square).view(variance.shape) for each in errors))

    def _rescaled(self, rule: Rescale, inherited: Tensor) -> Tensor:
        """A group's error is part of the whole's, and that part divides out."""
        variance = self.statistics.variances[rule.slot].clamp(min=0)
        of_whole = self.errors[rule.whole].variance * self.statistics.gains[rule.slot].square()
        of_others = (of_whole - rule.share * inherited).clamp(min=0)
        return inherited * (1 - rule.share * variance).abs() + variance * (of_others + EPS)

    def _mapped(self, rule: SiteMap) -> Errors:
        def summed(array: Tensor, power: int) -> Tensor:
            magnitudes, statistics = rule.magnitudes(power, self.statistics)
            return magnitudes.mean([array], statistics)

        variance = self.statistics.variances[rule.slot]
        source = self.statistics.variances[rule.sources[0]].clamp(min=0)
        # Errors add up as the sites' values do, but they never cancel.
        size = torch.maximum(variance, summed(source, 2))
        coherence = size * reciprocal(summed(source.sqrt(), 1).square())
        inherited = self.errors[rule.sources[0]]
        errors = Errors(*(summed(each.sqrt(), 1).square() * coherence for each in inherited))
        fresh = ROUNDING * size
        if isinstance(rule, TiedAttention):
            fresh = fresh + 2 * self._attention_error(rule) * size
        errors = errors._replace(rounding=errors.rounding + fresh)
        own = errors.bound(TIGHTEST_TOLERANCE)
        if self._measured is not None:
            own = self._measured.get(rule.slot, fresh)
        self.fresh[rule.slot], self.coherence[rule.slot] = fresh, coherence
        self.cancelled[rule.slot] = own * (reciprocal(variance) - reciprocal(size)).clamp(min=0)
        return errors._replace(variance=torch.maximum(errors.variance, own / 2))

    def _attention_error(self, rule: TiedAttention) -> Tensor:
        """Σ_j |δM_ij|, from the errors of the logits. It vanishes where one site takes all."""
        queries = self.errors[rule.queries]
        between_sites = queries.bound(TIGHTEST_TOLERANCE)
        if self._measured is not None:
            between_sites = self._measured.get(rule.queries, queries.variance)
        logit_error = torch.maximum(between_sites, 2 * queries.variance).flatten(1).amax(1)
        spread = 2 * (1 - self.statistics.attention[rule.slot].square().sum(-1))
        error = abs(rule.logit_scale) * logit_error[:, None] * spread.clamp(0, 1)
        return error.view(-1, *rule.sites)
