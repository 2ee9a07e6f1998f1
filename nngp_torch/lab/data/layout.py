"""Finding a table's title, header and index.

A row or column is left out of the data only on proof. One that merely looks unlike the rest gets a
question, which names the key that settles it.
"""

import re
from collections import Counter
from itertools import pairwise, takewhile
from typing import NamedTuple

from .cells import SAMPLE, Row, is_number, is_text, is_whole, number
from .errors import DataError

# What pandas and R call an index that has no name.
_UNNAMED = re.compile(r"|unnamed: [\d.]+|\.\.\.\d+|level_\d+|row[._]?names?", re.IGNORECASE)
# What people call an index, or now and then a feature. NO is a gas.
_INDEX_NAME = re.compile(r"(?i:(.*[ _.])?id|index|idx|row(id)?|#)|no\.|(No|[Nn]r)\.?")
_LABEL_NAME = re.compile(r"(label|class|target)(e?s)?|category|kind|species", re.IGNORECASE)
_YEARS = range(1800, 2200)


class Column(NamedTuple):
    top: str  # its cell in the row that might be a header
    below: list[str]

    @property
    def numeric(self) -> bool:
        return any(map(is_number, self.below))

    @property
    def floats(self) -> bool:
        return self.numeric and not any(map(is_whole, self.below))


def split_header(rows: list[Row], header: bool | None) -> tuple[list[str] | None, list[Row]]:
    """The column names, if any, and the rows of data. R's names lack one for the index."""
    lengths = Counter(len(r.cells) for r in rows if not r.comment and any(map(is_number, r.cells)))
    width = max(lengths, key=lambda length: (lengths[length], length))
    above = list(takewhile(lambda row: _is_words(row) or _is_note(row, width), rows[:-1]))
    while above and not _is_words(above[-1]):  # no header follows this note, so it may be data
        above.pop()
    body = [row for row in rows[len(above) :] if not row.comment]
    named = [row for row in above if _names_columns(row, width)]
    written = [row for row in above if not row.comment]
    complete = [r for r in named if not r.comment and len(r.cells) == width and all(r.cells[1:])]
    if complete and complete[0] != written[-1]:
        raise DataError(
            "skip_rows",
            f"rows {complete[0].line} and {written[-1].line} are both text, and the "
            f"second could be data; mend it, or set data.skip_rows={written[-1].line - 1} if it "
            "is a header",
        )
    if written and written[-1] in named:
        if header is False or (header is None and _is_missing_values(written[-1], body)):
            return None, [written[-1], *body]
        return written[-1].cells, body
    commented = named[-1].cells if named and named[-1].comment else None
    if header is None:
        header = _is_numbered_header(body, ask=commented is None)
    elif header and commented:
        header = _is_numbered_header(body, ask=False)
    return (body[0].cells, body[1:]) if header else (commented, body)


def _is_words(row: Row) -> bool:
    return row.comment or (any(map(is_text, row.cells)) and not any(map(is_number, row.cells)))


def _is_note(row: Row, width: int) -> bool:
    """Such as "Exported,2024" above a wider table."""
    return is_text(row.cells[0]) and sum(map(bool, row.cells)) < width


def _names_columns(row: Row, width: int) -> bool:
    """A title, unlike a header, fills the first cell alone."""
    fits = len(row.cells) == width or (len(row.cells) == width - 1 and not row.comment)
    return fits and (width == 1 or any(row.cells[1:]))


def _columns(top: Row, rest: list[Row]) -> list[Column]:
    sample = [row.cells for row in rest[:SAMPLE] if len(row.cells) == len(top.cells)]
    return [Column(cell, list(below)) for cell, below in zip(top.cells, zip(*sample))]


def _is_missing_values(row: Row, body: list[Row]) -> bool:
    """Such as "cat,NA,NA": unlike a header, it has no text above the numbers."""
    tops = [column.top for column in _columns(row, body) if column.numeric]
    return any(tops) and not any(map(is_text, tops))


def _is_numbered_header(body: list[Row], ask: bool) -> bool:
    """Whether a first row that holds numbers is a header all the same."""
    if len(body) < 2:
        return False
    first, columns = body[0].cells, _columns(body[0], body[1:])
    numbers = [cell for cell in first if is_number(cell)]
    from_zero = _numbered_by_pandas(numbers)
    if not columns:
        return from_zero and len(first) == len(body[1].cells) - 1
    words = [column for column in columns if is_text(column.top)]
    if any(column.top in column.below and not column.numeric for column in words):
        return False  # a label that recurs
    misplaced = [column.top for column in words if column.numeric]
    names_labels = any(_LABEL_NAME.fullmatch(column.top) for column in words)
    names_index = _UNNAMED.fullmatch(first[0]) or _INDEX_NAME.fullmatch(first[0])
    numbered = [column for column in columns if is_number(column.top)]
    over_floats = sum(column.floats for column in numbered) > 1
    if names_index and (from_zero or _counts(columns[0].below)) and len(first) > 1:
        return True
    over_text = any(all(map(is_text, column.below)) for column in numbered)
    if from_zero and (names_labels or over_floats or over_text or (misplaced and len(numbers) > 1)):
        return True
    # A single 0 is common in data, unless it is alone above a column of floats.
    like_pandas = from_zero and (len(numbers) > 1 or (len(first) == 1 and columns[0].floats))
    unlike_the_rest = _could_be_names(numbered) or _could_be_renumbered(numbered)
    if ask and (like_pandas or misplaced or names_labels or unlike_the_rest):
        cause = "its numbers could be names"
        if misplaced:
            cause = f"column {first.index(misplaced[0]) + 1} has the text {misplaced[0]!r}"
        raise DataError(
            "header",
            f"row {body[0].line} could be a header or data: {cause}; "
            "set data.header=true or data.header=false",
        )
    return False


def _numbered_by_pandas(numbers: list[str]) -> bool:
    """0, 1, 2, … In frames that were joined, each starts at 0 again; but 0, 1, 0 is common data."""
    counts_once = numbers == [str(n) for n in range(len(numbers))]
    if counts_once or not all(map(is_whole, numbers)):
        return counts_once and bool(numbers)
    counts_or_restarts = all(int(b) in (0, int(a) + 1) for a, b in pairwise(numbers))
    return numbers[0] == "0" and "2" in numbers and counts_or_restarts


def _could_be_renumbered(columns: list[Column]) -> bool:
    """Whether the top numbers could be pandas' names, after columns were moved, dropped or joined."""
    tops = [column.top for column in columns]
    over_floats = [column.top for column in columns if column.floats]
    names = {top for top in over_floats if top.isdecimal()}
    all_but_one = len(names) >= max(2, len(over_floats) - 1)  # the labels' name may be a repeat
    narrow_frames = tops in (["0", "0"], ["0", "0", "1"], ["0", "1", "0", "1"])
    return (all_but_one and "0" in tops) or (narrow_frames and bool(over_floats))


def _could_be_names(columns: list[Column]) -> bool:
    """Whether the top numbers are in order, as years or wavelengths are, and unlike those below."""
    top = [_value(column.top) for column in columns]
    rows = [[_value(cell) for cell in row] for row in zip(*(column.below for column in columns))]
    in_order = len(set(top)) == len(top) > 1 and top in (sorted(top), sorted(top, reverse=True))
    if not in_order:
        return False
    whole = all(is_whole(column.top) for column in columns)
    years = whole and all(int(value) in _YEARS for value in top)
    if len(rows) < 2:
        return years
    low, high = min(map(min, rows)), max(map(max, rows))
    far_off = min(top) - high > 10 * (high - low)
    over_floats = all(column.floats for column in columns)
    alone_even = _evenly_spaced(top) and not all(map(_evenly_spaced, rows))
    return years or far_off or (whole and (over_floats or alone_even))


def _value(cell: str) -> float:
    """Roughly, since the decimal mark is not known yet."""
    return number(cell, "," if "," in cell else ".")


def _evenly_spaced(values: list[float]) -> bool:
    return len(values) > 2 and len({b - a for a, b in pairwise(values)}) == 1


def _counts(cells: list[str]) -> bool:
    """Whether these are consecutive whole numbers: three or more, or starting at 0 or 1."""
    rising = all(map(is_whole, cells)) and all(int(b) == int(a) + 1 for a, b in pairwise(cells))
    return rising and (len(cells) > 2 or cells[0] in ("0", "1"))


def index_columns(
    names: list[str] | None, body: list[Row], columns: list[object], labels: list[object]
) -> int:
    """How many leading columns label the rows. A frame that is saved twice has two.

    An index is called one and, unless pandas or R chose its name, counts or is distinct text.
    `columns` and `labels` are the user's choices, which can make a question needless.
    """
    width = len(body[0].cells)
    chosen_by_name = bool(columns) and all(isinstance(column, str) for column in columns)
    for place in range(width - 1):
        cells = [row.cells[place] for row in body]
        name = names[place] if names and len(names) == width else None
        if name is not None and name in (*columns, *labels):
            return place
        if name is not None and _UNNAMED.fullmatch(name):
            continue
        if len(set(cells)) < len(cells):
            return place
        # R leaves out the name of the row names, but a title may have as many cells.
        name_left_out = bool(names) and name is None and place == 0
        called_index = name_left_out or bool(_INDEX_NAME.fullmatch(name or ""))
        whole = all(map(is_whole, cells))
        names_rows = _counts(sorted(cells, key=int)) if whole else all(map(is_text, cells))
        if called_index and names_rows:
            continue
        unexplained = place == 0 and not columns and 0 not in labels
        doubtful_name = called_index and whole and not chosen_by_name
        doubtful_values = unexplained and whole and _looks_like_row_numbers(cells, body)
        if doubtful_name or doubtful_values:
            drop, keep = (place + 1, place) if place else ("true", "false")
            raise DataError(
                "index",
                f"column {place + 1} ({', '.join(cells[:3])}, …) could be row numbers or a "
                f"feature; set data.index={drop} or data.index={keep}",
            )
        return place
    return width - 1


def _looks_like_row_numbers(cells: list[str], body: list[Row]) -> bool:
    among_floats = not any(is_whole(cell) for row in body[:SAMPLE] for cell in row.cells[1:])
    if len(cells) > 2:
        return _counts(cells) or among_floats
    return _counts(cells) and among_floats
