"""The arguments that the built-in architectures share."""

import inspect
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ..arguments import ArgumentError, whole_number
from ..options import MAX_WIDTH
from . import sizes
from .activations import Activation, ActivationLike, as_activation
from .describing import call
from .network import Network
from .program.builder import Builder, Value
from .program.operations import Variance
from .program.program import Program
from .program.width import Width
from .program.window import Window
from .variances import Variances, by_layer
from .weights import WeightLaw, as_law


@dataclass(frozen=True)
class HiddenLayer:
    activation: Activation
    ratio: float
    fixed_width: int | None
    law: WeightLaw

    @property
    def width(self) -> Width:
        return Width(fixed=self.fixed_width) if self.fixed_width else Width.growing(self.ratio)


class Layered(Network):
    """Hidden layers of widths n_ℓ = round(N α_ℓ), with a^ℓ = φ_ℓ(h^ℓ), and a linear readout.

    `MLP` describes the arguments.
    """

    def __init__(
        self,
        depth: int = 4,
        activation: ActivationLike | Sequence[ActivationLike] = "relu",
        ratios: float | str | Sequence[float] = 1.0,
        weight_var: Variances = 1.0,
        bias_var: Variances = 0.0,
        weights: str | WeightLaw | Sequence[str | WeightLaw] = "gaussian",
        fixed_widths: Mapping[int, int] | None = None,
    ) -> None:
        depth = sizes.checked_depth(depth)
        self.weight_var, self.bias_var = weight_var, bias_var
        self.fixed_widths = sizes.checked_fixed_widths(fixed_widths, depth)
        activations = sizes.for_each_layer("activation", activation, depth, as_activation)
        alphas = sizes.layer_ratios(ratios, depth)
        laws = sizes.for_each_layer("weights", weights, depth, as_law)
        self.layers = tuple(
            HiddenLayer(phi, alpha, self.fixed_widths.get(number), law)
            for number, (phi, alpha, law) in enumerate(zip(activations, alphas, laws), start=1)
        )
        self._variances()

    @property
    def depth(self) -> int:
        return len(self.layers)

    def _variances(self) -> list[tuple[Variance, Variance]]:
        """Of layers 1 … L+1. Read anew for each program, since an optimiser may change tensors."""
        weights = by_layer("weight_var", self.weight_var, self.depth)
        return list(zip(weights, by_layer("bias_var", self.bias_var, self.depth)))

    def program(self, x: Tensor) -> Program:
        builder, (*hidden, readout) = Builder(x), self._variances()
        h = a = builder.input(self.features)
        builder.observe(self.reported(a))
        for number, (layer, variances) in enumerate(zip(self.layers, hidden), start=1):
            with builder.layer(f"layer {number}"):
                h = self.preactivation(number, h, a, *variances)
                a = h.pointwise(layer.activation)
                builder.observe(reported := self.reported(a), neurons=h)
        with builder.layer("the readout"):
            reported.affine(*readout, Width(fixed=1))
        return builder.program()

    def features(self, x: Tensor) -> Tensor:
        """a⁰ [P, *sites, n₀]."""
        return x

    @abstractmethod
    def preactivation(
        self, layer: int, h: Value, a: Value, weight_var: Variance, bias_var: Variance
    ) -> Value:
        """h^layer, from the h and the a of the layer below."""

    def reported(self, a: Value) -> Value:
        """The value whose kernel is the layer's."""
        return a

    def _affine(
        self,
        layer: int,
        a: Value,
        weight_var: Variance,
        bias_var: Variance,
        window: Window | None = None,
        tie: str | None = None,
    ) -> Value:
        hidden = self.layers[layer - 1]
        return a.affine(weight_var, bias_var, hidden.width, hidden.law, window, tie)

    def widths(self, width: int) -> list[int]:
        width = whole_number("width", width, high=MAX_WIDTH)
        widths = [layer.fixed_width or round(width * layer.ratio) for layer in self.layers]
        if 0 in widths:
            raise ValueError(
                f"width {width} leaves layer {widths.index(0) + 1} without neurons; "
                "raise the width or that layer's entry in ratios"
            )
        return widths

    def _require_one_width(self) -> None:
        for name in ("ratio", "fixed_width"):
            if len({getattr(layer, name) for layer in self.layers}) > 1:
                raise ArgumentError(
                    f"{name}s", f"must be the same for every layer of {type(self).__name__}"
                )

    def _arguments(self) -> dict[str, object]:
        shared: dict[str, object] = {
            "depth": self.depth,
            "activation": sizes.one_or_each([layer.activation for layer in self.layers]),
            "ratios": sizes.one_or_each([layer.ratio for layer in self.layers]),
            "weight_var": self.weight_var,
            "bias_var": self.bias_var,
            "weights": sizes.one_or_each([layer.law for layer in self.layers]),
            "fixed_widths": self.fixed_widths or None,
        }
        # A subclass keeps each argument of its own as an attribute of the same name.
        parameters = inspect.signature(type(self)).parameters.values()
        own = [p.name for p in parameters if p.name not in shared and p.kind is not p.VAR_KEYWORD]
        return shared | {name: getattr(self, name) for name in own}

    def replace(self, **changes: object) -> Self:
        return type(self)(**self._arguments() | changes)  # type: ignore[arg-type]

    def idealised(self) -> Self:
        return self.replace(weights="gaussian", fixed_widths=None)

    def __repr__(self) -> str:
        usual = {"ratios": 1.0, "weights": as_law("gaussian"), "fixed_widths": None}
        given = {k: v for k, v in self._arguments().items() if k not in usual or v != usual[k]}
        return call(type(self).__name__, **given)
