"""The inputs of a run, and how they are chosen from a larger set."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from ...arguments import as_list, choice, positive_number, whole_number
from ...inputs import as_inputs
from ...memory import require_memory
from ...networks.network import Network
from ...workers import exact_arithmetic
from ..store.files import Damaged, read_arrays

Points = int | list[int] | None  # the first so many rows, those listed, or all
Steps = str | list[str] | None  # keys of PREPROCESSING
BYTES_FOR_A_FEATURE = 32  # of one input, while inputs are made: four float64 copies
_NAMES = ("feature_names", "target_names")


def _divided(x: np.ndarray, by: np.ndarray) -> np.ndarray:
    return np.divide(x, by, out=np.zeros_like(x), where=by > 0)


def _standardized(x: np.ndarray, source: np.ndarray, axis: int) -> np.ndarray:
    varies = np.ptp(source, axis, keepdims=True) > 0
    return _divided(x - source.mean(axis, keepdims=True), source.std(axis, keepdims=True) * varies)


# Each takes the rows to change, and those whose columns give the statistics.
PREPROCESSING: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "center": lambda x, source: x - source.mean(0),
    "standardize_features": lambda x, source: _standardized(x, source, 0),
    "standardize_inputs": lambda x, _: _standardized(x, x, 1),
    "normalize": lambda x, _: _divided(x, np.sqrt((x * x).mean(1, keepdims=True))),
    "divide_by_255": lambda x, _: x / 255,
}


@dataclass(frozen=True)
class Dataset:
    x: Tensor  # [P, n₀]
    y: np.ndarray | None = None
    description: str = ""
    shape: tuple[int, ...] = ()  # of one input, if it is more than a vector
    dimension_ratio: float | None = None
    new_x: Tensor | None = None  # [T, n₀]: rows to predict for, which have no labels
    feature_names: tuple[str, ...] = ()  # if the file has them
    target_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, value: object) -> "Dataset":
        """A user's data function may return a plain array."""
        if isinstance(value, cls):
            return value
        return chosen(np.asarray(value), None, "Your data")

    def for_network(self, net: Network, width: int | None = None) -> Tensor:
        """The inputs [P, ...] in the shape that `net` takes; with a `width`, those of `at_width`."""
        x = self.x if width is None else self.at_width(width)
        return net.reshaped(x, () if self.dimension_ratio else self.shape)

    def at_width(self, width: int) -> Tensor:
        """The inputs; with `dimension_ratio`, turned at random into n₀ = ratio · N dimensions."""
        if self.dimension_ratio is None:
            return self.x
        dimension, rank = round(width * self.dimension_ratio), min(self.x.shape)
        if dimension < rank:
            raise ValueError(
                f"data.dimension_ratio gives n₀ = {dimension} at width {width}, too few for these "
                f"inputs; it needs at least {rank}"
            )
        require_memory(
            BYTES_FOR_A_FEATURE * dimension * len(self.x), self.x.device, "data.dimension_ratio"
        )
        with exact_arithmetic():
            noise = np.random.default_rng(dimension).standard_normal((dimension, rank))
            frame = torch.linalg.qr(torch.from_numpy(noise)).Q
            distinct, index = self.x.unique(dim=0, return_inverse=True)
            coordinates = torch.linalg.qr(distinct.T, mode="r").R.T
            turned = coordinates @ frame[:, : coordinates.shape[1]].T
        return turned[index] * math.sqrt(dimension / self.x.shape[1])

    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.x.shape).encode())
        for array in (each for each in (self.x, self.y, self.new_x) if each is not None):
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()

    def save(self, file: IO[bytes]) -> None:
        fields = {k: v for k, v in vars(self).items() if v is not None}
        unnamed = [name for name in _NAMES if not fields[name]]
        np.savez(file, **{k: v for k, v in fields.items() if k not in unnamed})

    @classmethod
    def load(cls, path: Path) -> "Dataset":
        stored = read_arrays(path)
        if not {"x", "shape", "description"} <= stored.keys():
            raise Damaged(path)
        ratio = float(stored["dimension_ratio"]) if "dimension_ratio" in stored else None
        x, shape = torch.from_numpy(stored["x"]), tuple(stored["shape"].tolist())
        new_x = torch.from_numpy(stored["new_x"]) if "new_x" in stored else None
        features, targets = (tuple(map(str, stored.get(name, ()))) for name in _NAMES)
        description = str(stored["description"])
        return cls(x, stored.get("y"), description, shape, ratio, new_x, features, targets)


def chosen(
    x: np.ndarray,
    y: np.ndarray | None,
    source: str,
    points: Points = None,
    preprocess: Steps = None,
    dimension_ratio: float | None = None,
    remarks: tuple[str, ...] = (),
    new: np.ndarray | None = None,
) -> Dataset:
    """Preprocess all the rows of x [rows, ...], then take the first `points`, or those listed.

    `new` rows [T, features] are preprocessed alike, with the statistics of x.
    """
    steps = [choice("preprocess", step, PREPROCESSING) for step in as_list(preprocess or [])]
    total, shape = len(x), x.shape[1:] if x.ndim > 2 else ()
    rows: list[int] | slice
    if isinstance(points, list) and points:
        rows = [whole_number("points", row, low=0, high=total - 1) for row in points]
    else:
        rows = slice(total if points is None else whole_number("points", points, high=total))
    flat = x.reshape(total, -1)
    needs_all_rows = bool({"center", "standardize_features"} & set(steps))
    flat = (flat if needs_all_rows else flat[rows]).astype(np.float64)
    for step in steps:
        new = None if new is None else PREPROCESSING[step](new.astype(np.float64), flat)
        flat = PREPROCESSING[step](flat, flat)
    inputs = as_inputs("data", flat[rows] if needs_all_rows else flat)
    if dimension_ratio is not None:
        dimension_ratio = positive_number("dimension_ratio", dimension_ratio)
    details = [f"using {len(inputs):,}", f"preprocessing: {', '.join(steps) or 'none'}", *remarks]
    description = (
        f"{source}: {total:,} inputs × {inputs.shape[1]:,} features; {'; '.join(details)}."
    )
    labels = None if y is None else y[rows]
    new_x = None if new is None else as_inputs("data.predict", new)
    return Dataset(inputs, labels, description, shape, dimension_ratio, new_x)
