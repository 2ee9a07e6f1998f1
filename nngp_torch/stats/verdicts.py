"""What can be said of a claim."""

import math
from dataclasses import dataclass, field

HOLDS, FAILS, NOT_RESOLVED, NOT_APPLICABLE = "holds", "fails", "not resolved", "not applicable"
STATUSES = (FAILS, NOT_RESOLVED, HOLDS, NOT_APPLICABLE)  # the worst first


@dataclass(frozen=True)
class Verdict:
    """A claim, its status, and the figures behind that in words."""

    claim: str
    verdict: str
    reason: str
    layer: int | None = None
    bound: float | None = None  # on the discrepancy, in margins; below 1 where the claim holds
    draws_needed: int | None = None  # at each width, if more draws would resolve it
    width_needed: int | None = None  # if larger widths would


@dataclass(frozen=True)
class Answers:
    """What a report opens with: sentences, and small tables of text whose first rows are headings."""

    sentences: list[str]
    tables: list[list[list[str]]] = field(default_factory=list)
    legend: str = ""


def with_error(value: float, error: float) -> str:
    """`value ± error`, to the error's second digit."""
    if not 1e-6 < error < 1e4:
        return f"{value:.3g} ± {error:.2g}"
    digits = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{digits}f} ± {error:.{digits}f}"
