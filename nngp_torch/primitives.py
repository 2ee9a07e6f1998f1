"""The few operations for which torch's default CPU kernel is several times slower than need be.

Each is plain torch on any other device. No formula of the library lives here.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_LARGE = 96  # the least side of a matrix product that is worth converting for oneDNN


def _in_place(by_torch: Callable[[Tensor], Tensor], by_numpy: np.ufunc, values: Tensor) -> Tensor:
    if values.device.type != "cpu" or values.requires_grad:
        return by_torch(values)
    with np.errstate(invalid="ignore"):
        by_numpy(values.numpy(), out=values.numpy())
    return values


def asin_(values: Tensor) -> Tensor:
    """The arcsine, free to overwrite its argument."""
    return _in_place(torch.asin, np.arcsin, values)


def sqrt_(values: Tensor) -> Tensor:
    return _in_place(torch.sqrt, np.sqrt, values)


def is_large(*sides: int) -> bool:
    return min(sides) >= _LARGE


def times_transposed(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ, for batches of equal length."""
    suits_onednn = (
        a.device.type == "cpu" and a.dtype == torch.float32 and is_large(*a.shape[1:], b.shape[1])
    )
    if not (suits_onednn and torch.backends.mkldnn.is_available()):
        return torch.bmm(a, b.mT)
    products = []
    for left, right in zip(a, b):
        converted = left.to_mkldnn()
        products.append(
            functional.linear(converted, converted if a is b else right.to_mkldnn()).to_dense()
        )
    return products[0][None] if len(products) == 1 else torch.stack(products)


def empty_result(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """A large float64 array. NumPy asks for huge pages, which are far quicker to fill."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape))
    return torch.empty(shape, dtype=torch.float64, device=device)
