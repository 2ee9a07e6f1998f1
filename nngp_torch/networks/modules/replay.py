"""Running a graph for many networks at once, in float64 on any device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .graph import Call, Graph, Variable, in_float64, instances, replaced, snapshot
from .laws import Unreadable

aten = torch.ops.aten
# It takes a call's arguments inside `vmap`, where a parameter that has no value stays a `Variable`,
# and a zero for each network.
Substitute = Callable[[list[Any], Tensor], Tensor]


@dataclass(frozen=True)
class _Step:
    call: Call
    operation: Any
    args: list[Any]
    kwargs: dict[str, Any]
    starts_as_a_constant: bool  # but each network will write its own values to it
    finished: list[Variable]  # what no later step reads


class Replay:
    """The part of a graph that the `wanted` variables need."""

    def __init__(self, graph: Graph, wanted: list[Variable], device: torch.device) -> None:
        self.calls, self._wanted, self._device = graph.needed_for(wanted), wanted, device
        made = {result for call in self.calls for result in call.results}
        last_reader = {source: call for call in self.calls for source in call.sources}
        if any(source.computed and source not in made for source in last_reader):
            raise Unreadable("its forward pass writes random values to an input or a buffer")
        self._constants = {
            each: _in_float64(each.constant, device)
            for each in (*last_reader, *wanted)
            if each.constant is not None
        }
        self._steps = [
            self._step(call, [v for v in set(call.sources) - set(wanted) if last_reader[v] is call])
            for call in self.calls
        ]

    def _step(self, call: Call, finished: list[Variable]) -> _Step:
        operation, args, kwargs = in_float64(call.operation, [call.args, call.kwargs], self._device)
        if operation is aten.native_batch_norm.default and args[5]:  # in training
            args[3] = args[4] = None  # the running statistics, which no network should update
        is_constant = all(source.constant is not None for source in call.sources)
        return _Step(call, operation, args, kwargs, is_constant, finished)

    def __call__(
        self,
        draws: int,
        sources: Mapping[Variable, Tensor],
        substitutes: Mapping[Call, Substitute] | None = None,
        probes: Mapping[Variable, Tensor] | None = None,
    ) -> dict[Variable, Tensor]:
        """The wanted values [draws, ...], from those of the parameters and the noise.

        probes: zeros [draws, ...] to add to what these snapshots show, so as to get its gradient.
        """
        given = {**sources, **(probes or {})}

        def one_network(values: list[Tensor], zero: Tensor) -> list[Tensor]:
            return self._run(self._constants | dict(zip(given, values)), zero, substitutes or {})

        zeros = torch.zeros(draws, dtype=torch.float64, device=self._device)
        return dict(zip(self._wanted, torch.vmap(one_network)(list(given.values()), zeros)))

    def _run(
        self, values: dict[Variable, Tensor], zero: Tensor, substitutes: Mapping[Call, Substitute]
    ) -> list[Tensor]:
        def value_of(variable: Variable) -> Tensor | Variable:
            return values.get(variable, variable)

        for step in self._steps:
            call = step.call
            is_probed = call.operation is snapshot and call.results[0] in values
            if is_probed:
                values[call.args[0]] = values[call.args[0]] + values[call.results[0]]
            args, kwargs = replaced([step.args, step.kwargs], Variable, value_of)
            substitute = substitutes.get(call)
            result = substitute(args, zero) if substitute else step.operation(*args, **kwargs)
            for variable, tensor in zip(call.results, instances(result, Tensor)):
                values[variable] = tensor + zero.to(tensor) if step.starts_as_a_constant else tensor
            for variable in step.finished:
                values.pop(variable, None)
        return [values[each] for each in self._wanted]


def _in_float64(constant: Tensor, device: torch.device) -> Tensor:
    return constant.to(device, torch.float64 if constant.is_floating_point() else constant.dtype)
