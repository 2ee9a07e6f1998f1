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
        for layer, below, kernel in zip(self.chain.layers, self.kernels, self.kernels[1:]):
            yield layer, LayerMap(Linearisation(layer, below), kernel)

    def jacobians(self, device: torch.device | None = None) -> list[Jacobian]:
        """Of layers 1 … M."""
        return [each.derivatives.jacobian(device) for _, each in self.maps()]

    def for_all_inputs(self, values: Tensor) -> Tensor:
        """Values [layers, distinct, distinct, ...], with repeated inputs put back on every axis."""
        for axis in range(1, values.ndim):
            values = values.index_select(axis, self.index)
        return values
