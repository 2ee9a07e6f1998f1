"""From a table's text to rows of cells, and from cells to numbers."""

import csv
import io
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "pipe": "|"}
DECIMALS = {"point": ".", "comma": ","}
# What stands in place of a number, and so marks a row as data and not as a header.
MISSING = re.compile(
    r"|nan|n/?a|null|none|[-+]?inf(inity)?|<na>|\?|true|false|#[a-z/0]+[!?]|#n/a", re.IGNORECASE
)

_NUMERIC = re.compile(r"[-+−]?(?=[.,]?\d)[\d.,'’ \u00a0\u202f]*([eE][-+−]?\d+)?")
_COMMENT = re.compile(r"#(\s|$)")
_QUOTED = re.compile(r'"[^"]*"')


def _pattern(decimal: str) -> re.Pattern[str]:
    groups = f"[{',' if decimal == '.' else '.'}'’ \u00a0\u202f]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({groups}\d{{3}})+)"
    return re.compile(rf"[-+−]?(?=[.,]?\d){whole}(\{decimal}\d*)?([eE][-+−]?\d+)?")


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}
_TO_PLAIN = {
    decimal: str.maketrans({"−": "-", **dict.fromkeys(".,'’ \u00a0\u202f"), decimal: "."})
    for decimal in ".,"
}


class Row(NamedTuple):
    line: int  # from 1, as an editor counts
    cells: list[str]
    comment: bool = False


def looks_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def number(cell: str, decimal: str) -> float:
    """NaN unless the cell is a number written with this decimal mark."""
    valid = _PATTERNS[decimal].fullmatch(cell)
    return float(cell.translate(_TO_PLAIN[decimal])) if valid else math.nan


def guess_separator(lines: list[str]) -> str:
    """From the last lines, which are data whatever stands above them."""
    data = [line for line in lines if line.strip() and not _COMMENT.match(line)][-20:]
    data = [_QUOTED.sub("q", line).strip(" ") for line in data]
    data = [line for line in data if any(map(str.isdigit, line))] or data
    for separator in "\t;|":
        if 2 * sum(separator in line for line in data) > len(data):
            return separator
    spaced = 2 * sum(bool(re.search(r"[^\s,] +[^\s,]", line)) for line in data) > len(data)
    commas = 2 * sum("," in line for line in data) > len(data)
    all_numbers = bool(data) and all(number(word, ",") < math.inf for word in data[-1].split()[1:])
    return " " if spaced and (not commas or (all_numbers and data[-1].count(",") > 1)) else ","


def split_rows(text: str, separator: str, skipped: int) -> list[Row]:
    """The rows that hold anything."""
    if separator == " ":
        text = "\n".join(line.replace("\t", " ").strip() for line in text.split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            comment = bool(cells and _COMMENT.match(cells[0]))
            if comment:
                cells = cells[1:] if separator == " " else [cells[0][1:].strip(), *cells[1:]]
            # A lone "" is how pandas writes a missing value in a table of one column.
            if any(cells) or (raw == [""] and not comment and '""' in text):
                rows.append(Row(skipped + reader.line_num, cells, comment))
    except csv.Error as error:
        raise ValueError(f"path: line {skipped + reader.line_num} is malformed: {error}") from error
    return rows


def guess_decimal(cells: Iterable[str]) -> str:
    """The mark that the numbers prove; a point, unless commas leave it open."""
    undecided = None
    for cell in cells:
        if "," in cell or "." in cell:
            point, comma = (bool(_PATTERNS[mark].fullmatch(cell)) for mark in ".,")
            if point != comma:
                return "." if point else ","
            undecided = undecided or (cell if point and "," in cell else None)
    if undecided:
        raise ValueError(
            f"decimal: {undecided} could have a decimal comma or a thousands separator; "
            "set data.decimal=comma or data.decimal=point"
        )
    return "."
