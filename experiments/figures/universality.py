"""The figure of `universality`."""

from collections.abc import Iterator
from itertools import cycle

from nngp_torch.lab import Plot, Tables, style


def plot(tables: Tables) -> Iterator[Plot]:
    table = tables["universality"]
    figure, axes = style.panels(2, size=(4.4, 3.6))
    lone = table["law"].str.contains("layer 1")
    for axis, part, title in zip(
        axes,
        (table[~lone], table[lone]),
        ("the last layer", "the exception: one layer, an input of ones"),
    ):
        for (law, rows), marker in zip(part.groupby("law", sort=False), cycle("osD^v<>p")):
            style.points(axis, rows["width"], rows, marker=marker, label=style.plain(law))
        style.width_axis(axis, table["width"])
        style.log_scale(axis, part["estimate"])
        axis.set(title=title, ylabel="kernel error of one network")
        if len(part):
            axis.legend(loc="lower left", ncols=2 if len(set(part["law"])) > 3 else 1)
            axis.set_ylim(bottom=axis.get_ylim()[0] / 1.5)
    caption = (
        "The relative distance from the Gaussian network's limit, passed through tanh so that "
        "heavy tails can't mislead."
    )
    yield Plot("universality", figure, caption)
