"""Choosing columns by name or by number."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arguments import as_list, nearest, whole_number
from .errors import DataError

Columns = str | int | list[str | int] | None  # by name or by number


@dataclass(frozen=True)
class Layout:
    """A file's `count` columns after any index, and the places of those that were chosen."""

    names: list[str]  # none without a header
    count: int
    features: list[int]
    targets: list[int]

    def named(self, places: list[int]) -> tuple[str, ...]:
        """None unless the header tells them from all other columns."""
        names = tuple(self.names[place] for place in places) if self.names else ()
        return names if all(name and self.names.count(name) == 1 for name in names) else ()

    def choices(self, has_names: bool) -> tuple[list[str | int], list[str | int]]:
        """The features and the labels, as a user would choose them in another file."""
        if has_names and self.named(self.features):
            return list(self.named(self.features)), list(self.named(self.targets))
        return list(self.features), list(self.targets)

    def matching(self, names: list[str], count: int) -> list[str | int]:
        """These features in another file: by name, or else by place, with or without the labels."""
        if names and (wanted := self.named(self.features)):
            present = {name.casefold() for name in names}
            if missing := [name for name in wanted if name.casefold() not in present]:
                raise DataError("path", f"the file lacks the feature {missing[0]!r} of data.path")
            return list(wanted)
        unlabelled = [n for n in range(self.count) if n in self.features or n not in self.targets]
        for kept in (list(range(self.count)), unlabelled, sorted(set(self.features))):
            if len(kept) == count:
                return [kept.index(place) for place in self.features]
        raise DataError(
            "path",
            f"the file has {count} columns, but needs the {len(self.features)} features of data.path, "
            "with or without its other columns",
        )


class Contents(NamedTuple):
    """Of a file."""

    x: np.ndarray
    y: np.ndarray | None
    remarks: tuple[str, ...]  # on what was taken as a header or an index
    layout: Layout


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
