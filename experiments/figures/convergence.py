"""The figures of `convergence`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nngp_torch.lab import Tables
from nngp_torch.lab.style import (
    THEORY,
    Plot,
    layer_label,
    log_scale,
    nothing_to_show,
    panels,
    plain,
    points,
    shades,
    some_layers,
    spread_out,
    width_axis,
)

_DISTANCES = {
    "kernel_rms_error": r"RMS of $\|K - K_\infty\| \,/\, \|K_\infty\|$",
    "kernel_spread": r"RMS of $\|K - \mathbb{E}K\| \,/\, \|\mathbb{E}K\|$",
}


def plot(tables: Tables) -> Iterator[Plot]:
    table = tables["convergence"]
    layers = some_layers(table[table["quantity"].isin(list(_DISTANCES))]["layer"])
    colours = shades(layers)
    if "falls" in table:  # a module's variances may do anything
        yield _variances(tables["kernel"], table, colours)
    yield _errors(table, colours)
    yield _dependence(table, colours)
    with_limits = tables["kernel"].dropna(subset="theory").query("layer > 0")
    if len(with_limits):
        yield _kernels(with_limits)
    yield _marginals(tables["histogram"], tables["quantiles"])


def _name(rows: pd.DataFrame) -> str:
    """Of the one layer that the rows are about."""
    return plain(rows["name"].iloc[0]) if "name" in rows else f"layer {rows['layer'].iloc[0]:g}"


def _decay(axis: Axes, rows: pd.DataFrame, colours: dict[Any, Any], power: float) -> None:
    """Sizes on logarithmic axes, for the layers that stand clear of their noise."""
    width_axis(axis, rows["width"] if len(rows) else [1])
    negative = rows["estimate"] < 0
    rows = rows.assign(estimate=rows["estimate"].abs(), negative=negative)
    clear = rows["estimate"] > 4 * rows["stderr"]
    rows = rows[rows["layer"].isin(rows["layer"][clear]) & rows["layer"].isin(list(colours))]
    if rows.empty:
        nothing_to_show(axis, "zero within errors")
        return
    for layer, colour in colours.items():
        for is_negative, part in rows[rows["layer"] == layer].groupby("negative"):
            name, marker = _name(part), "o"
            if is_negative:
                name, marker = f"{name}, negative", "v"
            points(axis, part["width"], part, color=colour, linestyle="", marker=marker, label=name)
    label = r"slope $-1/2$" if power == -0.5 else "slope $-1$"
    expected_to_fall = rows["falls"].eq(True) if "falls" in rows else True
    for _, part in rows[rows["reliable"].eq(True) & expected_to_fall].groupby("layer"):
        if part["predicted"].notna().all():
            axis.plot(
                part["width"],
                part["predicted"].abs(),
                **THEORY,
                alpha=0.6,
                label=label and "predicted",
            )
            label = ""
            continue
        weights = part["width"] * (part["estimate"] / part["stderr"].clip(lower=1e-300)) ** 2
        height = np.average(part["estimate"] / part["width"] ** power, weights=weights)
        axis.plot(part["width"], height * part["width"] ** power, **THEORY, alpha=0.6, label=label)
        label = ""
    log_scale(axis, rows["estimate"][rows["estimate"] > rows["stderr"]])


def _around_zero(axis: Axes, rows: pd.DataFrame, colours: dict[Any, Any]) -> None:
    axis.axhline(0, color="0.6", linewidth=0.8)
    for place, (layer, colour) in enumerate(colours.items()):
        part = rows[rows["layer"] == layer]
        if part.empty:
            continue
        axis.plot(part["width"], part["predicted"], **THEORY | {"color": colour})
        aside = 1.05 ** (place - (len(colours) - 1) / 2)
        points(axis, part["width"] * aside, part, color=colour, linestyle="", label=_name(part))
    width_axis(axis, rows["width"])


def _legend(axes: list[Axes]) -> None:
    entries = {n: h for axis in axes for h, n in zip(*axis.get_legend_handles_labels())}
    if entries:
        names = sorted(entries, key=lambda name: name.startswith(("predicted", "slope")))
        handles = [entries[name] for name in names]
        axes[0].figure.legend(handles, names, loc="outside upper center", ncols=min(6, len(names)))


def _variances(kernel: pd.DataFrame, table: pd.DataFrame, colours: dict[Any, Any]) -> Plot:
    diagonal = kernel[kernel["mu"] == kernel["nu"]].groupby(["layer", "width"], as_index=False)
    means = diagonal[["estimate", "stderr", "theory"]].mean().query("layer > 0 and estimate > 0")
    distances = table[table["quantity"] == "kernel_rms_error"]
    figure, axes = panels(2 if len(distances) else 1, size=(3.6, 3.0))
    for layer, colour in colours.items():
        rows, label = means[means["layer"] == layer], layer_label(kernel, layer)
        points(axes[0], rows["width"], rows, color=colour, linestyle="", label=label)
        axes[0].plot(rows["width"], rows["theory"], **THEORY | {"color": colour})
    width_axis(axes[0], kernel["width"])
    log_scale(axes[0], means["estimate"])
    axes[0].set_ylabel(r"variance, $K_{\mu\mu}$")
    caption = "Each layer's variance, and its limit (dashed) where it has one."
    if len(distances):
        _decay(axes[1], distances, colours, -0.5)
        axes[1].set_ylabel("distance from the limit")
        axes[1].yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        caption += " Right: how far one network's kernel is from the limit."
    _legend(axes)
    return Plot("scaling", figure, caption)


def _errors(table: pd.DataFrame, colours: dict[Any, Any]) -> Plot:
    of = dict(list(table.groupby("quantity")))
    labels = {
        "kernel_bias": r"relative bias of $\mathbb{E}\,K$",
        "characteristic_real_gap": r"Re $Z - Z_\infty$",
    }
    labels = {quantity: label for quantity, label in labels.items() if quantity in of}
    figure, axes = panels(1 + len(labels), size=(3.3, 3.0))
    distance = next(name for name in _DISTANCES if name in of)
    _decay(axes[0], of[distance], colours, -0.5)
    axes[0].set_ylabel(_DISTANCES[distance])
    for axis, (quantity, label) in zip(axes[1:], labels.items()):
        _around_zero(axis, of[quantity], colours)
        axis.set_ylabel(label)
    _legend(axes)
    caption = "The spread of one network's kernel about the mean at its own width."
    if labels:
        caption = (
            "From the left: how far one network's kernel is from the limit; the mean kernel's "
            "difference from it, projected on the limit"
            + (
                "; the characteristic function against its Gaussian value"
                if len(labels) > 1
                else ""
            )
            + ". Predicted lines have no fitted constant."
        )
    caption += " Bars are standard errors; open points are too heavy-tailed or too few to trust."
    return Plot("kernel_error", figure, caption)


def _dependence(table: pd.DataFrame, colours: dict[Any, Any]) -> Plot:
    titles = {
        "excess_kurtosis": "excess kurtosis",
        "neuron_dependence": r"Cov$(h_i^2, h_j^2)$, between neurons",
        "layer_dependence": r"Cov$(h_i^2, h_j^2)$, adjacent layers",
    }
    figure, axes = panels(3, size=(3.3, 3.0))
    for axis, (quantity, title) in zip(axes, titles.items()):
        _decay(axis, table[table["quantity"] == quantity], colours, -1.0)
        axis.set_ylabel(title)
    _legend(axes)
    return Plot(
        "dependence",
        figure,
        "What is left of non-Gaussianity and dependence, for unit-variance neurons. Triangles are the "
        "sizes of negative values. Layers that are zero within errors, as layer 1 must be, are left out.",
    )


def _kernels(table: pd.DataFrame) -> Plot:
    width = table["width"].max()
    table = table[table["width"] == width]
    layers = spread_out(table["layer"], 2)
    figure, axes = panels(3 * len(layers), size=(3.2, 2.6))
    for row, layer in enumerate(layers):
        entries = table[table["layer"] == layer]
        sampled, theory = (
            entries.pivot(index="mu", columns="nu", values=name).to_numpy()
            for name in ("estimate", "theory")
        )
        unit = np.abs(theory).max() or 1.0
        unit, suffix = (1.0, "") if 1e-3 < unit < 1e4 else (unit, f" / {unit:.2g}")
        low, high = min(0, theory.min() / unit), theory.max() / unit
        reach = np.abs(sampled - theory).max() / unit or 1.0
        images = (
            (f"sampled, $N = {width}$", sampled, "viridis", low, high),
            ("predicted", theory, "viridis", low, high),
            ("sampled − predicted", sampled - theory, "RdBu_r", -reach, reach),
        )
        for axis, (title, values, colours, lowest, highest) in zip(axes[3 * row :], images):
            figure.colorbar(axis.imshow(values / unit, colours, vmin=lowest, vmax=highest), ax=axis)
            axis.set(
                title=f"$K^{{{layer}}}${suffix} {title}",
                xlabel=r"input $\nu$",
                ylabel=r"input $\mu$",
            )
            for ticks in (axis.xaxis, axis.yaxis):
                ticks.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    return Plot("kernels", figure, "Mean kernels at the largest width, beside the recursion's.")


def _marginals(histogram: pd.DataFrame, quantiles: pd.DataFrame) -> Plot:
    widths = spread_out(histogram["width"], 3)
    figure, axes = panels(2 * len(widths), len(widths), size=(3.2, 2.4))
    grid = np.linspace(-5, 5, 200)
    for top, bottom, width in zip(axes, axes[len(widths) :], widths):
        bins, rows = histogram[histogram["width"] == width], quantiles[quantiles["width"] == width]
        top.stairs(bins["density"], [*bins["low"], bins["high"].iloc[-1]], fill=True, alpha=0.55)
        top.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), **THEORY)
        top.set(title=f"$N = {width}$", xlabel=r"$h / \sqrt{\Sigma}$", ylabel="density")
        top.set_ylim(0, max(0.42, 1.05 * histogram["density"].max()))
        z, band = rows["normal"], 1.96 * rows["stderr_if_normal"]
        bottom.fill_between(z, z - band, z + band, color="0.85", linewidth=0)
        bottom.plot(z, z, **THEORY)
        bottom.plot(z, rows["sampled"], "o", markersize=2.5)
        bottom.set(xlabel="normal quantile", ylabel="sampled quantile")
    return Plot(
        "gaussianity",
        figure,
        f"Pre-activations of layer {histogram['layer'].iloc[0]}, one from each network, against the "
        "predicted normal law (dashed), with a pointwise 95% band.",
    )
