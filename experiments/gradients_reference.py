"""What `gradients` holds sampled networks against."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

import nngp_torch as nngp

SEED = 2**32 - 1  # apart from the run's own networks
PILOT_DRAWS = 32
LIMIT_DRAWS = 5000  # the most, at the largest width; heavy-tailed gradients could take hours


@dataclass(frozen=True)
class Reference:
    """G¹ … Gᴸ and then the NTK, [L+1, P, P]."""

    matrices: Tensor
    stderr: Tensor | None  # zero if they are the exact limit; None if they are only a scale

    @classmethod
    def limit(cls, net: nngp.Network, x: Tensor, error: float) -> "Reference":
        """One without a formula is sampled, to the relative `error`."""
        # No forward kernel is asked for: that of a single output would need 2 / error² networks.
        found = nngp.estimate(
            net,
            x,
            math.inf,
            LIMIT_DRAWS,
            SEED,
            device="cpu",
            target_error=error,
            layers=0,
            backward=True,
        )
        backward, ntk = found.backward_kernels, found.ntk
        assert backward
        assert ntk
        return cls(stacked(backward.mean, ntk.mean), stacked(backward.stderr, ntk.stderr))

    @classmethod
    def scale(cls, net: nngp.Network, x: Tensor, width: int) -> "Reference":
        """The mean of a few networks."""
        found = nngp.sample(net, x, width, PILOT_DRAWS, SEED, 0, device="cpu", backward=True)
        assert found.backward_kernels is not None
        assert found.ntk is not None
        return cls(stacked(found.backward_kernels, found.ntk).mean(0), None)

    @cached_property
    def sizes(self) -> Tensor:
        return nngp.entry_sizes(self.matrices)

    @cached_property
    def diagonal_units(self) -> Tensor:
        """[L+1]: the mean diagonals, or 1 where they are zero."""
        means = mean_diagonal(self.matrices)
        return means.where(means > 0, 1.0)


def stacked(backward_kernels: Tensor, ntk: Tensor) -> Tensor:
    return torch.cat([backward_kernels, ntk[..., None, :, :]], -3)


def mean_diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1).mean(-1)
