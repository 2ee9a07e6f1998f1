"""The limit kernel's public functions."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..inputs import as_inputs, distinct_rows
from ..networks.mlp import MLP, require_network
from ..workers import exact_arithmetic
from .recursion import Recursion
from .tiling import fill


def _prepare(net: MLP, x: Tensor) -> tuple[Recursion, Tensor]:
    """The recursion over the distinct rows of x, and each row's place among them."""
    with exact_arithmetic():
        distinct, index = distinct_rows(x.detach())
        recursion = Recursion(require_network(net), distinct)
    return recursion, torch.arange(len(x), device=x.device) if index is None else index


def kernels(net: MLP, x: Any) -> Tensor:
    """K⁰ … Kᴸ [L+1, P, P] of the infinitely wide network, to 1e-9 of √(K_μμ K_νν).

    Raises `AccuracyError` where that accuracy can't be reached.
    """
    recursion, index = _prepare(net, as_inputs("x", x))
    return fill(partial(recursion.tile, every_layer=True), net.depth + 1, index, None)


def kernel(net: MLP, x: Any, x2: Any = None, readout: bool = False) -> Tensor:
    """Kᴸ [P, P2] between x and x2, or with `readout` the readout's covariance Σ^(L+1)."""
    x = as_inputs("x", x)
    both = x if x2 is None else torch.cat([x, _matching(x2, x)])
    recursion, index = _prepare(net, both)
    columns = None if x2 is None else index[len(x) :]
    result = fill(partial(recursion.tile, every_layer=False), 1, index[: len(x)], columns)[0]
    return result.mul_(net.weight_var).add_(net.bias_var) if readout else result


def _matching(x2: Any, x: Tensor) -> Tensor:
    other = as_inputs("x2", x2).to(x.device)
    if other.shape[1] != x.shape[1]:
        raise ValueError(f"x2 has dimension {other.shape[1]} but x has {x.shape[1]}")
    return other
