"""How figures look."""

import io
import math
import textwrap
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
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

from ..listing import spread_out
from .legends import OPEN_POINTS, has_own_size, kept_in_legends, legend

__all__ = [
    "COLOURS",
    "THEORY",
    "Plot",
    "against_theory",
    "by_layer",
    "layer_label",
    "legend",
    "log_scale",
    "log_x",
    "palette",
    "panels",
    "plain",
    "points",
    "prediction",
    "shades",
    "signed_log_scale",
    "some_layers",
    "spread_out",
    "ticks_at",
    "width_axis",
    "zero_line",
]

Item = TypeVar("Item", bound=Hashable)
Style = Any  # the value of one of matplotlib's keyword arguments or settings

_DIGITS_PER_INCH = 10  # of a panel's width, that fit along its axis in our font size
_SMALLEST_PANEL = (2.0, 1.7)  # inches
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255"]
THEORY: dict[str, Style] = {"color": "black", "linestyle": "--", "linewidth": 1}
SETTINGS: dict[Any, Style] = {
    "font.size": 9,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "legend.frameon": False,
    "legend.fontsize": "small",
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}


@dataclass(frozen=True)
class Plot:
    """A figure of a report, which is saved in plots/ under its `name`."""

    name: str
    figure: Figure
    caption: str = ""


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows it without pyplot."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def panels(
    count: int = 1, columns: int = 3, size: tuple[float, float] = (3.3, 2.8)
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels, each of `size` inches, or more for a larger font.

    A user's own `figure.figsize` is the whole figure's, as long as the panels fit in it.
    """
    columns = min(columns, count)
    grid, settings = np.array([columns, math.ceil(count / columns)]), matplotlib.rcParams
    for_font = settings["font.size"] / SETTINGS["font.size"]
    inches = grid * size * max(1, for_font) * (1 if count > 1 else (1.4, 1.1))
    if has_own_size():
        inches = np.maximum(settings["figure.figsize"], grid * _SMALLEST_PANEL * for_font)
    figure = _Figure(figsize=tuple(inches), layout="constrained")
    return figure, [figure.add_subplot(grid[1], columns, index + 1) for index in range(count)]


def palette() -> Iterator[str]:
    """The colours of the style in use, over and over."""
    colours = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", COLOURS)
    return cycle(map(to_hex, colours))


def plain(text: object, width: int = 40) -> str:
    """Users' text as a label: wrapped, and never read as mathematics."""
    return textwrap.fill(str(text), width, max_lines=3, placeholder="…").replace("$", r"\$")


def some_layers(layers: Iterable[Item], most: int = 5) -> list[Item]:
    """The first, the last and a few between, closer together early on, where the limit still holds."""
    distinct = list(dict.fromkeys(layers))
    if len(distinct) <= 4 * most:
        return spread_out(distinct, most)
    return [distinct[round(place) - 1] for place in np.geomspace(1, len(distinct), most)]


def shades(values: Sequence[Item]) -> dict[Item, str]:
    """A colour for each of some ordered values."""
    scale = matplotlib.colormaps[matplotlib.rcParams["image.cmap"]]
    return dict(zip(values, map(to_hex, scale(np.linspace(0.05, 0.82, len(values))))))


def points(axis: Axes, x: ArrayLike, rows: pd.DataFrame, **style: Style) -> None:
    """Estimates with one standard error; open points where a table says they aren't reliable."""
    style.setdefault("marker", "o")
    line = axis.errorbar(x, rows["estimate"], rows.get("stderr"), elinewidth=0.9, **style).lines[0]
    if "reliable" in rows and (loose := rows["reliable"].eq(False).to_numpy()).any():
        place = np.asarray(x)[loose], rows["estimate"][loose]
        (hollow,) = axis.plot(*place, style["marker"], color=line.get_color(), gid=OPEN_POINTS)
        hollow.set(markerfacecolor=axis.get_facecolor(), markersize=line.get_markersize(), zorder=3)


def prediction(axis: Axes, x: ArrayLike, y: ArrayLike, colour: str, **style: Style) -> None:
    """A dashed line, in the colour of the points that it predicts."""
    axis.plot(x, y, **{**THEORY, **style, "color": colour})


def layer_label(rows: pd.DataFrame, layer: int) -> str:
    """For a legend or a title: the layer's name if the table has one, and else its number."""
    names = rows.loc[rows["layer"] == layer, "name"].dropna().unique() if "name" in rows else []
    if len(names) != 1:
        return f"layer {layer:g}"
    return kept_in_legends(plain(names[0]))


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


def ticks_at(axis: Axes, values: Iterable[float], label: str, scale: str = "log") -> None:
    """An x axis with its ticks at `values`, and as many of them as have room for a label."""
    axis.set_xscale(scale)
    distinct = sorted(set(values))
    places, texts = np.log(distinct) if scale == "log" else distinct, [f"{v:g}" for v in distinct]
    grid = axis.get_gridspec()
    inches = axis.figure.bbox.width / axis.figure.dpi / (grid.ncols if grid else 1)
    digits = inches * _DIGITS_PER_INCH * SETTINGS["font.size"] / matplotlib.rcParams["font.size"]
    room = (places[-1] - places[0]) * (max(map(len, texts)) + 1) / digits
    kept = [0]
    for index in range(1, len(distinct)):
        if places[index] - places[kept[-1]] > room:
            kept.append(index)
    axis.set_xticks([distinct[index] for index in kept], [texts[index] for index in kept])
    axis.xaxis.set_minor_locator(NullLocator())
    axis.set_xlabel(label)


def width_axis(axis: Axes, widths: Iterable[float], label: str = "width $N$") -> None:
    ticks_at(axis, widths, label)


def log_scale(axis: Axes, values: ArrayLike) -> None:
    """A logarithmic y axis for the positive `values`. It also shows all else that is drawn so far.

    If that lies far below them, as noise around zero does, the axis turns linear near zero.
    """
    values = np.asarray(values, float)
    values = values[np.isfinite(values) & (values > 0)]
    if not len(values):
        return
    lines = [line for line in axis.lines if line.get_transform() == axis.transData]
    drawn = np.concatenate([values, *(np.asarray(line.get_ydata(), float) for line in lines)])
    drawn = drawn[np.isfinite(drawn)]
    if drawn.min() > values.min() / 10:
        axis.set_yscale("log")
        axis.set_ylim(drawn.min() / 1.5, drawn.max() * 1.5)
        _log_ticks(axis.yaxis, drawn)
    else:
        signed_log_scale(axis, values.min())


def signed_log_scale(axis: Axes, smallest: float) -> None:
    """A y axis that is logarithmic for either sign, and linear within about `smallest` of zero."""
    axis.set_yscale("symlog", linthresh=10.0 ** round(math.log10(smallest)), linscale=0.6)
    zero_line(axis)
    axis.autoscale(axis="y")


def zero_line(axis: Axes) -> None:
    axis.axhline(0, color="0.75", linewidth=0.6, zorder=0)


def log_x(axis: Axes, values: ArrayLike) -> None:
    axis.set_xscale("log")
    _log_ticks(axis.xaxis, np.asarray(values, float))


def _log_ticks(axis: Axis, values: np.ndarray) -> None:
    axis.set_minor_formatter(NullFormatter())
    if values.max() < 30 * values.min():  # too few decades to label only those
        is_narrow = values.max() < 3 * values.min()
        axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7) if is_narrow else (1, 2, 5)))
        axis.set_major_formatter("{x:g}")


def against_theory(axis: Axes, rows: pd.DataFrame, **style: Style) -> None:
    """Estimates over width, with the table's `theory` column dashed."""
    points(axis, rows["width"], rows, linestyle="", **style)
    prediction(axis, rows["width"], rows["theory"], style.get("color", "black"))
    width_axis(axis, rows["width"])
