"""The calls of a graph that multiply by a random matrix, or look up its rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .graph import Call, Variable

aten = torch.ops.aten
_MATRIX_PRODUCTS = aten.mm.default, aten.addmm.default, aten.bmm.default, aten.mv.default


@dataclass(frozen=True, eq=False)
class Product:
    """`rows` rows times a matrix [fan_in, neurons], which is a view of `weight` with these strides."""

    call: Call
    weight: Variable
    rows: int
    fan_in: int
    neurons: int
    strides: tuple[int, int]

    def result(self, args: list[Any], times: Callable[[Tensor], Tensor]) -> Tensor:
        """That of the call, where `times` multiplies [..., fan_in] by the matrix."""
        if self.call.operation is aten.convolution.default:
            a, _, bias, stride, padding, dilation, *_ = args
            h = times(patches(a, self.weight.shape[2:], stride, padding, dilation))
            return (h if bias is None else h + bias).movedim(-1, 1).contiguous()
        *bias, left, right = args
        if self.call.args[-1] is self.weight:
            h = times(left)
        else:
            h = times(right) if right.ndim == 1 else times(right.mT).mT.contiguous()
        if not bias:
            return h
        alpha, beta = (self.call.kwargs.get(name, 1) for name in ("alpha", "beta"))
        return torch.add(bias[0] * beta, h, alpha=alpha)


def patches(
    a: Tensor, size: Any, stride: list[int], padding: list[int], dilation: list[int]
) -> Tensor:
    """From [P, channels, *sites] to [P, *output, channels × taps], in the order of torch's filters."""
    count = len(size)
    stride, padding, dilation = ((each * count)[:count] for each in (stride, padding, dilation))
    a = functional.pad(a, [side for each in reversed(padding) for side in (each, each)])
    for axis in range(count):
        reach = dilation[axis] * (size[axis] - 1) + 1
        a = a.unfold(2 + axis, reach, stride[axis])[..., :: dilation[axis]]
    return a.movedim(1, 1 + count).flatten(1 + count)


def product_of(call: Call) -> Product | None:
    if call.operation is aten.convolution.default:
        weight, is_transposed, groups = call.args[1], call.args[6], call.args[8]
        if not weight.law or is_transposed or groups > 1:
            return None
        neurons, fan_in = weight.shape[0], math.prod(weight.shape[1:])
        if weight.law.strides != torch.empty(weight.shape, device="meta").stride():
            return None
        rows = math.prod(call.results[0].shape) // neurons
        return Product(call, weight, rows, fan_in, neurons, (1, fan_in))
    if call.operation not in _MATRIX_PRODUCTS:
        return None
    for weight, is_on_the_right in ((call.args[-1], True), (call.args[-2], False)):
        if not weight.law or len(weight.shape) < 2:
            continue
        varies_along_the_batch = (
            len(weight.shape) == 3 and weight.shape[0] > 1 and weight.law.strides[0]
        )
        if not varies_along_the_batch:
            summed, kept = (-2, -1) if is_on_the_right else (-1, -2)
            fan_in, neurons, strides = weight.shape[summed], weight.shape[kept], weight.law.strides
            rows = math.prod(call.results[0].shape) // max(1, neurons)
            return Product(call, weight, rows, fan_in, neurons, (strides[summed], strides[kept]))
    return None


def is_lookup(call: Call) -> bool:
    """Of fixed rows of a random table, which is its first argument."""
    is_embedding = call.operation is aten.embedding.default
    return is_embedding and call.args[0].law is not None and call.args[1].constant is not None


def fan_in_of(call: Call, source: Variable) -> int:
    """How many entries of a random source go into each number of the call's result."""
    if call.operation is aten.convolution.default and source is call.args[1]:
        is_transposed, groups = call.args[6], call.args[8]
        channels = source.shape[0] // groups if is_transposed else source.shape[1]
        return int(channels * math.prod(source.shape[2:]))
    if call.operation in _MATRIX_PRODUCTS and any(source is each for each in call.args[-2:]):
        return int(call.args[-2].shape[-1])
    return 1
