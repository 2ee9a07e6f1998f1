"""Finding a table's title, header and index. Where it could be either way, we ask."""

import re
from collections import Counter
from itertools import pairwise

from .cells import MISSING, Row, looks_numeric

_UNNAMED = re.compile(
    r"|unnamed: [\d.]+|\.\.\.\d+|#|index|idx|level_\d+|row_?(names?|id)?|row\.names"
)
_IDENTIFIER = re.compile(r"(.*[ _.])?id|no\.?|nr\.?")
_WHOLE = re.compile(r"-?\d+")


def table_width(rows: list[Row]) -> int:
    """The usual number of cells in a row of data; the longer one in a tie."""
    lengths = Counter(len(row.cells) for row in rows if any(map(looks_numeric, row.cells)))
    return max(lengths, key=lambda length: (lengths[length], length))


def _is_text(cell: str) -> bool:
    return not MISSING.fullmatch(cell) and not looks_numeric(cell)


def _is_title(row: Row) -> bool:
    return row.comment or (any(map(_is_text, row.cells)) and not any(map(looks_numeric, row.cells)))


def split_header(rows: list[Row], header: bool | None) -> tuple[list[str] | None, list[Row]]:
    """The column names, if any, and the rows of data."""
    width = table_width([row for row in rows if not row.comment])
    top = 0
    while top < len(rows) - 1 and (
        _is_title(rows[top]) or _is_note_above(rows[top], rows[top + 1], width)
    ):
        top += 1
    above, body = rows[:top], [row for row in rows[top:] if not row.comment]
    filled = sum(map(bool, body[-1].cells))
    named = [
        row
        for row in above
        if len(row.cells) in (width - 1, width)
        and (sum(map(bool, row.cells)) > 1 or filled == 1 or (filled == 2 and not row.cells[0]))
        and (len(row.cells) == width or not row.comment)
    ]
    full = [row for row in above if not row.comment and len(row.cells) == width and all(row.cells)]
    if len(full) > 1:
        raise ValueError(
            f"skip_rows: rows {full[0].line} and {full[1].line} are both text, and the second could "
            f"be data; mend it, or set data.skip_rows={full[-1].line - 1} if it is a header"
        )
    if header is False:
        return None, [*(row for row in named[-1:] if not row.comment), *body]
    if named and not (named[-1].comment and _is_header(body, False)):
        return named[-1].cells, body
    if header or _is_header(body, True):
        return body[0].cells, body[1:]
    return None, body


def _is_note_above(row: Row, following: Row, width: int) -> bool:
    """Such as "Exported,2024" above a header."""
    short = sum(map(bool, row.cells)) < width and _is_text(row.cells[0])
    return short and not following.comment and _is_title(following)


def _is_header(body: list[Row], ask: bool) -> bool:
    """Whether a first row that holds numbers is a header all the same."""
    if len(body) < 2:
        return False
    first, rest = body[0].cells, [row.cells for row in body[1:50]]
    names = [cell for cell in first if cell]
    counted = names == [str(n) for n in range(len(names))]  # pandas' default column names
    indexed = bool(_UNNAMED.fullmatch(first[0].lower())) or (
        counted and len(first) == len(rest[0]) - 1
    )
    if indexed and len(first) > 1 and (counted or first[0] or _counts([row[0] for row in rest])):
        return True
    if counted and all(_decimals(row) for row in rest):
        return True
    texts = [n for n, (a, b) in enumerate(zip(first, rest[0])) if _is_text(a) and looks_numeric(b)]
    rising = all(map(_WHOLE.fullmatch, first)) and all(int(a) < int(b) for a, b in pairwise(first))
    numbered = counted or (
        rising and len(first) > 1 and len(rest) > 1 and all(map(_decimals, rest))
    )
    if ask and (numbered or texts) and first[0]:
        what = (
            f"column {texts[0] + 1} has the text {first[texts[0]]!r}"
            if texts
            else "its numbers could be names"
        )
        raise ValueError(
            f"header: row {body[0].line} could be a header or data: {what}; "
            "set data.header=true or data.header=false"
        )
    return False


def _decimals(cells: list[str]) -> bool:
    """Whether all are written as floats, as pandas writes a column of floats."""
    return not any(_WHOLE.fullmatch(cell) for cell in cells)


def _counts(cells: list[str]) -> bool:
    whole = all(_WHOLE.fullmatch(cell) for cell in cells)
    return whole and all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def index_columns(names: list[str] | None, body: list[Row], ask: bool) -> int:
    """How many leading columns label the rows. A frame that is saved twice has two."""
    count = 0
    while count < len(body[0].cells) - 1 and _is_index(
        count, names[count].lower() if names else None, body, ask
    ):
        count += 1
    return count


def _is_index(place: int, name: str | None, body: list[Row], ask: bool) -> bool:
    if name is not None and _UNNAMED.fullmatch(name):
        return True
    column = [row.cells[place] for row in body]
    distinct, whole = len(set(column)) == len(column), all(map(_WHOLE.fullmatch, column))
    if (
        name is not None
        and _IDENTIFIER.fullmatch(name)
        and distinct
        and (whole or all(map(_is_text, column)))
    ):
        return True
    among_floats = all(_decimals(row.cells[place + 1 :]) for row in body[:50])
    if len(column) > 2:
        doubtful = _counts(column) or (whole and distinct and among_floats)
    else:
        doubtful = _counts(column) and among_floats and column[0] in ("0", "1")
    if ask and doubtful and not place:
        raise ValueError(
            f"index: the first column ({', '.join(column[:3])}, …) could be row numbers or a "
            "feature; set data.index=true or data.index=false"
        )
    return False
