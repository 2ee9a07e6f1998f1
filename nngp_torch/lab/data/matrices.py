"""Reading a matrix that a layer needs, such as a graph's adjacency."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from .arrays import ARRAY_SUFFIXES, read_array_file
from .errors import DataError
from .table import TableOptions, read_table


def read_matrix(key: str, path: Path) -> np.ndarray:
    """From any kind of file that `data=file` reads. Errors name the config's `key`."""
    try:
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return read_array_file(path, None, None, None).x
        return _text_matrix(path)
    except ValueError as error:
        cause = ""
        if isinstance(error, DataError) and error.argument == "path":
            cause = f": {error.problem}"
        raise ValueError(
            f"{key}: can't read {path.name} as one matrix{cause}; save it alone as .npy, or as "
            "rows of plain numbers"
        ) from error


def _text_matrix(path: Path) -> np.ndarray:
    # A square of numbers has no header or index, even if its first row or column looks like one.
    with suppress(ValueError):
        matrix = read_table(path, None, None, TableOptions(header=False, index=False)).x
        if matrix.shape[0] == matrix.shape[1]:
            return matrix
    return read_table(path, None, None, TableOptions()).x
