"""Drawing a module by running its graph, with wide Gaussian matrices drawn only where they are met."""

import math

import torch
from torch import Tensor

from ...networks.modules.graph import Graph, Variable, snapshot
from ...networks.modules.growth import is_a_copy
from ...networks.modules.replay import Replay
from ...networks.modules.survey import Survey
from ..batch import Batch
from .backward import backward_pass, scalar_outputs
from .base import ModuleSampler
from .plan import MatrixPlan
from .weights import Weights


class GraphSampler(ModuleSampler):
    def __init__(
        self, graph: Graph, survey: Survey, x: Tensor, method: str, backward: bool
    ) -> None:
        self._layers = {name: graph.layers[name] for name in survey.layers}
        super().__init__(survey, x, {name: layer.a.shape for name, layer in self._layers.items()})
        wanted = [each for layer in self._layers.values() for each in (layer.h, layer.a)]
        self._output = self._checked_output(graph, survey) if backward else None
        self._output_axis = survey.output_inputs_axis or 0
        wanted += [self._output] if self._output else []
        self._replay = Replay(graph, list(dict.fromkeys(wanted)), x.device)
        self._plan = plan = MatrixPlan(self._replay.calls, method, x.device)
        self.obstacle = plan.obstacle
        # One row is drawn even for a table whose looked-up rows are all zeros, as padding's are.
        self._looked_up = {
            draw: torch.cat([*lazy.looked_up, lazy.looked_up[0].new_zeros(1)]).unique()
            for draw, lazy in plan.lazy.items()
            if lazy.looked_up
        }
        arrays = [math.prod(v.shape) for call in self._replay.calls for v in call.results] or [1]
        arrays += [use.product.rows * use.product.fan_in for use in plan.uses if use.product]
        numbers = sum(draw.size for draw in plan.whole)
        bases = sum(lazy.directions * (lazy.rows + lazy.columns) for lazy in plan.lazy.values())
        computing = (call for call in self._replay.calls if not is_a_copy(call))
        self.work = numbers + bases + sum(call.results[0].shape.numel() for call in computing) + 1
        # Each row that meets a matrix takes a pass over what is known of it, at about 64 products a number.
        for use in plan.uses:
            if product := use.product:
                self.work += product.rows**2 * (product.fan_in + product.neurons) // 64
        # Every call costs some Python, so batches are four times as large as would fit in cache.
        self.largest_array = max(max(arrays), numbers // 2) // 4 + 1
        self.lasting = (3 * numbers + bases + sum(math.prod(v.shape) for v in wanted)) // 4 + max(
            arrays
        )
        if backward:
            self.multipliers += [1.0] * (len(self._layers) + 1)
            self.lasting += (sum(arrays) + len(x) * (numbers + bases)) // 4

    def _checked_output(self, graph: Graph, survey: Survey) -> Variable:
        if graph.output is None or survey.output_inputs_axis is None or not graph.output.computed:
            raise ValueError("backward=True needs a module whose output has a row for each input")
        for call in graph.needed_for([graph.output]):
            if not call.follows_autograd and call.operation is not snapshot:
                raise ValueError(
                    f"backward=True can't follow {call.submodule or 'the module'}, which uses no_grad "
                    "or a backward function of its own; empirical_ntk can"
                )
        for name, layer in self._layers.items():
            if not layer.h.computed:
                raise ValueError(
                    f"layers: backward=True needs weights below {name!r}; leave it out"
                )
        return graph.output

    def draw(self, batch: Batch) -> None:
        weights = Weights(self._plan, self._looked_up, batch, backward=bool(self._output))
        zero, probes = self.first_kernel.new_zeros(()), {}
        for layer in self._layers.values() if self._output else ():
            probes[layer.h] = zero.expand(batch.draws, *layer.h.shape).requires_grad_()
        with torch.set_grad_enabled(bool(self._output)):
            values = self._replay(batch.draws, weights.dense(), weights.substitutes(), probes)
            if self._output:
                output = values[self._output].movedim(1 + self._output_axis, 1)
                self._backward(batch, scalar_outputs(batch, output), weights, probes)
        for number, (name, layer) in enumerate(self._layers.items(), start=1):
            arranged = self._axes[name].arranged
            self._record(batch, number, arranged(values[layer.h]), arranged(values[layer.a]))

    def _backward(
        self, batch: Batch, outputs: Tensor, weights: Weights, probes: dict[Variable, Tensor]
    ) -> None:
        depth, in_order = len(self._layers), [probes[layer.h] for layer in self._layers.values()]
        by_layer = backward_pass(outputs, weights, in_order, batch.room_for(2 * depth + 1))
        for number, (axes, by_output) in enumerate(
            zip(self._axes.values(), by_layer), start=depth + 1
        ):
            own = [axes.arranged(gradient)[:, point] for point, gradient in enumerate(by_output)]
            delta = torch.stack(own, 1)
            self._record(batch, number, delta, delta)
