"""The one rule that turns claims into verdicts.

A claim about N → ∞ is an extrapolation. Each one is fitted, and then checked by fitting it again
without the narrowest width, and again with one more order in 1/N. The claim

- fails if the discrepancy is significant, survives those checks, and outweighs their drift;
- holds if the discrepancy, its 95% interval and its truncation together lie inside the margin;
- is otherwise not resolved.

Where claims are judged repeatedly, each look has its `allowance` of the errors of both kinds.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import scipy

from .advice import lost_in_the_noise, needs_draws, needs_widths, said, without_a_fit
from .claims import (
    Z95,
    Claim,
    Decided,
    Differs,
    FallsAs,
    Frequency,
    HasFrequencies,
    IsZero,
    Measured,
    PassesTests,
    TendsToZero,
)
from .fits import Fit
from .looks import allowance, is_repeated
from .verdicts import FAILS, HOLDS, NOT_RESOLVED, Shortfall, Verdict, Verdicts
from .widths import LEAST_DRAWS, Widths

FALSE_ALARMS = 0.005  # the chance that noise alone makes any claim of a run fail
_SURVIVES = 3.0  # standard errors that a discrepancy must keep in every check
_DRIFT_TO_COME = 4.0  # the rest of a series whose terms shrink by a fifth each, in its last term


def judge(claims: Sequence[Claim]) -> Verdicts:
    """A verdict on each claim. They share the run's rate of false alarms evenly (Bonferroni)."""
    return Verdicts(_verdict(claim, allowance() * FALSE_ALARMS / len(claims)) for claim in claims)


def _reach() -> float:
    """The standard errors in an interval that has 95% at all looks together."""
    return -NormalDist().inv_cdf(0.025 * allowance()) if is_repeated() else Z95


def _verdict(claim: Claim, level: float) -> Verdict:
    match claim:
        case Decided():
            return said(claim, claim.status, claim.reason)
        case PassesTests():
            return _on_tests(claim, level)
        case HasFrequencies():
            return _on_frequencies(claim, level)
        case Differs():
            return _on_a_difference(claim, level)
        case IsZero() | TendsToZero() | FallsAs():
            return _on_a_measurement(claim, level)
    raise TypeError(f"{type(claim).__name__} is no kind of claim that can be judged")


def _on_tests(claim: PassesTests, level: float) -> Verdict:
    count = len(claim.p_values)
    if claim.draws >= LEAST_DRAWS and not count:
        return said(claim, NOT_RESOLVED, "there are too few neurons for any test")
    if claim.draws < LEAST_DRAWS:
        return needs_draws(claim, "too few draws", claim.draws, Shortfall(2))
    least, level = min(claim.p_values), level / count
    reason = f"the least of {count} p-values is {least:.2g}; {level:.1g} would reject"
    return said(claim, FAILS if least < level else HOLDS, reason)


def _discrepancies(each: Frequency, level: float) -> tuple[float, float]:
    """The least and the largest within Clopper and Pearson's exact interval."""
    hits, misses, quantile = each.hits, each.trials - each.hits, scipy.special.betaincinv
    low = float(quantile(hits, misses + 1, level / 2)) if hits else 0.0
    high = float(quantile(hits + 1, misses, 1 - level / 2)) if misses else 1.0
    below, above = each.expected - low, high - each.expected
    return max(0.0, -below, -above), max(below, above)


def _on_frequencies(claim: HasFrequencies, level: float) -> Verdict:
    if not all(each.trials for each in claim.frequencies):
        return said(claim, NOT_RESOLVED, "there are no independent trials")
    entries, level = claim.frequencies, level / len(claim.frequencies)
    refuted = [each for each in entries if _discrepancies(each, level)[0] > each.theory_error]
    bounds = [_discrepancies(each, 0.05)[1] / each.margin for each in entries]
    worst_first = [entries[place] for place in np.argsort(bounds)[::-1]]
    shown = refuted[:2] or sorted(worst_first[:2], key=entries.index)
    found = "; ".join(
        f"{each.what} {each.hits:,} of {each.trials:,} ({each.hits / each.trials:.1%})"
        for each in shown
    )
    if refuted or max(bounds) < 1:
        return replace(said(claim, FAILS if refuted else HOLDS, found), bound=max(bounds))
    reason = f"{found}; more test inputs would resolve it"
    return replace(said(claim, NOT_RESOLVED, reason), bound=max(bounds))


def _on_a_difference(claim: Differs, level: float) -> Verdict:
    denied = replace(_verdict(claim.denied, level), claim=claim.statement, layer=claim.layer)
    if denied.verdict == FAILS:
        return said(claim, HOLDS, denied.reason)
    if denied.verdict == HOLDS:
        reason = f"{denied.reason}: any difference is below {claim.denied.margin:g}"
        return said(claim, NOT_RESOLVED, reason)
    return denied


@dataclass(frozen=True)
class _Checked:
    """A fit, beside those that check it."""

    fit: Fit
    order: int
    checks: list[Fit]  # without the narrowest width, and with one more order
    others: list[Fit]  # those that leave out more widths; for a bare power law, any of first order

    def _drift_noise(self, other: Fit) -> np.ndarray:
        return np.linalg.norm(other.noise - self.fit.noise, axis=0)

    def _drift(self, other: Fit, allowed_noise: float) -> np.ndarray:
        drift = np.abs(other.value - self.fit.value)
        return np.maximum(0, drift - allowed_noise * self._drift_noise(other))

    def truncation(self, allowed_noise: float) -> np.ndarray:
        """What the neglected orders may add: as expected, or as the other fits show beyond noise."""
        shown = [self._drift(other, allowed_noise) for other in self.checks]
        shown += [self._drift(other, _SURVIVES) for other in self.others]
        return np.max([np.full_like(self.fit.value, self.fit.next_order), *shown], axis=0)

    @property
    def bound(self) -> np.ndarray:
        return np.abs(self.fit.value) + _reach() * self.fit.stderr + self.truncation(Z95)

    def forecast(self) -> tuple[float, float]:
        """The bound in two parts: what no number of draws would remove, and what falls as 1/√draws."""
        fit, worst_z = self.fit, NormalDist().inv_cdf(1 - 0.1 / len(self.fit.value))
        offset = (np.abs(fit.value) - (worst_z + 1) * fit.stderr).max()
        drifts = [self._drift(check, worst_z + 1).max() for check in self.checks]
        lasting = max(0, offset) + max([0, fit.next_order - 2 * fit.next_order_noise, *drifts])
        return lasting, (_reach() + worst_z) * fit.stderr.max() + 2 * fit.next_order_noise

    def noise_shares(self, widths: Widths) -> dict[int, float]:
        """Of the noisiest entry's variance, by width."""
        variances = self.fit.noise[: len(widths.values), self.fit.stderr.argmax()] ** 2
        shares = variances / variances.sum()
        return {int(n): float(share) for n, share in zip(widths.values, shares) if share > 0}

    def surviving(self, critical: float) -> np.ndarray:
        """The size of each entry's discrepancy that neither noise nor truncation can explain."""
        sign = np.sign(self.fit.value)
        sizes = [sign * self.fit.value - critical * self.fit.stderr]
        sizes += [sign * check.value - _SURVIVES * check.stderr for check in self.checks]
        return np.min(sizes, axis=0) - _DRIFT_TO_COME * self.truncation(1.0)


def _checked_fits(claim: IsZero | TendsToZero | FallsAs, usable: np.ndarray) -> Iterator[_Checked]:
    """Every fit that leaves enough widths to check it."""
    if isinstance(claim, IsZero):  # nothing is extrapolated
        if usable.any():
            yield _Checked(claim.discrepancy(usable), 0, [], [])
        return
    fits: dict[tuple[int, int], Fit] = {}
    for dropped, narrowest in enumerate(np.flatnonzero(usable)):
        kept = usable & (np.arange(len(usable)) >= narrowest)
        highest = min(claim.orders[-1] + 1, kept.sum() - claim.unknowns)
        for order in range(claim.orders[0], highest + 1):
            if fit := claim.discrepancy(kept, order):
                fits[dropped, order] = fit
    for (dropped, order), fit in fits.items():
        checks = [(dropped + 1, order), (dropped, order + 1)]
        if all(check in fits for check in checks):
            others = [other for (d, o), other in fits.items() if d > dropped and o >= order]
            if order == 0:  # the widths left out may show a first order far larger than expected
                others += [other for (d, o), other in fits.items() if d < dropped and o == 1]
            yield _Checked(fit, order, [fits[check] for check in checks], others)


def _critical(level: float, draws: int) -> float:
    """The standard errors beyond which an estimate refutes a claim."""
    z = -NormalDist().inv_cdf(level / 2)
    # Means of skewed values have heavier tails; this allows a skewness of 6 (Cornish-Fisher).
    return z + 2 * z * z / math.sqrt(draws)


def _refuting_entry(claim: Measured, checked: _Checked, level: float) -> int | None:
    fit = checked.fit
    excess = checked.surviving(_critical(level / len(fit.value), claim.widths.draws))
    excess -= claim.theory_error
    if isinstance(claim, FallsAs):
        # A faster fall refutes nothing: the leading term may be small beside the next.
        excess = np.where(fit.value > 0, excess - claim.margin, 0)
    allows_a_first_order = checked.order > 0 or isinstance(claim, IsZero)
    return int(excess.argmax()) if allows_a_first_order and excess.max() > 0 else None


def _finding(claim: Measured, fit: Fit, entry: int) -> str:
    found = claim.describe(fit.value[entry], fit.stderr[entry])
    return found if len(fit.value) == 1 else f"{found} at the worst of {len(fit.value)} entries"


def _on_a_measurement(claim: IsZero | TendsToZero | FallsAs, level: float) -> Verdict:
    widths = claim.defined_at
    candidates = list(_checked_fits(claim, widths.usable))
    if not candidates:
        return without_a_fit(claim, widths)
    best = min(candidates, key=lambda checked: checked.bound.max())
    bound = (float(best.bound.max()) + claim.theory_error) / claim.margin
    for checked in candidates:
        if (entry := _refuting_entry(claim, checked, level)) is not None:
            return replace(said(claim, FAILS, _finding(claim, checked.fit, entry)), bound=bound)
    found = _finding(claim, best.fit, int(best.bound.argmax()))
    if bound < 1:
        reason = f"{found}; off by at most {bound * claim.margin:.2g}"
        return replace(said(claim, HOLDS, reason), bound=bound)
    return replace(_short_of_a_bound(claim, widths, candidates, found), bound=bound)


def _short_of_a_bound(
    claim: Measured, widths: Widths, candidates: list[_Checked], found: str
) -> Verdict:
    """More draws would do if some fit's bound is mostly noise; otherwise larger widths."""
    if 6 * np.max(claim.theory_stderr) > claim.margin:
        return said(claim, NOT_RESOLVED, f"{found}; the sampled limit needs a smaller error")
    # An offset that one fit shows beyond doubt will not go away in a noisier one.
    offsets = (
        np.abs(c.fit.value) - _SURVIVES * c.fit.stderr - c.truncation(1.0) for c in candidates
    )
    offset = max(each.max() for each in offsets)
    shortfalls = []
    for checked in candidates:
        lasting, noise = checked.forecast()
        room = claim.margin - claim.theory_error - max(lasting, offset)
        if room > claim.margin / 4:
            shortfalls.append(Shortfall(max(2, (noise / room) ** 2), checked.noise_shares(widths)))
    if shortfalls:
        return needs_draws(claim, found, widths.draws, min(shortfalls, key=lambda s: s.factor))
    if (
        isinstance(claim, FallsAs)
        and widths.usable.sum() > 3
        and not any(c.order for c in candidates)
    ):
        return lost_in_the_noise(claim, widths)
    wider = max(8 * widths.values[-1], widths.width_for(0.03))
    return needs_widths(claim, f"{found}; higher orders still show", wider)
