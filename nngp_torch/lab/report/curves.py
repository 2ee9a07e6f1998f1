"""A figure of measured quantities: a panel for each, and a curve for each group of rows."""

import math
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure

from .. import style
from .labels import key_label, setting_label, title_and_label, value_text
from .measurements import Measurements

GEOMETRY = ("network.depth", "network.ratios", "network.fixed_widths")
_MARKERS = "osD^vP<X>p"
_PANEL = (3.1, 2.6)  # inches
_DODGE = 0.6  # the share of the gap between categories over which the curves are spread
_CONTINUOUS = "sum_inverse_width"  # its values are no choices of the user's, so they get no ticks
_UNORDERED = ("seed",)


@dataclass(frozen=True)
class Chart:
    """Columns of the measurements: the one along `x`, and those that tell curves apart."""

    x: str
    by: list[str]
    xscale: str | None = None
    yscale: str | None = None
    size: tuple[float, float] | None = None


@dataclass(frozen=True)
class _Curve:
    rows: pd.Index
    label: str
    colour: str
    marker: str


def panel_rows(found: Measurements, chart: Chart) -> list[tuple[str, str, pd.DataFrame]]:
    """Each panel's quantity, title and rows. What varies and isn't in the chart gets its own panels."""
    others = [*found.swept, *(each for each in found.dimensions if not found.is_numeric(each))]
    apart = [key for key in others if key not in (chart.x, *chart.by) and found.varies(key)]
    if chart.x == _CONTINUOUS:  # which stands for the keys that set the widths
        apart = [key for key in apart if key not in GEOMETRY]
    groups = found.rows.groupby(["quantity", *apart], sort=False, dropna=False)
    return [
        (quantity, _settings_label(apart, values), rows)
        for (quantity, *values), rows in sorted(
            groups, key=lambda g: found.quantities.index(g[0][0])
        )
    ]


def _settings_label(keys: list[str], values: list[object]) -> str:
    return ", ".join(setting_label(k, v) for k, v in zip(keys, values) if not pd.isna(v))


def grid_of(count: int, size: tuple[float, float] | None = None) -> tuple[Figure, list[Axes]]:
    """In a figure of a given `size`, the columns are those that leave the panels largest."""
    columns = 2 if count == 4 else 3
    if size:
        across, down = np.divide(size, _PANEL)
        columns = max(
            range(1, count + 1), key=lambda n: min(across / n, down / math.ceil(count / n))
        )
    return style.panels(count, columns, _PANEL)


def draw(found: Measurements, chart: Chart) -> Figure:
    panels, (curves, family_size) = panel_rows(found, chart), _curves(found, chart.by)
    figure, axes = grid_of(len(panels), chart.size)
    if chart.size:
        figure.set_figwidth(chart.size[0])  # to which the legend is fitted
    meanings: dict[str, str] = {}
    for axis, (quantity, settings, rows) in zip(axes, panels):
        for number, curve in enumerate(curves):
            own = rows[rows.index.isin(curve.rows)]
            aside = _DODGE * ((number + 0.5) / len(curves) - 0.5)
            meanings |= _draw_curve(axis, found, chart.x, own, curve, aside)
        _scale_x(axis, found, chart)
        _scale_y(axis, rows, chart, quantity)
        title, label = title_and_label(found.table, quantity, settings)
        axis.set(title=title, ylabel=label)
    style.legend(figure, meanings, ", ".join(found.held) or None, rows=family_size)
    if chart.size:
        figure.set_figheight(chart.size[1])
    return figure


def _draw_curve(
    axis: Axes, found: Measurements, x: str, rows: pd.DataFrame, curve: _Curve, aside: float
) -> dict[str, str]:
    """Returns the meanings of the styles that it used."""
    if rows.empty:
        return {}
    if found.is_numeric(x):
        rows = rows.sort_values(x)
        places = rows[x].astype(float)
    else:
        places = rows[x].map(found.values(x).index).astype(float) + aside
    is_ordered = found.is_numeric(x) and x not in _UNORDERED and places.nunique() > 1
    predicted, meanings = rows["prediction"].notna(), {}
    is_joined = is_ordered and not predicted.any() and x != _CONTINUOUS
    look = {"color": curve.colour, "marker": curve.marker, "linestyle": "", "label": curve.label}
    style.points(
        axis, places, rows if rows["stderr"].notna().any() else rows.drop(columns="stderr"), **look
    )
    if is_joined:
        axis.plot(places, rows["estimate"], "-", color=curve.colour, linewidth=0.7)
        meanings["-"] = "guide to the eye"
    if is_ordered and predicted.sum() > 1:
        # Against Σ 1/n a curve pools several depths, and each has its own prediction.
        is_pooled = x == _CONTINUOUS and found.swept
        for _, part in rows.groupby(found.swept) if is_pooled else [(None, rows)]:
            style.prediction(axis, places[part.index], part["prediction"], curve.colour)
        meanings["--"] = "predicted"
    elif predicted.any():
        axis.plot(places, rows["prediction"], "_", color=curve.colour, markersize=9)
        meanings["_"] = "predicted value"
    return meanings


def _curves(found: Measurements, by: list[str]) -> tuple[list[_Curve], int]:
    """Also the number of curves in a family, which share a hue and a marker, and differ in shade."""
    if not by:
        label = "measured" if found.rows["stderr"].notna().any() else "value"
        return [_Curve(found.rows.index, label, next(style.palette()), "o")], 1
    ordered = [key for key in by if found.is_numeric(key) and key not in _UNORDERED]
    shaded = max(ordered or by, key=lambda key: len(found.values(key)))
    keys = [*(key for key in by if key != shaded), shaded]
    levels = {key: found.values(key) for key in keys}
    places = pd.DataFrame({key: pd.Index(levels[key]).get_indexer(found.rows[key]) for key in keys})
    groups = places.set_axis(found.rows.index).groupby(keys)
    families = list(dict.fromkeys(place[:-1] for place, _ in groups))
    count = max(1, len(levels[shaded]))
    if len(families) > 1:
        hues = _distinct_colours(len(families))
        looks = [
            [(each, marker) for each in _tints(hue, count)]
            for hue, marker in zip(hues, cycle(_MARKERS))
        ]
    else:
        colours = list(style.shades(range(count)).values()) if ordered else _distinct_colours(count)
        looks = [list(zip(colours, cycle(_MARKERS)))]
    curves = []
    for place, rows in groups:
        values = [levels[key][index] if index >= 0 else None for key, index in zip(keys, place)]
        label = _settings_label(keys, values) or "measured"
        curves.append(_Curve(rows.index, label, *looks[families.index(place[:-1])][place[-1]]))
    return curves, count if len(families) > 1 and len(curves) == count * len(families) else 1


def _distinct_colours(count: int) -> list[str]:
    colours = [colour for colour, _ in zip(style.palette(), range(count))]
    return colours if len(set(colours)) == count else list(style.shades(range(count)).values())


def _tints(hue: str, count: int) -> list[str]:
    """From pale to dark."""
    colour, reach = np.array(to_rgb(hue)), min(0.5, 0.15 * count)
    towards_white = np.linspace(reach, -reach, count) if count > 1 else [0]
    return [to_hex(tuple(colour + t * (1 - colour if t > 0 else colour))) for t in towards_white]


def _scale_x(axis: Axes, found: Measurements, chart: Chart) -> None:
    values, label = found.values(chart.x), key_label(chart.x)
    if not found.is_numeric(chart.x):
        if chart.xscale == "log":
            raise ValueError(f"xscale can't be log: {chart.x} has values that are no numbers")
        names = [style.plain(value_text(value), 18) for value in values]
        slanted: dict[str, style.Style] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        is_crowded = len(names) * max(map(len, names)) > 28
        shown = range(0, len(names), math.ceil(len(names) / 12))
        axis.set_xticks(shown, [names[place] for place in shown], **(slanted if is_crowded else {}))
        axis.set(xlabel=label, xlim=(-0.5, len(names) - 0.5))
        return
    numbers = np.array(values, float)
    if chart.xscale == "log" and numbers[0] <= 0:
        raise ValueError(f"xscale can't be log: {chart.x} has the value {numbers[0]:g}")
    scale = chart.xscale or ("log" if chart.x == "width" or _is_geometric(numbers) else "linear")
    if chart.x != _CONTINUOUS:
        style.ticks_at(axis, numbers, label, scale)
        return
    if chart.xscale != "linear":
        style.log_x(axis, numbers)
    axis.set_xlabel(label)


def _is_geometric(numbers: np.ndarray) -> bool:
    """Whether they are more evenly spaced on a logarithmic axis."""
    if len(numbers) < 3 or numbers[0] <= 0:
        return False
    gaps, ratios = np.diff(numbers), np.diff(np.log(numbers))
    return bool(ratios.min() / ratios.sum() > gaps.min() / gaps.sum())


def _scale_y(axis: Axes, rows: pd.DataFrame, chart: Chart, quantity: str) -> None:
    scale = chart.yscale
    least_span = 1.8 if chart.x in ("width", _CONTINUOUS) else 4  # power laws are expected in N
    estimates, errors = rows["estimate"], rows["stderr"].fillna(0)
    drawn = pd.concat([estimates, rows["prediction"].dropna()])
    if scale == "log" and drawn.min() <= 0:
        raise ValueError(f"yscale can't be log: {quantity} reaches {drawn.min():.2g}; try symlog")
    clear = estimates[estimates.abs() > 2 * errors].abs()
    is_mostly_positive = (estimates > 2 * errors).mean() > 0.5
    if scale == "log":
        style.log_scale(axis, drawn)
    elif scale == "symlog":
        style.signed_log_scale(axis, clear.min() if len(clear) else drawn.abs().max() or 1)
    elif not scale and is_mostly_positive and clear.max() > least_span * clear.min():
        style.log_scale(axis, clear)
    elif drawn.min() < 0 < drawn.max():
        style.zero_line(axis)
