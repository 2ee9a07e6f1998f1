"""The limit kernel's public functions."""

from typing import Any

import torch
from torch import Tensor

from ...inputs import LARGEST_KERNEL, as_inputs, out_of_range, with_columns_of
from ...networks.network import Network, prepared
from ...torch_settings import in_any_mode
from ...transforms import check_values, has_derivatives, is_transformed
from .matrices import Limit, as_scalar


def limit_of(
    net: Network, x: Any, x2: Any = None, names: tuple[str, str] = ("x", "x2")
) -> tuple[Limit, int | None]:
    """The limit over x and x2 together, and where x2 begins."""
    bound, first = prepared(net, x, names[0])
    if x2 is None:
        return Limit(bound, first), None
    second = as_inputs(names[1], with_columns_of(x, x2, names), net.input_axes).to(first.device)
    if second.shape[1:] != first.shape[1:]:
        raise ValueError(
            f"{names[1]} has inputs of shape {list(second.shape[1:])} but {names[0]} of "
            f"{list(first.shape[1:])}"
        )
    return Limit(bound, torch.cat([first, second])), len(first)


def to_readout(net: Network, last: Tensor) -> Tensor:
    """Σ^(L+1) from Kᴸ, in its memory unless autograd needs both."""
    weight, bias = (as_scalar(each, last) for each in net.variances)
    check_values(_require_readout_range, net.depth + 1, last, weight)
    if is_transformed() or has_derivatives(last, weight, bias):
        return last * weight + bias
    return last.mul_(weight).add_(bias)


def _require_readout_range(layer: int, last: Tensor, weight: Tensor) -> None:
    if weight > 1 and last.max() * weight > LARGEST_KERNEL:
        raise out_of_range(layer, too_large=True)


@in_any_mode
def kernels(net: Network, x: Any) -> Tensor:
    """K⁰ … Kᴸ [L+1, P, P] of the infinitely wide network, to 1e-9 of √(K_μμ K_νν).

    Raises `AccuracyError` where that accuracy can't be reached.
    """
    return limit_of(net, x)[0].kernels(every_layer=True)


@in_any_mode
def kernel(net: Network, x: Any, x2: Any = None, readout: bool = False) -> Tensor:
    """Kᴸ [P, P2] between x and x2, or with `readout` the readout's covariance Σ^(L+1).

    Differentiable in the inputs and in variances that were given to `net` as tensors.
    """
    limit, split = limit_of(net, x, x2)
    last = limit.kernels(False, split).squeeze(0)
    return to_readout(net, last) if readout else last


@in_any_mode
def ntk(net: Network, x: Any, x2: Any = None) -> Tensor:
    """The readout's neural tangent kernel [P, P2], with respect to the N(0, 1) parameters."""
    limit, split = limit_of(net, x, x2)
    return limit.tangent(split)
