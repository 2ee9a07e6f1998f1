"""The second pass, for plain values: the rules on pairs of inputs, accurate or refused."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import LARGEST_KERNEL, SMALLEST_KERNEL, out_of_range, reciprocal
from ...memory import require_memory
from ...networks.activations import Activation
from ...networks.program.chain import DenseChain
from ...networks.program.program import Program
from ...workers import run_in_order
from ..gaussian.expectations import Expectations, expectations
from .own_pass import TIGHTEST_TOLERANCE, OwnPass
from .pairs import Pairs
from .rounding.close_pairs import close_pair_kernels
from .rounding.growth import BUDGET
from .rounding.tracker import RoundingTracker, error_bounds
from .rules.base import Rule
from .rules.sites import TiedAttention
from .schedule import Carried, Schedule
from .statistics import Statistics
from .tiling import BYTES_FOR_AN_ENTRY

_CLOSE_PAIR_ENTRIES = 2**20  # of inputs gathered at once
_NTK_BUDGET = 1e-8
_BYTES_FOR_ATTENTION = 16  # for each entry of its matrices, which are copied when chunks are joined


def _amplified(what: str) -> AccuracyError:
    return AccuracyError(
        f"the recursion amplifies rounding in {what} for nearly parallel inputs or patches, or where "
        "terms cancel; move them apart, or reduce depth or weight_var"
    )


def _require_range(program: Program, square: Tensor, nonzero: Tensor, place: int) -> None:
    too_large = not (square < LARGEST_KERNEL).all()
    if too_large or ((square < SMALLEST_KERNEL) & nonzero).any():
        raise out_of_range(program.layer_of(place), too_large)


def _require_variance_range(program: Program, rule: Rule, variance: Tensor) -> None:
    least, most = variance.aminmax()
    if not SMALLEST_KERNEL <= float(least) <= float(most) < LARGEST_KERNEL:
        _require_range(program, variance, variance > 0, rule.place)


class _ExpectationsOf:
    """Makes `Expectations`, and takes the last ones again once variances reach their fixed point."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._last: Expectations | None = None

    def __call__(self, activation: Activation, variance: Tensor, place: int) -> Expectations:
        scale, last = variance.sqrt(), self._last
        if last and last.activation is activation and torch.equal(last.scale, scale):
            return last
        self._last = expectations(activation, scale)
        _require_range(self._program, self._last.square, scale > 0, place)
        return self._last


def _statistics(own: OwnPass, program: Program, x: Tensor) -> Statistics:
    rules, bytes_each = own.schedule.rules, BYTES_FOR_AN_ENTRY * own.schedule.entries_each
    require_memory(bytes_each, x.device, "the size of the images")
    attention = sum(math.prod(r.sites) ** 2 for r in rules if isinstance(r, TiedAttention))
    attention_bytes = _BYTES_FOR_ATTENTION * len(x) * attention
    require_memory(attention_bytes, x.device, "the number of inputs or of tokens")

    def of_chunk(chunk: Tensor) -> Statistics:
        check = partial(_require_variance_range, program)
        return own.run(program, chunk, _ExpectationsOf(program), check)

    chunks = own.chunks(x)
    if len(chunks) == 1:
        return of_chunk(x)
    parts: list[Statistics] = []

    def receive(part: Statistics) -> None:
        # Its series are large, and are made again for all inputs together.
        parts.append(replace(part, moments={}, moments_of=_ExpectationsOf(program)))

    run_in_order(of_chunk, chunks, receive, x.device, bytes_each)
    return own.joined(parts)


class Estimate(NamedTuple):
    kernels: Tensor  # [outputs, *pairs]
    error: Tensor | None  # each pair's largest relative one; None if none can matter


class PairPass:
    """The kernels in the slots `outputs`, which have no sites, between the distinct inputs `x`."""

    def __init__(
        self,
        program: Program,
        rules: Sequence[Rule],
        outputs: Sequence[int],
        x: Tensor,
        tightest: bool = False,
    ) -> None:
        self.outputs, self._wanted = outputs, set(outputs)
        self.schedule, own = Schedule(rules, outputs), OwnPass(rules, outputs)
        self.statistics = _statistics(own, program, x)
        self._bounds = error_bounds(own, outputs, self.statistics)
        self.tolerance = TIGHTEST_TOLERANCE if tightest else self._bounds.series_tolerance
        self._tracks_rounding = self._bounds.worst_case(self.tolerance) > BUDGET
        # In a chain of dense layers, the rules in their order, each of the one before.
        self.chain = Schedule(rules, outputs[-1:]).rules if DenseChain.of(program) else None

    def _tracker(self) -> RoundingTracker | None:
        if not self._tracks_rounding:
            return None
        # A chain needs no exact parallels, since its close pairs are computed again.
        return RoundingTracker(self.schedule.all_rules, self._bounds, self.chain is None)

    def _relative_error(self, slot: int, result: Carried, pairs: Pairs) -> Tensor:
        assert result.error is not None
        inverse = reciprocal(self.statistics.variances[slot].sqrt())
        return result.error * inverse[pairs.rows] * inverse[pairs.columns]

    def estimate(self, pairs: Pairs, gram: Tensor | None = None) -> Estimate:
        """gram: K⁰ of the pairs in a chain, if it is known."""
        kernels, worst, tracker = {}, None, self._tracker()
        for rule, result in self.schedule.run(
            self.statistics, pairs, self.tolerance, tracker=tracker, gram=gram
        ):
            if rule.slot in self._wanted:
                kernels[rule.slot] = result.kernel
                if tracker:
                    error = self._relative_error(rule.slot, result, pairs)
                    worst = error if worst is None else torch.maximum(worst, error)
        ordered = [kernels[slot] for slot in self.outputs]
        return Estimate(torch.stack(ordered) if len(ordered) > 1 else ordered[0][None], worst)

    def kernels(self, pairs: Pairs, gram: Tensor | None = None) -> Tensor:
        """[outputs, *pairs], to the accuracy."""
        kernels, error = self.estimate(pairs, gram)
        if error is None:
            return kernels
        doubtful = (~(error < BUDGET)).nonzero()  # which includes NaN
        if not len(doubtful):
            return kernels
        if self.chain is None:
            raise _amplified("the kernel")
        rows, columns = pairs.rows.expand_as(error), pairs.columns.expand_as(error)
        for chunk in doubtful.split(max(1, _CLOSE_PAIR_ENTRIES // self.statistics.x[0].numel())):
            places = tuple(chunk.T)
            better = close_pair_kernels(
                self.chain, self._bounds, rows[places], columns[places], self.tolerance
            )
            for kernel, slot in zip(kernels, self.outputs):
                if slot in better:
                    kernel[places] = better[slot]
        return kernels

    def tangent(self, pairs: Pairs, statistics: Statistics | None = None) -> Tensor:
        """The NTK [1, *pairs] of the last output. Other `statistics` are ours with added variances."""
        tracker = self._tracker()
        for _, result in self.schedule.run(
            statistics or self.statistics, pairs, self.tolerance, tangent=True, tracker=tracker
        ):
            last = result
        if tracker:
            error = self._relative_error(self.outputs[-1], last, pairs)
            if tracker.worst is not None:
                error = torch.maximum(error, tracker.worst)
            if not (error < _NTK_BUDGET).all():
                raise _amplified("the NTK")
        return last.tangent_or_zeros[None]
