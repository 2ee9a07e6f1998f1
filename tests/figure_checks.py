"""What is wrong with a figure that has been drawn, judged from its artists alone."""

from itertools import pairwise

import numpy as np
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.lines import Line2D

NO_STYLE = ("None", "none", "", " ", None)


def faults(figure):
    legends = [*figure.legends, *filter(None, (axis.get_legend() for axis in figure.axes))]
    explained = {style for legend in legends for style in _legend_styles(legend)}
    found = [f"a legend {fault}" for legend in legends for fault in _misplaced(legend, figure)]
    for number, axis in enumerate(figure.axes):
        if axis.get_label() != "<colorbar>" and axis.axison:
            found += [f"panel {number} {fault}" for fault in _panel_faults(axis, explained)]
    return list(dict.fromkeys(found))


def _panel_faults(axis, explained):
    series = [line for line in axis.lines if len(_points(line)) and not _is_zero_line(line)]
    if not (series or axis.collections or axis.images or axis.patches):
        yield "is empty"
    (left, right), (bottom, top) = sorted(axis.get_xlim()), sorted(axis.get_ylim())
    slack = 1e-9 * np.abs([[left, bottom], [right, top]])
    for x, y in _data_points(axis):
        inside = ([left, bottom] - slack[0] <= [x, y]) & ([x, y] <= [right, top] + slack[1])
        if not inside.all():
            yield f"has the point ({x:.3g}, {y:.3g}) outside its axes"
            break
    looks = {frozenset(_styles(line)) for line in series if _is_filled(line)}
    is_on_a_map = axis.images or any(each.get_array() is not None for each in axis.collections)
    is_named_by_the_axes = len(looks) < 2 and not (is_on_a_map or axis.patches)
    for line in series:
        if not (is_named_by_the_axes and _is_filled(line)):
            yield from (f"has {style} in no legend" for style in _styles(line) - explained)
    axis.get_tightbbox()  # places the labels again, for the screen and not the last file
    for label in (axis.xaxis.label, axis.yaxis.label, axis.title):
        if label.get_text() and not _is_within(label, axis.figure):
            yield f"has the label {label.get_text()!r} cut off"
    ticks = [
        tick
        for tick in axis.get_xticklabels()
        if tick.get_text() and not tick.get_rotation() and left <= tick.get_position()[0] <= right
    ]
    if any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(ticks)):
        yield "has ticks whose labels overlap"


def _points(line):
    points = np.asarray(line.get_xydata(), float)
    return points[np.isfinite(points).all(axis=1)]


def _data_points(axis, markers_only=False):
    lines = [line for line in axis.lines if line.get_transform() == axis.transData]
    lines = [line for line in lines if not markers_only or line.get_marker() not in NO_STYLE]
    scattered = [each.get_offsets() for each in axis.collections if type(each) is PathCollection]
    return np.concatenate([np.empty((0, 2)), *map(_points, lines), *scattered])


def _is_zero_line(line):
    spans_the_axes = line.get_transform() != line.axes.transData and type(line) is Line2D
    at_zero = not np.any(line.get_ydata()) or not np.any(line.get_xdata())
    return spans_the_axes and at_zero and line.get_linestyle() == "-"


def _is_filled(line):
    face = line.get_markerfacecolor()
    return face not in NO_STYLE and to_hex(face) == to_hex(line.get_color())


def _styles(line):
    """Greys and black need no entry of their own: they go by their line or marker."""
    styles, colour = set(), to_rgb(line.get_color())
    if line.get_linestyle() not in NO_STYLE:
        styles.add(f"the line style {line.get_linestyle()}")
    if line.get_marker() not in NO_STYLE:
        styles.add(f"the marker {line.get_marker()}" if _is_filled(line) else "open markers")
    if styles and max(colour) > min(colour):
        styles.add(f"the colour {to_hex(colour)}")
    return styles


def _legend_styles(legend):
    for line in legend.findobj(Line2D):
        yield from _styles(line)
    for patch in legend.get_patches():
        yield from (f"the colour {to_hex(each)}" for each in (patch.get_fc(), patch.get_ec()))


def _is_within(artist, figure):
    box, page = artist.get_window_extent(), figure.bbox.padded(2)
    return page.contains(box.x0, box.y0) and page.contains(box.x1, box.y1)


def _misplaced(legend, figure):
    if not _is_within(legend, figure):
        yield "is cut off"
    box = legend.get_window_extent().padded(-3)
    for axis in figure.axes:
        if box.count_contains(axis.transData.transform(_data_points(axis, markers_only=True))):
            yield "covers points"
