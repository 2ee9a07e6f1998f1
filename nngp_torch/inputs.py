"""Turning users' arrays into checked float64 tensors."""

import reprlib
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .arguments import AccuracyError
from .transforms import check_values

Values = Tensor | ArrayLike  # what `as_float64` takes

SMALLEST_KERNEL, LARGEST_KERNEL = 1e-305, 1e305


def _as_array(name: str, values: Any) -> np.ndarray:
    """A float64 copy of anything that NumPy reads as real numbers."""
    rows = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(row, np.ma.MaskedArray) and np.ma.is_masked(row) for row in rows):
        raise ValueError(f"{name} has masked entries; drop or fill them")
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers") from error
    if array.dtype.kind == "c":
        raise ValueError(f"{name} must be real")
    if array.dtype.kind not in "biuf":  # such as a frame whose columns differ in type
        for where, entry in np.ndenumerate(array):
            if not isinstance(entry, Real | Decimal | np.bool_):
                raise ValueError(
                    f"{name} must be a rectangular array of numbers; it has {entry!r:.40} at "
                    f"index {list(where)}"
                )
    return array.astype(np.float64, order="C")


def as_float64(name: str, values: Any, allow_infinite: bool = False) -> Tensor:
    """A finite float64 tensor, on the device of `values` if it has one."""
    tensor = values if isinstance(values, Tensor) else torch.as_tensor(_as_array(name, values))
    if tensor.is_complex():
        raise ValueError(f"{name} must be real")
    # Autograd refuses a tensor that was made in inference mode, but takes its copy.
    tensor = tensor.to(torch.float64, copy=tensor.is_inference())
    check_values(_require_numbers, name, tensor, allow_infinite)
    return tensor


def _require_numbers(name: str, tensor: Tensor, allow_infinite: bool) -> None:
    bad = tensor.isnan() if allow_infinite else ~tensor.isfinite()
    if bad.any():
        what = "a NaN" if allow_infinite else "a NaN or an infinity"
        raise ValueError(f"{name} has {what} at index {bad.nonzero()[0].tolist()}")


def with_columns_of(first: Any, second: Any, names: tuple[str, str]) -> Any:
    """`second`, with its columns in the order of those of `first` if both are data frames."""
    if not (hasattr(first, "columns") and hasattr(second, "columns")):
        return second
    wanted, given = list(first.columns), list(second.columns)
    if wanted == given:
        return second
    if set(wanted) == set(given) and len(set(wanted)) == len(wanted) == len(given):
        return second[wanted]
    raise ValueError(
        f"{names[1]} has the columns {reprlib.repr(given)} but {names[0]} has "
        f"{reprlib.repr(wanted)}; give them the same names, or pass arrays"
    )


def require_same_rows(first: Any, second: Any, names: tuple[str, str]) -> None:
    """Refuse two pandas objects that list the same rows in different orders."""
    if hasattr(first, "iloc") and hasattr(second, "iloc"):
        one, other = list(first.index), list(second.index)
        if one != other and set(one) == set(other):
            raise ValueError(
                f"{names[1]} has the index of {names[0]} in another order; reorder it, or pass "
                "an array to pair the rows by position"
            )


def as_inputs(name: str, values: Any, axes: dict[int, str] | None = None) -> Tensor:
    """Inputs whose K⁰ float64 can hold. `axes` names the shapes allowed, by their length."""
    axes = axes or {2: "[inputs, dimension]"}
    x = as_float64(name, values)
    if x.ndim not in axes or not x.numel():
        shapes = " or ".join(dict.fromkeys(axes.values()))
        raise ValueError(f"{name} must have shape {shapes}; got {list(x.shape)}")
    check_values(_require_range, name, x)
    return x


def _require_range(name: str, x: Tensor) -> None:
    squares = torch.linalg.vector_norm(x.flatten(1), dim=1).square() / x[0].numel()
    overflows = squares > LARGEST_KERNEL
    underflows = (squares < SMALLEST_KERNEL) & x.flatten(1).any(1)
    if (overflows | underflows).any():
        raise AccuracyError(f"{name} gives a K⁰ outside float64's range; rescale the inputs")


def distinct_rows(x: Tensor) -> tuple[Tensor, Tensor | None]:
    """The rows of x without repeats, and the index that restores x (None without repeats)."""
    # The usual case is settled without sorting whole rows, by a checksum that equal rows share.
    # Integers add up exactly in any order, whereas CUDA rounds a row's sum by its alignment.
    bits = (x.detach().flatten(1).double() + 0.0).contiguous().view(torch.int32)  # −0 becomes 0
    weights = (
        torch.arange(1, bits.shape[1] + 1, device=x.device).double().sin().mul(2**20).long() | 1
    )
    if len((bits * weights).sum(1).unique()) == len(x):
        return x, None
    rows, index = x.unique(dim=0, return_inverse=True)
    return (x, None) if len(rows) == len(x) else (rows, index)


def out_of_range(layer: int, too_large: bool) -> AccuracyError:
    verb, fix = ("overflows", "lower") if too_large else ("underflows", "raise")
    return AccuracyError(
        f"the kernel {verb} float64's range at layer {layer}; {fix} weight_var toward its "
        "critical value (2 for relu), or reduce depth"
    )


def first_places(index: Tensor) -> Tensor:
    """For the index of `distinct_rows`, where each distinct row first stands."""
    places = torch.arange(len(index), device=index.device)
    return places.new_zeros(int(index.max()) + 1).scatter_reduce(
        0, index, places, "amin", include_self=False
    )


def reciprocal(values: Tensor) -> Tensor:
    """1 / values, and 0 where they are 0: a silent input correlates with nothing."""
    return torch.where(values > 0, 1 / values, 0.0)


def entry_sizes(kernels: Tensor) -> Tensor:
    """√(K_μμ K_νν) [..., P, P] of kernels [..., P, P], with 1 for an input whose K_μμ is zero."""
    norm = kernels.diagonal(dim1=-2, dim2=-1).sqrt()
    norm = torch.where(norm > 0, norm, 1.0)
    return norm[..., :, None] * norm[..., None, :]


def correlations(covariance: Tensor) -> Tensor:
    """K_μν / √(K_μμ K_νν) of covariances [..., P, P], and 0 for a silent input."""
    return covariance / entry_sizes(covariance)


def mirrored(square: Tensor) -> Tensor:
    """Its lower triangle on both sides, since the two may have been rounded differently."""
    lower = square.new_ones(square.shape[-2:], dtype=torch.bool).tril_()
    return torch.where(lower, square, square.mT)
