"""A user's own `nn.Module`, with its own initialisation."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from ..arguments import as_list, flag, whole_number
from .network import Network


class FromModule(Network):
    """`build(width)` gives a fresh module, and `layers` names the submodules to measure.

    A layer's kernel is that of the submodule's output. Its h is the submodule's input, or its output
    if it has a weight matrix. Neurons lie along `neuron_axis`, by default the one that grows with the
    width, and other axes count as pixels.
    """

    wired = False
    input_axes: ClassVar = dict.fromkeys(range(2, 6), "[inputs, ...]")

    def __init__(
        self,
        build: Callable[[int], nn.Module],
        layers: Any,
        neuron_axis: int | None = None,
        flat_inputs: bool = True,
    ) -> None:
        self.names = as_list(layers)
        if not callable(build) or isinstance(build, nn.Module):
            raise ValueError(
                f"build must be a function from a width to an nn.Module; got {type(build).__name__}"
            )
        if not self.names or not all(isinstance(name, str | int) for name in self.names):
            raise ValueError(f"layers must list the names of submodules; got {layers!r}")
        super().__init__(len(self.names), "identity")
        self.build, self.names = build, [str(name) for name in self.names]
        if neuron_axis is not None:
            neuron_axis = whole_number("neuron_axis", neuron_axis, low=-4, high=4)
        self.neuron_axis, self._flat_inputs = neuron_axis, flag("flat_inputs", flat_inputs)

    def _arguments(self) -> dict[str, Any]:
        return {
            "build": self.build,
            "layers": self.names,
            "neuron_axis": self.neuron_axis,
            "flat_inputs": self._flat_inputs,
        }

    def idealised(self) -> Self:
        """Itself: its weights and widths are whatever `build` makes them."""
        return self

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x if self._flat_inputs else x.reshape(len(x), *(shape or (-1,)))

    def require_limit(self) -> None:
        raise ValueError("net is a FromModule, which has no theory: it can only be sampled")
