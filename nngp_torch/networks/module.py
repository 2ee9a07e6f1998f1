"""A user's own `nn.Module`, with its own initialisation."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from ..arguments import ArgumentError, as_list, flag, whole_number
from ..options import MAX_WIDTH
from .network import Network
from .program.program import Program


class FromModule(Network):
    """`build(width)` gives a fresh module, and `layers` names the submodules to measure.

    A layer's kernel is that of the submodule's output. Its h is the submodule's input, or its output
    if it has a weight matrix. Neurons lie along `neuron_axis`, by default the one that grows with the
    width, and other axes count as pixels.
    """

    input_axes: ClassVar = dict.fromkeys(range(2, 6), "[inputs, ...]")

    def __init__(
        self,
        build: Callable[[int], nn.Module],
        layers: Any,
        neuron_axis: int | None = None,
        flat_inputs: bool = True,
    ) -> None:
        names = as_list(layers)
        if not callable(build) or isinstance(build, nn.Module):
            raise ArgumentError(
                "build",
                f"must be a function from a width to an nn.Module; got {type(build).__name__}",
            )
        if not names or not all(isinstance(name, str | int) for name in names):
            raise ArgumentError("layers", f"must list the names of submodules; got {layers!r}")
        self.build, self.layers = build, [str(name) for name in names]
        if neuron_axis is not None:
            neuron_axis = whole_number("neuron_axis", neuron_axis, low=-4, high=4)
        self.neuron_axis, self._flat_inputs = neuron_axis, flag("flat_inputs", flat_inputs)

    @property
    def depth(self) -> int:
        return len(self.layers)

    @property
    def names(self) -> list[str]:
        return self.layers

    def widths(self, width: int) -> list[int]:
        return [whole_number("width", width, high=MAX_WIDTH)] * self.depth

    def replace(self, **changes: Any) -> Self:
        arguments: dict[str, Any] = {
            "build": self.build,
            "layers": self.layers,
            "neuron_axis": self.neuron_axis,
            "flat_inputs": self._flat_inputs,
        }
        return type(self)(**arguments | changes)

    def idealised(self) -> Self:
        """Itself: its weights and widths are whatever `build` makes them."""
        return self

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x if self._flat_inputs else x.reshape(len(x), *(shape or (-1,)))

    def program(self, x: Tensor) -> Program:
        raise ValueError("net is a FromModule, which has no theory: it can only be sampled")
