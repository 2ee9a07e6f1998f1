"""The backward pass of a program's networks, for a scalar readout f of the last layer.

Autograd does the work: the matrices know their transposes, and all else is plain torch.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from ..networks.program.window import central_site
from ..primitives import triangles
from ..primitives.arrays import joined
from .batch import Batch
from .plan import Plan, Step
from .tangents import tangent_of

_FLOAT32_SQUARES = 1e-8, 1e16  # of δ in held units; a saturated unit's slope is lost below them


class BackwardPass:
    """It adds G¹ … Gᴸ and the NTK to the Gram matrices of a batch, and each δ to its neurons."""

    def __init__(self, plan: Plan) -> None:
        self._plan, program = plan, plan.program
        readout, (self._last,) = program.readout, program.readout.sources
        self._features = plan.channels[self._last] * math.prod(program.nodes[self._last].sites)
        of_weights = plan.scales[self._last] * math.sqrt(readout.weight_var)
        scale = math.hypot(of_weights, math.sqrt(readout.bias_var)) or 1.0  # that of f
        self._gain = of_weights / scale / math.sqrt(self._features)
        self._bias = math.sqrt(readout.bias_var) / scale
        self._observed = [each.neurons for each in program.observations[1:]]
        self._scales = [scale / plan.scales[place] for place in self._observed]
        self.multipliers = [each * each for each in (*self._scales, scale)]
        self._trained: dict[str | int, list[Step]] = defaultdict(list)  # the uses of each matrix
        for step in plan.steps:
            if step.affine and step.affine.operation.trainable:
                self._trained[step.affine.operation.tie or step.place].append(step)

    def fits_float32(self, lowest: list[float], highest: list[float]) -> bool:
        """From the extremes of the nonzero diagonals of G¹ … Gᴸ and the NTK."""
        least, most = _FLOAT32_SQUARES
        by_layer = zip(lowest, highest, self.multipliers)
        return all(least * unit <= low and high <= most * unit for low, high, unit in by_layer)

    def __call__(self, batch: Batch, arrays: dict[int, Tensor], grams: dict[int, Tensor]) -> None:
        """`arrays` are all the values of the forward pass, and `grams` those made in it."""
        deltas, depth = self._deltas(batch, arrays), len(self._observed)
        of_deltas = {}
        for layer, (place, scale) in enumerate(zip(self._observed, self._scales), start=depth + 1):
            own = deltas[place]
            if self._plan.program.inputs_interact:
                own = own.diagonal(dim1=1, dim2=2).movedim(-1, 1)
            batch.keep(layer, central_site(own, 2, own.ndim - 3), scale)
            of_deltas[place] = batch.record_gram(layer, own.flatten(2))
        tangent = batch.room_for(2 * depth + 1).zero_()
        if self._plan.program.readout.trainable:
            tangent.add_(grams[self._last], alpha=self._gain**2).add_(self._bias**2)
        for steps in self._trained.values():
            for part in self._tangents(steps, arrays, deltas, grams, of_deltas):
                tangent.add_(part)

    def _deltas(self, batch: Batch, arrays: dict[int, Tensor]) -> dict[int, Tensor]:
        """∂f_μ/∂value [draws, P, *sites, n]; if inputs interact, [draws, P, P, *sites, n]."""
        last = arrays[self._last]
        readout = batch.matrix(self._plan.program.readout.law, self._features, 1, lazily=False)
        weights = readout.times(last.new_ones(batch.draws, 1, 1), self._gain, transposed=True)
        weights = weights.view(batch.draws, 1, *last.shape[2:])
        trained = (step.place for steps in self._trained.values() for step in steps)
        places = sorted({*self._observed, *trained})

        def gradients(of_last: Tensor, again: bool) -> tuple[Tensor, ...]:
            wanted = [arrays[place] for place in places]
            return torch.autograd.grad(last, wanted, of_last, again, materialize_grads=True)

        if not self._plan.program.inputs_interact:  # one pass then serves every input's output
            return dict(zip(places, gradients(weights.expand_as(last), again=False)))
        points = last.shape[1]
        one_hot = torch.eye(points, dtype=last.dtype, device=last.device)
        choices = one_hot.view(points, points, *[1] * (last.ndim - 2))
        by_output = [gradients(weights * choice, again=True) for choice in choices]
        return {place: torch.stack(each, 1) for place, each in zip(places, zip(*by_output))}

    def _tangents(
        self,
        steps: list[Step],
        arrays: dict[int, Tensor],
        deltas: dict[int, Tensor],
        grams: dict[int, Tensor],
        of_deltas: dict[int, Tensor],
    ) -> Iterator[Tensor]:
        """Those of one matrix, which the `steps` share, and of its bias."""
        inputs, results, of_bias = [], [], []
        for step in steps:
            plan, (source,) = step.affine, step.operation.sources
            assert plan is not None
            a, delta = arrays[source].detach(), deltas[step.place]
            has_one_row_for_each_output = len(steps) == 1 and a.ndim == delta.ndim == 3
            if has_one_row_for_each_output and source in grams and step.place in of_deltas:
                yield (grams[source] * plan.gain**2 + plan.bias**2) * of_deltas[step.place]
                return
            rows = plan.rows(a.to(delta.dtype)) * plan.gain
            results.append(delta.reshape(*delta.shape[:2], -1, plan.neurons))
            if self._plan.program.inputs_interact:
                inputs.append(rows[:, None].expand(-1, delta.shape[1], -1, -1))
            else:
                inputs.append(rows.unflatten(1, (delta.shape[1], -1)))
            if plan.bias:
                of_bias.append(results[-1].sum(2) * plan.bias)
        draws = max(map(len, inputs))
        inputs = [each.expand(draws, -1, -1, -1) for each in inputs]
        yield tangent_of(joined(inputs, 2), joined(results, 2))
        if of_bias:
            yield triangles.grams(torch.stack(of_bias).sum(0))
