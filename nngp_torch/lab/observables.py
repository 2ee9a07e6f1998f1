"""Users' observables, as a table and plots, in any experiment."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
from torch import Tensor

from ..sampling.accumulators import Moments, Tally
from ..sampling.chunk import Chunk
from ..sampling.observing import Observer, observed
from .experiment import Row, Study, StudyKey
from .style import Plot, by_layer, legend, panels, plain, shades, some_layers, width_axis

PREFIX = "observed/"
_MOST_ENTRIES = 64  # of one observable and layer in a table; arrays.npz has them all
_AXES_IN_A_FIGURE, _MOST_FIGURES = 9, 4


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


def observable_rows(studies: dict[StudyKey, Study], tallies: dict[StudyKey, Tally]) -> list[Row]:
    """The rows of the observables' table.

    A first axis of length L or L+1 is read as the layers, unless that is P too. Other axes go into the name.
    """
    rows = []
    for key, tally in tallies.items():
        study = studies[key]
        for name, moments in _observed(tally):
            numbers = np.stack([moments.mean, moments.stderr, moments.std], -1)
            for layer, part in _split_by_layer(numbers, study).items():
                columns = study.columns(layer)
                for index in islice(np.ndindex(part.shape[:-1]), _MOST_ENTRIES):
                    quantity = f"{name}{list(index)}" if index else name
                    values = dict(zip(("estimate", "stderr", "std"), part[index]))
                    rows.append(columns | {"quantity": quantity} | values)
    return rows


def _split_by_layer(numbers: np.ndarray, study: Study) -> dict[int | None, np.ndarray]:
    """`numbers` is [*an observable's shape, statistics]. Without layers, its one key is None."""
    depth, length = study.net.depth, len(numbers)
    has_layers = numbers.ndim > 1 and length in (depth, depth + 1) and length != len(study.x)
    if not has_layers:
        return {None: numbers}
    return dict(enumerate(numbers, start=depth + 1 - length))


def observable_arrays(tallies: dict[StudyKey, Tally]) -> dict[str, Tensor]:
    return {
        f"{PREFIX}{key}/{name}/{part}": getattr(moments, part)
        for key, tally in tallies.items()
        for name, moments in _observed(tally)
        for part in ("mean", "stderr")
    }


def plot_observables(table: pd.DataFrame) -> Iterator[Plot]:
    study_labels = table.columns[: table.columns.get_loc("width")]
    groups = list(table.groupby([*study_labels, "quantity"], sort=False))
    starts = range(0, len(groups), _AXES_IN_A_FIGURE)[:_MOST_FIGURES]
    colours = shades(some_layers(sorted(table["layer"].dropna())))
    for page, start in enumerate(starts, start=1):
        shown = groups[start : start + _AXES_IN_A_FIGURE]
        figure, axes = panels(len(shown))
        for axis, (names, rows) in zip(axes, shown):
            by_layer(axis, rows, colours)
            width_axis(axis, rows["width"])
            axis.set_title(plain(", ".join(map(str, names))))
        legend(figure)
        name = "observables" if page == 1 else f"observables_{page}"
        yield Plot(name, figure, "Your observables: means over networks, with standard errors.")
