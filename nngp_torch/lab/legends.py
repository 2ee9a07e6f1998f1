"""One legend for a figure, above its panels, where it hides nothing."""

import math
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cbook import is_math_text
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

OPEN_POINTS = "unreliable"  # their artists' gid
_NEUTRAL = "0.35"
_COLUMN_SPACING = 1.2  # in units of the font's size, as are the next
_HANDLE_LENGTH, _HANDLE_PAD, _LINE_HEIGHT = 1.8, 0.5, 1.6


def legend(
    place: Figure | Axes,
    styles: Mapping[Any, str] | None = None,
    title: str | None = None,
    rows: int = 1,
) -> None:
    """Each labelled series once, then what `styles` mean in any colour, as in {"--": "predicted"}.

    Open points are explained if there are any. A figure's legend has a multiple of `rows` rows.
    """
    axes = [place] if isinstance(place, Axes) else place.axes
    entries: dict[str, Artist] = {}
    for axis in axes:
        for handle, label in zip(*axis.get_legend_handles_labels()):
            entries.setdefault(label, handle)
    for style, meaning in (styles or {}).items():
        if style in Line2D.lineStyles:
            entries[meaning] = Line2D([], [], color=_NEUTRAL, linestyle=style, linewidth=1)
        else:
            entries[meaning] = Line2D([], [], color=_NEUTRAL, linestyle="", marker=style)
    if any(line.get_gid() == OPEN_POINTS for axis in axes for line in axis.lines):
        hollow = Line2D([], [], color=_NEUTRAL, linestyle="", marker="o", mfc="none")
        entries["open: not reliable"] = hollow
    if not entries:
        return
    handles, labels = list(entries.values()), list(entries)
    if isinstance(place, Axes):
        place.legend(handles, labels, title=title)
        return
    lines = _lines_needed(labels, 72 * place.get_figwidth(), rows)
    blanks = -len(labels) % lines  # matplotlib would even out the columns, and split the groups
    place.legend(
        handles + [Line2D([], [], linestyle="")] * blanks,
        labels + [""] * blanks,
        title=title,
        loc="outside upper center",
        ncols=math.ceil(len(labels) / lines),
        columnspacing=_COLUMN_SPACING,
        handlelength=_HANDLE_LENGTH,
        handletextpad=_HANDLE_PAD,
    )
    if not has_own_size():  # the panels keep theirs
        line_height = _LINE_HEIGHT * _font().get_size_in_points() / 72
        place.set_figheight(place.get_figheight() + (lines + bool(title)) * line_height)


def kept_in_legends(label: str) -> str:
    """matplotlib would leave out a label that starts with an underscore."""
    return f" {label}" if label.startswith("_") else label


def has_own_size() -> bool:
    """Whether the user's settings give figures a size."""
    settings, default = matplotlib.rcParams, matplotlib.rcParamsDefault
    return bool(settings["figure.figsize"] != default["figure.figsize"])


def _font() -> FontProperties:
    return FontProperties(size=matplotlib.rcParams["legend.fontsize"])


def _lines_needed(labels: list[str], points_across: float, step: int) -> int:
    font = _font()
    beside = (_COLUMN_SPACING + _HANDLE_LENGTH + _HANDLE_PAD) * font.get_size_in_points()

    def length(line: str) -> float:
        return text_to_path.get_text_width_height_descent(line, font, is_math_text(line))[0]

    widths = [beside + 1.05 * max(map(length, label.split("\n"))) for label in labels]
    for lines in range(step, len(labels), step):
        columns = (widths[start : start + lines] for start in range(0, len(labels), lines))
        if sum(map(max, columns)) < points_across:
            return lines
    return len(labels)
