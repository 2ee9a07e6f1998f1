"""The figure of `prior`."""

from collections.abc import Iterator
from itertools import islice

from nngp_torch.lab import Plot, Tables, style

_LEAST_DENSITY = 1e-9  # the curves end there


def plot(tables: Tables) -> Iterator[Plot]:
    widths = style.spread_out(tables["density"]["width"], 6)
    figure, axes = style.panels(len(widths), size=(3.3, 3.0))
    first, second = islice(style.palette(), 2)
    for axis, width in zip(axes, widths):
        curve, bins, moments = (
            t[t["width"] == width]
            for t in (tables["density"], tables["histogram"], tables["moments"])
        )
        bins = bins[bins["estimate"] > 0]
        densities = curve[["exact", "gaussian", "edgeworth"]]
        shown = densities.where(densities >= _LEAST_DENSITY)
        axis.plot(curve["z"], shown["exact"], color=first, label="exact")
        axis.plot(curve["z"], shown["gaussian"], **style.THEORY, label="Gaussian")
        axis.plot(curve["z"], shown["edgeworth"], ":", color=second, label="Edgeworth")
        style.points(
            axis,
            (bins["low"] + bins["high"]) / 2,
            bins,
            color="0.25",
            linestyle="",
            markersize=2.5,
            label="sampled",
        )
        atom = moments["theory"][moments["quantity"] == "atom"].iloc[0]
        title = f"$N = {width}$, atom {atom:.2g}" if atom else f"$N = {width}$"
        axis.set(title=title, xlabel="readout / its deviation", ylabel="density", yscale="log")
        highest = max(1, densities.max(axis=None), *bins["estimate"])
        axis.set_ylim(min([_LEAST_DENSITY, *bins["estimate"]]), 2 * highest)
    style.legend(figure)
    yield Plot(
        "prior",
        figure,
        "The readout's density, apart from its atom at zero. The negative half is the mirror image.",
    )
