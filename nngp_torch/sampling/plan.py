"""What can be settled about drawing a program at one width before any network is drawn."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from torch import Tensor

from ..networks.program import operations as ops
from ..networks.program.program import Program
from ..primitives.arrays import is_large
from .factors import AffinePlan, rows_read
from .scales import held_scales, needs_true_values, typical_squares


@dataclass(frozen=True, eq=False)
class Step:
    """One random value. Sizes count the numbers for one network."""

    place: int
    operation: ops.Operation  # a sum's coefficients are those between the scaled arrays
    shape: tuple[int, ...]  # [P, *sites, channels]
    to_true_values: tuple[float, ...]  # what each source is multiplied by first
    finished: tuple[int, ...]  # the sources that no later step reads
    largest_array: int
    lasting: int  # the numbers that outlive a tile, as a tied matrix does
    weights: int = 0  # and patches, which compiled code never holds whole
    affine: AffinePlan | None = None
    fixed_factor: Tensor | None = None  # of Σ, where that is the same in every network


class Plan:
    """`fixed` has the arrays [1, P, *sites, n] of the values that aren't random."""

    def __init__(
        self, program: Program, x: Tensor, width: int, method: str, backward: bool
    ) -> None:
        self.backward = backward
        self.program, self._points, self._method = program, len(x), method
        self._device = x.device
        self.channels = program.channels(width)
        self.fixed = program.fixed_values(x)
        largest, self.least_fixed_squares = {}, {}
        for place, array in self.fixed.items():
            squares = array.square().mean(-1)
            largest[place] = float(squares.max())
            self.least_fixed_squares[place] = float(
                squares.where(squares > 0, largest[place]).min()
            )
        self.squares = typical_squares(program, largest)
        self.scales = held_scales(program, self.squares)
        self.kernel_layers, self.neuron_layers = defaultdict(list), defaultdict(list)
        for layer, observation in enumerate(program.observations[1:], start=1):
            self.kernel_layers[observation.kernel].append(layer)
            self.neuron_layers[observation.neurons].append(layer)
        hidden = enumerate(program.nodes[:-1])
        self.steps = [self._step(place) for place, node in hidden if node.random]

    def _step(self, place: int) -> Step:
        node, sources = self.program.nodes[place], self.program.nodes[place].operation.sources
        operation, shape = node.operation, (self._points, *node.sites, self.channels[place])
        size = math.prod(shape)
        if isinstance(operation, ops.Maximum):
            size *= operation.window.taps
        elif isinstance(operation, ops.Attend):  # the logits of all heads
            size = max(size, size * math.prod(node.sites) // (operation.head_dim or shape[-1]))
        elif isinstance(operation, ops.Add):
            operation = self._between_scales(place, operation)
        readers = self.program.consumers
        step = Step(
            place,
            operation,
            shape,
            tuple(self.scales[each] if needs_true_values(operation) else 1.0 for each in sources),
            tuple(
                {each for each in sources if readers[each][-1] == place and each not in self.fixed}
            ),
            largest_array=size,
            lasting=size,
        )
        return self._with_weights(step, operation) if isinstance(operation, ops.Affine) else step

    def _between_scales(self, place: int, total: ops.Add) -> ops.Add:
        counts = [self.channels[each] for each in total.sources]
        if len(set(counts)) > 1:
            raise ValueError(
                f"width: {self.program.nodes[place].name} adds {counts[0]} channels to {counts[1]} "
                "here, by rounding; choose one at which N · ratio is whole"
            )
        factors = (self.scales[each] / self.scales[place] for each in total.sources)
        coefficients = (c * factor for c, factor in zip(total.coefficients, factors))
        # A summand that was drawn for this sum needs no factor, but for rounding.
        return replace(
            total, coefficients=tuple(1.0 if abs(c - 1) < 1e-15 else c for c in coefficients)
        )

    def _is_conditional(self, affine: ops.Affine, rows: int, directions: int, fan_in: int) -> bool:
        """Whether to factor Σ, and not draw the weights."""
        if self._method == "conditional" and not affine.law.gaussian:
            raise ValueError(
                f"method conditional is exact only for Gaussian weights, not {affine.law.name}"
            )
        if self._method != "auto":
            return self._method == "conditional"
        # Sites pay extra for their Gram matrix, and a tied matrix for its basis. A Σ of barely full
        # rank is ill-conditioned, and would often have to be drawn again.
        has_sites = bool(self.program.nodes[affine.sources[0]].sites)
        margin = 1.5 if is_large(rows) else 2
        if has_sites or affine.tie:
            margin = 2.5
        return affine.law.gaussian and fan_in + bool(affine.bias_var) > margin * directions

    def _with_weights(self, step: Step, affine: ops.Affine) -> Step:
        (source,), scale = affine.sources, self.scales[step.place]
        rows, neurons = math.prod(step.shape[:-1]), step.shape[-1]
        fan_in = self.channels[source] * affine.taps
        # A tied matrix meets the rows of every step.
        directions = rows * self.program.depth if affine.tie else rows
        room = fan_in
        if self.backward and source not in self.fixed:  # so does its transpose, in every pass
            directions *= self._points if self.program.inputs_interact else 1
            room = min(fan_in, neurons)
        plan = AffinePlan(
            affine,
            neurons,
            gain=self.scales[source] / scale * math.sqrt(affine.weight_var / fan_in),
            bias=math.sqrt(affine.bias_var) / scale,
            conditional=self._is_conditional(affine, rows, directions, room),
            reads=rows_read(affine.window, self._points, self._device) if affine.window else None,
        )
        factor = None
        if source in self.fixed and affine.law.gaussian and not affine.tie:
            factor = plan.exact_factor(self.fixed[source])
        draws_few_rows = plan.conditional or affine.law.entries is None
        rank = min(directions, fan_in) if draws_few_rows else fan_in
        arrays = rows * max(neurons, rank if plan.conditional else 0)
        return replace(
            step,
            affine=plan,
            fixed_factor=factor,
            largest_array=arrays,
            weights=max(rank * neurons, rows * fan_in if affine.window else 0),
            lasting=max(arrays, rank * (neurons + fan_in) if affine.tie or self.backward else 0),
        )
