"""The figures of `corrections`."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes

from nngp_torch.lab import Plot, Tables, style

from .noise import is_clear_of_zero

_ROUNDING = 1e-9  # a smaller size is an exact zero
_ORDERS = {
    "kernel_bias": ("bias", -1),
    "covariance_remainder": ("variances' remainder", -2),
    "shift_remainder": ("shift's remainder", -2),
}


def plot(tables: Tables) -> Iterator[Plot]:
    colours = style.shades(style.spread_out(tables["shift"]["layer"], 5))
    sizes = tables["orders"][tables["orders"]["layer"].isin(list(colours))]
    sizes = sizes.assign(estimate=sizes["estimate"].abs())
    sizes["clear"] = is_clear_of_zero(sizes) & (sizes["estimate"] > _ROUNDING)
    shown = [name for name in _ORDERS if sizes["clear"][sizes["quantity"] == name].any()]
    figure, axes = style.panels(2 + len(shown), 2 if len(shown) == 2 else 3, size=(3.3, 2.9))
    for axis, name in zip(axes, ("shift", "covariance")):
        table = tables[name][tables[name]["width"] == tables[name]["width"].max()]
        for layer, colour in colours.items():
            rows, label = table[table["layer"] == layer], style.layer_label(table, layer)
            style.points(axis, rows["theory"], rows, color=colour, linestyle="", label=label)
        axis.axline((0, 0), slope=1, label="measured = predicted", **style.THEORY)
        axis.set(
            xlabel="predicted",
            ylabel=rf"$N \times$ measured {name}",
            title=f"$N = {table['width'].max()}$",
        )
    for axis, name in zip(axes[2:], shown):
        _draw_decay(axis, sizes[sizes["quantity"] == name], colours, *_ORDERS[name])
    style.legend(figure)
    caption = "Each entry of the shift and the covariance against its prediction."
    if shown:
        caption += (
            f" Then the size of the {' and of the '.join(_ORDERS[name][0] for name in shown)}."
        )
    if hidden := [label for name, (label, _) in _ORDERS.items() if name not in shown]:
        caption += f" Left out, as zero within errors: the {' and the '.join(hidden)}."
    yield Plot("corrections", figure, caption)


def _draw_decay(
    axis: Axes, table: pd.DataFrame, colours: dict[int, str], label: str, power: int
) -> None:
    """Of the layers that stand clear of their noise."""
    clear = table[table["clear"]]
    for layer, clear_rows in clear.groupby("layer"):
        rows, anchor = table[table["layer"] == layer], clear_rows.iloc[-1]
        style.points(axis, rows["width"], rows, color=colours[layer], linestyle="")
        line = anchor["estimate"] * (rows["width"] / anchor["width"]) ** power
        axis.plot(rows["width"], line, ":", color=colours[layer])
    axis.plot([], [], ":", color="0.35", label="expected slope")
    style.width_axis(axis, table["width"])
    style.log_scale(axis, clear["estimate"])
    axis.set(ylabel=f"size of the {label}", title=f"expected slope ${power}$")
