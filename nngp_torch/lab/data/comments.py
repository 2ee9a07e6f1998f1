"""Telling comments from rows of data whose first cell starts with #."""

from .cells import Row, is_number, is_text
from .errors import DataError


def require_plain_comments(rows: list[Row]) -> None:
    """Ask about a comment that has the cells of a row of data: its first one may start with #."""
    written = [row for row in rows if not row.comment]
    typical = next((row.cells for row in reversed(written) if any(map(is_number, row.cells))), None)
    for row in (row for row in rows if row.comment):
        if typical is None:
            could_be_data = any(map(is_number, row.cells))
        else:
            # Above the table it is NumPy's header, unless the first column holds text.
            in_place = row.line > written[0].line or is_text(typical[0])
            could_be_data = in_place and _has_the_numbers_of(row.cells, typical)
        if could_be_data:
            raise DataError(
                "comments",
                f"row {row.line} starts with # but could be data; set data.comments=true to skip "
                "such rows, or data.comments=false to read them",
            )


def _has_the_numbers_of(cells: list[str], typical: list[str]) -> bool:
    if len(cells) == len(typical) - 1 and is_text(typical[0]):  # between spaces, # was the cell
        cells = ["", *cells]
    if len(cells) != len(typical):
        return False
    others = zip(cells[1:], typical[1:])
    text_for_a_number = any(is_text(cell) and is_number(other) for cell, other in others)
    return any(map(is_number, cells)) and not text_for_a_number
