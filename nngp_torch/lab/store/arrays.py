"""Arrays on disk. Large symmetric matrices are stored as their lower triangles."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

_LARGE = 2**17  # numbers in an array: a triangle of 512 inputs has more
_INDEX = "nngp-triangles"  # the entry that says which stored triangles make which array


def narrowed(values: np.ndarray) -> np.ndarray:
    """For sampled values: as float32 if their last axis is large, and that keeps seven digits."""
    if not values.ndim or values.shape[-1] <= _LARGE:
        return values
    try:
        with np.errstate(over="raise", under="raise"):
            return values.astype(np.float32)
    except FloatingPointError:
        return values


@dataclass(frozen=True)
class Symmetric:
    """An array of `shape` [..., P, P], for `Findings.arrays`. It is read back whole, as float64.

    `triangles` has each matrix's lower one, row after row, or a single number for all its entries.
    One that is listed several times is stored once.
    """

    shape: tuple[int, ...]
    triangles: Sequence[np.ndarray]

    @property
    def is_large(self) -> bool:
        return self.shape[-1] * (self.shape[-1] + 1) // 2 > _LARGE

    def whole(self) -> np.ndarray:
        matrices = np.empty((len(self.triangles), *self.shape[-2:]))
        lower = np.tri(self.shape[-1], dtype=bool)
        for matrix, triangle in zip(matrices, self.triangles):
            matrix[lower] = matrix.T[lower] = triangle
        return matrices.reshape(self.shape)


def write_arrays(file: IO[bytes], arrays: Mapping[str, object]) -> None:
    entries: dict[str, Any] = {}
    index, names_by_id = {}, dict[int, str]()
    for name, array in arrays.items():
        if not isinstance(array, Symmetric):
            entries[name] = array
        elif not array.is_large:
            entries[name] = array.whole()
        else:
            parts = [
                names_by_id.setdefault(id(t), f"{name}/{n}") for n, t in enumerate(array.triangles)
            ]
            entries |= dict(zip(parts, array.triangles))
            index[name] = {"shape": array.shape, "triangles": parts}
    if index:
        entries[_INDEX] = json.dumps(index)
    np.savez(file, **entries)


def unpacked(entries: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays that `write_arrays` was given, from the entries of its file."""
    index = json.loads(str(entries.get(_INDEX, "{}")))
    parts = {_INDEX, *(part for each in index.values() for part in each["triangles"])}
    arrays = {name: array for name, array in entries.items() if name not in parts}
    for name, each in index.items():
        triangles = [entries[part] for part in each["triangles"]]
        arrays[name] = Symmetric(tuple(each["shape"]), triangles).whole()
    return arrays
