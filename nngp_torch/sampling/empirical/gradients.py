"""The gradients of a block of inputs, each parameter's in the form that the plan chose."""

from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor

from ...primitives.arrays import empty_result
from .function import Function, Inputs
from .graph import MOST_CHECKED_INPUTS, Graph
from .plan import Factored, Limits, Plan, form_of
from .uses import Product, Use

# For one forward and backward pass: about the cache on the CPU, and enough to keep a GPU busy.
_PASS_BYTES = {"cpu": 2**25, "cuda": 2**29}


class PlanFails(Exception):
    """These parameters are used otherwise than the plan foresaw."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits


@dataclass(frozen=True)
class Gradients:
    explicit: Tensor  # [inputs, outputs, entries]
    activations: dict[Factored, Tensor]  # [inputs, sites, fan-in]
    deltas: dict[Factored, Tensor]  # [inputs, sites, outputs, neurons]

    def __len__(self) -> int:
        return len(self.explicit)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(
            self.explicit[rows],
            {matrix: a[rows] for matrix, a in self.activations.items()},
            {matrix: delta[rows] for matrix, delta in self.deltas.items()},
        )


def room_for(plan: Plan, inputs: int, outputs: int, like: Tensor) -> Gradients:
    def empty(*shape: int, dtype: torch.dtype = like.dtype) -> Tensor:
        return empty_result((inputs, *shape), like.device, dtype)

    def for_activations(matrix: Factored) -> Tensor:
        dtype = torch.float64 if matrix.is_lookup else like.dtype  # which holds any token exactly
        return empty(matrix.sites, matrix.fan_in, dtype=dtype)

    return Gradients(
        empty(outputs, plan.entries),
        {each: for_activations(each) for each in plan.factored},
        {each: empty(each.sites, outputs, each.neurons) for each in plan.factored},
    )


def gradients_of(
    function: Function, plan: Plan, outputs: range, x: Inputs, out: Gradients
) -> Gradients:
    """In the first rows of `out`, since fresh memory would cost as much as the gradients."""
    gradients = out[: len(x)]
    room = _PASS_BYTES.get(function.device.type, _PASS_BYTES["cuda"])
    # Each pass reads all the parameters, so a large module takes more inputs at once.
    room = max(room, 4 * function.parameter_bytes)
    step = max(1, min(room, 2**29) // (plan.passing * function.dtype.itemsize))
    step = step if plan.keeps_order else min(step, MOST_CHECKED_INPUTS)
    if plan.forms or plan.explicit:
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            _fill_from_uses(gradients[rows], plan, Graph(function, x[rows]), outputs)
    if plan.general:
        for row in range(len(x)):
            _fill_by_autograd(gradients.explicit[row], plan, function, x[row : row + 1], outputs)
    return gradients


def _nodes(graph: Graph, name: str) -> list[object]:
    return [use.node for use in graph.uses[name]]


def _checked_uses(plan: Plan, graph: Graph) -> list[Use]:
    unfactored = {name for name, form in plan.forms.items() if form_of(graph.uses[name]) != form}
    for matrix in plan.factored:
        if matrix.bias and _nodes(graph, matrix.bias) != _nodes(graph, matrix.name):
            unfactored.add(matrix.bias)
    general = graph.irregular.difference(plan.general)
    names = [*(each.name for each in plan.factored), *plan.explicit]
    uses = [use for name in names for use in graph.uses[name]]
    if graph.inputs > 1 and not (plan.keeps_order and graph.keeps_order):
        mixed = graph.with_mixed_rows(uses) if graph.inputs <= MOST_CHECKED_INPUTS else set(uses)
        general |= {name for name in names if mixed.intersection(graph.uses[name])}
    if unfactored or general:
        raise PlanFails(Limits(unfactored, general))
    return uses


def _fill_from_uses(gradients: Gradients, plan: Plan, graph: Graph, outputs: range) -> None:
    uses = _checked_uses(plan, graph)
    products = {each: cast(list[Product], graph.uses[each.name]) for each in plan.factored}
    for matrix, own in products.items():
        activations = gradients.activations[matrix]
        if matrix.bias:
            activations[..., -1] = 1
            activations = activations[..., :-1]
        for use, target in zip(own, activations.split([use.sites for use in own], 1)):
            target.copy_(use.activations)
    for index, output in enumerate(outputs):
        deltas = graph.deltas(uses, graph.seed(output))
        for matrix, own in products.items():
            targets = gradients.deltas[matrix][:, :, index].split([use.sites for use in own], 1)
            for use, target in zip(own, targets):
                target.copy_(use.deltas(deltas[use]))
        for name in plan.explicit:
            parts = (use.gradients(deltas[use]) for use in graph.uses[name])
            target = gradients.explicit[:, index, plan.columns[name]]
            target[:] = next(parts, 0)
            for part in parts:
                target += part


def _fill_by_autograd(
    rows: Tensor, plan: Plan, function: Function, x: Inputs, outputs: range
) -> None:
    """The general path, for one input: rows is [outputs, entries]."""
    with torch.enable_grad():
        values = function(x)[0]
        chosen = [values[output] for output in outputs]
    rows[:, plan.columns[plan.general[0]].start :] = 0
    parameters = [function.parameters[name] for name in plan.general]
    for row, value in zip(rows, chosen) if values.requires_grad else ():
        found = torch.autograd.grad(value, parameters, retain_graph=True, allow_unused=True)
        for name, gradient in zip(plan.general, found):
            if gradient is not None:
                row[plan.columns[name]] = gradient.to_dense().flatten()
