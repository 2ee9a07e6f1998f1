"""The figure of `prior`."""

from collections.abc import Iterator

from nngp_torch.lab import Plot, Tables, style


def plot(tables: Tables) -> Iterator[Plot]:
    widths = style.spread_out(tables["density"]["width"], 6)
    figure, axes = style.panels(len(widths), size=(3.3, 3.0))
    for axis, width in zip(axes, widths):
        curve, bins, moments = (
            t[t["width"] == width]
            for t in (tables["density"], tables["histogram"], tables["moments"])
        )
        axis.plot(curve["z"], curve["exact"], color=style.COLOURS[0], label="exact")
        axis.plot(curve["z"], curve["gaussian"], **style.THEORY, label="Gaussian")
        axis.plot(
            curve["z"],
            curve["edgeworth"].where(curve["edgeworth"] > 0),
            ":",
            color=style.COLOURS[1],
            label="Edgeworth",
        )
        bins = bins[bins["estimate"] > 0]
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
        axis.set_ylim(1e-9, max(2, 2 * curve["exact"].max()))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    yield Plot(
        "prior",
        figure,
        "The readout's density, apart from its atom at zero. The negative half is the mirror image.",
    )
