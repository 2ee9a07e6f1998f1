"""The few operations whose default CPU implementation is far slower than need be.

Other devices use plain torch. No formula of the library lives here.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from torch import Tensor

# The operator behind torch.compile's products on the CPU. Builds without oneDNN lack it.
_ONEDNN_LINEAR = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
# NumPy's arcsine and logarithm, and OpenSSL's GCM, win with AVX-512 and lose without it.
_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def _in_place(by_torch: Callable[..., Tensor], by_numpy: np.ufunc | None, values: Tensor) -> Tensor:
    if values.requires_grad:
        return by_torch(values)
    if by_numpy is None or values.device.type != "cpu":
        return by_torch(values, out=values)
    with np.errstate(invalid="ignore"):
        by_numpy(values.numpy(), out=values.numpy())
    return values


def asin_(values: Tensor) -> Tensor:
    """The arcsine, free to overwrite its argument."""
    return _in_place(torch.asin, np.arcsin if _AVX512 else None, values)


def log2_(values: Tensor) -> Tensor:
    return _in_place(torch.log2, np.log2 if _AVX512 else None, values)


def sqrt_(values: Tensor) -> Tensor:
    return _in_place(torch.sqrt, np.sqrt, values)


def counter_mode(key: bytes, nonce: int) -> CipherContext:
    """AES that turns zeros into random bits. GCM counts from 2, so both modes give the same ones."""
    start = nonce.to_bytes(12)
    mode = modes.GCM(start) if _AVX512 else modes.CTR(start + (2).to_bytes(4))
    return Cipher(algorithms.AES(key), mode).encryptor()


def is_large(side: int) -> bool:
    """Whether work on one square matrix outweighs the cost of a call."""
    return side >= 96


def is_large_product(*sides: int) -> bool:
    return min(sides) >= 48 and math.prod(sides) >= 2**21


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a b, for batches of equal length. Below 400 multiplications each, torch uses a scalar loop."""
    if a.device.type != "cpu" or not 64 < a.shape[1] * a.shape[2] * b.shape[2] < 400:
        return torch.bmm(a, b)
    with np.errstate(all="ignore"):
        return torch.from_numpy(a.numpy() @ b.numpy())


def matmul_transposed(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ, for batches of equal length."""
    suits_onednn = is_large_product(*a.shape[1:], b.shape[1]) and a.dtype == torch.float32
    if not (suits_onednn and a.device.type == "cpu" and _ONEDNN_LINEAR):
        return torch.bmm(a, b.mT)
    products = [_ONEDNN_LINEAR(left, right, None, "none", [], "") for left, right in zip(a, b)]
    return products[0][None] if len(products) == 1 else torch.stack(products)


def empty_result(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float64
) -> Tensor:
    """An array that may be large. NumPy asks for huge pages, which are far quicker to fill."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, f"f{dtype.itemsize}"))
    return torch.empty(shape, dtype=dtype, device=device)
