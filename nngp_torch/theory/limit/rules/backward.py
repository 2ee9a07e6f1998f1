"""The rules that make G an NTK: one parameter is added to each entry of a layer's h."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..statistics import Statistics
from .base import Entries, Rule
from .nonlinear import Activate


@dataclass(frozen=True, eq=False, kw_only=True)
class AddedParameters(Rule):
    """Leaves its first source's kernel alone, and adds the parameters of h to its NTK.

    Their variance is `statistics.added_variances[neurons]`. If the source is an entrywise function of h, and
    not h itself, the kernel of a second source is the mean product of that function's slopes.
    """

    neurons: int  # the place of h in the program

    def linear(self, changes: Sequence[Tensor], at: Entries) -> Tensor:
        return changes[0]

    def mean(self, means: Sequence[Tensor], statistics: Statistics) -> Tensor:
        return means[0]

    def tangent(
        self,
        tangents: Sequence[Tensor | None],
        kernels: Sequence[Tensor],
        kernel: Tensor,
        at: Entries,
    ) -> Tensor:
        variance = at.statistics.added_variances[self.neurons]
        own = variance[(..., *[None] * (kernel.ndim - variance.ndim))]
        if len(kernels) > 1:
            own = own * kernels[1]
        if at.crossed:  # different sites share no parameter
            same_site = torch.eye(math.prod(self.sites), dtype=torch.bool, device=kernel.device)
            own = own * same_site.view(*self.sites, *self.sites)
        return own.expand_as(kernel).contiguous() if tangents[0] is None else tangents[0] + own


class ActivationSlopes(Activate):
    """Its activation is a slope, of which `AddedParameters` reads only the kernel."""

    def tangent(
        self,
        tangents: Sequence[Tensor | None],
        kernels: Sequence[Tensor],
        kernel: Tensor,
        at: Entries,
    ) -> None:
        return None
