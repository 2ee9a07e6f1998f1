"""Reading `.npy`, `.npz` and `.pt` files, without running anything in them."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .columns import split_columns

ARRAY_SUFFIXES = (".npy", ".npz", ".pt", ".pth")


def _named_arrays(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() in (".npy", ".npz"):
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"x": loaded}
        with loaded:
            return dict(loaded)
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


def read_arrays(
    path: Path, key: str | None, columns: Any, labels: Any
) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]:
    """Inputs are the array `key`, `x` or the only one; labels are an array, `y`, or columns."""
    try:
        arrays = _named_arrays(path)
    except Exception as error:
        pickled = isinstance(error, pickle.UnpicklingError) or "pickle" in str(error)
        cause = "it is not plain arrays, and pickles are never loaded" if pickled else error
        raise ValueError(f"path: can't read {path.name}: {cause}") from error
    if key is None:
        key = next(iter(arrays)) if len(arrays) == 1 else "X" if "X" in arrays else "x"
    if key not in arrays:
        raise ValueError(
            f"key must name the inputs among {path.name}'s arrays: {', '.join(arrays)}"
        )
    x = arrays.pop(key)
    if x.dtype.kind not in "biuf" or not x.ndim or not x.size:
        raise ValueError(f"path: {path.name} must hold real numbers; got {x.dtype} {list(x.shape)}")
    y = arrays.get("y") if labels is None else arrays.get(str(labels))
    if isinstance(labels, str) and y is None:
        raise ValueError(f"labels must name one of {path.name}'s other arrays: {', '.join(arrays)}")
    flat = x.reshape(len(x), -1)
    features, targets = split_columns(columns, labels if y is None else None, [], flat.shape[1])
    used = features + targets
    finite = np.isfinite(flat)[:, used]
    if not finite.all():
        row, place = np.argwhere(~finite)[0]
        raise ValueError(
            f"path: {path.name} has {flat[row, used[place]]} at row {row}, column {used[place]} "
            "(counting from 0)"
        )
    if targets:
        y = flat[:, targets if len(targets) > 1 else targets[0]]
    if y is not None and y.shape[:1] != (len(x),):
        raise ValueError(f"labels has shape {list(y.shape)}, but there are {len(x)} inputs")
    return x if columns is None and not targets else flat[:, features], y, ()
