"""The kinds of claim that an experiment can make. `rule.judge` turns them into verdicts."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .fits import Fit, fit_exponent, fit_limit
from .verdicts import with_error
from .widths import Widths

Z95 = 1.96
RATE_MARGIN = 0.1


@dataclass(frozen=True)
class Claim:
    """`statement` is worded so that it is true of a healthy run."""

    statement: str
    _: KW_ONLY
    layer: int | None = None


@dataclass(frozen=True)
class Decided(Claim):
    """One whose verdict needs no rule."""

    status: str
    reason: str


@dataclass(frozen=True)
class PassesTests(Claim):
    """A null hypothesis that is exact at finite width survives all its tests."""

    p_values: list[float]
    draws: int


@dataclass(frozen=True)
class Frequency:
    """How often something happened in independent trials, and how often it should have."""

    what: str  # as in "95% intervals cover"
    hits: int
    trials: int
    expected: float
    margin: float  # it holds once the discrepancy is bounded by this
    theory_error: float = 0.0  # a bound on that of `expected`


@dataclass(frozen=True)
class HasFrequencies(Claim):
    """Each of these is as expected."""

    frequencies: list[Frequency]


@dataclass(frozen=True)
class Measured(Claim, ABC):
    """One about `values` [widths, ...], which have independent standard `errors` at each width."""

    widths: Widths
    values: ArrayLike
    errors: ArrayLike
    _: KW_ONLY
    margin: float  # the claim holds once the discrepancy is bounded by this
    # The prediction's own errors are the same at every width, so they don't average out.
    theory_error: float = 0.0  # a bound
    theory_stderr: ArrayLike = 0.0  # for each entry, where the prediction was sampled

    @property
    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """The values and their errors as [widths, entries]."""
        shape = len(self.widths.values), -1
        values = np.asarray(self.values, float).reshape(shape)
        rounding = 1e-14 * np.abs(values) + 1e-150
        return values, np.maximum(np.asarray(self.errors, float).reshape(shape), rounding)

    @property
    def defined_at(self) -> Widths:
        values, errors = self.table
        defined = np.isfinite(values + errors).all(1)
        return self.widths.needing(
            defined, "a layer has too few neurons; use larger widths", "widths"
        )

    def _limit(self, kept: np.ndarray, order: int) -> Fit:
        fit = fit_limit(self.widths, *self.table, kept, order)
        of_theory = np.broadcast_to(np.ravel(self.theory_stderr), fit.value.shape)
        return replace(fit, noise=np.vstack([fit.noise, of_theory]))

    @abstractmethod
    def discrepancy(self, kept: np.ndarray, order: int) -> Fit | None:
        """From the `kept` widths, allowing this many orders in 1/N."""

    @abstractmethod
    def describe(self, discrepancy: float, error: float) -> str:
        """The finding in words."""


@dataclass(frozen=True)
class TendsToZero(Measured):
    """Every entry of the values tends to zero as N → ∞."""

    _: KW_ONLY
    what: str = "the relative difference"
    unknowns: ClassVar = 1  # of a fit, besides its orders in 1/N
    orders: ClassVar = (1, 2)  # the size of a term in 1/N can't be told without fitting it

    def discrepancy(self, kept: np.ndarray, order: int) -> Fit:
        return self._limit(kept, order)

    def describe(self, discrepancy: float, error: float) -> str:
        return f"at N → ∞, {self.what} is {with_error(discrepancy, error)}"


@dataclass(frozen=True)
class IsZero(Measured):
    """Every entry of the values is zero at every width, so the widths are pooled."""

    _: KW_ONLY
    what: str = "it"

    def discrepancy(self, kept: np.ndarray, order: int = 0) -> Fit:
        return replace(self._limit(kept, order), next_order=0.0, next_order_noise=0.0)

    def describe(self, discrepancy: float, error: float) -> str:
        return f"pooled over widths, {self.what} is {with_error(discrepancy, error)}"


@dataclass(frozen=True)
class FallsAs(Measured):
    """The values [widths] fall as N^exponent."""

    _: KW_ONLY
    exponent: float
    quantity: str = ""  # its name in the table of exponents
    margin: float = RATE_MARGIN
    unknowns: ClassVar = 2
    orders: ClassVar = (0, 1, 2)  # the values' own size gives that of the first correction

    def discrepancy(self, kept: np.ndarray, order: int) -> Fit | None:
        values, errors = self.table
        fit = fit_exponent(self.widths, values[:, 0], errors[:, 0], kept, order)
        return fit and replace(fit, value=fit.value - self.exponent)

    def describe(self, discrepancy: float, error: float) -> str:
        found = with_error(self.exponent + discrepancy, error)
        return f"exponent {found}, expected {self.exponent:g}"


@dataclass(frozen=True)
class Differs(Claim):
    """Another claim is false. No measurement can refute this: a difference may be too small to see."""

    denied: Measured


def exponent_rows(claims: list[Claim]) -> list[dict[str, object]]:
    """The table `scaling`, from the fits with a term in 1/N. low and high bound 95% intervals."""
    rows: list[dict[str, object]] = []
    for claim in claims:
        if not isinstance(claim, FallsAs):
            continue
        usable = claim.defined_at.usable
        if usable.sum() < 3 or (fit := claim.discrepancy(usable, order=1)) is None:
            continue
        exponent, stderr = claim.exponent + fit.value.item(), fit.stderr.item()
        rows.append(
            {
                "quantity": claim.quantity,
                "layer": claim.layer,
                "exponent": exponent,
                "stderr": stderr,
                "expected": claim.exponent,
                "low": exponent - Z95 * stderr,
                "high": exponent + Z95 * stderr,
            }
        )
    return rows
