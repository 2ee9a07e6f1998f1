"""The widths at which a claim was measured, and at which of them an expansion in 1/N can be used."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

Cure = Literal["draws", "widths"] | None  # more draws, larger widths, or neither

LEAST_DRAWS = 100
# Beyond this expansion parameter no order is smaller than the one before it, and averages are so
# heavy-tailed that their errors mislead. ReLU networks reach it where Σ 1/n is 0.15.
LARGEST_EXPANSION = 0.75
ADVISED_EXPANSION = 0.03  # advice on larger widths aims at this


@dataclass(frozen=True)
class Widths:
    """Values of N in rising order, with what is known of each."""

    values: np.ndarray
    draws: int  # the fewest at any width
    expansion: np.ndarray  # ε: the expected size of each order of the expansion beside the last
    power: float = 1.0  # the expansion is in powers of N^(-power)
    # Why ε is large, where it is.
    cause: str = "the kernel is heavy-tailed, or few neurons tell close inputs apart"
    measured: np.ndarray | bool = True  # false where an estimate or its error can't be trusted
    obstacle: str = ""  # why not, and what to do about it
    cure: Cure = None  # of the obstacle

    @classmethod
    def of(cls, values: Iterable[int], draws: int, expansion: np.ndarray, cause: str = "") -> Self:
        widths = cls(np.array(list(values), float), draws, expansion, cause=cause or cls.cause)
        return widths.needing(draws >= LEAST_DRAWS, f"use {10 * LEAST_DRAWS:,} draws or more")

    @property
    def usable(self) -> np.ndarray:
        return (self.expansion <= LARGEST_EXPANSION) & self.measured

    def needing(self, met: np.ndarray | bool, obstacle: str, cure: Cure = "draws") -> Self:
        """Without the widths at which a condition on the measurement isn't met."""
        if np.all(met | ~self.usable):
            return self
        return replace(self, measured=met & self.measured, obstacle=obstacle, cure=cure)

    def with_expansion_at_least(self, expansion: np.ndarray, cause: str) -> Self:
        """For a claim that has a small parameter of its own besides the network's."""
        cause = cause if expansion[-1] > self.expansion[-1] else self.cause
        return replace(self, expansion=np.maximum(self.expansion, expansion), cause=cause)

    def width_for(self, expansion: float) -> float:
        """About where ε has fallen to this value."""
        excess = min(float(self.expansion[-1]), 1e3) / expansion
        return float(self.values[-1]) * excess ** min(1 / self.power, 20)
