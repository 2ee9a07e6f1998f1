"""The one rule that turns claims into verdicts.

A claim about N → ∞ is an extrapolation. Each one is fitted, and then checked by fitting it again
without the narrowest width, and again with one more order in 1/N. The claim

- fails if the discrepancy is significant, survives those checks, and outweighs their drift;
- holds if the discrepancy, its 95% interval and its truncation together lie inside the margin;
- is otherwise not resolved.

Where claims are judged repeatedly, each look has its `allowance` of the errors of both kinds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import scipy

from .advice import lost_in_the_noise, needs_draws, needs_widths, said, without_a_fit
from .checked_fits import SURVIVES, CheckedFit, checked_fits
from .claims import (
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
from .looks import allowance
from .verdicts import FAILS, HOLDS, NOT_RESOLVED, Shortfall, Verdict, Verdicts
from .widths import ADVISED_EXPANSION, LEAST_DRAWS, Widths

FALSE_ALARMS = 0.005  # the chance that noise alone makes any claim of a run fail
_STDERRS_IN_A_MARGIN = 6  # of a sampled limit; with fewer, no draws can resolve the claim


def judge(claims: Sequence[Claim]) -> Verdicts:
    """A verdict on each claim. They share the run's rate of false alarms evenly (Bonferroni)."""
    return Verdicts(_verdict(claim, allowance() * FALSE_ALARMS / len(claims)) for claim in claims)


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
    if claim.draws < LEAST_DRAWS:
        return needs_draws(claim, "too few draws", claim.draws, Shortfall(2))
    if not count:
        return said(claim, NOT_RESOLVED, "there are too few neurons for any test")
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


def _critical(level: float, draws: int) -> float:
    """The standard errors beyond which an estimate refutes a claim."""
    z = -NormalDist().inv_cdf(level / 2)
    # Means of skewed values have heavier tails; this allows a skewness of 6 (Cornish-Fisher).
    return z + 2 * z * z / math.sqrt(draws)


def _refuting_entry(claim: Measured, checked: CheckedFit, level: float) -> int | None:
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
    candidates = list(checked_fits(claim, widths.usable))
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
    claim: Measured, widths: Widths, candidates: list[CheckedFit], found: str
) -> Verdict:
    """More draws would do if some fit's bound is mostly noise; otherwise larger widths."""
    if _STDERRS_IN_A_MARGIN * np.max(claim.theory_stderr) > claim.margin:
        return said(claim, NOT_RESOLVED, f"{found}; the sampled limit needs a smaller error")
    # An offset that one fit shows beyond doubt will not go away in a noisier one.
    offsets = (
        np.abs(c.fit.value) - SURVIVES * c.fit.stderr - c.truncation(1.0) for c in candidates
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
    only_bare_power_laws = isinstance(claim, FallsAs) and not any(c.order for c in candidates)
    if only_bare_power_laws and widths.usable.sum() > 3:  # enough for one more order
        return lost_in_the_noise(claim, widths)
    wider = max(8 * widths.values[-1], widths.width_for(ADVISED_EXPANSION))
    return needs_widths(claim, f"{found}; higher orders still show", wider)
