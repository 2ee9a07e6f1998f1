"""The figures of `criticality`."""

from collections.abc import Iterator

import numpy as np
from matplotlib.colors import LogNorm, Normalize

from nngp_torch.lab import Plot, Tables, style


def plot(tables: Tables) -> Iterator[Plot]:
    maps = {
        "variance": ("fixed variance $q^*$", "viridis", Normalize()),
        "chi": (r"$\chi_1$", "RdBu_r", Normalize(0, 2)),
        "correlation": ("fixed correlation $c^*$", "viridis", Normalize(0, 1)),
        "variance_depth": (r"variance depth $\xi_q$", "magma", LogNorm(0.3, 30)),
        "correlation_depth": (r"correlation depth $\xi_c$", "magma", LogNorm(0.3, 100)),
    }
    figure, axes = style.panels(6, size=(3.5, 2.8))
    line = tables["critical_line"]
    for axis, (column, (title, colours, norm)) in zip(axes, maps.items()):
        grid = tables["phases"].pivot(index="bias_var", columns="weight_var", values=column)
        axis.set(title=title, xlabel=r"$\sigma_w^2$", ylabel=r"$\sigma_b^2$", facecolor="0.85")
        if not np.isfinite(grid.to_numpy()).any():
            style.nothing_to_show(axis, "infinite everywhere")
            continue
        image = axis.pcolormesh(
            grid.columns, grid.index, grid, cmap=colours, norm=norm, rasterized=True
        )
        figure.colorbar(image, ax=axis)
        axis.plot(line["weight_var"], line["bias_var"], color="black", linewidth=2.2)
        axis.plot(line["weight_var"], line["bias_var"], color="white", linewidth=0.9)
        axis.set(xlim=grid.columns[[0, -1]], ylim=grid.index[[0, -1]])
    flow, axis = tables["flow"], axes[-1]
    flow = flow[flow["width"] == flow["width"].max()]
    for (weight_var, rows), colour in zip(flow.groupby("weight_var"), style.COLOURS):
        axis.plot(
            rows["layer"], rows["theory"], color=colour, label=rf"$\sigma_w^2 = {weight_var:.3g}$"
        )
        rows = rows[:: max(1, len(rows) // 15)]
        style.points(axis, rows["layer"], rows, color=colour, linestyle="")
    axis.set(title=f"sampled at $N = {flow['width'].max()}$", xlabel="layer", ylabel="correlation")
    axis.legend()
    yield Plot(
        "criticality",
        figure,
        "The recursion at infinite depth. The curve is the critical line χ₁ = 1, and grey is infinite. "
        "The last panel lays sampled networks (points) over the predicted flow (lines).",
    )
