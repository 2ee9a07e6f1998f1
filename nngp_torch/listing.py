"""Long lists of layers or widths, shortened for people."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)
_MOST_RANGES = 5


def ranges(layers: Iterable[int], label: Callable[[int], str], dash: str) -> str:
    """1, 2, 3, 7 as "1–3, 7"."""
    runs: list[list[int]] = []
    for layer in sorted(layers):
        if runs and layer == runs[-1][-1] + 1:
            runs[-1].append(layer)
        else:
            runs.append([layer])
    parts = [
        label(run[0]) if len(run) == 1 else label(run[0]) + dash + label(run[-1]) for run in runs
    ]
    if len(parts) > _MOST_RANGES:
        parts = [*parts[: _MOST_RANGES - 1], "…", parts[-1]]
    return ", ".join(parts)


def spread_out(values: Iterable[Item], most: int) -> list[Item]:
    """At most `most` of the distinct values, in order, with the first and the last."""
    distinct = list(dict.fromkeys(values))
    count = min(most, len(distinct))
    step = (len(distinct) - 1) / max(1, count - 1)
    return [distinct[round(number * step)] for number in range(count)]
