"""A network's limit as a Gaussian process that is conditioned once and asked many times."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ...arguments import choice
from ...networks.network import Network
from ...networks.program.program import Program
from ..limit.matrices import Limit
from .conditioning import Conditioned
from .results import Prediction
from .rounding import is_nearly_noiseless, kernel_rounding, zeros_are_exact

KERNELS = ("nngp", "ntk")
_ENTRIES_AT_ONCE = 2**24  # between training and test inputs
_LARGEST_BLOCK = 2**14  # entries of inputs, in a block of the NTK that is made for its diagonal
_LARGEST_PLAIN_BLOCK = 256  # inputs, if they have no sites


@dataclass(frozen=True)
class Prior:
    """The readout's covariance, or its NTK, on checked inputs."""

    net: Network
    kernel: str = "nngp"
    tightest: bool = False  # as for `Limit`

    @property
    def is_tangent(self) -> bool:
        return choice("kernel", self.kernel, KERNELS) == "ntk"

    def program(self, x: Tensor) -> Program:
        return self.net.for_inputs(x).program(x)

    def covariance(self, x: Tensor, x2: Tensor | None = None) -> Tensor:
        """[P, P2]."""
        both, split = (x, None) if x2 is None else (torch.cat([x, x2]), len(x))
        limit = Limit(self.program(both), both, self.tightest)
        return limit.tangent(split) if self.is_tangent else limit.kernel(split, readout=True)

    def variance(self, x: Tensor) -> Tensor:
        """[P]."""
        if not self.is_tangent:
            return Limit(self.program(x), x).readout_variances()
        has_sites = x.ndim > 2  # a pair of inputs may then cost a number for each pair of sites
        rows = _LARGEST_BLOCK // x[0].numel() ** 2 if has_sites else _LARGEST_PLAIN_BLOCK
        return torch.cat([self.covariance(block).diagonal() for block in x.split(max(1, rows))])


class Process:
    """A `prior` given inputs x [P, ...] and targets y [P, outputs] with this much noise."""

    def __init__(self, prior: Prior, x: Tensor, y: Tensor, noise_var: float) -> None:
        program = prior.program(x)
        prior = replace(prior, tightest=is_nearly_noiseless(program, x, noise_var))
        self.prior, self.x, self.y, self.noise_var = prior, x, y, noise_var
        nullity = partial(zeros_are_exact, program=program, x=x, tangent=prior.is_tangent)
        self.given = Conditioned(
            prior.covariance(x), y, noise_var, kernel_rounding(program), nullity
        )

    def _priors(self, test: Tensor) -> tuple[Tensor, Tensor]:
        return self.prior.covariance(self.x, test), self.prior.variance(test)

    def _blocks(self, test: Tensor) -> tuple[Tensor, ...]:
        return test.split(max(1, _ENTRIES_AT_ONCE // len(self.x)))

    def mean(self, test: Tensor) -> Tensor:
        """[T, outputs]."""
        return torch.cat([self.given.mean(*self._priors(block)) for block in self._blocks(test)])

    def predict(self, test: Tensor, covariance: bool = False) -> Prediction:
        """Without the noise."""
        if covariance:
            return self.given.at(*self._priors(test), self.prior.covariance(test))
        parts = [self.given.at(*self._priors(block)) for block in self._blocks(test)]
        return Prediction(
            torch.cat([p.mean for p in parts]), torch.cat([p.variance for p in parts])
        )

    def left_out_means(self) -> Tensor:
        """What the other training inputs predict for each one, [P, outputs]."""
        return self.y - self.given.weights / self.given.precision().diagonal()[:, None]
