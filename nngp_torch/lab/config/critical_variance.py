"""`weight_var: critical`, which becomes the value at which χ₁ = 1."""

import math

from ...networks.architectures import ResNet
from ...networks.layered import Layered
from ...networks.layers.base import Activate
from ...networks.layers.pooling import AvgPool, Flatten, GlobalAvgPool
from ...networks.layers.weighted import Conv, Dense
from ...networks.network import Network
from ...networks.sequential import Sequential
from ...networks.variances import by_layer
from ...theory.criticality import critical_weight_var
from .building import build_network
from .fitted_variances import auto_variances, has_critical, with_critical_value
from .schema import CRITICAL, Config
from .user_code import CodeLoader

_PLAIN_LAYERS = (Activate, Dense, Conv, AvgPool, GlobalAvgPool, Flatten)
_KEY = "network.weight_var=critical"


def with_critical_resolved(config: Config, code: CodeLoader) -> Config:
    """With the number in the word's place, and the key `critical` to say so."""
    network = config["network"]
    if not has_critical(network):
        return config
    if "bias_var" in auto_variances(network):
        raise ValueError(f"{_KEY} needs a number for network.bias_var, which is auto")
    trial = build_network(config | {"network": with_critical_value(network, 1.0)}, code)
    value = float(f"{_critical(trial):.10g}")  # the same on every machine
    return config | {"network": with_critical_value(network, value), CRITICAL: value}


def _critical(net: Network) -> float:
    if isinstance(net, Layered) and not isinstance(net, ResNet):
        activations = [layer.activation for layer in net.layers]
        biases = by_layer("bias_var", net.bias_var, net.depth)[:-1]
    elif isinstance(net, Sequential) and all(isinstance(e, _PLAIN_LAYERS) for e in net.layers):
        hidden = net.layers[:-1] if isinstance(net.layers[-1], Dense) else net.layers
        activations = [each.activation for each in hidden if isinstance(each, Activate)]
        biases = [each.bias_var for each in hidden if isinstance(each, Dense | Conv)]
    else:
        raise ValueError(
            f"{_KEY} needs a plain stack of dense layers or convolutions: with skips, norms or "
            "other layers χ₁ = 1 isn't the condition; give a number"
        )
    distinct_biases = {float(bias) for bias in biases}
    if len(set(map(repr, activations))) != 1 or len(distinct_biases) != 1:
        raise ValueError(f"{_KEY} needs one activation and one bias_var in all hidden layers")
    activation, bias = activations[0], distinct_biases.pop()
    value = float(critical_weight_var(activation, bias))
    if math.isnan(value):
        raise ValueError(
            f"{_KEY}: {activation.name} has no critical value at bias_var {bias:g}; give a number"
        )
    return value
