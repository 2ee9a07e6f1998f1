"""What the chains are asked: a network at one width, its data, and how long they may run."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...arguments import ArgumentError, positive_number, whole_number
from ...memory import require_memory
from ...networks.program.chain import DenseChain

MOST_TRAINING_INPUTS = 1000
EFFECTIVE_DRAWS, MAX_STEPS = 400, 200_000
ROOT_BEYOND = 4  # fan-in / P; below it, holding the weights is cheaper than an eigendecomposition
_SMALL = 2**11  # activations of one network; below this, further chains cost almost nothing


@dataclass(frozen=True)
class ChainProblem:
    """The posterior of `chain` at N = `width`, given targets y [P, outputs] at x [P, ...]."""

    chain: DenseChain
    width: int
    x: Tensor
    y: Tensor
    test: Tensor
    noise_var: float
    effective_draws: int = EFFECTIVE_DRAWS  # the least, of every monitored quantity
    max_steps: int = MAX_STEPS  # evaluations of the network, in each chain
    covariance: bool = False  # whether to find that of every two test outputs
    test_kernels: bool = False  # whether the kernels take in the test inputs, after the others

    def __post_init__(self) -> None:
        self.chain.require_gaussian("a posterior at finite width", readout_too=True)
        if len(self.x) > MOST_TRAINING_INPUTS:
            raise ArgumentError(
                "x_train",
                f"may have at most {MOST_TRAINING_INPUTS:,} inputs at finite width; "
                f"got {len(self.x):,}",
            )
        self.chain.widths(self.width)  # refuses a bad one
        positive_number("noise_var", self.noise_var, or_zero=True)
        whole_number("effective_draws", self.effective_draws, low=EFFECTIVE_DRAWS)
        whole_number("max_steps", self.max_steps)

    @cached_property
    def widths(self) -> list[int]:
        return self.chain.widths(self.width)

    @property
    def kernel_inputs(self) -> int:
        return len(self.x) + (len(self.test) if self.test_kernels else 0)

    @property
    def is_small(self) -> bool:
        return len(self.x) * sum(self.widths) <= _SMALL

    def chains_on(self, device: torch.device) -> int:
        if device.type == "cuda":
            return 16
        return 8 if self.is_small else 4

    def bytes_on(self, device: torch.device) -> int:
        """Of the batches' sums, the states and momenta, and the activations with their gradients."""
        points, tests, outputs = len(self.x), len(self.test), self.y.shape[1]
        sums = self.chain.depth * self.kernel_inputs**2 + 2 * tests * outputs
        sums += outputs * tests**2 if self.covariance else 0
        fan_ins = [points, *self.widths]
        weights = sum(
            min(fan_in, ROOT_BEYOND * points) * n for fan_in, n in zip(fan_ins, self.widths)
        )
        activations = (points + tests) * (sum(self.widths) + points)
        return 8 * self.chains_on(device) * (24 * sums + 8 * weights + 6 * activations)

    def require_memory(self, device: torch.device) -> None:
        require_memory(self.bytes_on(device), device, "the width, the depth or the inputs")
