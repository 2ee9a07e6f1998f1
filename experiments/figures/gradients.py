"""The figures of `gradients`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nngp_torch.lab import Plot, Tables, style

_MOST_NAMES = 16  # that fit along an axis
_LEAST_EIGENVALUE = 1e-4  # that is shown, beside the mean
_DODGE = 0.08  # of a layer, between the points of two widths
_LAWS = {"gaussian": "Gaussian weights", "orthogonal": "orthogonal weights"}


def plot(tables: Tables) -> Iterator[Plot]:
    if (tables["gradients"]["estimate"] > 0).any():
        yield _gradients(tables)
    yield _ntk(tables["ntk"], tables["ntk_entries"])
    if "jacobian" in tables:
        yield _jacobian(tables["jacobian"], tables["spectrum"])


def _layer_axis(axis: Axes, rows: pd.DataFrame) -> None:
    layers = rows["layer"].unique()
    axis.set_xlabel(r"layer $\ell$")
    if "name" in rows and len(layers) <= _MOST_NAMES:
        names = [style.layer_label(rows, layer) for layer in layers]
        axis.set_xticks(layers, names, rotation=40, ha="right", rotation_mode="anchor")
    else:
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _by_layer(axis: Axes, rows: pd.DataFrame) -> None:
    colours = style.shades(style.spread_out(rows["width"], 3))
    for number, (width, colour) in enumerate(colours.items()):
        series = rows[rows["width"] == width]
        places = series["layer"] + _DODGE * (number - (len(colours) - 1) / 2)
        style.points(axis, places, series, color=colour, ls="", label=f"$N = {width}$")
    _layer_axis(axis, rows)


def _gradients(tables: Tables) -> Plot:
    table, exact = tables["gradients"], tables.get("second_moments")
    has_theory = bool((table["theory"] > 0).any())
    figure, axes = style.panels(1 + has_theory + (exact is not None), size=(3.5, 3.1))
    alive = table[table["estimate"] > 0]
    _by_layer(axes[0], alive)
    limit = table[(table["width"] == table["width"].max()) & (table["theory"] > 0)]
    if len(limit) == 1:  # a line through one point would not show
        axes[0].axhline(limit["theory"].item(), **style.THEORY)
    else:
        axes[0].plot(limit["layer"], limit["theory"], **style.THEORY)
    style.log_scale(axes[0], [*alive["estimate"], *limit["theory"]])
    axes[0].set_ylabel(r"mean squared gradient $G^\ell = \|\partial f / \partial h^\ell\|^2$")
    if has_theory:
        rows = table[table["theory"] > 0]
        errors = np.hypot(rows["stderr"], rows["theory_stderr"]) / rows["theory"]
        _by_layer(axes[1], rows.assign(estimate=rows["estimate"] / rows["theory"], stderr=errors))
        axes[1].axhline(1, **style.THEORY)
        axes[1].set_ylabel(r"ratio to the mean field, $G^\ell / G^\ell_\infty$")
    if exact is not None:
        for layer, colour in zip(style.some_layers(exact["layer"], 3), style.palette()):
            rows = exact[exact["layer"] == layer]
            style.against_theory(
                axes[-1], rows, color=colour, marker="s", label=style.layer_label(rows, layer)
            )
        style.log_scale(axes[-1], [*exact["estimate"], *exact["theory"]])
        axes[-1].set_ylabel(r"mean square error, $\mathrm{E}\,(G^\ell / G^\ell_\infty - 1)^2$")
    meaning = "mean field" if exact is None else "mean field; on the right, exact"
    style.legend(figure, {"--": meaning} if has_theory else {})
    caption = "Each layer's squared gradient, averaged over the inputs. Zeros are left out."
    return Plot("gradients", figure, caption)


def _ntk(table: pd.DataFrame, entries: pd.DataFrame) -> Plot:
    has_limit = bool(entries["theory"].notna().all())
    figure, (mean, spread, *by_entry) = style.panels(2 + has_limit, size=(3.5, 3.1))
    rows, colour = table[table["quantity"] == "ntk_diagonal"], next(style.palette())
    style.against_theory(mean, rows, color=colour, label="sampled")
    mean.set_ylabel(r"mean diagonal of the NTK, $\Theta_{\mu\mu}$")
    rows = table[table["quantity"] == "ntk_spread"]
    line = rows["estimate"].iloc[-1] * np.sqrt(rows["width"].iloc[-1] / rows["width"])
    style.points(spread, rows["width"], rows, color=colour, ls="")
    style.prediction(spread, rows["width"], line, colour, linestyle=":")
    style.width_axis(spread, rows["width"])
    style.log_scale(spread, [*rows["estimate"], *line])
    spread.set_ylabel(r"relative spread, $\mathrm{sd}\,\Theta / \Theta$")
    for axis in by_entry:
        for width, colour in style.shades(style.spread_out(entries["width"], 2)).items():
            rows = entries[entries["width"] == width]
            style.points(axis, rows["theory"], rows, color=colour, ls="", label=f"$N = {width}$")
        ends = [entries["theory"].min(), entries["theory"].max()]
        axis.plot(ends, ends, **style.THEORY)
        axis.set_xlabel(r"entry of the limit, $\Theta_{\infty, \mu\nu}$")
        axis.set_ylabel(r"mean entry of the NTK, $\Theta_{\mu\nu}$")
    limit = {"--": r"limit $\Theta_\infty$"} if has_limit else {}
    style.legend(figure, limit | {":": "$N^{-1/2}$, through the last point"})
    return Plot("ntk", figure, "The NTK's mean, and its spread between networks.")


def _jacobian(table: pd.DataFrame, spectrum: pd.DataFrame) -> Plot:
    figure, (shares, mean, variance) = style.panels(3, size=(3.5, 3.1))
    for (law, label), colour in zip(_LAWS.items(), style.palette()):
        rows = spectrum[spectrum["law"] == law]
        values = rows["eigenvalue"].clip(lower=_LEAST_EIGENVALUE)
        shares.plot(values, rows["share_below"], color=colour, label=label)
        for axis, name in ((mean, "mean"), (variance, "relative variance")):
            rows = table[table["quantity"] == f"{name}, {law}"]
            style.against_theory(axis, rows, color=colour, label=label)
    shares.set(xscale="log", ylim=(0, 1))
    shares.set_xlabel(r"eigenvalue $\lambda$ of $J^\top J$ over the predicted mean")
    shares.set_ylabel(f"share of eigenvalues below, at $N = {spectrum['width'].iloc[0]}$")
    mean.set_ylabel(r"mean eigenvalue $\bar\lambda$ over its prediction")
    variance.set_ylabel(r"relative variance, $\mathrm{Var}\,\lambda / \bar\lambda^2$")
    style.legend(figure, {"o": "sampled", "--": r"predicted, as $N \to \infty$"})
    caption = (
        "The spectrum of the Jacobian J of the last layer by the input, whose predicted mean is "
        f"10^{table['log10_predicted_mean'].iloc[-1]:.3f}. Eigenvalues below {_LEAST_EIGENVALUE:g} "
        "of that are drawn there."
    )
    return Plot("jacobian", figure, caption)
