"""For experiments that run several series of widths."""

from collections.abc import Hashable
from typing import TypeVar

from nngp_torch.sampling import Tally

Name = TypeVar("Name", bound=Hashable)


def by_series(tallies: dict[tuple[Name, int], Tally]) -> dict[Name, dict[tuple[Name, int], Tally]]:
    """Tallies whose keys are a name and a width, grouped by the name. They keep their keys."""
    series: dict[Name, dict[tuple[Name, int], Tally]] = {}
    for (name, width), tally in tallies.items():
        series.setdefault(name, {})[name, width] = tally
    return series
