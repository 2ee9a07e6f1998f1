"""The recurrent network. Time steps take the place of layers."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ..arguments import flag, positive_number
from .network import Network
from .wiring import Wiring


class RNN(Network):
    """h^t = σ_w a^(t-1) W / √n + σ_u x^t U / √n₀ + σ_b b from a⁰ = 0, for inputs [P, T, n₀].

    With `tied`, every step has the same W, U and b; without, each draws its own.
    """

    input_axes: ClassVar = {3: "[inputs, steps, dimension]"}

    def __init__(
        self, input_var: float = 1.0, tied: bool = True, depth: int | None = None, **shared: Any
    ) -> None:
        self._steps = depth
        per_step = shared.get("activation")
        known = len(per_step) if isinstance(per_step, list | tuple) else 1
        super().__init__(known if depth is None else depth, **shared)
        self.require_one_width()
        if not self.gaussian:
            raise ValueError("weights must be gaussian for an RNN")
        self.input_var, self.tied = positive_number("input_var", input_var), flag("tied", tied)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"depth": self._steps}

    def for_inputs(self, x: Tensor) -> Self:
        if self._steps not in (None, x.shape[1]):
            raise ValueError(
                f"depth is {self._steps}, but an RNN's is its inputs' {x.shape[1]} steps"
            )
        return self if self._steps else self.replace(depth=x.shape[1])

    def wiring(self, layer: int) -> Wiring:
        return Wiring(
            self.weight_var * (layer > 1), self.bias_var, drive_var=self.input_var, tied=self.tied
        )

    def features(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x[:, 0])

    def drive(self, x: Tensor, layer: int) -> Tensor:
        return x[:, layer - 1]

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """An image is the sequence of its rows; a plain row is a sequence of numbers."""
        if len(shape) == 3:
            return x.reshape(len(x), *shape).transpose(1, 2).flatten(2)
        return x.reshape(len(x), *(shape or (-1, 1)))
