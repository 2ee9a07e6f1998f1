"""Any network with other variances, for a search over them."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from torch import Tensor

from .network import Network
from .program.program import Program


@dataclass(frozen=True)
class Rescaled(Network):
    """`net` with each weight matrix's own variance times `factor`, and one `bias_var` in them all."""

    net: Network
    factor: float
    bias_var: float

    input_axes: ClassVar = dict.fromkeys(range(2, 6), "[inputs, ...]")

    def program(self, x: Tensor) -> Program:
        return self.net.program(x).with_affines(
            lambda op: replace(op, weight_var=self.factor * op.weight_var, bias_var=self.bias_var)
        )

    @property
    def depth(self) -> int:
        return self.net.depth

    @property
    def names(self) -> list[str]:
        return self.net.names

    def widths(self, width: int) -> list[int]:
        return self.net.widths(width)

    def replace(self, **changes: object) -> Self:
        return replace(self, net=self.net.replace(**changes))

    def idealised(self) -> Self:
        return replace(self, net=self.net.idealised())

    def for_inputs(self, x: Tensor) -> Self:
        return replace(self, net=self.net.for_inputs(x))
