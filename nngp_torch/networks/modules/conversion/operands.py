"""What each variable of a graph holds, as its calls are followed."""

from typing import Any

import torch
from torch import Tensor

from ..graph import Call, Variable, instances, kind_of, replaced
from . import kinds
from .expressions import Expression, Writer
from .inputs import Inputs
from .layouts import Placed
from .normalising import Statistic, with_statistic
from .parameters import Parameter
from .weighted import Entries


class Operands:
    def __init__(self, inputs: Inputs, writer: Writer) -> None:
        self.inputs, self.writer = inputs, writer
        # Views share their memory's contents, and so see what is written to it in place.
        self.contents: dict[int, Expression | Parameter | Statistic | None] = {}
        self._indices: dict[Variable, Tensor] = {}
        self.matrices: dict[Variable, Parameter] = {}  # copies of weights, in another order
        self.detached: set[Variable] = set()
        self.squares: dict[Expression, Placed] = {}  # with what each is the square of

    def placed(self, variable: Variable, call: Call, channel_axis: int = -1) -> Placed:
        if self.inputs.holds(variable):
            return self.inputs.placed(variable, call, channel_axis)
        if not isinstance(operand := self.operand(variable), Placed):
            raise ValueError(
                "its argument is not a layer's output, and doesn't depend on the inputs"
            )
        return operand

    def weight(self, variable: Variable) -> Parameter | None:
        return Parameter.of(variable.law) if variable.law else self.matrices.get(variable)

    def zero_weight(self, variable: Variable) -> Parameter | None:
        """For a factor of a product that has no random weights."""
        constant = None if self.inputs.holds(variable) else variable.constant
        return None if constant is None or constant.any() else Parameter.of_zeros(constant)

    def operand(self, variable: Variable) -> Any:
        """`Placed`, `Entries`, a `Statistic`, or the tensor of a constant."""
        if parameter := self.weight(variable):
            return Entries.of(parameter)
        if variable in self.detached:
            raise ValueError("its argument is detached from the gradients")
        if self.inputs.holds(variable):
            raise ValueError("it combines a layer with the inputs, other than through weights")
        if variable.constant is not None:
            return (
                variable.constant.double()
                if variable.dtype.is_floating_point
                else variable.constant
            )
        contents = self.contents.get(variable.memory)
        if isinstance(contents, Statistic):
            return contents
        if variable not in self._indices:
            raise ValueError("it reads memory that was partly overwritten")
        if isinstance(contents, Parameter):
            return Entries(contents, self._indices[variable])
        return (
            self._indices[variable]
            if contents is None
            else Placed(contents, self._indices[variable])
        )

    def store(self, call: Call, result: Any) -> None:
        variable = call.results[0]
        if isinstance(result, Statistic):
            self.contents[variable.memory] = result
            return
        if variable.memory in self.contents:
            before = self.operand(call.args[0])
            fills_the_memory = isinstance(before, Placed) and before.is_whole
            if not fills_the_memory or not torch.equal(before.index, result.index):
                self._indices = {
                    v: i for v, i in self._indices.items() if v.memory != variable.memory
                }
        self.contents[variable.memory] = (
            result.expression if isinstance(result, Placed) else result.parameter
        )
        self._indices[variable] = result.index.reshape(variable.shape)

    def fill(self, variable: Variable, number: float) -> None:
        self.contents[variable.memory] = None
        self._indices[variable] = torch.full(
            variable.shape, number, dtype=torch.float64, device=kinds.CPU
        )

    def move(self, call: Call) -> None:
        """Follow a call that only moves entries, by running it on their numbers."""
        kind, arguments = kind_of(call), replaced([call.args, call.kwargs], Variable, self.operand)
        if instances(arguments, Statistic):  # type: ignore[arg-type]
            self.store(call, with_statistic(self.writer, kind, *arguments))
            return
        placed, entries = instances(arguments, Placed), instances(arguments, Entries)
        contents = {each.expression for each in placed} | {each.parameter for each in entries}
        fills = [each for each in instances(arguments, Tensor) if each.is_floating_point()]
        pads_with_a_number = kind == "constant_pad_nd" and any(call.args[2:])
        if len(contents) > 1 or pads_with_a_number or any(each.any() for each in fills):
            raise ValueError("it puts different values side by side, and not along the channels")
        arguments = replaced(arguments, Placed | Entries, lambda each: each.index)  # type: ignore[arg-type]
        results = instances(kinds.run(call, arguments, kinds.CPU), Tensor)
        for variable, index in zip(call.results, results):
            self._indices[variable] = index.zero_() if kind == "new_empty" else index
            self.contents[variable.memory] = next(iter(contents), None)
