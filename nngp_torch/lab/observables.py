"""Users' observables, as a table and plots, in any experiment."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..sampling.accumulators import Moments, Tally
from ..sampling.chunk import Chunk
from ..sampling.observing import Observer, observed
from .experiment import Study
from .style import Plot, by_layer, panels, plain, width_axis

PREFIX = "observed/"
_MOST_ENTRIES = 64  # of one observable and layer in a table; arrays.npz has them all
_PANELS = 9


def measure_observables(observers: list[Observer], chunk: Chunk) -> Tally:
    tally = Tally()
    for observer in observers:
        for name, summary in observed(observer, chunk).items():
            if PREFIX + name in tally:
                raise ValueError(f"observables: two are named {name}")
            tally[PREFIX + name] = summary
    return tally


def _observed(tally: Tally) -> Iterator[tuple[str, Moments]]:
    return ((k.removeprefix(PREFIX), v) for k, v in tally.items() if k.startswith(PREFIX))


def observable_rows(studies: dict[Any, Study], tallies: dict[Any, Tally]) -> list[dict[str, Any]]:
    """A first axis of length L or L+1 is read as the layers, unless that is P too.

    Other axes go into the name.
    """
    rows = []
    for key, tally in tallies.items():
        depth = studies[key].net.depth
        for name, moments in _observed(tally):
            numbers = np.stack([moments.mean, moments.stderr, moments.std], -1)
            layered = numbers.ndim > 1 and len(numbers) in {depth, depth + 1} - {
                len(studies[key].x)
            }
            parts: Any = (
                enumerate(numbers, depth + 1 - len(numbers)) if layered else [(None, numbers)]
            )
            for layer, part in parts:
                columns = studies[key].columns(layer)
                for index, _ in zip(np.ndindex(part.shape[:-1]), range(_MOST_ENTRIES)):
                    values = dict(zip(("estimate", "stderr", "std"), part[index]))
                    rows.append(columns | {"quantity": f"{name}{list(index) or ''}"} | values)
    return rows


def observable_arrays(tallies: dict[Any, Tally]) -> dict[str, Any]:
    return {
        f"{PREFIX}{key}/{name}/{part}": getattr(moments, part)
        for key, tally in tallies.items()
        for name, moments in _observed(tally)
        for part in ("mean", "stderr")
    }


def plot_observables(table: pd.DataFrame) -> Iterator[Plot]:
    groups = list(
        table.groupby([*table.columns[: table.columns.get_loc("width")], "quantity"], sort=False)
    )
    for page, start in enumerate(range(0, min(len(groups), 4 * _PANELS), _PANELS), start=1):
        shown = groups[start : start + _PANELS]
        figure, axes = panels(len(shown))
        for axis, (names, rows) in zip(axes, shown):
            by_layer(axis, rows)
            width_axis(axis, rows["width"])
            axis.set_title(plain(", ".join(map(str, names))))
            if rows["layer"].notna().any():
                axis.legend()
        name = "observables" if page == 1 else f"observables_{page}"
        yield Plot(name, figure, "Your observables: means over networks, with standard errors.")
