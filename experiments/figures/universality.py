"""The figure of `universality`."""

from collections.abc import Iterator
from itertools import cycle

from nngp_torch.lab import Plot, Tables, style


def plot(tables: Tables) -> Iterator[Plot]:
    table = tables["universality"]
    lone = table["law"].str.contains("layer 1")
    parts = {
        "the last layer": table[~lone],
        "the exception: one layer, an input of ones": table[lone],
    }
    parts = {title: part for title, part in parts.items() if len(part)}
    figure, axes = style.panels(len(parts), size=(4.4, 3.2))
    looks = zip(style.palette(), cycle("osD^v<>pP"))
    for axis, (title, part) in zip(axes, parts.items()):
        for (law, rows), (colour, marker) in zip(part.groupby("law", sort=False), looks):
            label = style.plain(law)
            style.points(axis, rows["width"], rows, color=colour, marker=marker, label=label)
        style.width_axis(axis, table["width"])
        style.log_scale(axis, part["estimate"])
        axis.set(title=title, ylabel="kernel error of one network")
    style.legend(figure)
    caption = (
        "The relative distance from the Gaussian network's limit, passed through tanh so that "
        "heavy tails can't mislead."
    )
    yield Plot("universality", figure, caption)
