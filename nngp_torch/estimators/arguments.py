"""The arguments that the estimators and the GPyTorch kernel share."""

import math
from collections.abc import Sequence

from torch import Tensor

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


def network_shape(net: Network, rows: Tensor, input_shape: Sequence[int] | None) -> tuple[int, ...]:
    """Of one input as `net` takes it, for rows [P, features]."""
    if input_shape is None:
        return tuple(net.reshaped(rows, ()).shape[1:])
    features = rows.shape[1]
    shape = tuple(whole_number("input_shape", size) for size in as_list(input_shape))
    if math.prod(shape) != features:
        raise ArgumentError("input_shape", f"is {list(shape)}, but rows have {features} features")
    takes_it = len(shape) + 1 in net.input_axes
    return shape if takes_it else tuple(net.reshaped(rows, shape).shape[1:])
