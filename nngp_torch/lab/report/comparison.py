"""The figures that compare a sweep's runs, and their captions. Any experiment gets them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from ..style import Plot, plain, spread_out
from .curves import GEOMETRY, Chart, draw, grid_of, panel_rows
from .labels import key_label, key_words, listed, quantity_words, title_and_label, value_text
from .measurements import Measurements, measurements

_MOST_PANELS, _MOST_CURVES, _MOST_WIDTHS = 12, 16, 4
_CURVES_BEFORE_A_MAP = 6
_MAP_TICKS = 8


@dataclass
class Selection:
    """What a figure shows of a table, and sentences on what it leaves out."""

    found: Measurements
    chart: Chart
    remarks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        found = self.found.only(self.found.rows[self.chart.x].notna())
        free = [self.chart.x, *self.chart.by]
        self.found = found.at_largest([*free, "width"] if "sum_inverse_width" in free else free)

    def leave_out_zeros(self) -> None:
        if zero := self.found.zero_quantities():
            self.found = self.found.only(~self.found.rows["quantity"].isin(zero))
            self.remarks.append(f"Left out, as zero within errors: {self._names(zero)}.")

    def limit_panels(self) -> None:
        panels = panel_rows(self.found, self.chart)
        if len(panels) > _MOST_PANELS:
            kept = pd.concat([rows for *_, rows in panels[:_MOST_PANELS]]).index
            self.found = self.found.only(self.found.rows.index.to_series().isin(kept))
            self.remarks.append(f"These are the first {_MOST_PANELS} of {len(panels)} panels.")

    def limit_curves(self, most: int) -> None:
        """The keys with the most values give some up, and keep their first and last."""
        values = {key: self.found.values(key) for key in self.chart.by}
        counts = {key: len(each) for key, each in values.items()}
        while math.prod(counts.values()) > most:
            counts[max(counts, key=lambda key: counts[key])] -= 1
        for key, count in counts.items():
            if count < len(values[key]):
                column = self.found.rows[key]
                self.found = self.found.only(column.isin(spread_out(values[key], count)))
                self.remarks.append(
                    f"{count} of {len(values[key])} values of the {key_words(key)} are shown."
                )

    def _names(self, quantities: list[str]) -> str:
        return listed([quantity_words(self.found.table, each) for each in quantities])

    def subject(self, against: str) -> str:
        at = f", at {listed(list(self.found.held_words))}" if self.found.held_words else ""
        names = self._names(self.found.quantities)
        if self.found.table == "scaling":
            names = f"fitted exponents of the {names}"
        return f"{names[:1].upper()}{names[1:]} against {against}{at}."

    def _has_equal_predictions(self) -> bool:
        predicted = self.found.rows.dropna(subset="prediction")
        is_dodged = not self.found.is_numeric(self.chart.x)
        return (
            not is_dodged and predicted.duplicated(["quantity", self.chart.x, "prediction"]).any()
        )

    def plot(self, name: str, against: str, last_remark: str) -> Plot:
        figure, rows = draw(self.found, self.chart), self.found.rows
        sentences = {
            self.subject(against): True,
            "Bars are standard errors.": rows["stderr"].notna().any(),
            "Predictions have their points' colours.": rows["prediction"].notna().any(),
            "Equal predictions hide each other.": self._has_equal_predictions(),
            "Open points rest on too few or too heavy-tailed draws.": (
                "reliable" in rows and rows["reliable"].eq(False).any()
            ),
            "A logarithmic axis that reaches zero is linear near it.": any(
                axis.get_yscale() == "symlog" for axis in figure.axes
            ),
        }
        said = [sentence for sentence, applies in sentences.items() if applies]
        last = [last_remark] if last_remark and rows["stderr"].notna().any() else []
        return Plot(f"{name}_{self.found.table}", figure, " ".join([*said, *self.remarks, *last]))


def comparison_plots(
    tables: Mapping[str, pd.DataFrame], swept: list[str], remark: str = ""
) -> Iterator[Plot]:
    """Against width, against a swept key, and against Σ 1/n. `remark` ends captions with errors."""
    every = measurements(tables, swept) if swept else []
    for found in (each for each in every if each.varies("width")):
        if shown := _selected(
            found,
            Chart("width", [*(varying_keys(found) or found.swept), *_rivals(found)]),
            _MOST_CURVES,
        ):
            yield shown.plot("by_width", "width", remark)
    for found in (each for each in every if varying_keys(each)):
        yield from _against_a_key(found, remark)
    for found in (each for each in every if each.varies("sum_inverse_width")):
        keys = varying_keys(found)
        chart = Chart("sum_inverse_width", [key for key in keys if key not in GEOMETRY] or keys)
        if set(keys) & set(GEOMETRY) and (shown := _selected(found, chart, _MOST_CURVES)):
            yield shown.plot("collapse", "Σ 1/n over the layers, for every width", remark)


def varying_keys(found: Measurements) -> list[str]:
    return [key for key in found.swept if found.varies(key)]


def _rivals(found: Measurements) -> list[str]:
    """Columns that name rival answers to one question, which belong in one panel."""
    return [each for each in ("model", "source") if each in found.dimensions]


def key_across(found: Measurements) -> str:
    """The swept key that makes the best axis."""
    return max(
        varying_keys(found),
        key=lambda key: (key != "seed", found.is_numeric(key), len(found.values(key))),
    )


def _selected(found: Measurements, chart: Chart, most_curves: int | None) -> Selection | None:
    shown = Selection(found, chart)
    shown.leave_out_zeros()
    if most_curves:
        shown.limit_curves(most_curves)
    shown.limit_panels()
    return shown if len(shown.found.rows) else None


def _against_a_key(found: Measurements, remark: str) -> Iterator[Plot]:
    across = key_across(found)
    others = [key for key in varying_keys(found) if key != across]
    if across == "seed" and found.varies("width"):
        return  # the figure against width says it all
    if others and len(found.rows[others].drop_duplicates()) > _CURVES_BEFORE_A_MAP:
        if shown := _selected(found, Chart(across, others), None):
            subject = shown.subject(listed([key_words(key) for key in (across, *others)]))
            caption = " ".join([subject, "The combined table has the errors.", *shown.remarks])
            yield Plot(f"compare_{found.table}", _heat_maps(shown), caption)
        return
    by = [*others, *_rivals(found)] or (["width"] if found.varies("width") else [])
    if shown := _selected(
        found, Chart(across, by), _MOST_WIDTHS if by == ["width"] else _MOST_CURVES
    ):
        yield shown.plot("compare", key_words(across), remark)


def _heat_maps(shown: Selection) -> Figure:
    found, chart = shown.found, shown.chart
    panels = panel_rows(found, chart)
    figure, axes = grid_of(len(panels))
    for axis, (quantity, settings, rows) in zip(axes, panels):
        title, label = title_and_label(found.table, quantity, settings)
        grid = rows.pivot_table("estimate", chart.by, chart.x, sort=False)
        grid = grid.reindex(columns=found.values(chart.x))
        grid = grid.sort_index() if all(map(found.is_numeric, chart.by)) else grid
        low, high = rows["estimate"].min(), rows["estimate"].max()
        norm = LogNorm() if 0 < 10 * low < high else Normalize()
        image = axis.imshow(grid.to_numpy(float), origin="lower", aspect="auto", norm=norm)
        figure.colorbar(image, ax=axis, label=label)
        for side, index in ((axis.xaxis, grid.columns), (axis.yaxis, grid.index)):
            cells = index.to_frame().itertuples(index=False)
            names = [plain(", ".join(map(value_text, each)), 18) for each in cells]
            places = range(0, len(names), math.ceil(len(names) / _MAP_TICKS))
            side.set_ticks(places, [names[place] for place in places])
        axis.tick_params(axis="x", labelrotation=45)
        axis.grid(False)
        axis.set(
            xlabel=key_label(chart.x), ylabel=",\n".join(map(key_label, chart.by)), title=title
        )
    return figure
