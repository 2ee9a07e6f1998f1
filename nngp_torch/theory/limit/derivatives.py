"""The same two passes on one tile, in plain torch for autograd to differentiate."""

from collections.abc import Sequence
from functools import cache, partial

import torch
from torch import Tensor

from ...networks.activations import Activation
from ...networks.program.program import Program
from ..gaussian.differentiable_moments import DifferentiableMoments
from .own_pass import TIGHTEST_TOLERANCE, OwnPass
from .pairs import Pairs
from .recomputed import Part
from .rules.base import Rule
from .schedule import Carried, Schedule
from .statistics import Statistics
from .tiling import tiles

_RULES_AT_FULL_TILE = 17  # autograd keeps several arrays for each rule, so deeper tiles shrink


class DifferentiableParts:
    """Of the slots `outputs`, as functions of the inputs and of the program's `tensors`."""

    def __init__(
        self, program: Program, rules: Sequence[Rule], outputs: Sequence[int], x: Tensor
    ) -> None:
        self._program, self._outputs = program, outputs
        self._count, self._device = len(x), x.device
        self._schedule = Schedule(rules, outputs)
        recorded = [r.slot for r in self._schedule.rules if r.has_statistics or r.uses_means]
        self._own = OwnPass(rules, recorded)
        entries = max(self._schedule.entries_each, self._own.schedule.entries_each)
        self._weight = entries * max(1, len(self._schedule.rules) / _RULES_AT_FULL_TILE)
        self._remembering = cache(Activation.remembering)  # tiles share their integrals

    def matrices(self, split: int | None, tangent: bool) -> list[Part]:
        """Of the kernels [outputs, rows, columns], or of the last output's NTK [rows, columns]."""
        symmetric, first = split is None, split or 0
        shape = split or self._count, self._count - first
        tile = self._tangent if tangent else self._kernels
        return [
            Part(
                (..., down, across),
                partial(tile, down, slice(first + across.start, first + across.stop)),
                mirrored=symmetric and down != across,
            )
            for down, across in tiles(*shape, symmetric, self._device, self._weight)
        ]

    def diagonal(self, start: int) -> list[Part]:
        """Of the last output, for each input from `start` on with itself."""
        own = OwnPass(self._schedule.all_rules, self._outputs)

        def chunk(inputs: slice, x: Tensor, *tensors: Tensor) -> Tensor:
            statistics = self._statistics(
                own, self._program.with_tensors(tensors), x[start:][inputs]
            )
            return statistics.variances[self._outputs[-1]]

        chunks = tiles(self._count - start, 1, False, self._device, self._weight)
        return [Part((inputs,), partial(chunk, inputs)) for inputs, _ in chunks]

    def _statistics(self, own: OwnPass, program: Program, x: Tensor) -> Statistics:
        # Where a bias variance at 0 is differentiated, silent inputs leave zero at first order.
        first_bias_at_zero = min(
            (
                program.nodes.index(node)
                for node, op in program.affines()
                if _moves_from_zero(op.bias_var)
            ),
            default=len(program.nodes),
        )

        def moments_of(phi: Activation, variance: Tensor, place: int) -> DifferentiableMoments:
            at_zero = "bias_var" if first_bias_at_zero < place else None
            return DifferentiableMoments(self._remembering(phi), variance, at_zero)

        return own.run(program, x, moments_of)

    def _results(
        self, rows: slice, columns: slice, tangent: bool, x: Tensor, *tensors: Tensor
    ) -> list[Carried]:
        """Between x[rows] and x[columns], which are the same inputs or have none in common."""
        program = self._program.with_tensors(tensors)
        sides = [x[rows]] if rows == columns else [x[rows], x[columns]]
        statistics = self._own.joined([self._statistics(self._own, program, a) for a in sides])
        inputs = torch.arange(len(statistics.x), device=x.device)
        pairs = Pairs(inputs[: len(sides[0]), None], inputs[None, -len(sides[-1]) :])
        run = self._schedule.run(statistics, pairs, TIGHTEST_TOLERANCE, tangent=tangent)
        wanted = set(self._outputs)
        results = {rule.slot: result for rule, result in run if rule.slot in wanted}
        return [results[slot] for slot in self._outputs]

    def _kernels(self, rows: slice, columns: slice, *leaves: Tensor) -> Tensor:
        return torch.stack([each.kernel for each in self._results(rows, columns, False, *leaves)])

    def _tangent(self, rows: slice, columns: slice, *leaves: Tensor) -> Tensor:
        return self._results(rows, columns, True, *leaves)[-1].tangent_or_zeros


def _moves_from_zero(variance: Tensor | float) -> bool:
    return isinstance(variance, Tensor) and variance.requires_grad and bool(variance == 0)
