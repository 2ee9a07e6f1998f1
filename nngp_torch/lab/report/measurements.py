"""Any experiment's tables in one form, from which figures can be chosen."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from .labels import key_words, setting_label, value_text

_PREDICTIONS = ("predicted", "theory", "expected", "first_order")  # the first that a table has
_NO_DIMENSIONS = ("run", "quantity", "name", "n", "estimate", "stderr", "reliable", *_PREDICTIONS)
_ZERO_BY_SYMMETRY = ("skewness", "characteristic_imaginary")
_CLEARLY = 5  # standard errors
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Measurements:
    """`rows` have a run, quantity, estimate, stderr and prediction. The last two may be NaN."""

    table: str
    rows: pd.DataFrame
    swept: list[str]
    dimensions: list[str]  # the columns that tell apart one run's rows of a quantity
    last_layers: dict[object, int]  # by run, in any table; this one may end earlier
    held: tuple[str, ...] = ()  # the dimensions that were fixed, for a figure's legend
    held_words: tuple[str, ...] = ()  # and for its caption

    @property
    def quantities(self) -> list[str]:
        return list(self.rows["quantity"].unique())

    def varies(self, column: str) -> bool:
        return column in self.rows and self.rows[column].nunique() > 1

    def is_numeric(self, column: str) -> bool:
        return is_numeric_dtype(self.rows[column]) and self.rows[column].dtype != bool

    def values(self, column: str) -> list[object]:
        """Numbers in rising order, and others as they were swept."""
        distinct = self.rows[column].dropna().unique().tolist()
        return sorted(distinct) if self.is_numeric(column) else list(distinct)

    def only(self, wanted: pd.Series) -> Self:
        return replace(self, rows=self.rows[wanted])

    def holding(self, wanted: pd.Series, label: str, words: str) -> Self:
        held, held_words = (*self.held, label), (*self.held_words, words)
        return replace(self.only(wanted), held=held, held_words=held_words)

    def at_largest(self, free: Collection[str]) -> Self:
        """Each numeric dimension but the `free` ones is held at its largest value."""
        result = self
        for column in self.dimensions:
            if column not in free and result.is_numeric(column):
                result = result._at_last_layer() if column == "layer" else result._at_top(column)
        return result

    def _at_last_layer(self) -> Self:
        rows, layers = self.rows, self.rows["layer"]
        if layers.isna().all():
            return self
        network = ["run", *({"width"} & set(rows))]  # its depth may grow with its width
        last = rows.groupby([*network, "quantity"], dropna=False)["layer"].transform("max")
        deepest = rows["run"].map(self.last_layers)
        if "width" in rows:
            deepest = rows.groupby(network, dropna=False)["layer"].transform("max")
        words = "last layer that has the quantity" if (last < deepest).any() else "last layer"
        return self.holding((layers == last) | layers.isna(), words, f"the {words}")

    def _at_top(self, column: str) -> Self:
        """The largest value that all runs have, or failing that each run's own."""
        values, runs = self.rows[column], self.rows["run"]
        runs_with = runs.groupby(values).nunique()
        common = runs_with.index[runs_with == runs.nunique()]
        if len(common):
            top = common.max()
            words = f"{key_words(column)} {value_text(top)}"
            return self.holding((values == top) | values.isna(), setting_label(column, top), words)
        wanted, words = values == values.groupby(runs).transform("max"), key_words(column)
        return self.holding(
            wanted | values.isna(), f"largest {words}", f"each run's largest {words}"
        )

    def zero_quantities(self) -> list[str]:
        """Those that should be zero throughout and are, which make no panel worth showing."""
        zero = []
        for quantity, rows in self.rows.groupby("quantity", sort=False):
            size, prediction = rows["estimate"].abs(), rows["prediction"].abs()
            is_nothing = (size == 0).all()
            should_be = quantity in _ZERO_BY_SYMMETRY or (prediction < _ROUNDING).all()
            is_noise = (size <= _CLEARLY * rows["stderr"] + _ROUNDING).all()
            if is_nothing or (should_be and is_noise):
                zero.append(str(quantity))
        return zero


def measurements(tables: Mapping[str, pd.DataFrame], swept: list[str]) -> list[Measurements]:
    """Of the tables that name quantities, or failing those of all. The fullest by width is first."""
    own = {
        name: table if "run" in table else table.assign(run=0)
        for name, table in tables.items()
        if not (swept and name in ("runs", "verdicts"))
    }
    own = {name: table.rename(columns={"exponent": "estimate"}) for name, table in own.items()}
    named = {name: table for name, table in own.items() if {"quantity", "estimate"} <= set(table)}
    named = named or {name: _columns_as_quantities(table, swept) for name, table in own.items()}
    layered = [table.groupby("run")["layer"].max() for table in named.values() if "layer" in table]
    last_layers = pd.concat(layered, axis=1).max(axis=1).to_dict() if layered else {}
    found = [_of_table(name, table, swept, last_layers) for name, table in named.items()]
    found = [each for each in found if len(each.rows)]
    return sorted(found, key=lambda each: (not each.varies("width"), -len(each.quantities)))


def _columns_as_quantities(table: pd.DataFrame, swept: list[str]) -> pd.DataFrame:
    keys = [name for name in ("run", *swept, "width", "layer") if name in table]
    numeric = [name for name in table.select_dtypes("number") if name not in (*keys, "stderr")]
    return table.melt(keys, numeric, "quantity", "_value").rename(columns={"_value": "estimate"})


def _of_table(
    name: str, table: pd.DataFrame, swept: list[str], last_layers: dict[object, int]
) -> Measurements:
    def numbers(*columns: str) -> pd.Series | float:
        column = next((each for each in columns if each in table), None)
        if column is None:
            return np.nan
        values = pd.to_numeric(table[column], errors="coerce").astype(float)
        return values.where(np.isfinite(values))

    rows = table.assign(
        estimate=numbers("estimate"), stderr=numbers("stderr"), prediction=numbers(*_PREDICTIONS)
    ).dropna(subset=["estimate", "quantity"])
    # Runs of one width each are one curve against width.
    swept = [k for k in swept if k in rows and not (k == "widths" and is_numeric_dtype(rows[k]))]
    return Measurements(name, rows, swept, _dimensions(rows, swept), last_layers)


def _dimensions(rows: pd.DataFrame, swept: list[str]) -> list[str]:
    found = [name for name in ("layer", "width") if name in rows and rows[name].notna().any()]

    def repeats(columns: list[str]) -> int:
        return int(rows.duplicated(["run", "quantity", *columns]).sum())

    # Columns before the estimate say what was measured. Those after it are mostly more results.
    labels = rows.columns[: rows.columns.get_loc("estimate")]
    for name in rows:
        is_label = name in labels or not is_float_dtype(rows[name])
        is_new = name not in (*_NO_DIMENSIONS, *swept, *found)
        if is_label and is_new and repeats([*found, name]) < repeats(found):
            found.append(name)
    return found
