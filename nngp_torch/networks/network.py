"""What every network offers: a program, which both the sampler and the theory read."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from numpy.typing import ArrayLike
from torch import Tensor

from ..inputs import as_inputs
from .program.chain import DenseChain
from .program.program import Program

Inputs = Tensor | ArrayLike  # [P, ...]; a data frame will do


class Network(ABC):
    """What `MLP`, `Sequential`, `FromModule` and the others have in common."""

    input_axes: ClassVar[dict[int, str]] = {2: "[inputs, dimension]"}  # allowed shapes, by length

    @abstractmethod
    def program(self, x: Tensor) -> Program:
        """The operations on these inputs. Any subset of them may be run through it."""

    def program_of_layers(self, x: Tensor) -> Program:
        """For work that doesn't need the readout, which may then not be the network's own."""
        return self.program(x)

    def program_at(self, x: Tensor, width: int) -> Program:
        """The same, unless its variances change with the width: then with those at N = `width`."""
        return self.program(x)

    @property
    @abstractmethod
    def depth(self) -> int:
        """L, the number of layers that are reported after layer 0."""

    @abstractmethod
    def widths(self, width: int) -> list[int]:
        """n_1 … n_L at N = `width`."""

    @abstractmethod
    def replace(self, **changes: object) -> Self:
        """A copy with other arguments."""

    @abstractmethod
    def idealised(self) -> Self:
        """The same network with Gaussian weights and no fixed widths: the one that theory describes."""

    @property
    def names(self) -> list[str]:
        """Of layers 1 … L, for tables and legends."""
        return [f"layer {number}" for number in range(1, self.depth + 1)]

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Rows [P, features] as this network's inputs, given the `shape` of one, if it has any."""
        return x

    def packed(self, x: Inputs) -> tuple[Self, Inputs]:
        """Inputs as one array, and a network that knows how to take that apart again."""
        return self, x

    def packed_alike(self, x2: Inputs) -> Inputs:
        """More inputs as one array, for the network that `packed` gave."""
        return x2

    def for_inputs(self, x: Tensor) -> Self:
        """This network, with whatever it takes from the inputs settled."""
        return self


def prepared(net: Network, x: Inputs, name: str = "x") -> tuple[Network, Tensor]:
    """A checked network and its checked inputs."""
    if not isinstance(net, Network):
        raise ValueError(
            f"net must be a network, such as nngp_torch.MLP(); got {type(net).__name__}"
        )
    net, x = net.packed(x)
    checked = as_inputs(name, x, net.input_axes)
    return net.for_inputs(checked), checked


def dense_chain(
    net: Network, x: Inputs, feature: str, width: int | None = None, readout: bool = True
) -> tuple[DenseChain, Tensor]:
    """The network as a chain of dense layers, which `feature` needs, and its checked inputs.

    A feature that is exact at one `width` must give it. `readout` is whether it needs that.
    """
    net, checked = prepared(net, x)
    if width is not None:
        program = net.program_at(checked, width)
    else:
        program = net.program(checked) if readout else net.program_of_layers(checked)
    chain = DenseChain.with_any_layers(program)
    if chain is None:
        raise ValueError(
            f"net must be a chain of dense layers, such as an MLP, for {feature}; got {net!r}"
        )
    return chain, checked
