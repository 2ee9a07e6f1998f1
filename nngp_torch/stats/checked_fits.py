"""Fits of a claim, each checked by fitting again without its narrowest width and with one more order."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from .claims import Z95, FallsAs, IsZero, TendsToZero
from .fits import Fit
from .looks import allowance, is_repeated
from .widths import Widths

SURVIVES = 3.0  # standard errors that a discrepancy must keep in every check
_DRIFT_TO_COME = 4.0  # the rest of a series whose terms shrink by a fifth each, in its last term


def _interval_z() -> float:
    """The standard errors in an interval that has 95% at all looks together."""
    return -NormalDist().inv_cdf(0.025 * allowance()) if is_repeated() else Z95


@dataclass(frozen=True)
class CheckedFit:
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
        shown += [self._drift(other, SURVIVES) for other in self.others]
        return np.max([np.full_like(self.fit.value, self.fit.next_order), *shown], axis=0)

    @property
    def bound(self) -> np.ndarray:
        return np.abs(self.fit.value) + _interval_z() * self.fit.stderr + self.truncation(Z95)

    def forecast(self) -> tuple[float, float]:
        """The bound in two parts: what no number of draws would remove, and what falls as 1/√draws."""
        fit, worst_z = self.fit, NormalDist().inv_cdf(1 - 0.1 / len(self.fit.value))
        offset = (np.abs(fit.value) - (worst_z + 1) * fit.stderr).max()
        drifts = [self._drift(check, worst_z + 1).max() for check in self.checks]
        lasting = max(0, offset) + max([0, fit.next_order - 2 * fit.next_order_noise, *drifts])
        return lasting, (_interval_z() + worst_z) * fit.stderr.max() + 2 * fit.next_order_noise

    def noise_shares(self, widths: Widths) -> dict[int, float]:
        """Of the noisiest entry's variance, by width."""
        variances = self.fit.noise[: len(widths.values), self.fit.stderr.argmax()] ** 2
        shares = variances / variances.sum()
        return {int(n): float(share) for n, share in zip(widths.values, shares) if share > 0}

    def surviving(self, critical: float) -> np.ndarray:
        """The size of each entry's discrepancy that neither noise nor truncation can explain."""
        sign = np.sign(self.fit.value)
        sizes = [sign * self.fit.value - critical * self.fit.stderr]
        sizes += [sign * check.value - SURVIVES * check.stderr for check in self.checks]
        return np.min(sizes, axis=0) - _DRIFT_TO_COME * self.truncation(1.0)


def checked_fits(claim: IsZero | TendsToZero | FallsAs, usable: np.ndarray) -> Iterator[CheckedFit]:
    """Every fit that leaves enough widths to check it."""
    if isinstance(claim, IsZero):  # nothing is extrapolated
        if usable.any():
            yield CheckedFit(claim.discrepancy(usable), 0, [], [])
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
            yield CheckedFit(fit, order, [fits[check] for check in checks], others)
