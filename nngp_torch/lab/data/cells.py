"""From a table's text to rows of cells, and from cells to numbers."""

import csv
import io
import math
import re
from collections.abc import Iterable
from statistics import mode
from typing import NamedTuple

from .errors import DataError

# In order of preference: a comma comes last, because it may be part of a number.
SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "space": " ", "comma": ","}
DECIMALS = {"point": ".", "comma": ","}
# What stands in place of a number, and so marks a row as data and not as a header.
MISSING = re.compile(
    r"|nan|n/?a|null|none|[-+]?inf(inity)?|<na>|\?|true|false|#[a-z/0]+[!?]|#n/a", re.IGNORECASE
)
SAMPLE = 50  # rows that are looked at to find the layout

_COMMENT = re.compile(r"#(\s|$)")
_DIGIT_FIRST = re.compile(r"[-+−.]*\d")
_GROUP_MARKS = "'’ \u00a0\u202f"


def _notation(fraction: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{thousands}{_GROUP_MARKS}]\d{{3}})+)"
    return re.compile(rf"[-+−]?(?=[.,]?\d){whole}({fraction})?([eE][-+−]?\d+)?")


_NOTATIONS = {".": _notation(r"\.\d*", ","), ",": _notation(r",\d+", ".")}
_TO_PLAIN = {
    decimal: str.maketrans({"−": "-", **dict.fromkeys(".," + _GROUP_MARKS), decimal: "."})
    for decimal in ".,"
}


class Row(NamedTuple):
    line: int  # from 1, as an editor counts
    cells: list[str]
    comment: bool = False


def is_number(cell: str) -> bool:
    return any(notation.fullmatch(cell) for notation in _NOTATIONS.values())


def is_whole(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d+", cell))


def is_text(cell: str) -> bool:
    return not MISSING.fullmatch(cell) and not is_number(cell)


def number(cell: str, decimal: str) -> float:
    """NaN unless the cell is a number written with this decimal mark."""
    valid = _NOTATIONS[decimal].fullmatch(cell)
    return float(cell.translate(_TO_PLAIN[decimal])) if valid else math.nan


def _rough_split(line: str, separator: str) -> list[str]:
    """The filled cells, with a 0 for whatever is quoted."""
    cells = re.sub(r'"[^"]*"', "0", line).split(separator)
    return [cell.strip() for cell in cells if cell.strip()]


def find_separator(lines: list[str], comments: bool) -> str:
    """One that splits the data: like the header if it can, and with fewest digits left in text."""
    lines = [line for line in lines if line.strip()]
    written = [line for line in lines if not _COMMENT.match(line)]
    if comments and any(re.search(r"\d", line) for line in written):
        lines = written
    data = [line for line in lines[-SAMPLE:] if re.search(r"\d", line)]
    stray_digits, fits_header = {}, {}
    for separator in SEPARATORS.values():
        rows = [_rough_split(line, separator) for line in data]
        if rows and (width := mode(len(row) for row in reversed(rows))) > 1:
            text = "".join(cell for row in rows for cell in row if not is_number(cell))
            stray_digits[separator] = sum(map(str.isdigit, text))
            top = [_rough_split(line, separator) for line in lines[:5]]
            # A title has spaces too, so they prove nothing.
            fits_header[separator] = separator != " " and any(
                len(row) == width and not any(map(_DIGIT_FIRST.match, row)) for row in top
            )
    return min(
        stray_digits, key=lambda mark: (not fits_header[mark], stray_digits[mark]), default=","
    )


def split_rows(text: str, separator: str, skipped: int, comments: bool) -> list[Row]:
    """The rows that hold anything."""
    if separator == " ":
        text = "\n".join(line.replace("\t", " ").strip() for line in text.split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    # A lone "" is how pandas writes a missing value in a table of one column.
    has_quoted_gap = '""' in text
    rows = []
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            comment = bool(comments and cells and _COMMENT.match(cells[0]))
            if comment:
                cells = cells[1:] if separator == " " else [cells[0][1:].strip(), *cells[1:]]
            if any(cells) or (raw == [""] and has_quoted_gap):
                rows.append(Row(skipped + reader.line_num, cells, comment))
    except csv.Error as error:
        raise DataError(
            "path", f"line {skipped + reader.line_num} is malformed: {error}"
        ) from error
    return rows


def find_decimal(columns: Iterable[list[str]], separator: str | None) -> str:
    """The mark that some number proves. Numbers such as 1,200 and 1.200 prove neither.

    Without a proof, 1.200 is in doubt between semicolons, which go with decimal commas, and in a
    column with whole numbers such as 950, unless commas separate the columns.
    """
    doubtful = []
    for column in columns:
        unproven = []
        for cell in (cell for cell in column if "," in cell or "." in cell):
            marks = [mark for mark, notation in _NOTATIONS.items() if notation.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
            if marks:
                unproven.append(cell)
        if unproven and (separator == ";" or (separator != "," and any(map(is_whole, column)))):
            doubtful += unproven
        else:
            doubtful += [cell for cell in unproven if "," in cell]
    if doubtful:
        raise DataError(
            "decimal",
            f"{doubtful[0]} could have a decimal mark or a thousands separator; "
            "set data.decimal=comma or data.decimal=point",
        )
    return "."
