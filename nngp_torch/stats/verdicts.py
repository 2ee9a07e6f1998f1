"""Verdicts, and the rule that keeps false alarms rare across all of a run's claims."""

import math
from dataclasses import dataclass
from statistics import NormalDist

HOLDS, FAILS, NOT_RESOLVED, NOT_APPLICABLE = "holds", "fails", "not resolved", "not applicable"
STATUSES = (FAILS, NOT_RESOLVED, HOLDS, NOT_APPLICABLE)  # the worst first

FALSE_ALARMS = 0.005  # the chance that a correct setup says "fails" anywhere in a run
Z95 = 1.96
LEAST_DRAWS = 100


@dataclass(frozen=True)
class Verdict:
    claim: str
    verdict: str
    reason: str
    layer: int | None = None


@dataclass(frozen=True)
class Judge:
    """Shares the false-alarm rate evenly among a run's claims (Bonferroni)."""

    claims: int
    draws: int

    def level(self, comparisons: int = 1) -> float:
        return FALSE_ALARMS / self.claims / comparisons

    def critical(self, comparisons: int = 1) -> float:
        """The standard errors beyond which one of `comparisons` estimates refutes a claim."""
        z = -NormalDist().inv_cdf(self.level(comparisons) / 2)
        # Means of skewed values have heavier tails; this allows a skewness of 6 (Cornish-Fisher).
        return z + 2 * z * z / math.sqrt(self.draws)

    def more_draws(self, factor: float) -> str:
        """Advice for narrowing an interval `factor` times."""
        needed = max(self.draws * max(factor**2, 2), 10 * LEAST_DRAWS)
        return f"about {float(f'{needed:.1g}'):,.0f} draws would resolve it"


def with_error(value: float, error: float) -> str:
    """`value ± error`, to the error's second digit."""
    if not 1e-6 < error < 1e4:
        return f"{value:.3g} ± {error:.2g}"
    digits = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{digits}f} ± {error:.{digits}f}"
