"""Showing what the library says, such as that it is compiling, in a command and in its workers."""

import logging
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...options import SLOWER_SAMPLING

_LOGGER = logging.getLogger("nngp_torch")


class _Printer(logging.Handler):
    def __init__(self, shared_folder: Path | None) -> None:
        super().__init__(logging.INFO)
        self._shared_folder = shared_folder
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message in self._said:
            return
        self._said.add(message)
        if self._shared_folder:
            try:
                (self._shared_folder / f"said-{zlib.crc32(message.encode())}").touch(exist_ok=False)
            except OSError:
                return
        print(message, flush=True)


@contextmanager
def _fallbacks_as_notices(are_shown: bool) -> Iterator[None]:
    """A module's fallback is a warning in Python, and one plain line here."""
    with warnings.catch_warnings():
        warnings.filterwarnings("always" if are_shown else "ignore", SLOWER_SAMPLING)
        as_usual = warnings.showwarning

        def show(message: Warning | str, *details: Any, **more: Any) -> None:
            if str(message).startswith(SLOWER_SAMPLING):
                _LOGGER.info("%s", message)
            else:
                as_usual(message, *details, **more)

        warnings.showwarning = show
        yield


@contextmanager
def showing_notices(shared_folder: Path | None = None) -> Iterator[None]:
    """On stdout. Of the workers that share a folder, only the first shows each.

    They leave a module's fallback to the command, which met it when it checked the job.
    """
    printer, level = _Printer(shared_folder), _LOGGER.level
    if not any(isinstance(handler, _Printer) for handler in _LOGGER.handlers):
        _LOGGER.addHandler(printer)
    _LOGGER.setLevel(logging.INFO)
    try:
        with _fallbacks_as_notices(are_shown=shared_folder is None):
            yield
    finally:
        _LOGGER.removeHandler(printer)
        _LOGGER.setLevel(level)
