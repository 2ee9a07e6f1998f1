"""The fully connected residual network."""

from typing import Any

from ..arguments import choice, positive_number
from .network import Network
from .wiring import Wiring


class ResNet(Network):
    """A plain first layer, then h^(ℓ+1) = h^ℓ + β (σ_w a^ℓ W / √n + σ_b b).

    `branch_scale` is β: a number, or "inverse_sqrt_depth" for 1/√L.
    """

    def __init__(self, depth: int = 8, branch_scale: Any = 1.0, **shared: Any) -> None:
        super().__init__(depth, **shared)
        self.require_one_width()
        self.branch_scale = branch_scale
        if isinstance(branch_scale, str):
            choice("branch_scale", branch_scale, ["inverse_sqrt_depth"])
            branch_scale = self.depth**-0.5
        self._square = positive_number("branch_scale", branch_scale, or_zero=True) ** 2

    def wiring(self, layer: int) -> Wiring:
        if layer == 1:
            return Wiring(self.weight_var, self.bias_var)
        return Wiring(self._square * self.weight_var, self._square * self.bias_var, keep=1.0)
