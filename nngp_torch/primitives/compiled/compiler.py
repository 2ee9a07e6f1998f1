"""Compiling once for each machine, and keeping the result on disk."""

import os
import tempfile
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Nothing is allocated inside, so arrays need no reference counts, which would cost more than a tile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For each set of dtypes, at its first call. Sizes are never part of what is compiled.

    numba caches it beside the source or else in the user's cache folder, keyed by the processor,
    and writes atomically, so parallel jobs can share that.
    """
    try:
        return cast(Callable[Arguments, Result], numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither can be written to
        numba.config.CACHE_DIR = _private_folder()
        return cast(Callable[Arguments, Result], numba.njit(cache=True, **_OPTIONS)(function))


def shared(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a large helper of compiled functions."""
    return cast(Callable[Arguments, Result], numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a helper in an inner loop."""
    options = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return cast(Callable[Arguments, Result], numba.njit(**options)(function))


def _private_folder() -> str:
    """In the temporary folder, and ours alone, since what it holds is run."""
    folder = os.path.join(tempfile.gettempdir(), f"nngp-compiled-{os.getuid()}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.lstat(folder)
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return folder if is_private else tempfile.mkdtemp()
