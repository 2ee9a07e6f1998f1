"""The figure of `depth`."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from nngp_torch.lab import Plot, Tables, style


def plot(tables: Tables) -> Iterator[Plot]:
    figure, (density, low, high) = style.panels(3)
    of, histogram = dict(list(tables["log_kernel"].groupby("quantity"))), tables["histogram"]
    for width, colour in style.shades(style.spread_out(histogram["width"], 3)).items():
        bins = histogram[histogram["width"] == width]
        density.stairs(
            bins["density"],
            [*bins["low"], bins["high"].iloc[-1]],
            color=colour,
            label=f"$N = {width}$",
        )
    grid = np.linspace(bins["low"].min(), bins["high"].max(), 200)
    spread = of["variance"]["theory"].iloc[-1]
    density.plot(grid, stats.norm.pdf(grid, -spread / 2, spread**0.5), **style.THEORY)
    density.set(xlabel=r"$\log (K / K_\infty)$", ylabel="density")
    colours = style.palette()
    for axis, names in ((low, ("mean", "variance")), (high, ("third_cumulant", "fourth_cumulant"))):
        for name, colour in zip(names, colours):
            style.against_theory(axis, of[name], color=colour, label=name.replace("_", " "))
        axis.set_ylabel(r"cumulants of $\log (K / K_\infty)$")
    style.legend(figure, {"--": "predicted normal law"})
    caption = (
        "With L/N fixed, log K tends to a normal law, and not to a point: its histogram, and its "
        "first four cumulants against width."
    )
    yield Plot("depth", figure, caption)
