"""A module's arguments as one float64 array with a row for each input, and back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...inputs import as_float64

_INFINITE = 1e30


@dataclass(frozen=True, eq=False)
class Argument:
    key: str | int  # its keyword, or its position
    shape: tuple[int, ...] | None  # for one input; None if all share it
    dtype: torch.dtype | None  # None for floats
    shared: Any = None


@dataclass(frozen=True, eq=False)
class Signature:
    """The first argument that has rows gives K⁰. A single tensor keeps its shape."""

    arguments: tuple[Argument, ...]

    @classmethod
    def of(cls, x: Any) -> Self:
        if not are_several(x):
            return cls((Argument(0, (), _dtype_of(x)),))
        given = by_key(x)
        arrays = {key: value for key, value in given.items() if _is_array(value)}
        if not arrays:
            raise ValueError("x must hold at least one tensor with a row for each input")
        points, arguments = len(next(iter(arrays.values()))), []
        for key, value in given.items():
            if key in arrays and len(value) == points:
                arguments.append(Argument(key, tuple(value.shape[1:]), _dtype_of(value)))
            else:
                shared = torch.as_tensor(value, device="cpu") if key in arrays else value
                arguments.append(Argument(key, None, None, shared))
        return cls(tuple(arguments))

    @property
    def with_rows(self) -> list[Argument]:
        return [each for each in self.arguments if each.shape is not None]

    @property
    def starts_with_tokens(self) -> bool:
        return self.with_rows[0].dtype in (torch.int32, torch.int64)

    @property
    def _is_single(self) -> bool:
        return len(self.arguments) == 1 and self.arguments[0].key == 0

    def packed(self, x: Any) -> Any:
        """One array, as it is if it is one already."""
        if not are_several(x):
            return x
        given = by_key(x)
        if given.keys() != {each.key for each in self.arguments}:
            raise ValueError(f"x has the arguments {list(given)}, unlike the other inputs")
        for each in self.arguments:
            if each.shape is None and not _are_equal(each.shared, given[each.key]):
                raise ValueError(
                    f"x[{each.key!r}] has no row for each input, so all inputs must share it"
                )
        if self._is_single:
            return given[0]
        rows = []
        for each in self.with_rows:
            value = as_float64(f"x[{each.key!r}]", given[each.key], allow_infinite=True)
            # A mask's infinities can't pass the checks on inputs, and this is as good to a softmax.
            rows.append(
                value.nan_to_num(posinf=_INFINITE, neginf=-_INFINITE).reshape(len(value), -1)
            )
        return torch.cat([row.to(rows[0].device) for row in rows], 1)

    def columns(self, x: Tensor) -> list[Tensor]:
        """The float64 values of the arguments `with_rows`."""
        if self._is_single:
            return [x]
        shapes = [each.shape or () for each in self.with_rows]
        parts = x.split([math.prod(shape) for shape in shapes], 1)
        return [part.reshape(len(x), *shape) for part, shape in zip(parts, shapes)]

    def tensors(self, x: Tensor, floats: torch.dtype) -> list[Tensor]:
        """Copies of those, each in its own dtype."""
        pairs = zip(self.columns(x), self.with_rows)
        return [values.to(each.dtype or floats, copy=True).contiguous() for values, each in pairs]

    def call(self, module: Any, tensors: list[Tensor], floats: torch.dtype) -> Any:
        values = {each.key: each.shared for each in self.arguments}
        for key, value in values.items():
            if isinstance(value, Tensor):
                dtype = floats if value.is_floating_point() else value.dtype
                values[key] = value.to(tensors[0].device, dtype, copy=True)
        values |= {each.key: tensor for each, tensor in zip(self.with_rows, tensors)}
        args = [value for key, value in values.items() if isinstance(key, int)]
        return module(
            *args, **{key: value for key, value in values.items() if isinstance(key, str)}
        )

    def variants(self, x: Tensor) -> list["Signature"]:
        """To try in turn: tokens may come as floats, from a file, and whole numbers as integers."""
        if not self._is_single or not bool((x == x.round()).all()):
            return [self]
        other = None if self.arguments[0].dtype else torch.int64
        both = [self, Signature((Argument(0, (), other),))]
        return sorted(both, key=lambda each: each.arguments[0].dtype is not None)

    def first_kernel(self, x: Tensor) -> Tensor:
        """K⁰; for tokens, the share of the positions at which two inputs agree."""
        first = self.columns(x)[0].reshape(len(x), -1)
        if self.starts_with_tokens:
            return 1 - torch.cdist(first, first, p=0) / first.shape[1]
        return first @ first.T / first.shape[1]


def are_several(x: Any) -> bool:
    """Keyword arguments, or a tuple of positional ones. Other sequences are rows of one array."""
    is_positional = isinstance(x, tuple) and bool(x) and _is_array(x[0]) and x[0].ndim > 1
    return isinstance(x, Mapping) or is_positional


def _are_equal(shared: Any, other: Any) -> bool:
    if isinstance(shared, Tensor):
        return _is_array(other) and torch.equal(shared, torch.as_tensor(other, device="cpu"))
    return shared is other or (not _is_array(other) and bool(shared == other))


def by_key(x: Any) -> dict[Any, Any]:
    return dict(x) if isinstance(x, Mapping) else dict(enumerate(x))


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0


def _dtype_of(values: Any) -> torch.dtype | None:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biu":
        return torch.bool if values.dtype.kind == "b" else torch.int64
    if isinstance(values, Tensor) and not values.is_floating_point():
        return torch.bool if values.dtype == torch.bool else torch.int64
    return None
