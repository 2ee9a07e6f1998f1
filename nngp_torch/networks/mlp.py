"""The fully connected network."""

from typing import Any

from .network import Network
from .wiring import Wiring


class MLP(Network):
    """h^ℓ = σ_w a^(ℓ-1) W / √n_(ℓ-1) + σ_b b. `Network` describes the arguments."""

    plain = True

    def wiring(self, layer: int) -> Wiring:
        return Wiring(self.weight_var, self.bias_var)


def require_mlp(net: Any, feature: str) -> MLP:
    if not isinstance(net, MLP):
        raise ValueError(f"net must be an MLP for {feature}; got {type(net).__name__}")
    net.refresh_activations()
    return net
