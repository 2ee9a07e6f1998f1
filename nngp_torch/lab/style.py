"""How figures look."""

import math
import textwrap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator
from numpy.typing import ArrayLike

__all__ = [
    "COLOURS",
    "THEORY",
    "Plot",
    "against_theory",
    "by_layer",
    "layer_label",
    "log_scale",
    "log_x",
    "nothing_to_show",
    "panels",
    "plain",
    "points",
    "shades",
    "some_layers",
    "spread_out",
    "width_axis",
]

Item = TypeVar("Item", bound=Hashable)
Style = Any  # the value of one of matplotlib's keyword arguments or settings

_DIGITS_ACROSS = 32  # that fit side by side along an axis
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255"]
THEORY: dict[str, Style] = {"color": "black", "linestyle": "--", "linewidth": 1}
SETTINGS: dict[Any, Style] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "text.usetex": False,
}


@dataclass(frozen=True)
class Plot:
    name: str
    figure: Figure
    caption: str = ""


def panels(
    count: int = 1, columns: int = 3, size: tuple[float, float] = (3.3, 2.8)
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels, each of `size` inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width = size[0] * (columns if count > 1 else 1.4)
    figure = Figure(figsize=(width, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def plain(text: object, width: int = 40) -> str:
    """Users' text as a label: wrapped, and never read as mathematics."""
    return textwrap.fill(str(text), width, max_lines=3, placeholder="…").replace("$", r"\$")


def spread_out(values: Iterable[Item], most: int) -> list[Item]:
    """At most `most` of the distinct values, in order, with the first and the last."""
    distinct = list(dict.fromkeys(values))
    places = np.linspace(0, len(distinct) - 1, min(most, len(distinct))).round().astype(int)
    return [distinct[place] for place in places]


def some_layers(layers: Iterable[Item], most: int = 5) -> list[Item]:
    """The first, the last and a few between, closer together early on, where the limit still holds."""
    distinct = list(dict.fromkeys(layers))
    if len(distinct) <= 4 * most:
        return spread_out(distinct, most)
    return [distinct[round(place) - 1] for place in np.geomspace(1, len(distinct), most)]


def shades(values: Sequence[Item]) -> dict[Item, str]:
    """A colour for each of some ordered values."""
    scale = matplotlib.colormaps["viridis"]
    return dict(zip(values, map(to_hex, scale(np.linspace(0.05, 0.82, len(values))))))


def points(axis: Axes, x: ArrayLike, rows: pd.DataFrame, **style: Style) -> None:
    """Estimates with one standard error; open points where a table says they aren't reliable."""
    style.setdefault("marker", "o")
    line = axis.errorbar(x, rows["estimate"], rows.get("stderr"), elinewidth=0.9, **style).lines[0]
    if "reliable" in rows and (loose := rows["reliable"].eq(False).to_numpy()).any():
        place = np.asarray(x)[loose], rows["estimate"][loose]
        axis.plot(*place, style["marker"], color=line.get_color(), mfc="white", zorder=3)


def layer_label(rows: pd.DataFrame, layer: int) -> str:
    """For a legend or a title: the layer's name if the table has one, and else its number."""
    names = rows.loc[rows["layer"] == layer, "name"].dropna().unique() if "name" in rows else []
    if len(names) != 1:
        return f"layer {layer:g}"
    label = plain(names[0])
    return f" {label}" if label.startswith("_") else label  # a legend would leave that one out


def by_layer(
    axis: Axes, rows: pd.DataFrame, colours: Mapping[int, str] | None = None, **style: Style
) -> None:
    """One series over width for each of a few layers."""
    if rows["layer"].isna().all():
        points(axis, rows["width"], rows, **style)
        return
    for layer, colour in (colours or shades(some_layers(rows["layer"]))).items():
        if len(series := rows[rows["layer"] == layer]):
            points(
                axis, series["width"], series, color=colour, label=layer_label(rows, layer), **style
            )


def width_axis(axis: Axes, widths: Iterable[float], label: str = "width $N$") -> None:
    values = sorted(set(widths))
    label_share = (len(f"{values[-1]:g}") + 1) / _DIGITS_ACROSS
    room = math.log(values[-1] / values[0]) * label_share
    ticks = values[:1]
    for value in values[1:]:
        if math.log(value / ticks[-1]) > room:
            ticks.append(value)
    axis.set_xscale("log")
    axis.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.xaxis.set_minor_locator(NullLocator())
    axis.set_xlabel(label)


def log_scale(axis: Axes, values: ArrayLike) -> None:
    """A logarithmic y axis if there is anything to show on it."""
    values = np.asarray(values, float)
    if (values > 0).any():
        axis.set_yscale("log")
        axis.set_ylim(values[values > 0].min() / 2, np.nanmax(values) * 2)
        _log_ticks(axis.yaxis, values[values > 0])


def log_x(axis: Axes, values: ArrayLike) -> None:
    axis.set_xscale("log")
    _log_ticks(axis.xaxis, np.asarray(values, float))


def _log_ticks(axis: Axis, values: np.ndarray) -> None:
    axis.set_minor_formatter(NullFormatter())
    if values.max() < 30 * values.min():  # too few decades to label only those
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")


def nothing_to_show(axis: Axes, why: str) -> None:
    axis.text(0.5, 0.5, why, ha="center", va="center", transform=axis.transAxes, color="grey")
    axis.set_yticks([])


def against_theory(axis: Axes, rows: pd.DataFrame, **style: Style) -> None:
    """Estimates over width, with the table's `theory` column dashed."""
    points(axis, rows["width"], rows, linestyle="", **style)
    axis.plot(rows["width"], rows["theory"], **THEORY | {"color": style.get("color", "black")})
    width_axis(axis, rows["width"])
