"""What sampled networks are held against: an exact limit, a sampled one, or only their own scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ...inputs import correlations as correlations  # for the public name `stats.correlations`
from ...inputs import entry_sizes
from ...networks.module import FromModule
from ...networks.modules.obstacles import Outlook
from ...networks.network import Network
from ...options import MAX_SEED
from ...primitives import triangles
from ...sampling.api import sample
from ...sampling.ensemble import Ensemble
from ...sampling.infinite_width import extrapolated, has_formula, narrowest_width
from ...sampling.modules.wide import WideModule
from ...theory.limit.api import kernels, neuron_covariances

LIMIT_ERROR = 1.5e-3
_LIMIT_WORK = 2**32  # numbers computed; it can't depend on the draws, which a run may add to later
_PILOT_DRAWS = 32
COMPARED_INPUTS = 256  # the worst of more entries than theirs would only be a larger noise

_ensemble = partial(Ensemble, seed=MAX_SEED, device="cpu")


class Entries(NamedTuple):
    """Some entries of a kernel's lower triangle, and √(K_μμ K_νν) [L+1, entries] for them."""

    rows: Tensor
    columns: Tensor
    sizes: Tensor

    @property
    def places(self) -> Tensor:
        """In a packed triangle."""
        return triangles.places_of(self.rows, self.columns)

    def of(self, kernels: Tensor) -> Tensor:
        return kernels[..., self.rows, self.columns]


@dataclass(frozen=True)
class Reference:
    kernels: Tensor  # [L+1, P, P]; for a layer that has no limit, only a scale
    kernel_stderr: Tensor  # zero if they are exact
    tested: Tensor  # the inputs whose neurons are tested
    covariances: Tensor  # Σ [L, tested, tested]
    knows_covariances: bool  # false if those are only a scale
    shares_neurons: bool
    outlooks: list[Outlook] | None = None  # of a module's layers

    @classmethod
    def of(
        cls, net: Network, x: Tensor, tested_inputs: int, width: int, error: float | None
    ) -> Self:
        """Scales are measured at `width`, and a limit without a formula to the relative `error`.

        By default that is `LIMIT_ERROR`, or what some seconds reach.
        """
        limit = kernels(net, x) if has_formula(net, x) else None
        # Only sampling tells a module's layer that vanishes from one that is zero.
        if limit is not None and (not isinstance(net, FromModule) or limit[1:].any((1, 2)).all()):
            program = net.program_of_layers(x)
            tested, covariances = neuron_covariances(program, x, tested_inputs)
            exact = torch.zeros(()).expand_as(limit)
            found = cls(limit, exact, tested, covariances, True, program.shares_neurons)
            if isinstance(net, FromModule):
                outlooks = WideModule(net, partial(_ensemble, x=x)).read
                return replace(found, shares_neurons=True, outlooks=outlooks)
            return found
        scales = cls._of_a_pilot(net, x, tested_inputs, width)
        ensemble_at: Callable[[int], Ensemble]
        if isinstance(net, FromModule):
            wide = WideModule(net, partial(_ensemble, x=x))
            ensemble_at, narrowest, outlooks = wide.ensemble_at, wide.narrowest, wide.outlooks
            layers = [n for n, outlook in enumerate(outlooks, start=1) if outlook.has_limit]
        else:
            ensemble_at, narrowest = partial(_ensemble, net, x), narrowest_width(net, x)
            outlooks, layers = None, list(range(1, net.depth + 1))
        if layers:
            work = _LIMIT_WORK if error is None else math.inf
            sampled = extrapolated(ensemble_at, narrowest, None, error or LIMIT_ERROR, layers, work)
            scales.kernels[layers] = sampled.kernels[layers]
            scales.kernel_stderr[layers] = sampled.error[layers]
        return replace(scales, outlooks=outlooks)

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
        mean = pilot.kernels.mean(0)
        return cls(mean, torch.zeros_like(mean), tested, covariances, False, True)

    @property
    def has_limit(self) -> Tensor:
        """[L+1]"""
        outlooks = self.outlooks or [Outlook()] * len(self.covariances)
        return torch.tensor([True, *(each.has_limit for each in outlooks)])

    @property
    def is_sampled(self) -> bool:
        return not self.knows_covariances and bool(self.has_limit[1:].any())

    @property
    def worst_error(self) -> float:
        """Of a sampled limit's entries, in units of √(K_μμ K_νν)."""
        return float((self.kernel_stderr / entry_sizes(self.kernels)).max())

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
        errors = []
        for kernel, stderr in zip(self.kernels[1:], self.kernel_stderr[1:]):
            peak = kernel.max()
            errors.append((stderr / peak).norm() / (kernel / peak).norm())
        return torch.stack(errors)

    def is_silent(self, layer: int) -> bool:
        """Whether it gives only zeros, as a readout that starts at zero does."""
        return not self.kernels[layer].any()
