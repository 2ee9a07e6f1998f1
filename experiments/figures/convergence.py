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
    legend,
    log_scale,
    palette,
    panels,
    points,
    prediction,
    shades,
    some_layers,
    spread_out,
    width_axis,
    zero_line,
)

from .noise import is_clear_of_zero

Meanings = dict[str, str]  # of the styles that a panel used, for the legend

# Each quantity's label, and its words in a caption.
_DISTANCES = {
    "kernel_rms_error": (
        r"RMS of $\|K - K_\infty\| \,/\, \|K_\infty\|$",
        "how far one network's kernel is from the limit",
    ),
    "kernel_spread": (
        r"RMS of $\|K - \mathbb{E}K\| \,/\, \|\mathbb{E}K\|$",
        "the spread of one network's kernel about the mean at its own width",
    ),
}
_DIFFERENCES = {
    "kernel_bias": (
        r"relative bias of $\mathbb{E}\,K$",
        "the mean kernel's difference from the limit, projected on the limit",
    ),
    "characteristic_real_gap": (
        r"Re $Z - Z_\infty$",
        "the characteristic function less its Gaussian value",
    ),
}
_DEPENDENCES = {
    "excess_kurtosis": ("excess kurtosis", "what is left of non-Gaussianity"),
    "neuron_dependence": (r"Cov$(h_i^2, h_j^2)$, between neurons", "dependence within a layer"),
    "layer_dependence": (r"Cov$(h_i^2, h_j^2)$, adjacent layers", "dependence between layers"),
}


def plot(tables: Tables) -> Iterator[Plot]:
    table = tables["convergence"]
    layers = some_layers(table[table["quantity"].isin(list(_DISTANCES))]["layer"])
    colours = shades(layers)
    if "falls" in table:  # a module's variances may do anything
        yield _variances(tables["kernel"], table, colours)
    yield from _errors(table, colours)
    yield from _dependence(table, colours)
    with_limits = tables["kernel"].dropna(subset="theory").query("layer > 0")
    if len(with_limits):
        yield _kernels(with_limits)
    yield _marginals(tables["histogram"], tables["quantiles"])


def _clear_of_noise(table: pd.DataFrame, quantity: str, colours: dict[Any, Any]) -> pd.DataFrame:
    """A quantity's rows, for those of the layers shown at which it isn't zero within errors."""
    rows = table[(table["quantity"] == quantity) & table["layer"].isin(list(colours))]
    clear = is_clear_of_zero(rows)
    return rows[rows["layer"].isin(rows["layer"][clear])]


def _decay(axis: Axes, rows: pd.DataFrame, colours: dict[Any, Any], power: float) -> Meanings:
    """Sizes on logarithmic axes."""
    rows = rows.assign(estimate=rows["estimate"].abs(), negative=rows["estimate"] < 0)
    meanings = {}
    for (layer, is_negative), part in rows.groupby(["layer", "negative"]):
        look = {"marker": "v"} if is_negative else {"label": layer_label(rows, layer)}
        points(axis, part["width"], part, color=colours[layer], linestyle="", **look)
        if is_negative:
            meanings["v"] = "size of a negative value"
    for layer in rows["layer"][rows["negative"].groupby(rows["layer"]).transform("all")].unique():
        axis.errorbar([], [], [], fmt="o", color=colours[layer], label=layer_label(rows, layer))
    expected_to_fall = rows["falls"].eq(True) if "falls" in rows else True
    for layer, part in rows[rows["reliable"].eq(True) & expected_to_fall].groupby("layer"):
        if len(part) < 2:
            continue
        if part["predicted"].notna().all():
            prediction(axis, part["width"], part["predicted"].abs(), colours[layer])
            meanings["--"] = "predicted"
            continue
        weights = part["width"] * (part["estimate"] / part["stderr"].clip(lower=1e-300)) ** 2
        height = np.average(part["estimate"] / part["width"] ** power, weights=weights)
        axis.plot(part["width"], height * part["width"] ** power, ":", color=colours[layer])
        meanings[":"] = "slope $-1/2$" if power == -0.5 else "slope $-1$"
    width_axis(axis, rows["width"])
    log_scale(axis, rows["estimate"][rows["estimate"] > rows["stderr"]])
    return meanings


def _around_zero(axis: Axes, rows: pd.DataFrame, colours: dict[Any, Any]) -> Meanings:
    zero_line(axis)
    for place, (layer, colour) in enumerate(colours.items()):
        part, label = rows[rows["layer"] == layer], layer_label(rows, layer)
        if part.empty:
            continue
        prediction(axis, part["width"], part["predicted"], colour)
        aside = 1.05 ** (place - (len(colours) - 1) / 2)
        points(axis, part["width"] * aside, part, color=colour, linestyle="", label=label)
    width_axis(axis, rows["width"])
    return {"--": "predicted"} if rows["predicted"].notna().any() else {}


def _variances(kernel: pd.DataFrame, table: pd.DataFrame, colours: dict[Any, Any]) -> Plot:
    diagonal = kernel[kernel["mu"] == kernel["nu"]].groupby(["layer", "width"], as_index=False)
    means = diagonal[["estimate", "stderr", "theory"]].mean().query("layer > 0 and estimate > 0")
    distances = _clear_of_noise(table, "kernel_rms_error", colours)
    figure, axes = panels(2 if len(distances) else 1, size=(3.6, 3.0))
    for layer, colour in colours.items():
        rows, label = means[means["layer"] == layer], layer_label(kernel, layer)
        points(axes[0], rows["width"], rows, color=colour, linestyle="", label=label)
        prediction(axes[0], rows["width"], rows["theory"], colour)
    width_axis(axes[0], kernel["width"])
    log_scale(axes[0], means["estimate"])
    axes[0].set_ylabel(r"variance, $K_{\mu\mu}$")
    caption = "Each layer's variance, and its limit (dashed) where it has one."
    meanings = {"--": "predicted"} if means["theory"].notna().any() else {}
    if len(distances):
        meanings |= _decay(axes[1], distances, colours, -0.5)
        axes[1].set_ylabel("distance from the limit")
        axes[1].yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        caption += " Right: how far one network's kernel is from the limit."
    legend(figure, meanings)
    return Plot("scaling", figure, caption)


def _errors(table: pd.DataFrame, colours: dict[Any, Any]) -> Iterator[Plot]:
    of = dict(list(table[table["layer"].isin(list(colours))].groupby("quantity")))
    distance = next(name for name in _DISTANCES if name in of)
    clear = _clear_of_noise(table, distance, colours)
    shown = [*([distance] if len(clear) else []), *(name for name in _DIFFERENCES if name in of)]
    if not shown:
        return
    figure, axes = panels(len(shown), size=(3.3, 2.9))
    meanings, described = Meanings(), []
    for axis, quantity in zip(axes, shown):
        if quantity == distance:
            meanings |= _decay(axis, clear, colours, -0.5)
        else:
            meanings |= _around_zero(axis, of[quantity], colours)
        label, description = (_DISTANCES | _DIFFERENCES)[quantity]
        axis.set_ylabel(label)
        described.append(description)
    legend(figure, meanings)
    caption = f"Against width: {'; '.join(described)}. Bars are standard errors."
    if "--" in meanings:
        caption += " Predicted lines have no fitted constant."
    if not all(of[quantity]["reliable"].all() for quantity in shown):
        caption += " Open points are too heavy-tailed or too few to trust."
    yield Plot("kernel_error", figure, caption)


def _dependence(table: pd.DataFrame, colours: dict[Any, Any]) -> Iterator[Plot]:
    every = {name: _clear_of_noise(table, name, colours) for name in _DEPENDENCES}
    shown = {name: rows for name, rows in every.items() if len(rows)}
    if not shown:
        return
    figure, axes = panels(len(shown), size=(3.3, 2.9))
    meanings = Meanings()
    for axis, (quantity, rows) in zip(axes, shown.items()):
        meanings |= _decay(axis, rows, colours, -1.0)
        axis.set_ylabel(_DEPENDENCES[quantity][0])
    legend(figure, meanings)
    caption = (
        f"Against width, for unit-variance neurons: {'; '.join(_DEPENDENCES[n][1] for n in shown)}. "
        "What is zero within errors, as layer 1 must be, is left out."
    )
    yield Plot("dependence", figure, caption)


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
    grid, colour = np.linspace(-5, 5, 200), next(palette())
    for top, bottom, width in zip(axes, axes[len(widths) :], widths):
        bins, rows = histogram[histogram["width"] == width], quantiles[quantiles["width"] == width]
        top.stairs(
            bins["density"],
            [*bins["low"], bins["high"].iloc[-1]],
            fill=True,
            alpha=0.55,
            color=colour,
            label="histogram",
        )
        top.plot(
            grid,
            np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi),
            **THEORY,
            label="predicted normal law",
        )
        top.set(title=f"$N = {width}$", xlabel=r"$h / \sqrt{\Sigma}$", ylabel="density")
        top.set_ylim(0, max(0.42, 1.05 * histogram["density"].max()))
        z, band = rows["normal"], 1.96 * rows["stderr_if_normal"]
        bottom.fill_between(z, z - band, z + band, color="0.85", linewidth=0, label="its 95% band")
        bottom.plot(z, z, **THEORY)
        bottom.plot(z, rows["sampled"], "o", markersize=2.5, color=colour, label="quantiles")
        bottom.set(xlabel="normal quantile", ylabel="sampled quantile")
    legend(figure)
    return Plot(
        "gaussianity",
        figure,
        f"Pre-activations of layer {histogram['layer'].iloc[0]}, one from each network, against the "
        "predicted normal law (dashed), with a pointwise 95% band.",
    )
