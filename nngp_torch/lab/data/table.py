"""Reading a table of inputs as pandas, NumPy, R or a spreadsheet saves it."""

import re
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ...arguments import choice, flag, whole_number
from . import cells as reading
from .cells import Row
from .columns import split_columns
from .layout import index_columns, split_header

MAX_BYTES = 500 * 10**6
_OTHER_FORMATS = (
    ".xlsx",
    ".xls",
    ".ods",
    ".pkl",
    ".pickle",
    ".parquet",
    ".mat",
    ".h5",
    ".gz",
    ".zip",
)


@dataclass(frozen=True)
class TableOptions:
    """None leaves a question to the file."""

    header: bool | None = None
    index: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_rows: int = 0
    encoding: str = "utf-8-sig"


def _mark(name: str, value: Any, marks: dict[str, str]) -> str | None:
    if value is None or value in marks.values():
        return value
    return marks[choice(name, value, marks)]


def _rows(path: Path, options: TableOptions) -> list[Row]:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(
            f"path: can't read {path.suffix} files; save it as .csv, .npy, .npz or .pt"
        )
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"path: a text table may have {MAX_BYTES // 10**6} MB; save it as .npy")
    try:
        lines = path.read_text(options.encoding).split("\n")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"encoding: {path.name} is not {options.encoding} text; save it as UTF-8, or set "
            "data.encoding, for example to cp1252 or utf-16"
        ) from error
    skipped = whole_number("skip_rows", options.skip_rows, low=0)
    separator = _mark("separator", options.separator, reading.SEPARATORS)
    if declared := re.fullmatch(r'"?sep=(.)"?', lines[0]):  # Excel's own first line
        separator, skipped = separator or declared[1], max(1, skipped)
    guessed = separator or (
        ";" if options.decimal in ("comma", ",") and _one_column(lines) else None
    )
    guessed = guessed or reading.guess_separator(lines[skipped:])
    rows = reading.split_rows("\n".join(lines[skipped:]), guessed, skipped)
    if not any(any(map(reading.looks_numeric, row.cells)) for row in rows if not row.comment):
        raise ValueError(f"path: {path.name} has no rows of numbers")
    if not separator and guessed == "," and _one_column(lines):
        _require_two_columns(rows)
    return _without_empty_columns(rows)


def _one_column(lines: list[str]) -> bool:
    """Whether each line could be one number with a decimal comma."""
    data = [line.strip() for line in lines if re.match(r"\s*-?\d", line)]
    return all(re.fullmatch(r"-?\d+(,\d+)?([eE][-+]?\d+)?", line) for line in data)


def _require_two_columns(rows: list[Row]) -> None:
    pairs = [row for row in rows if len(row.cells) == 2]
    header = any(not reading.looks_numeric(row.cells[1]) for row in pairs)
    padded = any(
        re.fullmatch(r"0\d+|\d{9,}", row.cells[1]) or row.cells[0] == "-0" for row in pairs
    )
    if pairs and not header and (padded or len(pairs) < sum(not row.comment for row in rows)):
        raise ValueError(
            f"decimal: {','.join(pairs[0].cells)} in row {pairs[0].line} could be one number or "
            "two; set data.decimal=comma or data.separator=comma"
        )


def _without_empty_columns(rows: list[Row]) -> list[Row]:
    """Spreadsheets pad a table with empty columns on either side."""
    table = [row.cells for row in rows if not row.comment and sum(map(bool, row.cells)) > 1]
    table = table or [row.cells for row in rows if not row.comment and any(row.cells)]
    start = min(next(n for n, cell in enumerate(cells) if cell) for cells in table)
    stop = max(len(cells) - next(n for n, c in enumerate(reversed(cells)) if c) for cells in table)
    if start == 0 and all(len(row.cells) <= stop for row in rows):
        return rows
    return [
        row if any(row.cells[:start]) else row._replace(cells=row.cells[start:stop]) for row in rows
    ]


def read_table(
    path: Path, columns: Any, labels: Any, options: TableOptions
) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]:
    """Features, labels, and remarks on what was taken as a header or an index."""
    header = None if options.header is None else flag("header", options.header)
    names, body = split_header(_rows(path, options), header)
    if not body:
        raise ValueError(f"path: {path.name} has no rows below its header")
    width = len(body[0].cells)
    for row in (row for row in body if len(row.cells) != width):
        raise ValueError(
            f"path: row {row.line} of {path.name} has {len(row.cells)} cells but row "
            f"{body[0].line} has {width}; mend it, or set data.separator or data.skip_rows"
        )
    if names is not None and len(names) == width - 1:  # R leaves out the name of the row names
        names = ["", *names] if _named_rows(body) else None
    if options.index is None:
        first_is_label = labels == 0 or (names is not None and labels == names[0])
        ask = columns is None and not first_is_label
        index = index_columns(names, body, ask)
    else:
        index = int(flag("index", options.index))
    features, targets = (
        [place + index for place in places]
        for places in split_columns(columns, labels, (names or [])[index:], width - index)
    )
    decimal = _mark("decimal", options.decimal, reading.DECIMALS) or reading.guess_decimal(
        cell for row in body for cell in row.cells[index:]
    )
    x = _numbers(path, body, features, names, decimal)
    remarks = [f"data from row {body[0].line}" + ", below a header" * (names is not None)]
    remarks += [f"{index} leading column{'s' * (index > 1)} taken as an index"] * bool(index)
    return x, _labels(path, body, targets, names, decimal), tuple(remarks)


def _named_rows(body: list[Row]) -> bool:
    """Tells R's short header from a title that happens to have one cell fewer than the data."""
    column = [row.cells[0] for row in body]
    return len(set(column)) == len(column) and not any(
        re.fullmatch(r"-?\d*[.,]\d+.*", c) for c in column
    )


def _numbers(
    path: Path, body: list[Row], places: list[int], names: list[str] | None, decimal: str
) -> np.ndarray:
    result, pick = np.empty((len(body), len(places))), itemgetter(*places, places[0])
    for target, row in zip(result, body):
        cells = pick(row.cells)[:-1]
        try:
            if decimal != "." or "_" in "".join(cells):
                raise ValueError("not in Python's own notation")
            target[:] = cells
        except ValueError:
            target[:] = [reading.number(cell, decimal) for cell in cells]
    for number, column in np.argwhere(~np.isfinite(result))[:1]:
        raise _bad_cell(path, body[number], places[column], names)
    return result


def _bad_cell(path: Path, row: Row, place: int, names: list[str] | None) -> ValueError:
    cell = row.cells[place]
    name = f" ({names[place]})" if names and names[place] else ""
    problem = f"is {cell[:40]!r}, not a finite number" if cell else "is empty"
    fix = "fill it in or remove the row"
    if not reading.MISSING.fullmatch(cell):
        fix = f"mend it, or set data.columns, data.labels{' or data.index=true' * (place == 0)}"
    return ValueError(
        f"path: row {row.line}, column {place + 1}{name} of {path.name} {problem}; {fix}"
    )


def _labels(
    path: Path, body: list[Row], places: list[int], names: list[str] | None, decimal: str
) -> np.ndarray | None:
    if not places:
        return None
    first = [row.cells[places[0]] for row in body]
    if len(places) == 1 and 2 * sum(map(reading.looks_numeric, first)) < len(first):
        for row in (row for row, cell in zip(body, first) if not cell):
            raise _bad_cell(path, row, places[0], names)
        return np.array(first)
    numbers = _numbers(path, body, places, names, decimal)
    return numbers[:, 0] if len(places) == 1 else numbers
