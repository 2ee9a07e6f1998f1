"""Drawing networks by running their program."""

import math
from collections.abc import Sequence

import torch
from scipy import special
from torch import Tensor

from ..networks.activations import Activation
from ..networks.program import operations as ops
from ..networks.program.program import Program
from ..networks.program.window import central_site
from .backward import BackwardPass
from .batch import Batch, Precision
from .plan import Plan, Step
from .precision import PRECISIONS, fits_float32


class ProgramSampler:
    precisions: Sequence[Precision] = PRECISIONS

    def __init__(
        self, program: Program, x: Tensor, width: int, method: str, backward: bool
    ) -> None:
        program = program.unmerged().with_numbers()
        self._plan = plan = Plan(program, x, width, method, backward)
        self.widths = program.widths(width)
        first = plan.fixed[program.observations[0].kernel].flatten(2)
        self.first_kernel = first[0] @ first[0].T / first.shape[-1]
        self.multipliers = [
            plan.scales[place] ** 2 / plan.channels[place] / math.prod(program.nodes[place].sites)
            for place in (each.kernel for each in program.observations[1:])
        ]
        self.largest_array = max((step.largest_array for step in plan.steps), default=first.numel())
        self.lasting = max((step.lasting for step in plan.steps), default=first.numel())
        self.work = sum(step.largest_array + step.weights for step in plan.steps) + 1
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
        self._backward = BackwardPass(plan) if backward else None
        if self._backward:
            self.multipliers += self._backward.multipliers
            passes = len(x) if program.inputs_interact else 1
            self.lasting += passes * sum(step.lasting + step.weights for step in plan.steps)
            self.needs_each_gram, self._factored = True, set()

    def draw(self, batch: Batch) -> None:
        plan, run = self._plan, _Run(self._plan, batch)
        with torch.set_grad_enabled(plan.backward):
            for place in plan.fixed:
                run.start(place)
            for step in plan.steps:
                run.arrays[step.place] = array = run.result(step)
                if plan.backward:
                    array.requires_grad_()
                else:
                    for source in step.finished:
                        del run.arrays[source]
                run.observe(step.place, array)
                if step.place in run.grams and step.place not in self._factored:
                    batch.check_gaps(run.grams[step.place])
        if self._backward:
            self._backward(batch, run.arrays, run.grams)

    def fits_float32(self, lowest: list[float], highest: list[float]) -> bool:
        forward = len(self.widths) + 1
        if self._backward and not self._backward.fits_float32(lowest[forward:], highest[forward:]):
            return False
        return fits_float32(self._plan, lowest, highest)


class _Run:
    """The arrays [draws, P, *sites, n] of one batch that are still needed."""

    def __init__(self, plan: Plan, batch: Batch) -> None:
        self._plan, self._batch = plan, batch
        self.arrays: dict[int, Tensor] = dict(plan.fixed)
        self.grams: dict[int, Tensor] = {}
        self._shared: set[int] = set()  # values whose memory something else may still read

    def start(self, place: int) -> None:
        """Take up a value that is the same in every network. Its gradient isn't."""
        plan, batch, array = self._plan, self._batch, self.arrays[place]
        operation = plan.program.nodes[place].operation
        sources = [self.arrays[each] for each in operation.sources]
        is_observed = place in plan.kernel_layers or place in plan.neuron_layers
        if isinstance(operation, ops.Deterministic) and any(a.requires_grad for a in sources):
            array = self.arrays[place] = operation.apply(*(a.to(batch.dtype) for a in sources))
        elif is_observed:
            array = array.to(batch.dtype).expand(batch.draws, *array.shape[1:])
            if plan.backward:
                self.arrays[place] = array.clone().requires_grad_()
        if is_observed:
            self.observe(place, array)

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
        is_read_later = source in self._shared or self._plan.backward
        return is_its_own and only_reader and not is_read_later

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
            case ops.Pointwise(activation=activation) if self._plan.backward:
                return _with_a_gradient(activation, sources[0])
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
        (source,) = step.operation.sources
        a = self.arrays[source]
        if step.fixed_factor is not None and not a.requires_grad:
            return self._batch.multiply(step.fixed_factor, step.affine)
        return self._batch.affine(step.affine, a, self.grams.get(source) if a.ndim == 3 else None)


def _with_a_gradient(activation: Activation, h: Tensor) -> Tensor:
    refusal = ValueError(
        f"activation {activation} must be differentiable by torch for backward=True"
    )
    try:
        a = activation(h)
    except RuntimeError as error:
        raise refusal from error
    if not a.requires_grad:
        raise refusal
    return a.view_as(a)  # the identity must give a value with a gradient of its own
