"""Figures of a stored run or sweep, as the user chooses them."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from ...arguments import as_list, choice, positive_number
from ..config.user_code import CodeLoader
from ..store.folder import Folder
from ..store.results import Results, load
from .appearance import ChosenStyle, styled
from .comparison import Selection, comparison_plots, key_across, varying_keys
from .curves import Chart, draw, panel_rows
from .labels import setting_label, value_text
from .measurements import Measurements, measurements
from .pages import plotter_of, run_plots

Source = Results | str | os.PathLike[str]
Names = str | Sequence[str] | None

_SCALES = ("linear", "log")
_MOST_PANELS, _MOST_CURVES, _MOST_INCHES = 36, 64, 100
_LAYERS_UNASKED = 8


def figures(results: Source, style: ChosenStyle = None) -> dict[str, Figure]:
    """The figures of a report, by name, in a matplotlib `style`. A run's come from its experiment's code."""
    results = _loaded(results)
    if "swept" in results.summary:
        plots = comparison_plots(results.tables, results.summary["swept"])
    else:
        code = CodeLoader(Path(Folder(results.path).require_manifest()["working_folder"]))
        plots = run_plots(results.tables, plotter_of(results.config, code))
    with styled(style):
        return {each.name: _laid_out(each.figure) for each in plots}


def plot(
    results: Source,
    quantity: Names = None,
    *,
    x: str | None = None,
    by: Names = None,
    where: Mapping[str, object] | None = None,
    table: str | None = None,
    xscale: str | None = None,
    yscale: str | None = None,
    size: tuple[float, float] | None = None,
    style: ChosenStyle = None,
) -> Figure:
    """A figure of a run or a sweep, or of its folder, with a panel for each `quantity`.

    x: "width", "layer", "sum_inverse_width" or a swept key, whose last part is enough.
    by: those of them that get a curve for each value; other swept keys get their own panels.
    where: the values to keep, as in {"layer": 2}; otherwise the last layer and the largest width.
    table: the one to read, if several have the quantity.
    xscale, yscale: "linear" or "log"; for y also "symlog".
    size: the figure's width and height in inches.
    style: a matplotlib style's name or file, a mapping of settings, or a list of those.
    """
    results, quantities = _loaded(results), as_list([] if quantity is None else quantity)
    found = _measurements(results, quantities, table)
    whole = found
    kept = {_column(found, key, "where"): as_list(each) for key, each in (where or {}).items()}
    for column, values in kept.items():
        found = _where(found, column, values)
    across = _column(whole, x, "x") if x else _usual_x(found)
    grouping = _usual_grouping(found, across) if by is None else as_list(by)
    # One that is asked for at several values isn't held at its largest.
    several = [each for each in kept if each in found.dimensions and found.is_numeric(each)]
    grouping += [each for each in several if each != across]
    chart = Chart(
        across,
        list(dict.fromkeys(_column(whole, key, "by") for key in grouping)),
        xscale and choice("xscale", xscale, _SCALES),
        yscale and choice("yscale", yscale, (*_SCALES, "symlog")),
        None if size is None else _checked_size(size),
    )
    if across in chart.by:
        raise ValueError(f"x and by can't both be {across}")
    shown = Selection(found, chart)
    if not quantities:
        shown.leave_out_zeros()
    if by is None and chart.by == ["layer"]:
        shown.limit_curves(_LAYERS_UNASKED)
    _require_drawable(shown)
    with styled(style):
        return _laid_out(draw(shown.found, chart))


def _loaded(results: Source) -> Results:
    return load(results) if isinstance(results, str | os.PathLike) else results


def _laid_out(figure: Figure) -> Figure:
    """Ticks are made at the first drawing, and take their look from the settings of that moment."""
    figure.draw_without_rendering()
    return figure


def _measurements(results: Results, quantities: list[str], table: str | None) -> Measurements:
    tables = results.tables
    if table is not None:
        if table not in tables:
            raise ValueError(f"table must be one of {', '.join(tables)}; got {table!r}")
        tables = {table: tables[table]}
    every = measurements(tables, results.summary.get("swept", []))
    if not every:
        raise ValueError(f"{results.path} has no measured quantities to draw")
    known = list(dict.fromkeys(name for found in every for name in found.quantities))
    for name in quantities:
        if name not in known:
            raise ValueError(f"quantity must be one of {_some_of(known)}; got {name!r}")
    found = next((each for each in every if set(quantities) <= set(each.quantities)), None)
    if found is None:
        raise ValueError(f"no one table has {' and '.join(quantities)}; draw them one at a time")
    if not quantities:
        return found
    asked = found.rows[found.rows["quantity"].isin(quantities)]
    in_order = asked.sort_values("quantity", key=lambda q: q.map(quantities.index), kind="stable")
    return replace(found, rows=in_order)


def _some_of(values: Sequence[object], most: int = 30) -> str:
    return ", ".join(map(value_text, values[:most])) + (", …" if len(values) > most else "")


def _column(found: Measurements, name: str, argument: str) -> str:
    """A swept key may go by its last part."""
    known = [*found.dimensions, *found.swept]
    if "sum_inverse_width" in found.rows:
        known.append("sum_inverse_width")
    matches = [name] if name in known else [key for key in known if key.endswith(f".{name}")]
    if len(matches) != 1:
        options = ", ".join(matches or known) or "nothing, since nothing varies"
        raise ValueError(f"{argument} must be one of {options}; got {name!r}")
    return matches[0]


def _where(found: Measurements, column: str, wanted: list[object]) -> Measurements:
    """Values match as numbers or as text, so that the command line's do too."""
    present = found.values(column)

    def matching(value: object) -> object:
        for each in present:
            if str(value).lower() in (str(each).lower(), value_text(each)) or _equal(value, each):
                return each
        raise ValueError(f"where: {column} must be one of {_some_of(present)}; got {value!r}")

    values = [matching(value) for value in wanted]
    kept = found.rows[column].isin(values)
    if len(values) > 1:
        return found.only(kept)
    label = setting_label(column, values[0])
    others = [each for each in found.dimensions if each != column]
    return replace(found.holding(kept, label, label), dimensions=others)


def _equal(value: object, number: object) -> bool:
    try:
        return math.isclose(float(str(value)), float(str(number)), rel_tol=1e-12)
    except ValueError:
        return False


def _usual_x(found: Measurements) -> str:
    if found.varies("width"):
        return "width"
    if varying_keys(found):
        return key_across(found)
    columns = [*found.dimensions, *found.swept]
    if not columns:
        raise ValueError(f"the table {found.table} has nothing to draw its quantities against")
    return max(columns, key=found.varies)


def _usual_grouping(found: Measurements, x: str) -> list[str]:
    keys = [key for key in varying_keys(found) if key != x]
    others = ["width"] if found.swept else ["layer", "width"]
    return keys or [each for each in others if each != x and found.varies(each)][:1]


def _checked_size(size: Sequence[float]) -> tuple[float, float]:
    inches = [positive_number("size", each) for each in as_list(size)]
    if len(inches) != 2 or max(inches) > _MOST_INCHES:
        raise ValueError(f"size must be a width and a height, up to {_MOST_INCHES} inches each")
    return inches[0], inches[1]


def _require_drawable(shown: Selection) -> None:
    found, chart = shown.found, shown.chart
    if found.rows.empty:
        raise ValueError(
            f"nothing to draw: no rows have a {chart.x}, or all are zero within errors"
        )
    panels, curves = len(panel_rows(found, chart)), len(found.rows[chart.by].drop_duplicates())
    if panels > _MOST_PANELS:
        raise ValueError(
            f"{panels} panels are over {_MOST_PANELS}; choose a quantity, or use where"
        )
    if chart.by and curves > _MOST_CURVES:
        raise ValueError(f"{curves} curves are over {_MOST_CURVES}; choose some with where")
