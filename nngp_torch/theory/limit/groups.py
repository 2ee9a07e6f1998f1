"""A wide value as a few groups of channels, each with one law and one rule.

`Concatenate` lists groups, and `Flatten` leaves each group its sites, which from then on count as
channels.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from .rules.base import Rule

_SAME_SHARE = 1e-12  # edges of groups that are closer than this differ only by rounding


class Group(NamedTuple):
    rule: Rule
    share: float  # of the value's channels


@dataclass(frozen=True)
class Channels:
    """A value's groups. They follow one another, unless `interleaving` describes another order."""

    groups: tuple[Group, ...]
    interleaving: Hashable = None

    @property
    def shares(self) -> tuple[float, ...]:
        return tuple(group.share for group in self.groups)

    @property
    def is_uniform(self) -> bool:
        return len(self.groups) == 1 and self.interleaving is None

    def with_rules(self, rules: Sequence[Rule]) -> "Channels":
        return replace(self, groups=tuple(map(Group, rules, self.shares)))


def concatenated(values: Sequence[Channels], shares: Sequence[float]) -> Channels:
    """The values side by side, each with its share of the result's channels."""
    parts = list(zip(values, shares))
    groups = tuple(
        Group(group.rule, group.share * share) for value, share in parts for group in value.groups
    )
    if all(value.interleaving is None for value in values):
        return Channels(groups)
    order = tuple((value.interleaving, value.shares, share) for value, share in parts)
    return Channels(groups, order)


def overlaps(values: Sequence[Channels]) -> Iterator[tuple[list[Rule], float]]:
    """The stretches of channels within which each value has one rule: those rules, and the share."""
    ends = [list(accumulate(value.shares)) for value in values]
    edges = sorted({0.0, *(end for each in ends for end in each)})
    for start, stop in pairwise(edges):
        if stop - start > _SAME_SHARE:
            middle = (start + stop) / 2
            numbers = [sum(end < middle for end in each) for each in ends]
            yield [value.groups[n].rule for value, n in zip(values, numbers)], stop - start
