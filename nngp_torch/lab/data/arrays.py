"""Reading `.npy`, `.npz` and `.pt` files, without running anything in them."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import torch

from ...arguments import ArgumentError
from .columns import Columns, Contents, Layout, split_columns
from .errors import DataError

ARRAY_SUFFIXES = (".npy", ".npz", ".pt", ".pth")


def _numpy_arrays(path: Path) -> dict[str, np.ndarray]:
    loaded = np.load(path, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"x": loaded}
    with loaded:
        return dict(loaded)


def _named_arrays(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() in (".npy", ".npz"):
        try:
            return _numpy_arrays(path)
        except ValueError as error:  # NumPy's own message would advise loading the pickle
            raise pickle.UnpicklingError from error
    with warnings.catch_warnings(action="ignore"):
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(loaded, tuple | list) and len(loaded) > 2:
        raise ValueError("it holds a list; save one tensor, an (x, y) pair or a dict")
    if not isinstance(loaded, dict):
        loaded = dict(zip("xy", loaded if isinstance(loaded, tuple | list) else [loaded]))
    return {
        str(name): (value.double() if value.is_floating_point() else value).detach().numpy()
        for name, value in loaded.items()
        if isinstance(value, torch.Tensor)
    }


def read_array_file(
    path: Path, key: str | None, columns: Columns, labels: Columns, like: Layout | None = None
) -> Contents:
    """Inputs are the array `key`, `x` or the only one; labels are an array, `y`, or columns.

    With `like`, only the features that another file has.
    """
    try:
        arrays = _named_arrays(path)
    except pickle.UnpicklingError as error:
        cause = "it is damaged or not plain arrays, and pickles are never loaded"
        raise DataError("path", f"can't read {path.name}: {cause}") from error
    except Exception as error:
        raise DataError("path", f"can't read {path.name}: {error}") from error
    if key is None and len(arrays) == 1:
        (key,) = arrays
    elif key is None:
        key = "X" if "X" in arrays else "x"
    if key not in arrays:
        raise ArgumentError(
            "key", f"must name the inputs among {path.name}'s arrays: {', '.join(arrays)}"
        )
    x = arrays.pop(key)
    if x.dtype.kind not in "biuf" or not x.ndim or not x.size:
        raise DataError(
            "path", f"{path.name} must hold real numbers; got {x.dtype} {list(x.shape)}"
        )
    y = arrays.get("y") if labels is None else arrays.get(str(labels))
    if isinstance(labels, str) and y is None:
        raise ArgumentError(
            "labels", f"must name one of {path.name}'s other arrays: {', '.join(arrays)}"
        )
    flat = x.reshape(len(x), -1)
    if like:
        columns = like.matching([], flat.shape[1])
    features, targets = split_columns(columns, labels if y is None else None, [], flat.shape[1])
    used = features + targets
    finite = np.isfinite(flat)[:, used]
    if not finite.all():
        row, place = np.argwhere(~finite)[0]
        raise DataError(
            "path",
            f"{path.name} has {flat[row, used[place]]} at row {row}, column {used[place]} "
            "(counting from 0)",
        )
    if targets:
        y = flat[:, targets if len(targets) > 1 else targets[0]]
    if y is not None and y.shape[:1] != (len(x),):
        raise ArgumentError("labels", f"has shape {list(y.shape)}, but there are {len(x)} inputs")
    inputs = x if columns is None and not targets else flat[:, features]
    return Contents(inputs, y, (), Layout([], flat.shape[1], features, targets))
