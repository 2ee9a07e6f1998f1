"""Drawing networks by running their program."""

import math
from collections.abc import Sequence

import torch
from scipy import special
from torch import Tensor

from ..networks.program import operations as ops
from ..networks.program.program import Program
from ..networks.program.window import central_site
from .batch import Batch, Precision
from .plan import Plan, Step
from .precision import PRECISIONS, fits_float32


class ProgramSampler:
    precisions: Sequence[Precision] = PRECISIONS

    def __init__(self, program: Program, x: Tensor, width: int, method: str) -> None:
        self._plan = plan = Plan(program.with_numbers(), x, width, method)
        self.widths = program.widths(width)
        first = plan.fixed[program.observations[0].kernel].flatten(2)
        self.first_kernel = first[0] @ first[0].T / first.shape[-1]
        self.multipliers = [
            plan.scales[place] ** 2 / plan.channels[place] / math.prod(program.nodes[place].sites)
            for place in (each.kernel for each in program.observations[1:])
        ]
        self.largest_array = max((step.largest_array for step in plan.steps), default=first.numel())
        self.lasting = max((step.lasting for step in plan.steps), default=first.numel())
        self.weights = max((step.weights for step in plan.steps), default=0)
        # A Gram matrix that gets factored shows its own loss of precision.
        self._factored = {
            step.operation.sources[0]
            for step in plan.steps
            if step.affine and step.affine.conditional and not step.affine.operation.tie
            if not program.nodes[step.operation.sources[0]].sites
        }
        self.needs_each_gram = any(
            step.affine and (step.affine.conditional or step.affine.operation.law.entries is None)
            for step in plan.steps
            if step.fixed_factor is None
        )

    def draw(self, batch: Batch) -> None:
        plan, run = self._plan, _Run(self._plan, batch)
        for place, array in plan.fixed.items():
            if place in plan.kernel_layers or place in plan.neuron_layers:
                run.observe(place, array.to(batch.dtype).expand(batch.draws, *array.shape[1:]))
        for step in plan.steps:
            run.arrays[step.place] = array = run.result(step)
            for source in step.finished:
                del run.arrays[source]
            run.observe(step.place, array)
            if step.place in run.grams and step.place not in self._factored:
                batch.check_gaps(run.grams[step.place])

    def fits_float32(self, lowest: list[float], highest: list[float]) -> bool:
        return fits_float32(self._plan, lowest, highest)


class _Run:
    """The arrays [draws, P, *sites, n] of one batch that are still needed."""

    def __init__(self, plan: Plan, batch: Batch) -> None:
        self._plan, self._batch = plan, batch
        self.arrays: dict[int, Tensor] = dict(plan.fixed)
        self.grams: dict[int, Tensor] = {}
        self._shared: set[int] = set()  # values whose memory something else may still read

    def observe(self, place: int, array: Tensor) -> None:
        for layer in self._plan.neuron_layers.get(place, ()):
            neurons = central_site(array, 2, array.ndim - 3)
            if self._batch.keep(layer, neurons, self._plan.scales[place]):
                self._shared.add(place)
        for layer in self._plan.kernel_layers.get(place, ()):
            self.grams[place] = self._batch.record_gram(layer, array.flatten(2))

    def _may_overwrite(self, step: Step, source: int) -> bool:
        # Other operations may return a view of their source, or the source itself.
        is_its_own = isinstance(self._plan.program.nodes[source].operation, ops.Affine | ops.Add)
        only_reader = self._plan.program.consumers[source] == [step.place]
        return is_its_own and only_reader and source not in self._shared

    def result(self, step: Step) -> Tensor:
        batch, operation = self._batch, step.operation
        if step.affine:
            return self._affine(step).view(batch.draws, *step.shape)
        sources = [self.arrays[each].to(batch.dtype) for each in operation.sources]
        sources = [a if c == 1 else a * c for a, c in zip(sources, step.to_true_values)]
        match operation:
            case ops.Mask(rate=rate):
                kept = batch.normals(*step.shape) > special.ndtri(rate)
                return torch.where(kept, sources[0] / (1 - rate), 0.0)
            case ops.Pointwise():
                overwrite = self._may_overwrite(step, operation.sources[0])
                return operation.activation.of_samples(sources[0], overwrite)
            case ops.Add(coefficients=(other, 1.0)) if self._may_overwrite(
                step, operation.sources[1]
            ):
                return sources[1].add_(sources[0], alpha=other)
            case ops.Deterministic():
                return operation.apply(*sources)
        raise TypeError(f"{type(operation).__name__} can't be sampled")

    def _affine(self, step: Step) -> Tensor:
        assert step.affine is not None
        if step.fixed_factor is not None:
            return self._batch.multiply(step.fixed_factor, step.affine)
        (source,) = step.operation.sources
        a = self.arrays[source]
        return self._batch.affine(step.affine, a, self.grams.get(source) if a.ndim == 3 else None)
