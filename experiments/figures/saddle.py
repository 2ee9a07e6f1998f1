"""The figure of `saddle`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.interpolate import PchipInterpolator

from nngp_torch.lab import Plot, Tables, style

_RATE = r"$-\log \Pr \,/\, N$"


def plot(tables: Tables) -> Iterator[Plot]:
    energies, table = tables.get("free_energy"), tables.get("tails")
    count = 2 + (energies is not None) + (table is not None)
    figure, (surface, *between, curve) = style.panels(count, 3 if count == 3 else 2, (3.9, 3.0))
    _draw_action(surface, tables["action"])
    captions = ["The action near its stationary point"]
    if energies is not None:
        energy = between[0]
        style.against_theory(energy, energies, color="0.25", label=r"measured $\log Z$")
        energy.plot(energies["width"], energies["gp"], ":", color="0.25", label="plain GP")
        energy.set_ylabel(r"$\log Z \,/\, N$")
        captions.append("log Z / N with a source on every last-layer neuron, against extr S")
    _draw_rate(curve, tables["rate"].drop_duplicates("multiple"))
    if table is not None:
        tails = between[-1]
        for (multiple, rows), colour in zip(table.groupby("multiple"), style.palette()):
            label = rf"${multiple:g} \times K_\infty$"
            style.against_theory(tails, rows, color=colour, label=label)
        tails.set_ylabel(_RATE)
        for width, colour in style.shades(style.spread_out(table["width"], 3)).items():
            rows, look = table[table["width"] == width], {"marker": "s", "linestyle": ""}
            style.points(
                curve, rows["multiple"], rows, color=colour, label=f"$N = {width}$", **look
            )
        captions.append("the probabilities of rare kernels against width")
    style.legend(figure, {"--": "predicted by the action"})
    yield Plot("saddle", figure, f"{'; '.join(captions)}; and the rate against the kernel's size.")


def _draw_action(axis: Axes, table: pd.DataFrame) -> None:
    grid = table.pivot(index="tilt", columns="kernel", values="action")
    levels = np.linspace(-1, 1, 21) * np.abs(grid.to_numpy()).max()
    contours = axis.contourf(grid.columns, grid.index, grid, levels, cmap="RdBu_r")
    axis.figure.colorbar(contours, ax=axis, format="%.2g")
    axis.plot(table["limit"].iloc[0], 0, "k*", markersize=9, label="saddle")
    axis.set(xlabel="$K^1$", ylabel=r"$\lambda^1 = -i \hat K^1$", title="the action $S$")


def _draw_rate(axis: Axes, rate: pd.DataFrame) -> None:
    smooth = np.geomspace(rate["multiple"].min(), rate["multiple"].max(), 200)
    signed_root = PchipInterpolator(
        np.log(rate["multiple"]), np.sign(rate["multiple"] - 1) * rate["rate"] ** 0.5
    )
    axis.plot(smooth, signed_root(np.log(smooth)) ** 2, **style.THEORY)
    style.log_x(axis, smooth)
    axis.set(xlabel=r"$K^L / K^L_\infty$", ylabel=_RATE)
