"""The arguments that the estimators and the GPyTorch kernel share."""

import math
from collections.abc import Sequence

from ..arguments import ArgumentError, as_list, whole_number
from ..networks.architectures import MLP
from ..networks.network import Network


def checked_network(network: Network | None) -> Network:
    if network is None:
        return MLP(3, weight_var=2.0, bias_var=0.1)
    if not isinstance(network, Network):
        raise ArgumentError(
            "network", f"must be one such as nngp_torch.MLP(); got {type(network).__name__}"
        )
    return network


def checked_shape(input_shape: Sequence[int] | None, features: int) -> tuple[int, ...]:
    """Of one input, whose row has so many features; () if none is given."""
    if input_shape is None:
        return ()
    shape = tuple(whole_number("input_shape", size) for size in as_list(input_shape))
    if math.prod(shape) != features:
        raise ArgumentError("input_shape", f"is {list(shape)}, but rows have {features} features")
    return shape if len(shape) > 1 else ()
