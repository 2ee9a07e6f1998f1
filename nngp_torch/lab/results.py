"""Tables on disk, and reading a run or a sweep back."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .files import write_text
from .folder import Folder

# A spreadsheet would run such a cell as a formula; a leading apostrophe keeps it text.
_FORMULA = re.compile(r"'*[=+@-]")
# From 3.1 on pandas reads floats exactly unasked, and deprecates the option.
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if _OLD_PANDAS else {}
_TEXT_COLUMNS = {"quantity": str}


def output_name(name: str) -> str:
    """A table's or a figure's name as a file name that stays in its folder."""
    return re.sub(r"[^\w.-]", "_", name).lstrip(".")[:100] or "_"


def _text_cells(table: pd.DataFrame, change: Any) -> pd.DataFrame:
    text = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    table = table.copy()
    for name in text:
        table[name] = table[name].map(lambda cell: change(cell) if isinstance(cell, str) else cell)
    return table


def write_tables(folder: Folder, tables: dict[str, Any]) -> None:
    for name, rows in tables.items():
        table = _text_cells(pd.DataFrame(rows), lambda c: "'" + c if _FORMULA.match(c) else c)
        for column in {"layer", "n"} & set(table):
            table[column] = table[column].astype("Int64")
        if len(table.columns):
            write_text(
                folder.path / "tables" / f"{output_name(name)}.csv", table.to_csv(index=False)
            )


def read_tables(folder: Folder) -> dict[str, pd.DataFrame]:
    def read(path: Path) -> pd.DataFrame:
        table = pd.read_csv(
            path,
            keep_default_na=False,
            na_values=[""],
            dtype=_TEXT_COLUMNS,
            low_memory=False,
            **_EXACT_FLOATS,
        )
        return _text_cells(table, lambda c: c.removeprefix("'") if _FORMULA.match(c) else c)

    return {path.stem: read(path) for path in sorted(folder.path.glob("tables/*.csv"))}


@dataclass(frozen=True)
class Results:
    path: Path
    config: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    summary: dict[str, Any]

    @property
    def verdicts(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary["verdicts"])

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """A run's inputs, and the arrays too large for its tables."""
        arrays: dict[str, np.ndarray] = {}
        for path in filter(Path.exists, (self.path / "inputs.npz", self.path / "arrays.npz")):
            with np.load(path, allow_pickle=False) as file:
                arrays |= file
        return arrays


def load(path: str | os.PathLike[str]) -> Results:
    """The tables, config and summary of a run or a sweep. It runs none of the run's code."""
    folder = Folder(Path(path).expanduser())
    summary = folder.summary
    if summary is None:
        folder.require_manifest()
        raise ValueError(f"{path} has no tables yet; nngp-report builds them from the draws so far")
    return Results(folder.path, summary["config"], read_tables(folder), summary)
