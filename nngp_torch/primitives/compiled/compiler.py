"""Compiling once for each machine, and keeping the result on disk."""

import logging
import os
import tempfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
from numba.core import event

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Array = np.ndarray
Vector = Any  # of vectors.py, which exists only in compiled code

# Nothing is allocated inside, so arrays need no reference counts, which would cost more than a tile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For each set of dtypes, at its first call. Sizes are never part of what is compiled.

    numba caches it beside the source or else in the user's cache folder, keyed by the processor,
    and writes atomically, so parallel jobs can share that.
    """
    # The cache is named after the function, and wouldn't notice a change in a file that it calls.
    function.__qualname__ += f"_{_SOURCES:08x}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither can be written to
        numba.config.CACHE_DIR = _private_folder()
        return numba.njit(cache=True, **_OPTIONS)(function)


def shared(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a large helper of compiled functions."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a helper in an inner loop."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def _private_folder() -> str:
    """In the temporary folder, and ours alone, since what it holds is run."""
    folder = os.path.join(tempfile.gettempdir(), f"nngp-compiled-{os.getuid()}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.lstat(folder)
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return folder if is_private else tempfile.mkdtemp()


@cache
def _explain_the_wait() -> None:
    logging.getLogger("nngp_torch").info(
        "Compiling for this processor; later commands won't need to."
    )


class _Listener(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith(__package__):
            _explain_the_wait()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Listener())
