"""The convolutional network. Its channels are the neurons."""

from typing import Any, ClassVar

from torch import Tensor

from ..arguments import as_list, choice, whole_number
from .network import Network
from .sizes import for_each_layer
from .wiring import Window, Wiring


class ConvNet(Network):
    """Inputs are [P, C, H, W] or [P, C, W]. `stride` is one value, or one for each layer.

    A layer's kernel is that of its flattened features, or of their average over pixels.
    """

    input_axes: ClassVar = {3: "[inputs, channels, width]", 4: "[inputs, channels, height, width]"}

    def __init__(
        self,
        depth: int = 2,
        filter_size: int = 3,
        padding: str = "zeros",
        readout: str = "flatten",
        stride: Any = 1,
        **shared: Any,
    ) -> None:
        super().__init__(depth, **shared)
        self.filter_size = whole_number("filter_size", filter_size, high=1001)
        if self.filter_size % 2 == 0:
            raise ValueError(f"filter_size must be odd; got {filter_size}")
        self.padding = choice("padding", padding, ("zeros", "circular"))
        self.readout = choice("readout", readout, ("flatten", "average"))
        self._strides = for_each_layer(
            "stride", stride, self.depth, lambda s: whole_number("stride", s)
        )
        self.stride = self._strides if len(as_list(stride)) > 1 else self._strides[0]
        self.pooled = self.readout == "average"

    def wiring(self, layer: int) -> Wiring:
        window = Window(self.filter_size, self._strides[layer - 1], self.padding == "circular")
        return Wiring(self.weight_var, self.bias_var, window=window)

    def features(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1)

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Plain rows are signals of one channel, and matrices are images of one."""
        return x.reshape(len(x), *(shape if len(shape) > 2 else (1, *(shape or (-1,)))))
