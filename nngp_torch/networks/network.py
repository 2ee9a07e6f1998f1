"""What all architectures share. Each is described once, for both the sampler and the theory."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor

from ..arguments import whole_number
from ..inputs import as_inputs
from ..options import MAX_WIDTH
from ..transforms import check_values
from . import sizes
from .activations import Activation, as_activation
from .weights import WeightLaw, as_law
from .wiring import Wiring


@dataclass(frozen=True)
class Layer:
    activation: Activation
    ratio: float
    fixed_width: int | None
    law: WeightLaw


class Network:
    """Hidden layers of widths n_ℓ = round(N α_ℓ), with a^ℓ = φ_ℓ(h^ℓ). A subclass gives `wiring`.

    `activation`, `ratios` and `weights` take one value or one for each layer. `ratios` also takes
    the name of a profile. `fixed_widths={2: 4}` keeps layer 2 at width 4 whatever N is.
    """

    plain: ClassVar[bool] = False  # an MLP, where each kernel depends on the last one alone
    wired: ClassVar[bool] = True  # false for an opaque module, which has no theory
    input_axes: ClassVar[dict[int, str]] = {2: "[inputs, dimension]"}
    pooled = False  # a layer's P×P view averages its sites, and not their kernels

    def __init__(
        self,
        depth: int = 4,
        activation: Any = "relu",
        ratios: Any = 1.0,
        weight_var: float = 1.0,
        bias_var: float = 0.0,
        weights: Any = "gaussian",
        fixed_widths: Mapping[int, int] | None = None,
    ) -> None:
        self.depth = sizes.checked_depth(depth)
        self.variances = weight_var, bias_var  # as given: tensors among them get gradients
        check_values(sizes.checked_variance, "weight_var", weight_var)
        check_values(sizes.checked_variance, "bias_var", bias_var)
        self.fixed_widths = sizes.checked_fixed_widths(fixed_widths, self.depth)
        activations = sizes.for_each_layer("activation", activation, self.depth, as_activation)
        alphas = sizes.layer_ratios(ratios, self.depth)
        laws = sizes.for_each_layer("weights", weights, self.depth, as_law)
        self.layers = tuple(
            Layer(phi, alpha, self.fixed_widths.get(number), law)
            for number, (phi, alpha, law) in enumerate(zip(activations, alphas, laws), start=1)
        )

    @property
    def weight_var(self) -> float:
        return sizes.checked_variance("weight_var", self.variances[0])

    @property
    def bias_var(self) -> float:
        return sizes.checked_variance("bias_var", self.variances[1])

    def wiring(self, layer: int) -> Wiring:
        """How h^layer is made, for layer = 1 … L."""
        raise NotImplementedError(f"{type(self).__name__} must define wiring")

    def features(self, x: Tensor) -> Tensor:
        """a⁰ [P, *sites, n₀]."""
        return x

    def drive(self, x: Tensor, layer: int) -> Tensor:
        """x^layer [P, n], for a wiring with a drive."""
        return x

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Rows [P, features] as this network's inputs, given the `shape` of one, if it has any."""
        return x

    def for_inputs(self, x: Tensor) -> Self:
        """This network, with whatever it takes from the inputs settled."""
        return self

    @property
    def wirings(self) -> list[Wiring]:
        return [self.wiring(layer) for layer in range(1, self.depth + 1)]

    @property
    def shares_neurons(self) -> bool:
        """Whether a neuron stays correlated with its namesake in other layers."""
        return not self.wired or any(each.keep or each.tied for each in self.wirings)

    def widths(self, width: int) -> list[int]:
        """n_1 … n_L at N = `width`."""
        width = whole_number("width", width, high=MAX_WIDTH)
        widths = [layer.fixed_width or round(width * layer.ratio) for layer in self.layers]
        if 0 in widths:
            raise ValueError(
                f"width {width} leaves layer {widths.index(0) + 1} without neurons; "
                "raise the width or that layer's entry in ratios"
            )
        return widths

    def _arguments(self) -> dict[str, Any]:
        def each(values: list[Any]) -> Any:
            return values[0] if all(value == values[0] for value in values) else values

        shared = {
            "depth": self.depth,
            "activation": each([layer.activation for layer in self.layers]),
            "ratios": each([layer.ratio for layer in self.layers]),
            "weight_var": self.weight_var,
            "bias_var": self.bias_var,
            "weights": each([layer.law for layer in self.layers]),
            "fixed_widths": self.fixed_widths,
        }
        # A subclass keeps each argument of its own as an attribute of the same name.
        names = inspect.signature(type(self)).parameters
        return shared | {
            name: getattr(self, name)
            for name in names
            if name not in shared and names[name].kind < inspect.Parameter.VAR_KEYWORD
        }

    def replace(self, **changes: Any) -> Self:
        """A copy with other arguments."""
        return type(self)(**self._arguments() | changes)

    def with_variances(self, weight_var: Any, bias_var: Any) -> Self:
        """A copy that shares everything else. Unlike `replace`, it builds nothing anew."""
        net = copy.copy(self)
        net.variances = weight_var, bias_var
        return net

    def idealised(self) -> Self:
        """The same network with Gaussian weights and no fixed widths: the one that theory describes."""
        return self.replace(weights="gaussian", fixed_widths=None)

    @property
    def gaussian(self) -> bool:
        return all(layer.law.gaussian for layer in self.layers)

    def refresh_activations(self) -> None:
        """Take up the present state of users' activations."""
        for activation in {layer.activation for layer in self.layers}:
            activation.refresh()

    def require_gaussian(self, feature: str) -> None:
        if not self.gaussian:
            raise ValueError(
                f"weights must be gaussian for {feature}: other laws have other 1/N terms"
            )

    def require_one_width(self) -> None:
        for name in ("ratio", "fixed_width"):
            if len({getattr(layer, name) for layer in self.layers}) > 1:
                raise ValueError(
                    f"{name}s must be the same for every layer of {type(self).__name__}"
                )

    def require_limit(self) -> None:
        """Refuse a network whose limit isn't the Gaussian process of eq. 32."""
        first = self.layers[0].law
        if self.fixed_widths:
            cause = "fixed_widths: a network with a fixed-width layer"
        elif any(layer.law.moments <= 2 for layer in self.layers):
            cause = "weights: a network with weights of infinite variance"
        elif first.entries and not first.gaussian:
            cause = f"weights: at fixed n₀, a network with {first.name} weights in layer 1"
        else:
            return
        raise ValueError(f"{cause} doesn't have the NNGP as its limit; net.idealised() does")

    def __repr__(self) -> str:
        names = "/".join(dict.fromkeys(layer.activation.name for layer in self.layers))
        return (
            f"{type(self).__name__}(depth={self.depth}, activation={names}, "
            f"weight_var={self.weight_var:g}, bias_var={self.bias_var:g})"
        )


def prepared(net: Any, x: Any, name: str = "x") -> tuple[Network, Tensor]:
    """A checked network and its checked inputs."""
    if not isinstance(net, Network):
        raise ValueError(
            f"net must be a network, such as nngp_torch.MLP(); got {type(net).__name__}"
        )
    net.refresh_activations()
    x = as_inputs(name, x, net.input_axes)
    return net.for_inputs(x), x
