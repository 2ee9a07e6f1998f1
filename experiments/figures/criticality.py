"""The figures of `criticality`."""

from collections.abc import Iterator

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patheffects import withStroke

from nngp_torch.lab import Plot, Tables, style


def plot(tables: Tables) -> Iterator[Plot]:
    maps = {
        "variance": ("fixed variance $q^*$", "viridis", Normalize()),
        "chi": (r"$\chi_1$", "RdBu_r", Normalize(0, 2)),
        "correlation": ("fixed correlation $c^*$", "viridis", Normalize(0, 1)),
        "variance_depth": (r"variance depth $\xi_q$", "magma", LogNorm(0.3, 30)),
        "correlation_depth": (r"correlation depth $\xi_c$", "magma", LogNorm(0.3, 100)),
    }
    planes = {
        column: tables["phases"].pivot(index="bias_var", columns="weight_var", values=column)
        for column in maps
    }
    planes = {column: grid for column, grid in planes.items() if np.isfinite(grid.to_numpy()).any()}
    figure, axes = style.panels(len(planes) + 1, size=(3.5, 2.8))
    line = tables["critical_line"]
    line = line[line["weight_var"].between(*tables["phases"]["weight_var"].agg(["min", "max"]))]
    outline = [withStroke(linewidth=2.4, foreground="black")]
    for axis, (column, grid) in zip(axes, planes.items()):
        title, colours, norm = maps[column]
        axis.set(title=title, xlabel=r"$\sigma_w^2$", ylabel=r"$\sigma_b^2$", facecolor="0.85")
        image = axis.pcolormesh(
            grid.columns, grid.index, grid, cmap=colours, norm=norm, rasterized=True
        )
        figure.colorbar(image, ax=axis)
        if len(line):
            place = line["weight_var"], line["bias_var"]
            axis.plot(*place, "w", linewidth=0.9, path_effects=outline, label=r"$\chi_1 = 1$")
        axis.set(xlim=grid.columns[[0, -1]], ylim=grid.index[[0, -1]])
    flow, axis = tables["flow"], axes[-1]
    flow = flow[flow["width"] == flow["width"].max()]
    for (weight_var, rows), colour in zip(flow.groupby("weight_var"), style.palette()):
        style.prediction(axis, rows["layer"], rows["theory"], colour)
        rows, label = rows[:: max(1, len(rows) // 15)], rf"$\sigma_w^2 = {weight_var:.3g}$"
        style.points(axis, rows["layer"], rows, color=colour, linestyle="", label=label)
    axis.set(title=f"sampled at $N = {flow['width'].max()}$", xlabel="layer", ylabel="correlation")
    style.legend(figure, {"--": "predicted"})
    yield Plot(
        "criticality",
        figure,
        "The recursion at infinite depth, which is critical where χ₁ = 1. What is infinite is grey, or "
        "left out if it is so everywhere. The last panel lays sampled networks over the predicted flow.",
    )
