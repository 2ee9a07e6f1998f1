"""The figure of `proportional`."""

from collections.abc import Iterator

from nngp_torch.lab import Plot, Tables, style

THEORIES = {
    "gp": "Gaussian process",
    "first_order": "first order in $1/N$",
    "renormalised": "renormalised kernel",
}
QUANTITIES = {
    "test_error": "mean squared test error / GP's",
    "predictive_variance": "mean predictive variance / GP's",
    "distance": "RMS distance from sampled means",
    "alignment": r"$y^\top K^L y$ / GP's",
}


def plot(tables: Tables) -> Iterator[Plot]:
    figure, axes = style.panels(4, 2, size=(3.8, 2.8))
    table = tables["proportional"]
    ratio = (table["train"] / table["width"]).iloc[-1]
    for axis, (quantity, label) in zip(axes, QUANTITIES.items()):
        shown = table[table["quantity"] == quantity]
        if quantity != "distance":
            gp = shown["width"].map(shown[shown["source"] == "gp"].set_index("width")["estimate"])
            shown = shown.assign(estimate=shown["estimate"] / gp, stderr=shown["stderr"] / gp)
        for (source, name), colour in zip(THEORIES.items(), style.palette()):
            if len(rows := shown[shown["source"] == source]):
                style.points(axis, rows["width"], rows, color=colour, marker=".", label=name)
        if len(rows := shown[shown["source"] == "sampled"]):
            look = {"color": "black", "linestyle": "", "zorder": 5}
            style.points(axis, rows["width"], rows, label="sampled posterior", **look)
        style.width_axis(axis, table["width"], f"width $N$, with $P/N = {ratio:.3g}$")
        axis.set_ylabel(label)
    style.legend(figure)
    axes[2].set_ylim(bottom=0)
    caption = (
        "The posterior sampled by Markov chains (black) beside three theories, as the training inputs "
        "grow with the width. Below: how far each theory's predictions are from it, and how far the "
        "last kernel turns toward the targets, of which the renormalised kernel says nothing."
    )
    yield Plot("proportional", figure, caption)
