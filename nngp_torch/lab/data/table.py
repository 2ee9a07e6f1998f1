"""Reading a table of inputs as pandas, NumPy, R or a spreadsheet saves it."""

import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...arguments import as_list, choice, flag, whole_number
from . import cells as reading
from .cells import Row
from .columns import Columns, Contents, Layout, split_columns
from .comments import require_plain_comments
from .errors import DataError
from .layout import index_columns, split_header

MAX_BYTES = 500 * 10**6
_OTHER_FORMATS = re.compile(r"\.(xlsx?|ods|pkl|pickle|parquet|mat|h5|gz|zip)", re.IGNORECASE)
_TRUTH = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True)
class TableOptions:
    """None leaves a question to the file."""

    header: bool | None = None
    index: bool | int | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_rows: int = 0
    encoding: str = "utf-8-sig"
    comments: bool | None = None


def _mark(name: str, value: str | None, marks: dict[str, str]) -> str | None:
    if value is None or value in marks.values():
        return value
    return marks[choice(name, value, marks)]


def _lines(path: Path, encoding: str) -> list[str]:
    if _OTHER_FORMATS.fullmatch(path.suffix):
        raise DataError(
            "path", f"can't read {path.suffix} files; save it as .csv, .npy, .npz or .pt"
        )
    if path.stat().st_size > MAX_BYTES:
        raise DataError("path", f"a text table may have {MAX_BYTES // 10**6} MB; save it as .npy")
    try:
        return path.read_text(encoding).split("\n")
    except (UnicodeError, LookupError) as error:
        raise DataError(
            "encoding",
            f"{path.name} is not {encoding} text; save it as UTF-8, or set "
            "data.encoding, for example to cp1252 or utf-16",
        ) from error


def _rows(path: Path, options: TableOptions, decimal: str | None) -> tuple[list[Row], str]:
    """The rows, and their separator."""
    lines = _lines(path, options.encoding)
    skipped = whole_number("skip_rows", options.skip_rows, low=0)
    separator = _mark("separator", options.separator, reading.SEPARATORS)
    if declared := re.fullmatch(r'"?sep=(.)"?', lines[0]):  # Excel's own first line
        separator, skipped = separator or declared[1], max(1, skipped)
    lines = lines[skipped:]
    comments = options.comments is None or flag("comments", options.comments)
    if separator is None:
        separator = reading.find_separator(lines, comments)
        if separator == "," and _is_one_column(lines, decimal):
            separator = ";"
    rows = reading.split_rows("\n".join(lines), separator, skipped, comments)
    if options.comments is None:
        require_plain_comments(rows)
    if not any(any(map(reading.is_number, row.cells)) for row in rows if not row.comment):
        raise DataError("path", f"{path.name} has no rows of numbers")
    return _without_empty_columns(rows), separator


def _is_one_column(lines: list[str], decimal: str | None) -> bool:
    """Whether lines such as 1,5 are one number each. They are two unless something is amiss."""
    lines = [line.strip() for line in lines if line.strip()]
    data = [line for line in lines if re.match(r"-?\d", line)]
    pairs = [line for line in data if "," in line]
    if not pairs or any(math.isnan(reading.number(line, ",")) for line in data):
        return False
    if decimal == ",":
        return True
    words = [line for line in lines if not re.match(r"-?\d", line)]
    if any("," in line for line in words):  # a header of two names
        return False
    one_name = any(not line.startswith("#") for line in words)
    odd_as_two = any(re.match(r"-0,|.*,(0\d|\d{9})", line) for line in pairs)
    if decimal is None and (one_name or odd_as_two or len(pairs) < len(data)):
        raise DataError(
            "decimal",
            f"{pairs[0]} could be one number or two; "
            "set data.decimal=comma or data.separator=comma",
        )
    return False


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
    path: Path, columns: Columns, labels: Columns, options: TableOptions, like: Layout | None = None
) -> Contents:
    """With `like`, only the features that another table has, in its order."""
    header = None if options.header is None else flag("header", options.header)
    decimal = _mark("decimal", options.decimal, reading.DECIMALS)
    rows, separator = _rows(path, options, decimal)
    names, body = split_header(rows, header)
    width = _width(path, body)
    if like:  # its first column is a feature or not, just as there
        columns, labels = like.choices(has_names=names is not None)
    if like and len(names or ()) == width and like.named(like.features):
        index = 0  # its features are found by name, whether or not it has an index too
    elif options.index is None:
        choices = ([] if value is None else as_list(value) for value in (columns, labels))
        index = index_columns(names, body, *choices)
    elif isinstance(options.index, bool):
        index = int(options.index)
    else:
        index = whole_number("index", options.index, low=0, high=width - 1)
    if names is not None and len(names) == width - 1:  # R's header, or else a title
        names = ["", *names] if index else None
    own_names, count = (names or [])[index:], width - index
    if like:
        columns, labels = like.matching(own_names, count), None
    layout = Layout(own_names, count, *split_columns(columns, labels, own_names, count))
    features, targets = ([n + index for n in each] for each in (layout.features, layout.targets))
    decimal = decimal or reading.find_decimal(
        ([row.cells[place] for row in body] for place in range(index, width)),
        separator if width > 1 else None,
    )
    remarks = [f"data from row {body[0].line}" + ("" if names is None else ", below a header")]
    if index:
        leading = "the first column" if index == 1 else f"the first {index} columns"
        remarks.append(f"{leading} taken as an index")
    x = _numbers(path, body, features, names, decimal)
    return Contents(x, _labels(path, body, targets, names, decimal), tuple(remarks), layout)


def _width(path: Path, body: list[Row]) -> int:
    if not body:
        raise DataError("path", f"{path.name} has no rows below its header")
    width = len(body[0].cells)
    if uneven := next((row for row in body if len(row.cells) != width), None):
        raise DataError(
            "path",
            f"row {uneven.line} of {path.name} has {len(uneven.cells)} cells but row "
            f"{body[0].line} has {width}; mend it, or set data.separator or data.skip_rows",
        )
    return width


def _numbers(
    path: Path, body: list[Row], places: list[int], names: list[str] | None, decimal: str
) -> np.ndarray:
    result = np.empty((len(body), len(places)))
    for target, row in zip(result, body):
        cells = [row.cells[place] for place in places]
        if decimal == "." and "_" not in "".join(cells):
            with suppress(ValueError):  # NumPy is much faster, where it knows the notation
                target[:] = cells
                continue
        target[:] = [reading.number(cell, decimal) for cell in cells]
    for column in np.isnan(result[0]).nonzero()[0]:  # as `pandas.get_dummies` writes categories
        result[:, column] = [_TRUTH.get(row.cells[places[column]].lower(), np.nan) for row in body]
    if not np.isfinite(result).all():
        number, column = np.argwhere(~np.isfinite(result))[0]
        raise _bad_cell(path, body[number], places[column], names)
    return result


def _bad_cell(path: Path, row: Row, place: int, names: list[str] | None) -> ValueError:
    cell = row.cells[place]
    name = f" ({names[place]})" if names and names[place] else ""
    problem = f"is {cell[:40]!r}, not a finite number" if cell else "is empty"
    fix = "fill it in or remove the row"
    if not reading.MISSING.fullmatch(cell):
        keys = "data.columns or data.labels" if place else "data.columns, data.labels or data.index"
        fix = f"mend it, turn categories into columns with pandas.get_dummies, or set {keys}"
    return ValueError(
        f"path: row {row.line}, column {place + 1}{name} of {path.name} {problem}; {fix}"
    )


def _labels(
    path: Path, body: list[Row], places: list[int], names: list[str] | None, decimal: str
) -> np.ndarray | None:
    if not places:
        return None
    first = [row.cells[places[0]] for row in body]
    if len(places) == 1 and 2 * sum(map(reading.is_number, first)) < len(first):
        if "" in first:
            raise _bad_cell(path, body[first.index("")], places[0], names)
        # An accent may be saved as one character or as two, and the class is the same.
        return np.array([unicodedata.normalize("NFC", label) for label in first])
    numbers = _numbers(path, body, places, names, decimal)
    return numbers[:, 0] if len(places) == 1 else numbers
