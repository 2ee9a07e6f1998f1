"""The figure of `saddle`."""

from collections.abc import Iterator

import numpy as np
from scipy.interpolate import PchipInterpolator

from nngp_torch.lab import Plot, Tables, style


def plot(tables: Tables) -> Iterator[Plot]:
    figure, (surface, energy, tails, curve) = style.panels(4, 2, size=(3.9, 3.0))
    grid = tables["action"].pivot(index="tilt", columns="kernel", values="action")
    levels = np.linspace(-1, 1, 21) * np.abs(grid.to_numpy()).max()
    figure.colorbar(
        surface.contourf(grid.columns, grid.index, grid, levels, cmap="RdBu_r"),
        ax=surface,
        format="%.2g",
    )
    surface.plot(tables["action"]["limit"].iloc[0], 0, "k*", markersize=9)
    surface.set(
        xlabel="$K^1$", ylabel=r"$\lambda^1 = -i \hat K^1$", title="the action $S$ and its saddle"
    )
    if (rows := tables.get("free_energy")) is not None:
        style.against_theory(energy, rows, label="measured")
        energy.plot([], [], **style.THEORY, label="extr $S$")
        energy.plot(rows["width"], rows["gp"], ":", color=style.COLOURS[1], label="plain GP")
        energy.set_ylabel(r"$\log Z \,/\, N$")
        energy.legend()
    rate = tables["rate"].drop_duplicates("multiple")
    smooth = np.geomspace(rate["multiple"].min(), rate["multiple"].max(), 200)
    signed_root = PchipInterpolator(
        np.log(rate["multiple"]), np.sign(rate["multiple"] - 1) * rate["rate"] ** 0.5
    )
    curve.plot(smooth, signed_root(np.log(smooth)) ** 2, **style.THEORY, label="rate")
    if (table := tables.get("tails")) is not None:
        for (multiple, rows), colour in zip(table.groupby("multiple"), style.COLOURS):
            style.against_theory(
                tails, rows, color=colour, label=rf"${multiple:g} \times K_\infty$"
            )
        for width, colour in style.shades(style.spread_out(table["width"], 3)).items():
            rows = table[table["width"] == width]
            style.points(
                curve, rows["multiple"], rows, color=colour, linestyle="", label=f"$N = {width}$"
            )
        tails.legend(ncols=2)
    tails.set_ylabel(r"$-\log \Pr \,/\, N$")
    style.log_x(curve, smooth)
    curve.set(xlabel=r"$K^L / K^L_\infty$", ylabel=r"$-\log \Pr \,/\, N$")
    curve.legend()
    caption = (
        "The action near its stationary point; log Z / N with a source on every last-layer "
        "neuron; and rare kernels against their rate (dashed)."
    )
    yield Plot("saddle", figure, caption)
