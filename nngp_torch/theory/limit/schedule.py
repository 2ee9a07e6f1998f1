"""Running the rules that some results need, each on no more pairs of sites than it must."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from .pairs import Pairs, aligned
from .rules.base import Entries, Rule
from .rules.channels import Gram
from .statistics import Statistics

_FEATURES_FOR_AN_ENTRY = 4096  # an input with more of them makes tiles smaller


class Carried(NamedTuple):
    """The arrays of one rule's result."""

    kernel: Tensor
    tangent: Tensor | None = None  # None if it is zero, or wasn't asked for
    error: Tensor | None = None  # of the kernel, where rounding is tracked

    @property
    def tangent_or_zeros(self) -> Tensor:
        return self.kernel.new_zeros(self.kernel.shape) if self.tangent is None else self.tangent


class Tracker(Protocol):
    def follow(self, rule: Rule, sources: Sequence[Carried], kernel: Tensor, at: Entries) -> Tensor:
        """The error of `kernel`, whose entries it may correct."""


class Schedule:
    """The rules behind the aligned `outputs`, found from the last one back.

    With `own`, for each input with itself, it also has those that are only measured.
    """

    def __init__(self, rules: Sequence[Rule], outputs: Iterable[int], own: bool = False) -> None:
        self.all_rules = rules
        self.crossed = dict.fromkeys(outputs, False)
        self._last_read: dict[int, list[int]] = {}  # by a rule, the slots that no later one reads
        read: set[int] = set()
        for rule in reversed(rules):
            if rule.slot not in self.crossed:
                continue
            self.crossed[rule.slot] &= bool(rule.sites)
            needs = [(slot, rule.crosses_sources(self.crossed[rule.slot])) for slot in rule.sources]
            if own:
                needs += rule.measured.items()
            for slot, crossed in needs:
                self.crossed[slot] = self.crossed.get(slot, False) or crossed
            touched = {rule.slot, *(slot for slot, _ in needs)}
            self._last_read[rule.slot] = list(touched - read)
            read |= touched
        self.rules = [rule for rule in rules if rule.slot in self.crossed]

    @property
    def entries_each(self) -> int:
        """The size of the largest array, for one pair."""
        sizes = [math.prod(r.sites) ** (2 if self.crossed[r.slot] else 1) for r in self.rules]
        features = [r.entries // _FEATURES_FOR_AN_ENTRY for r in self.rules if isinstance(r, Gram)]
        return max([1, *sizes, *features])

    def run(
        self,
        statistics: Statistics,
        pairs: Pairs,
        tolerance: float,
        *,
        tangent: bool = False,
        tracker: Tracker | None = None,
        recording: bool = False,
        gram: Tensor | None = None,
    ) -> Iterator[tuple[Rule, Carried]]:
        """Each rule with its result, which is crossed if `self.crossed` says so.

        tangent: whether to carry the NTK.
        recording: whether the rules are still to add their statistics.
        gram: K⁰ of the pairs, if it is known, for a network that has only one such matrix.
        """
        live: dict[int, Carried] = {}
        for rule in self.rules:
            crossed = self.crossed[rule.slot]
            at = Entries(statistics, pairs, rule.sites, crossed, rule.masked, tolerance)
            if recording:
                measured = [self._read(live, *need).kernel for need in rule.measured.items()]
                rule.record(statistics, measured)
            sources = [self._read(live, s, rule.crosses_sources(crossed)) for s in rule.sources]
            kernels = [source.kernel for source in sources]
            is_given = gram is not None and isinstance(rule, Gram)
            kernel = gram if is_given else rule.kernel(kernels, at)
            assert kernel is not None
            error = tracker.follow(rule, sources, kernel, at) if tracker else None
            tangents = [source.tangent for source in sources]
            ntk = rule.tangent(tangents, kernels, kernel, at) if tangent else None
            result = live[rule.slot] = Carried(kernel, ntk, error)
            for slot in self._last_read[rule.slot]:
                del live[slot]
            yield rule, result

    def _read(self, live: dict[int, Carried], slot: int, crossed: bool) -> Carried:
        return live[slot] if crossed else self.aligned(slot, live[slot])

    def aligned(self, slot: int, result: Carried) -> Carried:
        if not self.crossed[slot]:
            return result
        sites = self.all_rules[slot].sites
        tangent, error = (
            None if array is None else aligned(array, sites)
            for array in (result.tangent, result.error)
        )
        return Carried(aligned(result.kernel, sites), tangent, error)
