"""Where a tensor lies in its storage, and large tensors that cost nothing until they are written."""

import math
import mmap
import sys
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from .laws import Unreadable

LARGE = 2**20  # numbers
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # mmap names it from Python 3.13 on
_MAPPINGS = WeakValueDictionary[int, mmap.mmap]()  # of the large tensors, by their addresses


def memory_of(tensor: Tensor) -> int:
    """The same for all views of one storage, for as long as it lives."""
    return tensor.untyped_storage()._cdata


def extent_of(tensor: Tensor) -> range:
    """From the place of its first number to that of its last."""
    start = int(tensor.storage_offset())
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return range(start, start + reach + 1 if tensor.numel() else start)


def is_dense(tensor: Tensor) -> bool:
    """Whether it fills its extent, with its axes in any order."""
    by_stride = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.permute(by_stride).is_contiguous()


def dense_extent(tensor: Tensor) -> range:
    if not is_dense(tensor):
        raise Unreadable("it initialises scattered entries of a tensor")
    return extent_of(tensor)


def flat(tensor: Tensor) -> Tensor:
    """The numbers of its extent."""
    return tensor.detach().as_strided((len(extent_of(tensor)),), (1,))


def untouched_zeros(
    shape: tuple[int, ...], dtype: torch.dtype, like: Tensor | None = None
) -> Tensor:
    """With the strides of a dense tensor `like` it. Large ones are addresses, with no memory behind."""
    count = math.prod(shape)
    if count < LARGE:
        numbers = torch.zeros(count, dtype=dtype, device="cpu")
    else:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
        mapping = mmap.mmap(-1, count * dtype.itemsize, flags)
        numbers = torch.frombuffer(mapping, dtype=dtype)
        _MAPPINGS[numbers.data_ptr()] = mapping
    keeps_strides = like is not None and is_dense(like)
    strides = (like if keeps_strides else torch.empty(shape, device="meta")).stride()  # type: ignore[union-attr]
    # Not a view, which autograd would treat with more care than the factory's own result.
    return numbers.new_empty(0).set_(numbers.untyped_storage(), 0, shape, strides)


def filled(tensor: Tensor, number: float) -> Tensor:
    """In place, for a dense tensor. Linux clears a whole large one by taking back its pages."""
    mapping = _MAPPINGS.get(tensor.data_ptr())
    if number or sys.platform != "linux" or mapping is None or len(mapping) != tensor.nbytes:
        return tensor.fill_(number)
    mapping.madvise(mmap.MADV_DONTNEED)
    return tensor
