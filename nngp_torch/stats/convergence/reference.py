"""What sampled networks are held against: an exact limit, a sampled one, or only their own scale."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ...inputs import entry_sizes
from ...networks.module import FromModule
from ...networks.network import Network
from ...options import MAX_SEED
from ...primitives import triangles
from ...sampling.api import estimate, sample
from ...sampling.infinite_width import has_formula
from ...theory.limit.api import kernels, neuron_covariances

_PILOT_DRAWS = 32
COMPARED_INPUTS = 256  # the worst of more entries than theirs would only be a larger noise


class Entries(NamedTuple):
    """Some entries of a kernel's lower triangle, and √(K_μμ K_νν) [L+1, entries] for them."""

    rows: Tensor
    columns: Tensor
    sizes: Tensor

    @property
    def places(self) -> Tensor:
        """In a packed triangle."""
        return self.rows * (self.rows + 1) // 2 + self.columns

    def of(self, kernels: Tensor) -> Tensor:
        return kernels[..., self.rows, self.columns]


def correlations(covariance: Tensor) -> Tensor:
    return covariance / entry_sizes(covariance)


@dataclass(frozen=True)
class Reference:
    kernels: Tensor  # [L+1, P, P]
    kernel_stderr: Tensor | None  # zero if they are exact; None if they are no limit, only a scale
    tested: Tensor  # the inputs whose neurons are tested
    covariances: Tensor  # Σ [L, tested, tested]
    knows_covariances: bool  # false if those are only a scale
    shares_neurons: bool

    @classmethod
    def of(cls, net: Network, x: Tensor, tested_inputs: int, width: int, error: float) -> Self:
        """Scales are measured at `width`, and a limit without a formula to the relative `error`."""
        if has_formula(net, x):
            limit, program = kernels(net, x), net.program(x)
            tested, covariances = neuron_covariances(program, x, tested_inputs)
            exact = torch.zeros(()).expand_as(limit)
            return cls(limit, exact, tested, covariances, True, program.shares_neurons)
        scales = cls._of_a_pilot(net, x, tested_inputs, width)
        if isinstance(net, FromModule):
            return scales
        sampled = estimate(net, x, math.inf, seed=MAX_SEED, device="cpu", target_error=error)
        return replace(scales, kernels=sampled.mean, kernel_stderr=sampled.stderr)

    @classmethod
    def _of_a_pilot(cls, net: Network, x: Tensor, tested_inputs: int, width: int) -> Self:
        pilot = sample(net, x, width, _PILOT_DRAWS, seed=MAX_SEED, device="cpu")
        squares = torch.stack([h.square().mean((0, 1)) for h in pilot.neurons.values()])
        silent_layers = (squares == 0).all(1)
        squares[silent_layers] = 1.0  # any unit will do
        tested = (squares > 0).all(0).nonzero()[:tested_inputs, 0]
        if silent_layers.all() or not len(tested):
            raise ValueError("data: every input gives zeros, so there is nothing to measure")
        covariances = torch.diag_embed(squares[:, tested])
        return cls(pilot.kernels.mean(0), None, tested, covariances, False, True)

    @property
    def is_limit(self) -> bool:
        return self.kernel_stderr is not None

    @property
    def triangles(self) -> Tensor:
        """The lower ones of the `kernels`."""
        return triangles.lower(self.kernels)

    @cached_property
    def entries(self) -> Entries:
        """Those that are compared one by one: all of the first inputs', and the whole diagonal."""
        points = self.kernels.shape[-1]
        first = min(points, COMPARED_INPUTS)
        rest = torch.arange(first, points).expand(2, -1)
        rows, columns = torch.cat([torch.tril_indices(first, first), rest], 1)
        norms = self.kernels.diagonal(dim1=1, dim2=2).sqrt()
        norms = norms.where(norms > 0, 1.0)
        return Entries(rows, columns, norms[:, rows] * norms[:, columns])

    @cached_property
    def relative_error(self) -> Tensor:
        """Of a sampled limit, [L]; zero for an exact one."""
        assert self.kernel_stderr is not None
        errors = []
        for kernel, stderr in zip(self.kernels[1:], self.kernel_stderr[1:]):
            peak = kernel.max()
            errors.append((stderr / peak).norm() / (kernel / peak).norm())
        return torch.stack(errors)

    def is_silent(self, layer: int) -> bool:
        """Whether it gives only zeros, as a readout that starts at zero does."""
        return not self.kernels[layer].any()
