"""The fully connected network, described once for both the sampler and the theory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..arguments import as_list, choice, positive_number, whole_number
from ..options import MAX_DEPTH, MAX_WIDTH
from .activations import Activation, as_activation

# The ratio as a function of position: 0 at the first hidden layer, 1 at the last.
PROFILES: dict[str, Callable[[float], float]] = {
    "uniform": lambda position: 1.0,
    "taper": lambda position: 4.0**-position,
    "hourglass": lambda position: 4.0 ** (abs(2 * position - 1) - 1),
}


@dataclass(frozen=True)
class Layer:
    activation: Activation
    ratio: float
    fixed_width: int | None


class MLP:
    """h^ℓ = σ_w a^(ℓ-1) W / √n_(ℓ-1) + σ_b b and a^ℓ = φ_ℓ(h^ℓ), with n_ℓ = round(N α_ℓ).

    `activation` and `ratios` take one value or one for each hidden layer. `ratios` also takes the
    name of a profile. `fixed_widths={2: 4}` keeps layer 2 at width 4 whatever N is.
    """

    def __init__(
        self,
        depth: int = 4,
        activation: Any = "relu",
        ratios: Any = 1.0,
        weight_var: float = 1.0,
        bias_var: float = 0.0,
        weights: str = "gaussian",
        fixed_widths: Mapping[int, int] | None = None,
    ) -> None:
        self.depth = whole_number("depth", depth, high=MAX_DEPTH)
        self.variances = weight_var, bias_var  # as given: tensors among them get gradients
        _ = self.weight_var, self.bias_var
        self.weights = choice("weights", weights, ["gaussian"])
        self.fixed_widths = _fixed_widths({} if fixed_widths is None else fixed_widths, self.depth)
        if isinstance(ratios, str):
            profile = PROFILES[choice("ratios", ratios, PROFILES)]
            ratios = [profile(index / max(1, self.depth - 1)) for index in range(self.depth)]
        activations = self._for_each_layer("activation", activation, as_activation)
        alphas = self._for_each_layer("ratios", ratios, lambda r: positive_number("ratios", r))
        self.layers = tuple(
            Layer(phi, alpha, self.fixed_widths.get(number))
            for number, (phi, alpha) in enumerate(zip(activations, alphas), start=1)
        )

    @property
    def weight_var(self) -> float:
        return positive_number("weight_var", self.variances[0])

    @property
    def bias_var(self) -> float:
        return positive_number("bias_var", self.variances[1], or_zero=True)

    def _for_each_layer(self, name: str, value: Any, check: Callable[[Any], Any]) -> list[Any]:
        values = [value] if callable(value) else as_list(value)
        if len(values) == 1 and values[0] is value:
            return [check(value)] * self.depth
        if len(values) != self.depth:
            raise ValueError(
                f"{name} has {len(values)} entries but depth is {self.depth}; "
                "give one value, or one for each layer"
            )
        return [check(each) for each in values]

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

    def all_wide(self, weight_var: float | None = None, bias_var: float | None = None) -> "MLP":
        """This network without its fixed widths, optionally at other variances."""
        return MLP(
            self.depth,
            [layer.activation for layer in self.layers],
            [layer.ratio for layer in self.layers],
            self.weight_var if weight_var is None else weight_var,
            self.bias_var if bias_var is None else bias_var,
            self.weights,
        )

    def __repr__(self) -> str:
        names = "/".join(dict.fromkeys(layer.activation.name for layer in self.layers))
        return (
            f"MLP(depth={self.depth}, activation={names}, "
            f"weight_var={self.weight_var:g}, bias_var={self.bias_var:g})"
        )


def require_network(net: Any) -> MLP:
    if not isinstance(net, MLP):
        raise ValueError(f"net must be an nngp_torch.MLP; got {type(net).__name__}")
    return net


def _fixed_widths(fixed: Any, depth: int) -> dict[int, int]:
    if not isinstance(fixed, Mapping):
        raise ValueError(f"fixed_widths must map layers to widths, as in {{2: 4}}; got {fixed!r}")
    return {
        # JSON turns integer keys into text.
        whole_number(
            "fixed_widths: a layer", int(layer) if str(layer).isdecimal() else layer, high=depth
        ): whole_number("fixed_widths: a width", width, high=MAX_WIDTH)
        for layer, width in fixed.items()
    }
