"""Figures that compare a sweep's runs. They need only tidy tables, so any experiment gets them."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator

from ..style import Plot, Style, log_scale, log_x, panels, plain, points, shades, spread_out

_MOST_QUANTITIES = 12
_CURVES = 6  # a second key with more values than this gets a heat map
_DODGE = 0.4  # the share of the gap between categories over which the series are spread
_GEOMETRY = ("network.depth", "network.ratios", "network.fixed_widths")


def comparison_plots(tables: dict[str, pd.DataFrame], swept: list[str]) -> Iterator[Plot]:
    if not swept:
        return
    tidy = {name: _tidy(table) for name, table in tables.items()}
    if all(table is None for table in tidy.values()):
        tidy = {name: _melted(table, swept) for name, table in tables.items()}
    for name, table in tidy.items():
        if table is None or table.empty:
            continue
        groups = list(_deepest(table).groupby("quantity", sort=False))[:_MOST_QUANTITIES]
        figure, axes = panels(len(groups))
        for axis, (quantity, rows) in zip(axes, groups):
            axis.set_title(plain(str(quantity).replace("_", " ")))
            shown = _against_keys(axis, rows, swept)
        _shared_legend(axes)
        yield Plot(f"compare_{name}", figure, f"The {name} table across runs: {shown}.")
        if "sum_inverse_width" in table and set(swept) & set(_GEOMETRY):
            figure, axes = panels(len(groups))
            for axis, (quantity, rows) in zip(axes, groups):
                axis.set_title(plain(str(quantity).replace("_", " ")))
                _against_inverse_widths(axis, rows, swept)
            _shared_legend(axes)
            caption = f"The {name} table against Σ 1/n, at each run's last layer and every width."
            yield Plot(f"collapse_{name}", figure, caption)


def _tidy(table: pd.DataFrame) -> pd.DataFrame | None:
    table = table.rename(columns={"exponent": "estimate"})
    if not {"quantity", "estimate"} <= set(table):
        return None
    if "expected" in table:
        table["quantity"] += ": exponent"
    return table.dropna(subset="estimate")


def _melted(table: pd.DataFrame, swept: list[str]) -> pd.DataFrame:
    """Every numeric column as a quantity."""
    keys = [name for name in ("run", *swept, "width", "layer") if name in table]
    numeric = [name for name in table.select_dtypes("number") if name not in (*keys, "stderr")]
    long = table.melt(keys, numeric, "quantity", "_value")
    return long.rename(columns={"_value": "estimate"})


def _deepest(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each run, quantity and width: the last, which is the deepest layer's."""
    if "layer" in table:
        deepest = table.groupby("run")["layer"].transform("max")
        table = table[(table["layer"] == deepest) | table["layer"].isna()]
    return table.drop_duplicates(
        [c for c in ("run", "quantity", "width") if c in table], keep="last"
    )


def _labels(rows: pd.DataFrame, keys: list[str]) -> pd.Series:
    return (
        rows[keys]
        .map(lambda v: f"{v:g}" if isinstance(v, float) else str(v))
        .agg(", ".join, axis=1)
    )


def _short(keys: list[str]) -> str:
    return plain(", ".join(key.rpartition(".")[2] for key in keys))


def _against_keys(axis: Axes, rows: pd.DataFrame, swept: list[str]) -> str:
    """Draw one quantity, and say what is shown."""
    numeric = [key for key in swept if pd.api.types.is_numeric_dtype(rows[key])]
    across = max(numeric or swept, key=lambda key: rows[key].nunique())
    others = [key for key in swept if key != across]
    shown = "each run's last layer"
    if others and "width" in rows:
        rows = rows[
            rows["width"].fillna(0) == rows.groupby("run")["width"].transform("max").fillna(0)
        ]
        shown += " and largest width"
    if others and _labels(rows, others).nunique() > _CURVES:
        _heat_map(axis, rows, across, others)
        return f"{shown}; the combined table has the errors"
    series: dict[str, pd.DataFrame] = {"": rows}
    colours: dict[str, str] = {}
    if others:
        series = dict(list(rows.groupby(_labels(rows, others), sort=False)))
    elif "width" in rows and rows["width"].notna().all():
        series = {
            f"N = {n:g}": rows[rows["width"] == n] for n in spread_out(sorted(rows["width"]), 4)
        }
        colours = shades(list(series))
    categories = None if across in numeric else list(dict.fromkeys(_labels(rows, [across])))
    for number, (name, part) in enumerate(series.items()):
        style = {"label": plain(name) or None, "color": colours.get(name)}
        if categories is None:
            part = part.sort_values(across)
            points(axis, part[across], part, **style)
        else:
            places = _labels(part, [across]).map(categories.index)
            offset = _DODGE * ((number + 0.5) / len(series) - 0.5)
            points(axis, places + offset, part, linestyle="", **style)
    if categories is None:
        _scale_x(axis, rows[across])
    else:
        _name_ticks(axis.xaxis, categories, rotation=45, ha="right")
    _scale_y(axis, rows)
    axis.set_xlabel(plain(across))
    axis.set_label(_short(others))
    return f"{shown}, with standard errors"


def _heat_map(axis: Axes, rows: pd.DataFrame, across: str, others: list[str]) -> None:
    rows = rows.sort_values(across) if pd.api.types.is_numeric_dtype(rows[across]) else rows
    x, y = _labels(rows, [across]), _labels(rows.sort_index(), others)
    grid = (
        rows["estimate"]
        .groupby([y, x])
        .mean()
        .unstack()
        .reindex(index=y.unique(), columns=x.unique())
    )
    norm = LogNorm() if _spans_decades(rows["estimate"]) else Normalize()
    image = axis.imshow(grid.to_numpy(float), origin="lower", aspect="auto", norm=norm)
    axis.figure.colorbar(image, ax=axis)
    _name_ticks(axis.xaxis, list(grid.columns), rotation=45, ha="right")
    _name_ticks(axis.yaxis, list(grid.index))
    axis.set(xlabel=plain(across), ylabel=_short(others))


def _against_inverse_widths(axis: Axes, rows: pd.DataFrame, swept: list[str]) -> None:
    rest = [key for key in swept if key not in _GEOMETRY] or swept
    groups = dict(list(rows.groupby(_labels(rows, rest), sort=False)))
    colours = shades(list(groups)) if len(groups) > 8 else {}
    named = spread_out(groups, 8)
    for name, part in groups.items():
        style = {"label": plain(name) if name in named else None, "color": colours.get(name)}
        points(axis, part["sum_inverse_width"], part, linestyle="", **style)
    log_x(axis, rows["sum_inverse_width"])
    axis.set_xlabel(r"$\sum_\ell 1/n_\ell$")
    axis.set_label(_short(rest))
    _scale_y(axis, rows)


def _spans_decades(values: pd.Series) -> bool:
    return bool(values.min() > 0 and values.max() > 10 * values.min())


def _scale_x(axis: Axes, values: pd.Series) -> None:
    if _spans_decades(values) and values.median() < values.max() / 3:
        log_x(axis, values)
    elif pd.api.types.is_integer_dtype(values):
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _scale_y(axis: Axes, rows: pd.DataFrame) -> None:
    # Estimates that are zero within their errors shouldn't flatten those that aren't.
    clear = rows["estimate"][rows["estimate"].abs() > 3 * rows.get("stderr", 0)]
    if len(clear) > len(rows) / 2 and _spans_decades(clear):
        log_scale(axis, clear)
    if "expected" in rows:
        for expected in np.unique(rows["expected"]):
            axis.axhline(expected, color="black", linestyle="--", linewidth=1)


def _name_ticks(axis: Axis, names: list[str], **style: Style) -> None:
    places = list(range(0, len(names), 1 if len(names) <= 16 else math.ceil(len(names) / 10)))
    labels = [plain(names[place], 18) for place in places]
    axis.set_ticks(places, labels, fontsize=8, rotation_mode="anchor", **style)


def _shared_legend(axes: list[Axes]) -> None:
    fullest = max(axes, key=lambda axis: len(axis.get_legend_handles_labels()[0]))
    handles, labels = fullest.get_legend_handles_labels()
    if handles:
        title = str(fullest.get_label()) or None
        fullest.figure.legend(handles, labels, loc="outside right upper", title=title)
