"""What can be said of a claim."""

import math
from dataclasses import dataclass, field
from typing import Any

from ..display import Displayed, Overview, as_frame

HOLDS, FAILS, NOT_RESOLVED, NOT_APPLICABLE = "holds", "fails", "not resolved", "not applicable"
STATUSES = (FAILS, NOT_RESOLVED, HOLDS, NOT_APPLICABLE)  # the worst first


@dataclass(frozen=True)
class Shortfall:
    """How far an estimate's variance must fall, and which widths it comes from."""

    factor: float
    shares: dict[int, float] = field(default_factory=dict)  # by width; empty if they aren't known


@dataclass(frozen=True)
class Verdict(Displayed):
    """A claim, its status, and the figures behind that in words."""

    claim: str
    verdict: str
    reason: str
    layer: int | None = None
    bound: float | None = None  # on the discrepancy, in margins; below 1 where the claim holds
    draws_needed: int | None = None  # at each width, if more draws would resolve it
    width_needed: int | None = None  # if larger widths would
    shortfall: Shortfall | None = None  # behind `draws_needed`; it isn't stored

    @property
    def record(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "shortfall"}

    def _overview(self) -> Overview:
        where = "" if self.layer is None else f", layer {self.layer}"
        return Overview(f"{self.claim}{where}: {self.verdict} ({self.reason})")

    def to_frame(self, name: str | None = None) -> Any:
        """One row."""
        return as_frame([self.record])


class Verdicts(Displayed, list[Verdict]):
    """A list of them."""

    def _overview(self) -> Overview:
        rows = [(v.verdict, v.claim, "" if v.layer is None else v.layer, v.reason) for v in self]
        return Overview(f"{len(self)} verdicts", ("verdict", "claim", "layer", "why"), rows)

    def to_frame(self, name: str | None = None) -> Any:
        """A row for each."""
        return as_frame([verdict.record for verdict in self])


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
