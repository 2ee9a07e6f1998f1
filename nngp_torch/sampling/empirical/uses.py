"""The nodes of an autograd graph whose share of a parameter's gradient has a simple form.

A use has `rows`, each of which should belong to one input. Its δ is the gradient at its result.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...networks.modules.products import patches

Place = tuple[Any, int, tuple[int, ...], bool]  # the first four fields of a `Use`
# The parameters of these nodes lie along the second axis of the result, not along the last.
ALONG_CHANNELS = {
    "ConvolutionBackward0",
    "NativeGroupNormBackward0",
    "NativeBatchNormBackward0",
    "CudnnBatchNormBackward0",
}


def result_shape(node: Any, number: int = 0) -> tuple[int, ...]:
    return tuple(node._input_metadata[number].shape)


@dataclass(eq=False)
class Use(ABC):
    node: Any
    slot: int  # the parameter's place among the node's arguments
    shape: tuple[int, ...]  # of that argument
    is_transposed: bool  # whether that argument is the parameter's transpose
    inputs: int = 1
    outer: int = 1  # the rows are [outer, inputs, inner], as when a sequence comes first

    @cached_property
    def rows(self) -> int:
        return result_shape(self.node)[0]

    def as_rows(self, delta: Tensor) -> Tensor:
        return delta

    def by_input(self, rows: Tensor) -> Tensor:
        """From [rows, ...] to [inputs, rows of one input, ...]."""
        if self.outer == 1:
            return rows.unflatten(0, (self.inputs, -1))
        return rows.unflatten(0, (self.outer, self.inputs, -1)).transpose(0, 1).flatten(1, 2)

    def gradients(self, delta: Tensor) -> Tensor:
        """[inputs, the parameter's entries]."""
        gradients = self._at_argument(delta).reshape(self.inputs, *self.shape)
        return (gradients.mT if self.is_transposed else gradients).reshape(self.inputs, -1)

    @abstractmethod
    def _at_argument(self, delta: Tensor) -> Tensor: ...


class Broadcast(Use):
    """A bias, a gain or a table of positions: the gradient is δ, times a factor, summed."""

    def __init__(self, place: Place, factor: Callable[[], Tensor | float] = lambda: 1) -> None:
        super().__init__(*place)
        self._find_factor = factor

    @cached_property
    def _factor(self) -> Tensor | float:
        return self._find_factor()

    @cached_property
    def _padded_shape(self) -> tuple[int, ...]:
        axes = len(result_shape(self.node))
        if self.node.name() in ALONG_CHANNELS:
            return (1, *self.shape, *[1] * (axes - 2))
        return (*[1] * (axes - len(self.shape)), *self.shape)

    @cached_property
    def _row_axes(self) -> int:
        sizes = self._padded_shape
        return next((axis for axis, size in enumerate(sizes) if size > 1), len(sizes))

    @cached_property
    def rows(self) -> int:
        return math.prod(result_shape(self.node)[: self._row_axes])

    def as_rows(self, delta: Tensor) -> Tensor:
        return delta.reshape(self.rows, -1)

    def _at_argument(self, delta: Tensor) -> Tensor:
        if isinstance(self._factor, Tensor) or self._factor != 1:
            delta = delta * self._factor
        kept = delta.shape[: self._row_axes] + self._padded_shape[self._row_axes :]
        return self.by_input(self.as_rows(delta.sum_to_size(kept))).sum(1)


class Product(Use):
    """The gradient is Σ a ⊗ δ over an input's sites."""

    @property
    def sites(self) -> int:
        return self.rows // self.inputs

    @property
    @abstractmethod
    def fan_in(self) -> int: ...

    @property
    def neurons(self) -> int:
        return math.prod(self.shape) // self.fan_in

    @property
    @abstractmethod
    def activations(self) -> Tensor:
        """[inputs, sites, fan-in]."""

    def deltas(self, delta: Tensor) -> Tensor:
        """[inputs, sites, neurons]."""
        return self.by_input(self.as_rows(delta))

    @property
    def layout(self) -> object:
        """Equal for uses whose sites can be put side by side; None if it has no such form."""
        return type(self), self.shape, self.is_transposed


class RightMatrix(Product):
    """a W."""

    @property
    def fan_in(self) -> int:
        return self.shape[0]

    @cached_property
    def activations(self) -> Tensor:
        if self.node.name() != "AddmmBackward0":
            return self.by_input(self.node._saved_self)
        left, alpha = self.node._saved_mat1, self.node._saved_alpha
        return self.by_input(left if alpha == 1 else left * alpha)

    def _at_argument(self, delta: Tensor) -> Tensor:
        return self.activations.mT @ self.deltas(delta)


class LeftMatrix(Product):
    """W aᵀ."""

    @cached_property
    def rows(self) -> int:
        return result_shape(self.node)[1]

    @property
    def fan_in(self) -> int:
        return self.shape[1]

    def as_rows(self, delta: Tensor) -> Tensor:
        return delta.T

    @cached_property
    def activations(self) -> Tensor:
        return self.by_input(self.node._saved_mat2.T * getattr(self.node, "_saved_alpha", 1))

    def _at_argument(self, delta: Tensor) -> Tensor:
        return self.deltas(delta).mT @ self.activations


class Lookup(Product):
    """Its activations are the tokens [inputs, sites, 1], which stand for one-hot rows."""

    @cached_property
    def rows(self) -> int:
        return math.prod(result_shape(self.node)[:-1])

    @property
    def fan_in(self) -> int:
        return self.shape[0]

    def as_rows(self, delta: Tensor) -> Tensor:
        return delta.reshape(self.rows, -1)

    @cached_property
    def activations(self) -> Tensor:
        return self.by_input(self.node._saved_indices.reshape(-1, 1).long())

    def deltas(self, delta: Tensor) -> Tensor:
        deltas, padding = super().deltas(delta), self.node._saved_padding_idx
        has_padding = 0 <= padding < self.fan_in
        return deltas * (self.activations != padding) if has_padding else deltas

    def _at_argument(self, delta: Tensor) -> Tensor:
        deltas = self.deltas(delta)
        gradients = deltas.new_zeros(self.inputs, *self.shape)
        return gradients.scatter_add_(1, self.activations.expand_as(deltas), deltas)


class Convolution(Product):
    @property
    def sites(self) -> int:
        return super().sites * math.prod(result_shape(self.node)[2:])

    @property
    def fan_in(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def layout(self) -> object:
        is_one_matrix = self.node._saved_groups == 1 and not self.node._saved_transposed
        return super().layout if is_one_matrix else None

    @property
    def _steps(self) -> tuple[Any, Any, Any]:
        return self.node._saved_stride, self.node._saved_padding, self.node._saved_dilation

    @cached_property
    def activations(self) -> Tensor:
        read = patches(self.node._saved_input, self.shape[2:], *self._steps)
        return self.by_input(read).reshape(self.inputs, self.sites, -1)

    def deltas(self, delta: Tensor) -> Tensor:
        return self.by_input(delta.movedim(1, -1)).flatten(1, -2)

    def _at_argument(self, delta: Tensor) -> Tensor:
        """That of one convolution in which each input is a group of channels."""
        node, weight_shape = self.node, (self.inputs * self.shape[0], *self.shape[1:])
        delta, a = (
            self.by_input(each).transpose(0, 1).flatten(1, 2) for each in (delta, node._saved_input)
        )
        form = node._saved_transposed, node._saved_output_padding, self.inputs * node._saved_groups
        weight_alone = False, True, False
        return torch.ops.aten.convolution_backward(
            delta, a, a.new_empty(weight_shape), None, *self._steps, *form, weight_alone
        )[1]
