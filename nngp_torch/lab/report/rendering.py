"""Figures as PNG and PDF, on several cores."""

import io
import multiprocessing
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure


class Rendered(NamedTuple):
    png: bytes
    pdf: bytes


def rendered(figure: Figure) -> Rendered:
    # Laid out once, at the image's resolution. With a layout engine, each format is drawn twice.
    FigureCanvasAgg(figure)
    if (dpi := matplotlib.rcParams["savefig.dpi"]) != "figure":
        figure.set_dpi(dpi)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        with matplotlib.rc_context(
            {"figure.autolayout": False, "figure.constrained_layout.use": False}
        ):
            figure.set_layout_engine(None)
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Rendered(png.getvalue(), pdf.getvalue())


def all_rendered(figures: Sequence[Figure], cores: int) -> list[Rendered]:
    """matplotlib holds Python's lock, so other cores take processes.

    Those are forked: a new one would take longer to import matplotlib than to draw.
    """
    may_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    shares = max(1, min(cores, len(figures))) if may_fork else 1
    processes = [_RenderingProcess(figures[share::shares]) for share in range(1, shares)]
    try:
        by_share = [list(map(rendered, figures[::shares])), *(each.results() for each in processes)]
    finally:
        for process in processes:
            process.stop()
    return [by_share[number % shares][number // shares] for number in range(len(figures))]


class _RenderingProcess:
    """A process that renders some figures and ends. A pool's would outlive a killed command."""

    def __init__(self, figures: Sequence[Figure]) -> None:
        context, self._figures = multiprocessing.get_context("fork"), figures
        self._receiver, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=self._render, args=(sender,))
        # Python warns of any fork beside threads, whose locks only torch and the console take.
        with sender, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._process.start()

    def _render(self, sender: Connection) -> None:
        self._receiver.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        with suppress(Exception):  # `results` will meet the same error, and report it
            sender.send(list(map(rendered, self._figures)))

    def results(self) -> list[Rendered]:
        try:
            return list(self._receiver.recv())
        except (EOFError, OSError):
            return list(map(rendered, self._figures))

    def stop(self) -> None:
        self._receiver.close()
        self._process.kill()
        self._process.join()
