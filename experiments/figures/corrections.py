"""The figures of `corrections`."""

from collections.abc import Iterator

from nngp_torch.lab import Plot, Tables, style


def plot(tables: Tables) -> Iterator[Plot]:
    figure, axes = style.panels(5, size=(3.3, 2.9))
    colours = style.shades(style.spread_out(tables["shift"]["layer"], 5))
    for axis, name in zip(axes, ("shift", "covariance")):
        table = tables[name][tables[name]["width"] == tables[name]["width"].max()]
        for layer, colour in colours.items():
            rows = table[table["layer"] == layer]
            style.points(
                axis, rows["theory"], rows, color=colour, linestyle="", label=f"layer {layer}"
            )
        axis.axline((0, 0), slope=1, **style.THEORY)
        axis.set(
            xlabel="predicted",
            ylabel=rf"$N \times$ measured {name}",
            title=f"$N = {table['width'].max()}$",
        )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="center", bbox_to_anchor=(0.85, 0.28))
    orders = (
        ("kernel_bias", "bias", -1.0),
        ("covariance_remainder", "variances' remainder", -2.0),
        ("shift_remainder", "shift's remainder", -2.0),
    )
    for axis, (quantity, label, power) in zip(axes[2:], orders):
        table = tables["orders"][tables["orders"]["quantity"] == quantity]
        style.width_axis(axis, table["width"])
        axis.set(ylabel=f"size of the {label}", title=f"dashed: slope ${power:g}$")
        table = table.assign(estimate=table["estimate"].abs())
        clear = table[(table["estimate"] > 4 * table["stderr"]) & (table["estimate"] > 1e-9)]
        if clear.empty:
            style.nothing_to_show(axis, "zero within errors")
        for layer in colours.keys() & set(clear["layer"]):
            rows, anchor = table[table["layer"] == layer], clear[clear["layer"] == layer].iloc[-1]
            style.points(axis, rows["width"], rows, color=colours[layer], linestyle="")
            axis.plot(
                rows["width"],
                anchor["estimate"] * (rows["width"] / anchor["width"]) ** power,
                **style.THEORY,
            )
        style.log_scale(axis, table["estimate"][table["layer"].isin(clear["layer"])])
    caption = (
        "Each entry of the shift and the covariance against its prediction, and the size of what "
        "is left."
    )
    yield Plot("corrections", figure, caption)
