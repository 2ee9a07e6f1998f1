"""Any network with other variances, for a search over them."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from torch import Tensor

from .network import Network
from .program.operations import Affine, Variance
from .program.program import Observation, Program


@dataclass(frozen=True)
class Rescaled(Network):
    """`net` with each weight matrix's own variance times `factor`, and one `bias_var` in them all."""

    net: Network
    factor: Variance
    bias_var: Variance | None  # None leaves each layer its own
    bias_factor: Variance = 1.0  # on either

    input_axes: ClassVar = dict.fromkeys(range(2, 6), "[inputs, ...]")

    def program(self, x: Tensor) -> Program:
        def changed(op: Affine) -> Affine:
            bias_var = op.bias_var if self.bias_var is None else self.bias_var
            if bias_var:  # a zero stays a number, which needs no derivative
                bias_var = self.bias_factor * bias_var
            return replace(op, weight_var=self.factor * op.weight_var, bias_var=bias_var)

        return self.net.program(x).with_affines(changed)

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return self.net.reshaped(x, shape)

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


@dataclass(frozen=True)
class UpToTheReadout(Rescaled):
    """`net` with what feeds its readout as its last layer. A module's may be any value instead."""

    factor: Variance = 1.0
    bias_var: Variance | None = None

    def program(self, x: Tensor) -> Program:
        program = super().program(x)
        (feed,), readout = program.readout.sources, len(program.nodes) - 1
        last = Observation(program.nodes[feed].name, feed, feed)
        earlier = (last if each.kernel == readout else each for each in program.observations[:-1])
        return replace(program, observations=(*earlier, last))


def rescaled(net: Network, factor: Variance, bias_var: Variance | None) -> Network:
    """As `Rescaled`, but of net's own class if that has one `weight_var` for all layers."""
    own = getattr(net, "weight_var", None)
    if not isinstance(own, int | float):
        return Rescaled(net, factor, bias_var)
    biases = {} if bias_var is None else {"bias_var": bias_var}
    return net.replace(weight_var=factor * own, **biases)
