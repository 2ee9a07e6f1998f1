"""Large arrays, and the elementwise functions in which NumPy is faster than torch on the CPU."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..transforms import has_derivatives, is_transformed

_LEAST_COMPILED = 2**18  # operations

# NumPy's arcsine wins with AVX-512, and loses without it.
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


def sqrt_(values: Tensor) -> Tensor:
    return _in_place(torch.sqrt, np.sqrt, values)


def tanh(values: Tensor, out: Tensor | None = None) -> Tensor:
    if not runs_compiled(values):
        return torch.tanh(values, out=out)
    out = torch.empty_like(values) if out is None else out
    np.tanh(values.numpy(), out=out.numpy())
    return out


def joined(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """`torch.cat`, which for one part makes no copy."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)


def is_large(side: int) -> bool:
    """Whether work on one square matrix outweighs the cost of a call."""
    return side >= 96


def empty_result(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float64
) -> Tensor:
    """An array that may be large. NumPy asks for huge pages, which are far quicker to fill."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, f"f{dtype.itemsize}"))
    return torch.empty(shape, dtype=dtype, device=device)


def aligned_like(array: np.ndarray) -> np.ndarray:
    """An empty array that starts on a cache line. Unlike torch's, its memory is reused at once."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)


def runs_compiled(array: Tensor) -> bool:
    """Whether a primitive may hand this array to its compiled form."""
    return array.device.type == "cpu" and not array.requires_grad


def is_worth_compiling(array: Tensor, steps: int = 16) -> bool:
    """`runs_compiled`, for primitives whose small calls should not wait for the compiler.

    steps: about how many operations each entry takes.
    """
    repays = array.numel() * steps >= _LEAST_COMPILED
    return repays and runs_compiled(array) and not (is_transformed() or has_derivatives(array))
