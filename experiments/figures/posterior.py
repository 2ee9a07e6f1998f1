"""The figure of `posterior`."""

from collections.abc import Iterator

from nngp_torch.lab import Plot, Tables, style


def plot(tables: Tables) -> Iterator[Plot]:
    figure, (means, variances, kernels, weights) = style.panels(4, 2, size=(3.8, 2.8))
    table = tables["predictions"]
    table = table[table["input"].isin(style.spread_out(table["input"], 4))]
    table = table.assign(
        estimate=table["estimate"] - table["gp"], theory=table["first_order"] - table["gp"]
    )
    for axis, name in ((means, "mean"), (variances, "variance")):
        for (test, rows), colour in zip(
            table[table["quantity"].str.startswith(name)].groupby("input"), style.palette()
        ):
            style.against_theory(axis, rows, color=colour, label=f"input {test}")
        style.zero_line(axis)
        axis.set_ylabel(f"predictive {name} − GP's")
    table = tables["posterior_kernel"]
    shown = style.spread_out(table["width"], 3)
    # Wide enough for the first order, and the shift still shows.
    width = shown[(len(shown) - 1) // 2]
    table = table[table["width"] == width]
    for layer, colour in style.shades(style.spread_out(table["layer"], 5)).items():
        rows = table[table["layer"] == layer]
        moved = rows.assign(estimate=rows["estimate"] - rows["gp"])
        style.points(
            kernels,
            rows["first_order"] - rows["gp"],
            moved,
            color=colour,
            marker="s",
            linestyle="",
            label=f"layer {layer}",
        )
    kernels.axline((0, 0), slope=1, **style.THEORY)
    kernels.set(xlabel="first-order prediction", ylabel=f"kernel − limit, $N = {width}$")
    kernels.locator_params(axis="x", nbins=5)
    style.points(weights, tables["weights"]["width"], tables["weights"], color="0.25", linestyle="")
    style.width_axis(weights, tables["weights"]["width"])
    weights.set(ylabel="effective sample size", ylim=(0, None))
    style.legend(figure, {"--": "first order in $1/N$"})
    caption = (
        "The sampled posterior (points) against the first-order correction (dashed). Open "
        "points have too few effective draws, and chains that haven't mixed give none."
    )
    yield Plot("posterior", figure, caption)
