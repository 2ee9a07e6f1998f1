"""Choosing columns by name or by number."""

from ...arguments import as_list, nearest, whole_number
from .errors import DataError

Columns = str | int | list[str | int] | None  # by name or by number


def _place(key: str, column: object, names: list[str], count: int) -> int:
    if not isinstance(column, str):
        return whole_number(key, column, low=-count, high=count - 1) % count
    in_any_case = [name for name in names if name.casefold() == column.casefold()]
    if len(in_any_case) == 1:
        return names.index(in_any_case[0])
    if names.count(column) == 1:
        return names.index(column)
    if column in names:
        raise DataError(key, f"several columns are named {column!r}; give its number, from 0")
    guess = nearest(column, names)
    hint = (
        f"did you mean {guess!r}?" if guess else "give a name from the header, or a number from 0"
    )
    raise DataError(key, f"the file has no column {column!r}; {hint}")


def split_columns(
    columns: Columns, labels: Columns, names: list[str], count: int
) -> tuple[list[int], list[int]]:
    """The places of the features, by default all but the labels, and of the labels."""
    targets = [] if labels is None else [_place("labels", c, names, count) for c in as_list(labels)]
    if columns is None:
        features = [place for place in range(count) if place not in targets]
    else:
        features = [_place("columns", column, names, count) for column in as_list(columns)]
    if not features:
        raise DataError("columns", "no column is left as a feature")
    return features, targets
