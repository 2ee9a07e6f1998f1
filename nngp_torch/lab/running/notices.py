"""Showing what the library logs, such as that it is compiling, in a command and in its workers."""

import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class _Printer(logging.Handler):
    def __init__(self, shared_folder: Path | None) -> None:
        super().__init__(logging.INFO)
        self._shared_folder = shared_folder

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if self._shared_folder:
            try:
                (self._shared_folder / f"said-{zlib.crc32(message.encode())}").touch(exist_ok=False)
            except OSError:
                return
        print(message, flush=True)


@contextmanager
def showing_notices(shared_folder: Path | None = None) -> Iterator[None]:
    """On stdout. Of the processes that share a folder, only the first shows each."""
    logger, printer = logging.getLogger("nngp_torch"), _Printer(shared_folder)
    level = logger.level
    if not any(isinstance(handler, _Printer) for handler in logger.handlers):
        logger.addHandler(printer)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(printer)
        logger.setLevel(level)
