"""From estimates over a ladder of widths to verdicts in plain words."""

from dataclasses import dataclass

import numpy as np

from .fits import PowerFit, extrapolate, fit_power
from .verdicts import FAILS, HOLDS, LEAST_DRAWS, NOT_RESOLVED, Z95, Judge, with_error

RATE_MARGIN = 0.1
Ruling = tuple[str, str]  # a status, and its reason


@dataclass(frozen=True)
class Ladder:
    """The widths, and at which of them averages can be trusted."""

    widths: np.ndarray
    usable: np.ndarray
    obstacle: str  # why some can't, and what to do about it
    smallness: np.ndarray

    def lacks(self, needed: int) -> Ruling | None:
        if self.usable.sum() >= needed:
            return None
        if len(self.widths) < needed:
            return NOT_RESOLVED, f"this needs at least {needed} widths"
        return NOT_RESOLVED, self.obstacle

    def needing(
        self, met: np.ndarray, obstacle: str, smallness: np.ndarray | None = None
    ) -> "Ladder":
        """Without the widths that don't meet a further condition."""
        obstacle = self.obstacle if (met | ~self.usable).all() else obstacle
        smallness = self.smallness if smallness is None else smallness
        return Ladder(self.widths, self.usable & met, obstacle, smallness)

    def shallower_than(self, limit: float, inverse_widths: np.ndarray) -> "Ladder":
        why = "Σ 1/n is too large for a term in 1/N; use larger widths"
        return self.needing(inverse_widths <= limit, why, 5 * inverse_widths)

    def only(self, defined: np.ndarray) -> "Ladder":
        return self.needing(
            defined, "at some widths the layer has too few neurons for this statistic"
        )


def plain_ladder(widths: np.ndarray, draws: int) -> Ladder:
    usable = np.full(len(widths), draws >= LEAST_DRAWS)
    return Ladder(widths, usable, f"too few draws; use {10 * LEAST_DRAWS:,} or more", 1 / widths)


def rule_on_rate(
    judge: Judge, ladder: Ladder, values: np.ndarray, errors: np.ndarray, expected: float
) -> tuple[Ruling, PowerFit | None]:
    """Do the values fall as N^expected?"""
    ladder = ladder.only(np.isfinite(values))
    if ruling := ladder.lacks(3):
        return ruling, None
    values, errors = values[ladder.usable], errors[ladder.usable]
    fit = fit_power(ladder.widths[ladder.usable], values, errors)
    if fit is None:
        third = np.sort(np.abs(values) / np.maximum(errors, 1e-300))[-3]
        advice = judge.more_draws(30 / max(third, 1.0))
        return (NOT_RESOLVED, f"the effect is lost in the noise; {advice}, or more"), None
    miss, reach = abs(fit.exponent - expected), Z95 * fit.stderr
    found = f"exponent {with_error(fit.exponent, fit.stderr)}, expected {expected:g}"
    if miss + reach < RATE_MARGIN:
        return (HOLDS, found), fit
    if miss - judge.critical() * fit.stderr - fit.remainder > RATE_MARGIN:
        return (FAILS, found), fit
    if miss > max(1.5 * reach, RATE_MARGIN / 2):
        return (NOT_RESOLVED, f"{found}; higher orders still show, so use larger widths"), fit
    return (NOT_RESOLVED, f"{found}; {judge.more_draws(2 * reach / RATE_MARGIN)}"), fit


def rule_on_agreement(
    judge: Judge,
    differences: np.ndarray,
    errors: np.ndarray,
    margin: float,
    what: str,
    remainder: float = 0.0,
) -> Ruling:
    """Are all the differences zero? It holds when none is significant and all are within margin."""
    differences, errors = np.ravel(differences), np.ravel(errors)
    size = np.abs(differences)
    excess = (size - remainder) / np.maximum(errors, 1e-300)
    worst = int(excess.argmax())
    if excess[worst] > judge.critical(len(size)):
        return FAILS, f"{what} is {with_error(differences[worst], errors[worst])}, not 0"
    worst = int((size + Z95 * errors).argmax())
    found = f"{what} is {with_error(differences[worst], errors[worst])}"
    found += f" at the worst of {len(size)} entries" * (len(size) > 1)
    significant = (size > judge.critical(len(size)) * errors).any()
    if size[worst] + Z95 * errors[worst] < margin:
        return HOLDS, found + ", which higher orders can account for" * bool(significant)
    if significant:
        return NOT_RESOLVED, f"{found}; higher orders still show, so use larger widths"
    return NOT_RESOLVED, f"{found}; {judge.more_draws(5 * errors.max() / margin)}"


def rule_on_limit(
    judge: Judge,
    ladder: Ladder,
    values: np.ndarray,
    errors: np.ndarray,
    margin: float,
    what: str,
    slack: float = 0.0,
) -> Ruling:
    """Do the values [widths, entries] tend to zero, allowing a term in 1/N and the theory's `slack`?"""
    if ruling := ladder.lacks(2):
        return ruling
    keep = ladder.usable
    limit = extrapolate(ladder.widths[keep], values[keep], errors[keep], ladder.smallness[keep])
    what = f"at N → ∞, {what}"
    return rule_on_agreement(
        judge, limit.value, limit.stderr, margin, what, limit.remainder + slack
    )


def rule_on_zero(
    judge: Judge, ladder: Ladder, values: np.ndarray, errors: np.ndarray, margin: float, what: str
) -> Ruling:
    """Are the values [widths, ...] zero at every width? It pools them, weighted by width."""
    values, errors = values.reshape(len(values), -1), errors.reshape(len(values), -1)
    ladder = ladder.only(np.isfinite(values).all(1))
    if ruling := ladder.lacks(1):
        return ruling
    keep = ladder.usable
    weights = (ladder.widths[keep] / ladder.widths[keep].sum())[:, None]
    pooled, error = (weights * values[keep]).sum(0), np.linalg.norm(weights * errors[keep], axis=0)
    return rule_on_agreement(judge, pooled, error, margin, f"pooled over widths, {what}")


def rule_on_tests(judge: Judge, p_values: list[float]) -> Ruling:
    """Does a null hypothesis survive all its tests?"""
    if judge.draws < LEAST_DRAWS or not p_values:
        return NOT_RESOLVED, f"too few draws or neurons; use {10 * LEAST_DRAWS:,} draws or more"
    least, level = min(p_values), judge.level(len(p_values))
    reason = f"the least of {len(p_values)} p-values is {least:.2g}; {level:.1g} would reject"
    return FAILS if least < level else HOLDS, reason


def rule_on_vanishing(
    judge: Judge, ladder: Ladder, values: np.ndarray, errors: np.ndarray
) -> tuple[Ruling, PowerFit | None]:
    """Does an error fall with width at all, at whatever rate?"""
    if ruling := ladder.lacks(3):
        return ruling, None
    if (values < 1e-6).all():
        return (HOLDS, "every network has the limit kernel, to rounding"), None
    fit = fit_power(ladder.widths, values, np.maximum(errors, 1e-4 * values))
    if fit is None:
        return (NOT_RESOLVED, f"the error is lost in the noise; {judge.more_draws(3)}"), None
    found = f"the error is {values[-1]:.2g} at N = {ladder.widths[-1]:.0f}, with exponent "
    found += with_error(fit.exponent, fit.stderr)
    if fit.exponent + Z95 * fit.stderr < -2 * RATE_MARGIN:
        return (HOLDS, found), fit
    if fit.exponent - judge.critical() * fit.stderr - fit.remainder > -RATE_MARGIN:
        return (FAILS, found), fit
    return (NOT_RESOLVED, f"{found}; use larger widths"), fit


def rule_on_bound(
    judge: Judge, ladder: Ladder, values: np.ndarray, errors: np.ndarray, what: str
) -> Ruling:
    """Do the values stay bounded: growing by less than the root of the widths' range?"""
    if ruling := ladder.lacks(4):
        return ruling
    size, errors = np.abs(values[ladder.usable]), errors[ladder.usable]
    bound = (ladder.widths[ladder.usable][-1] / ladder.widths[ladder.usable][0]) ** 0.5 * (
        size + judge.critical() * errors
    )[:2].max()
    found = (
        f"{what} is {with_error(size[-1], errors[-1])} at the largest width, against a bound of "
        f"{bound:.2g}"
    )
    if (size - judge.critical(len(size)) * errors > bound).any():
        return FAILS, found
    if (size + Z95 * errors <= bound).all():
        return HOLDS, found
    return NOT_RESOLVED, f"{found}; {judge.more_draws(4 * errors.max() / bound)}"
