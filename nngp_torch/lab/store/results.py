"""Tables on disk, and reading a run or a sweep back."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ...display import Displayed, Overview
from ..config.schema import Config, class_name
from ..overviews import named_table, run_overview, sweep_overview
from .arrays import unpacked
from .damage import table_names, verify_arrays, verify_ledger, verify_table
from .files import Record, read_arrays
from .folder import ARRAYS, FORMAT, INPUTS, Folder, table_file
from .ledger import Writer

# A spreadsheet may run such a cell as a formula; a leading apostrophe keeps it text. Apostrophes
# that the text already has are matched too, so that reading undoes writing. By format:
_FORMULAS = {
    1: re.compile(r"'*[=+@-]"),
    2: re.compile(r"'*([\t\r\n]|[\s\x00-\x1f\u200b\ufeff]*[=+@＝＋＠－-])"),
}
# From 3.1 on pandas reads floats exactly unasked, and deprecates the option.
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT_FLOATS = {"float_precision": "round_trip"} if _OLD_PANDAS else {}
_TEXT_COLUMNS = {"quantity": str, "name": str}


def output_name(name: str) -> str:
    """A table's or a figure's name as a file name that stays in its folder."""
    return re.sub(r"[^\w.-]", "_", name).lstrip(".")[:100] or "_"


def _with_text_changed(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """In the cells and in the columns' names."""

    def changed(cell: object) -> object:
        return change(cell) if isinstance(cell, str) else cell

    table = table.rename(columns=changed)
    for name in [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]:
        table[name] = table[name].map(changed)
    return table


def write_tables(writer: Writer, tables: Mapping[str, object]) -> list[str]:
    """Returns the names under which they are stored."""
    names, formula = set(), _FORMULAS[FORMAT]
    for name, rows in tables.items():
        table = _with_text_changed(pd.DataFrame(rows), lambda c: "'" + c if formula.match(c) else c)
        for column in {"layer", "n"} & set(table):
            table[column] = table[column].astype("Int64")
        if not len(table.columns):
            continue
        text = table.to_csv(index=False, lineterminator="\n")
        if "\r" in text:  # the csv module quotes only those line breaks that it writes itself
            text = table.to_csv(index=False, lineterminator="\r\n")
        writer.write(table_file(output_name(name)), text.encode())
        names.add(output_name(name))
    return sorted(names)


def parse_tables(
    folder: Path, names: Iterable[str], format: int = FORMAT
) -> dict[str, pd.DataFrame]:
    def parse(name: str) -> pd.DataFrame:
        table = pd.read_csv(
            folder / table_file(name),
            keep_default_na=False,
            na_values=[""],
            dtype=_TEXT_COLUMNS,
            low_memory=False,
            **_EXACT_FLOATS,
        )
        formula = _FORMULAS[format]
        plain = _with_text_changed(table, lambda c: c.removeprefix("'") if formula.match(c) else c)
        return plain.set_axis(table.columns, axis=1) if format == 1 else plain  # it left names be

    return {name: parse(name) for name in names}


def read_tables(folder: Folder, summary: Record) -> dict[str, pd.DataFrame]:
    """The tables that belong to `summary`. Raises `Damaged`."""
    names = table_names(folder, summary)
    for name in names:
        verify_table(folder, summary, name)
    return parse_tables(folder.path, names, summary["format"])


@dataclass(frozen=True)
class Results(Displayed):
    """A run or a sweep, as its folder holds it. `tables` are by name; `summary` is summary.json."""

    path: Path
    config: Config
    tables: dict[str, pd.DataFrame]
    summary: Record

    def _overview(self) -> Overview:
        summary = self.summary
        experiment = class_name(self.config["experiment"])
        if "jobs" in summary:
            return sweep_overview(f"Sweep of {experiment} in {self.path}", summary, self.tables)
        title = f"{experiment} in {self.path}"
        notes = [*(summary.get("answers") or {}).get("sentences", ()), *summary["notes"]]
        return run_overview(title, summary["verdicts"], notes, self.tables)

    def to_frame(self, name: str | None = None) -> pd.DataFrame:
        """The verdicts, or the table of this `name`."""
        return named_table(name, self.tables, self.summary["verdicts"])

    @property
    def verdicts(self) -> pd.DataFrame:
        """A row for each claim."""
        return self.to_frame()

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """A run's inputs, and the arrays too large for its tables."""
        folder, arrays = Folder(self.path), dict[str, np.ndarray]()
        for name in (INPUTS, ARRAYS):
            if (self.path / name).exists() and not folder.ledger.excludes(name):
                verify_arrays(folder, name)
                arrays |= unpacked(read_arrays(self.path / name))
        return arrays


def load(path: str | os.PathLike[str]) -> Results:
    """The tables, config and summary of a run or a sweep. It runs none of the run's code."""
    folder = Folder(Path(path).expanduser())
    verify_ledger(folder)
    summary = folder.require_summary()
    return Results(folder.path, summary["config"], read_tables(folder, summary), summary)
