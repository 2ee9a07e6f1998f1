"""What `sample` and `estimate` return."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from ..display import HIDDEN_KERNELS, KERNEL, KERNELS, Displayed
from .accumulators import Moments


@dataclass(frozen=True)
class Samples(Displayed):
    """What `sample` gives: a row for each network."""

    kernels: Tensor  # [draws, L+1, P, P]
    neurons: dict[int, Tensor]  # pre-activations [draws, neurons, P] of layers 1 … L
    ntk: Tensor | None = None  # [draws, P, P], after a backward pass
    backward_kernels: Tensor | None = None  # [draws, L, P, P]

    axes: ClassVar = {
        "kernels": ("draw", *KERNELS),
        "neurons": ("draw", "neuron", "input"),
        "ntk": ("draw", *KERNEL),
        "backward_kernels": ("draw", *HIDDEN_KERNELS),
    }


@dataclass(frozen=True)
class Statistic(Displayed):
    """A quantity over all the networks that were drawn."""

    mean: Tensor
    variance: Tensor  # between networks; for a sampled limit, between the widest of them
    stderr: Tensor  # of the mean


@dataclass(frozen=True)
class Estimate(Displayed):
    """What `estimate` gives: the mean kernel of each layer, and its standard error."""

    mean: Tensor  # [L+1, P, P]
    stderr: Tensor
    draws: int
    observed: dict[str, Moments]  # each with .mean, .variance and .stderr
    ntk: Statistic | None = None  # [P, P], after a backward pass
    backward_kernels: Statistic | None = None  # [L, P, P]

    axes: ClassVar = {
        "mean": KERNELS,
        "stderr": KERNELS,
        "ntk": KERNEL,
        "backward_kernels": HIDDEN_KERNELS,
    }
