"""The built-in networks. `MLP` describes the arguments that they share."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ..arguments import ArgumentError, as_list, choice, flag, positive_number, whole_number
from .layered import Layered
from .program.builder import Value
from .program.chain import DenseChain
from .program.operations import Variance
from .program.window import Window
from .sizes import for_each_layer, one_or_each


class MLP(Layered):
    """h^ℓ = σ_w a^(ℓ-1) W / √n_(ℓ-1) + σ_b b, for inputs [P, n₀].

    depth: the number of hidden layers, L.
    activation: a name or an elementwise function.
    ratios: α_ℓ in the widths n_ℓ = round(N α_ℓ), or "taper" or "hourglass".
    weight_var, bias_var: σ_w² and σ_b²; tensors get derivatives. In a list, an entry L+1 is the
        readout's, which otherwise repeats the last.
    weights: the name of their law.
    fixed_widths: {2: 4} keeps layer 2 at width 4 whatever N is.

    All but the first and the last take one value, or one for each layer.
    """

    def preactivation(
        self, layer: int, h: Value, a: Value, weight_var: Variance, bias_var: Variance
    ) -> Value:
        return self._affine(layer, a, weight_var, bias_var)


def as_mlp(chain: DenseChain) -> MLP:
    """The same network on the inputs `chain.features(x)`, with every layer of the chain reported."""
    hidden = [layer.affine for layer in chain.layers]
    affines = [*hidden, chain.source.readout]
    return MLP(
        chain.depth,
        activation=[layer.activation for layer in chain.layers],
        ratios=[layer.ratio or 1.0 for layer in chain.layers],
        weight_var=one_or_each([affine.weight_var for affine in affines]),
        bias_var=one_or_each([affine.bias_var for affine in affines]),
        weights=[affine.law for affine in hidden],
        fixed_widths={
            number: affine.width.fixed
            for number, affine in enumerate(hidden, start=1)
            if affine.width.fixed
        },
    )


class ConvNet(Layered):
    """Convolutions, whose channels are the neurons, for inputs [P, C, H, W] or [P, C, W].

    filter_size: odd; the inputs are padded by half of it.
    padding: "zeros" or "circular".
    readout: a layer's kernel is that of its features if "flatten", and of their mean over pixels if
        "average".
    stride: one value, or one for each layer.
    shared: the other arguments of `MLP`.
    """

    input_axes: ClassVar = {3: "[inputs, channels, width]", 4: "[inputs, channels, height, width]"}

    def __init__(
        self,
        depth: int = 2,
        filter_size: int = 3,
        padding: str = "zeros",
        readout: str = "flatten",
        stride: int | Sequence[int] = 1,
        **shared: Any,
    ) -> None:
        super().__init__(depth, **shared)
        self.filter_size = whole_number("filter_size", filter_size, high=1001)
        if self.filter_size % 2 == 0:
            raise ArgumentError("filter_size", f"must be odd; got {filter_size}")
        self.padding = choice("padding", padding, ("zeros", "circular"))
        self.readout = choice("readout", readout, ("flatten", "average"))
        self._strides = for_each_layer(
            "stride", stride, self.depth, lambda each: whole_number("stride", each)
        )
        self.stride = self._strides if len(as_list(stride)) > 1 else self._strides[0]

    def features(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1)

    def preactivation(
        self, layer: int, h: Value, a: Value, weight_var: Variance, bias_var: Variance
    ) -> Value:
        size, stride, dilation = (
            (each,) * len(a.sites) for each in (self.filter_size, self._strides[layer - 1], 1)
        )
        window = Window.sliding(a.sites, size, stride, dilation, self.padding)
        return self._affine(layer, a, weight_var, bias_var, window)

    def reported(self, a: Value) -> Value:
        return a.mean_over_sites() if self.readout == "average" else a

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return as_images(x, shape)


class ResNet(Layered):
    """A plain first layer, then h^(ℓ+1) = h^ℓ + β (σ_w a^ℓ W / √n + σ_b b), for inputs [P, n₀].

    branch_scale: β, or "inverse_sqrt_depth" for 1/√L.
    shared: the other arguments of `MLP`.
    """

    def __init__(self, depth: int = 8, branch_scale: float | str = 1.0, **shared: Any) -> None:
        super().__init__(depth, **shared)
        self._require_one_width()
        self.branch_scale = branch_scale
        if isinstance(branch_scale, str):
            choice("branch_scale", branch_scale, ["inverse_sqrt_depth"])
            branch_scale = self.depth**-0.5
        self._beta = positive_number("branch_scale", branch_scale, or_zero=True)

    def preactivation(
        self, layer: int, h: Value, a: Value, weight_var: Variance, bias_var: Variance
    ) -> Value:
        branch = self._affine(layer, a, weight_var, bias_var)
        return branch if layer == 1 else h.plus(branch, self._beta)


class RNN(Layered):
    """h^t = σ_w a^(t-1) W / √n + σ_u x^t U / √n₀ + σ_b b from a⁰ = 0, for inputs [P, T, n₀].

    input_var: σ_u².
    tied: whether every step has the same W, U and b, or draws its own.
    depth: time steps take the place of layers, so by default it is T.
    shared: the other arguments of `MLP`.
    """

    input_axes: ClassVar = {3: "[inputs, steps, dimension]"}

    def __init__(
        self, input_var: float = 1.0, tied: bool = True, depth: int | None = None, **shared: Any
    ) -> None:
        self._steps = depth
        lists = [len(each) for each in shared.values() if isinstance(each, list | tuple)]
        super().__init__(min(lists, default=1) if depth is None else depth, **shared)
        self._require_one_width()
        if not all(layer.law.gaussian for layer in self.layers):
            raise ArgumentError("weights", "must be gaussian for an RNN")
        self.input_var, self.tied = positive_number("input_var", input_var), flag("tied", tied)
        first, *later = self._variances()[:-1]
        if self.tied and any(variances != first for variances in later):
            raise ValueError("weight_var and bias_var must be the same at every step of a tied RNN")

    def _arguments(self) -> dict[str, object]:
        return super()._arguments() | {"depth": self._steps}

    def for_inputs(self, x: Tensor) -> Self:
        if self._steps not in (None, x.shape[1]):
            raise ArgumentError(
                "depth", f"is {self._steps}, but an RNN's is its inputs' {x.shape[1]} steps"
            )
        return self if self._steps else self.replace(depth=x.shape[1])

    def features(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x[:, 0])

    def preactivation(
        self, layer: int, h: Value, a: Value, weight_var: Variance, bias_var: Variance
    ) -> Value:
        recurrent, driving = ("W", "U") if self.tied else (None, None)
        memory = None if layer == 1 else self._affine(layer, a, weight_var, 0.0, tie=recurrent)
        step = a.builder.input(lambda x: x[:, layer - 1])
        drive = self._affine(layer, step, self.input_var, bias_var, tie=driving)
        return drive if memory is None else memory + drive

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return as_sequences(x, shape)


def as_images(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Channels first. Plain rows are signals of one channel, and matrices are images of one."""
    return x.reshape(len(x), *(shape if len(shape) > 2 else (1, *(shape or (-1,)))))


def as_sequences(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Channels last. An image is the sequence of its rows; a plain row is a sequence of numbers."""
    if len(shape) == 3:
        return x.reshape(len(x), *shape).transpose(1, 2).flatten(2)
    return x.reshape(len(x), *(shape or (-1, 1)))
