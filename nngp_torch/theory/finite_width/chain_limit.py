"""The point about which a chain is expanded in 1/N: its limit, with each layer's derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import distinct_rows
from ...networks.program.chain import ChainLayer, DenseChain
from ..limit.api import program_kernels
from .fluctuations import PairCovariances, pair_noise
from .linearisation import Jacobian, Linearisation

_MOST_DECADES = 90  # second derivatives and fourth moments need the kernel's cube within range
_SETTLED = 2e-15  # a kernel that changes by a smaller share has only been rounded


@dataclass(frozen=True)
class LayerMap:
    """A layer's map K → F(K) about the limit, where it gives `kernel`."""

    derivatives: Linearisation
    kernel: Tensor

    @cached_property
    def noise(self) -> PairCovariances:
        return pair_noise(self.derivatives, self.kernel)


class ChainLimit:
    """The limit over the distinct inputs, on the CPU.

    kernels: K⁰ … Kᴹ [M+1, distinct, distinct], of every layer of the chain.
    index: for each input of x, its place among the distinct ones.
    """

    def __init__(self, chain: DenseChain, x: Tensor, feature: str) -> None:
        chain.require_gaussian(feature)
        distinct, index = distinct_rows(x.detach().cpu())
        self.chain = chain.with_numbers()
        self.index = torch.arange(len(distinct), device="cpu") if index is None else index
        with torch.no_grad():
            self.kernels = program_kernels(self.chain.program, distinct)
        squares = self.kernels.diagonal(dim1=1, dim2=2)
        if (squares[squares > 0].log10().abs() > _MOST_DECADES).any():
            raise AccuracyError(
                f"the kernel is beyond 1e±{_MOST_DECADES}, where float64 can't hold {feature}; "
                "move weight_var toward its critical value"
            )

    def maps(self) -> Iterator[tuple[ChainLayer, LayerMap]]:
        """Of layers 1 … M, one at a time, since each is as large as a dozen kernels."""
        layer_map = None
        for index, layer in enumerate(self.chain.layers):
            if layer_map is None or not self._repeats_the_last_map(index):
                layer_map = LayerMap(
                    Linearisation(layer, self.kernels[index]), self.kernels[index + 1]
                )
            yield layer, layer_map

    def _repeats_the_last_map(self, index: int) -> bool:
        """Whether a layer is like the one below, and gets the same kernel: a deep chain's fixed point."""
        last, layer = self.chain.layers[index - 1 : index + 1]
        same_variances = layer.weight_var == last.weight_var and layer.bias_var == last.bias_var
        if layer.activation is not last.activation or not same_variances:
            return False
        return torch.allclose(self.kernels[index], self.kernels[index - 1], rtol=_SETTLED, atol=0)

    def jacobians(self, device: torch.device | None = None) -> list[Jacobian]:
        """Of layers 1 … M."""
        return [each.derivatives.jacobian(device) for _, each in self.maps()]

    def for_all_inputs(self, values: Tensor) -> Tensor:
        """Values [layers, distinct, distinct, ...], with repeated inputs put back on every axis."""
        for axis in range(1, values.ndim):
            values = values.index_select(axis, self.index)
        return values
