"""What is known of each input alone. The rules read it when they work on pairs of inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

from ...networks.activations import Activation
from ...networks.program.program import Program


class Moments(Protocol):
    """Of φ(h) for Gaussians h of given variances. Arrays and indices are flat over (input, site)."""

    @property
    def avoids_diagonal(self) -> bool:
        """Whether products at ρ = 1 are costly or singular, and so shouldn't be asked in vain."""

    @property
    def mean(self) -> Tensor:
        """E[φ]."""

    @property
    def square(self) -> Tensor:
        """E[φ²]."""

    @property
    def square_slope(self) -> Tensor:
        """E[φ′²]."""

    def product(
        self, covariance: Tensor, rows: Tensor, columns: Tensor, tolerance: float
    ) -> Tensor:
        """E[φ(u) φ(v)], as a new array."""

    def slope_product(
        self, covariance: Tensor, rows: Tensor, columns: Tensor, tolerance: float
    ) -> Tensor:
        """E[φ′(u) φ′(v)], as a new array."""


# From an activation, its flat variances and its place in the program.
MomentsOf = Callable[[Activation, Tensor, int], Moments]


@dataclass(frozen=True)
class Statistics:
    """Arrays are [inputs, *sites], by the slot of the rule that they belong to."""

    program: Program
    x: Tensor
    moments_of: MomentsOf
    variances: dict[int, Tensor] = field(default_factory=dict)  # mean squares over the channels
    means: dict[int, Tensor] = field(default_factory=dict)  # over the channels, where needed
    gains: dict[int, Tensor] = field(default_factory=dict)  # of normalisations
    attention: dict[int, Tensor] = field(default_factory=dict)  # [inputs, all sites, all sites]
    moments: dict[int, Moments] = field(default_factory=dict)  # of activations
    # [*pairs], of `AddedParameters`, by the place of their h in the program.
    added_variances: dict[int, Tensor] = field(default_factory=dict)
