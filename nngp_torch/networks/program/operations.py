"""The primitive operations. `sources` are the places, in the program, of their arguments.

A value is an array [draws, inputs, *sites, channels]. An operation that draws nothing says in
`apply` what it does to such arrays, as plain torch that leaves its arguments intact.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..activations import Activation
from ..weights import WeightLaw
from .width import Width
from .window import Sites, Window

Variance = float | Tensor  # a tensor can have derivatives


@dataclass(frozen=True, eq=False)
class Operation:
    sources: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Input(Operation):
    """`features` maps the caller's inputs [P, ...], each by itself, to [P, *sites, channels]."""

    features: Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Tokens(Input):
    """One-hot features of unit mean square. `tokens` gives their names [P, *sites], or NaN for zeros."""

    tokens: Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Affine(Operation):
    """√(weight_var / fan-in) a W + √bias_var b at every site, where a window first gathers neighbours."""

    weight_var: Variance
    bias_var: Variance
    width: Width
    law: WeightLaw
    window: Window | None = None
    tie: str | None = None  # those of one name share their W and b
    trainable: bool = True
    drifts: tuple[float, float] = (0.0, 0.0)  # the 1/N terms of a module's two variances
    is_an_output: bool = False  # of a module: its width is fixed, but it feeds no other layer

    @property
    def taps(self) -> int:
        return self.window.taps if self.window else 1

    def covariance(self, kernel: Tensor) -> Tensor:
        """Σ from the source's kernel, which for a window is the mean over the taps."""
        scaled = self.weight_var * kernel
        if isinstance(self.bias_var, Tensor):
            return scaled + self.bias_var
        if self.bias_var:
            scaled += self.bias_var
        return scaled


@dataclass(frozen=True, eq=False)
class Mask(Operation):
    """Zeroes each entry with probability `rate`, and divides the others by 1 − rate."""

    rate: float


@dataclass(frozen=True, eq=False)
class Deterministic(Operation, ABC):
    @abstractmethod
    def apply(self, *arrays: Tensor) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class Pointwise(Deterministic):
    activation: Activation
    unmerged: "Pointwise | None" = None  # if this stands for two in a row, the second alone

    def apply(self, *arrays: Tensor) -> Tensor:
        return self.activation(arrays[0])


@dataclass(frozen=True, eq=False)
class Add(Deterministic):
    """A linear combination, of one source or more."""

    coefficients: tuple[float, ...]
    independent: bool  # in a wide network, no channel of one source is correlated with another's

    def apply(self, *arrays: Tensor) -> Tensor:
        total = self.coefficients[0] * arrays[0]
        for coefficient, array in zip(self.coefficients[1:], arrays[1:]):
            total = total.add(array, alpha=coefficient)
        return total


@dataclass(frozen=True, eq=False)
class Concatenate(Deterministic):
    def apply(self, *arrays: Tensor) -> Tensor:
        draws = max(map(len, arrays))
        return torch.cat([array.expand(draws, *array.shape[1:]) for array in arrays], -1)


@dataclass(frozen=True, eq=False)
class Flatten(Deterministic):
    """Sites become channels, in torch's order for channels first or last."""

    channels_first: bool

    def apply(self, *arrays: Tensor) -> Tensor:
        return (arrays[0].movedim(-1, 2) if self.channels_first else arrays[0]).flatten(2)


@dataclass(frozen=True, eq=False)
class Mix(Deterministic):
    """A fixed linear map over sites, the same for every channel.

    The sites are viewed as one axis for each matrix [output, site], and the result as `output`.
    """

    matrices: tuple[Tensor, ...]
    output: Sites

    def apply(self, *arrays: Tensor) -> Tensor:
        (a,) = arrays
        leading, channels = a.shape[:2], a.shape[-1]
        remaining = [matrix.shape[1] for matrix in self.matrices]
        for matrix in self.matrices:
            extent = remaining.pop(0)
            a = matrix.to(a) @ a.reshape(-1, extent, math.prod(remaining) * channels)
        return a.reshape(*leading, *self.output, channels)


@dataclass(frozen=True, eq=False)
class Maximum(Deterministic):
    """The largest value in each window."""

    window: Window

    def apply(self, *arrays: Tensor) -> Tensor:
        patches = self.window.patches(arrays[0])
        # The slower one gives a tie's whole gradient to one site, as torch's pooling does.
        return patches.max(-2).values if patches.requires_grad else patches.amax(-2)


@dataclass(frozen=True, eq=False)
class Normalise(Deterministic):
    """Unit mean square, over the channels at each site or over the inputs and sites of each channel."""

    over_batch: bool
    centre: bool
    eps: float

    def apply(self, *arrays: Tensor) -> Tensor:
        (a,) = arrays
        axes = tuple(range(1, a.ndim - 1)) if self.over_batch else (-1,)
        if self.centre:
            mean = a.mean(axes, keepdim=True)
            a = a - mean
            if self.over_batch and a.dtype == torch.float64:  # equal inputs leave only rounding
                noise = a.detach().abs().amax(axes, keepdim=True) < 1e-14 * mean.abs()
                a = a - a.detach() * noise
        square = a.square().mean(axes, keepdim=True) + self.eps
        # Without eps, zeros stay zeros.
        return a * torch.where(square > 0, square, 1.0).rsqrt()


@dataclass(frozen=True, eq=False)
class Attend(Deterministic):
    """softmax(logits) · values over the sites, from the sources queries, keys and values.

    Heads of `head_dim` channels have the logits logit_scale · q·k / √head_dim. Without `head_dim`
    there is one wide head, with logit_scale · q·k / n.
    """

    head_dim: int | None
    logit_scale: float
    causal: bool

    def apply(self, *arrays: Tensor) -> Tensor:
        shape = arrays[-1].shape
        size = self.head_dim or shape[-1]
        by_head = (a.flatten(0, 1).flatten(1, -2).unflatten(-1, (-1, size)) for a in arrays)
        queries, keys, values = (a.transpose(1, 2) for a in by_head)
        scale = self.logit_scale / (math.sqrt(size) if self.head_dim else size)
        # torch's own `scale` also multiplies the causal mask, which gives NaN unless it is positive.
        mixed = functional.scaled_dot_product_attention(
            queries * scale, keys, values, is_causal=self.causal, scale=1.0
        )
        return mixed.transpose(1, 2).reshape(shape)
