"""Verdicts on claims that aren't resolved, with the draws or the widths that would resolve them."""

import math
from dataclasses import replace

import numpy as np

from .claims import Claim, FallsAs, IsZero, Measured, TendsToZero
from .looks import is_repeated
from .verdicts import NOT_RESOLVED, Shortfall, Verdict
from .widths import ADVISED_EXPANSION, LARGEST_EXPANSION, LEAST_DRAWS, Widths


def said(claim: Claim, status: str, reason: str) -> Verdict:
    return Verdict(claim.statement, status, reason, claim.layer)


def lost_in_the_noise(claim: Measured, widths: Widths) -> Verdict:
    values, errors = claim.table
    typical_z = np.median(np.abs(values / errors)[widths.usable])
    # An exponent good to the margin takes widths that stand some 50 standard errors clear.
    factor = max(2, 50 / max(typical_z, 1.0))
    shares = {int(n): 1 / widths.usable.sum() for n in widths.values[widths.usable]}
    shortfall = Shortfall(factor**2, shares)
    return needs_draws(claim, "the effect is lost in the noise", widths.draws, shortfall)


def without_a_fit(claim: IsZero | TendsToZero | FallsAs, widths: Widths) -> Verdict:
    needed = 1 if isinstance(claim, IsZero) else claim.unknowns + claim.orders[0] + 1
    small = widths.expansion <= LARGEST_EXPANSION
    if widths.usable.sum() >= needed:
        return lost_in_the_noise(claim, widths)
    if len(widths.values) < needed:
        return needs_widths(claim, f"this needs {needed} widths", 8 * widths.values[-1])
    if small.sum() >= needed:
        return _obstructed(claim, widths)
    largest = widths.values[~small].max()
    reason = f"up to N = {largest:.0f} there is no expansion in 1/N: {widths.cause}"
    return needs_widths(
        claim, reason, max(2 * widths.values[-1], widths.width_for(ADVISED_EXPANSION))
    )


def _obstructed(claim: Claim, widths: Widths) -> Verdict:
    """How much of its cure an obstacle takes isn't known, so these are first guesses."""
    verdict = said(claim, NOT_RESOLVED, widths.obstacle)
    if widths.cure == "draws":
        return replace(verdict, draws_needed=max(4 * widths.draws, 10 * LEAST_DRAWS))
    if widths.cure == "widths":
        return replace(verdict, width_needed=2 * int(widths.values[-1]))
    return verdict


def _rounded_up(value: float) -> int:
    """To one digit."""
    unit = 10 ** math.floor(math.log10(value))
    return int(math.ceil(value / unit) * unit)


def needs_draws(claim: Claim, found: str, draws: int, shortfall: Shortfall) -> Verdict:
    needed = _rounded_up(max(draws * shortfall.factor, 10 * LEAST_DRAWS))
    # Between looks, the widths come to differ in their draws.
    amount = f"{_rounded_up(shortfall.factor):,} times the" if is_repeated() else f"{needed:,}"
    reason = f"{found}; about {amount} draws would resolve it"
    return replace(said(claim, NOT_RESOLVED, reason), draws_needed=needed, shortfall=shortfall)


def needs_widths(claim: Claim, found: str, width: float) -> Verdict:
    needed = _rounded_up(width)
    reason = f"{found}; use larger widths, up to about {needed:,}"
    return replace(said(claim, NOT_RESOLVED, reason), width_needed=needed)
