"""The first pass: the rules on each input with itself, which gives the `Statistics`."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from ...networks.program.program import Program
from .pairs import Pairs
from .rules.base import Rule
from .rules.nonlinear import Activate
from .schedule import Schedule
from .statistics import MomentsOf, Statistics

TIGHTEST_TOLERANCE = 5e-14  # that a series can reach
_CROSSED_ENTRIES_AT_ONCE = 2**18


class OwnPass:
    """For the slots in `outputs`, and all that they depend on."""

    def __init__(self, rules: Sequence[Rule], outputs: Iterable[int]) -> None:
        self.schedule = Schedule(rules, outputs, own=True)
        self._with_means: set[int] = set()
        for rule in reversed(self.schedule.rules):
            passes_mean_on = rule.slot in self._with_means and not rule.centred
            if rule.uses_means or passes_mean_on:
                self._with_means.update(rule.sources)
            if rule.uses_means:
                self._with_means.update(rule.measured)

    def chunks(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Aligned arrays are no larger than the statistics themselves, so only crossed ones count."""
        if not any(self.schedule.crossed.values()):
            return (inputs,)
        return inputs.split(max(1, _CROSSED_ENTRIES_AT_ONCE // self.schedule.entries_each))

    def run(
        self,
        program: Program,
        x: Tensor,
        moments_of: MomentsOf,
        check: Callable[[Rule, Tensor], None] | None = None,
    ) -> Statistics:
        """`check` sees each rule's variances before anything is made of them."""
        statistics = Statistics(program, x, moments_of)
        pairs = Pairs.own(torch.arange(len(x), device=x.device))
        for rule, result in self.schedule.run(
            statistics, pairs, TIGHTEST_TOLERANCE, recording=True
        ):
            variance = self.schedule.aligned(rule.slot, result).kernel
            if check:
                check(rule, variance)
            statistics.variances[rule.slot] = variance
            if rule.slot in self._with_means:
                statistics.means[rule.slot] = self._mean(rule, statistics)
        return statistics

    def _mean(self, rule: Rule, statistics: Statistics) -> Tensor:
        if rule.centred:
            return torch.zeros_like(statistics.variances[rule.slot])
        return rule.mean([statistics.means[slot] for slot in rule.sources], statistics)

    def joined(self, parts: Sequence[Statistics]) -> Statistics:
        """The statistics of all the parts' inputs, one after another."""
        first = parts[0]
        if len(parts) == 1:
            return first

        def concatenated(arrays: list[dict[int, Tensor]]) -> dict[int, Tensor]:
            return {slot: torch.cat([each[slot] for each in arrays]) for slot in arrays[0]}

        whole = Statistics(
            first.program,
            torch.cat([part.x for part in parts]),
            first.moments_of,
            variances=concatenated([part.variances for part in parts]),
            means=concatenated([part.means for part in parts]),
            gains=concatenated([part.gains for part in parts]),
            attention=concatenated([part.attention for part in parts]),
        )
        for rule in self.schedule.rules:
            if isinstance(rule, Activate):
                rule.record(whole, [])
        return whole
