"""The figures of `regression`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nngp_torch.lab import Tables
from nngp_torch.lab.style import THEORY, Plot, log_scale, panels, points, width_axis


def plot(tables: Tables) -> Iterator[Plot]:
    curves = list(tables["learning_curve"].groupby("quantity"))
    figure, axes = panels(len(curves) + 1)
    for axis, (quantity, rows) in zip(axes, curves):
        points(axis, rows["train_size"], rows)
        width_axis(axis, rows["train_size"], "training inputs")
        axis.set_ylabel(f"test {quantity.replace('_', ' ')}")
    rows, axis = tables["finite_width"], axes[-1]
    points(axis, rows["width"], rows, linestyle="")
    last = rows.iloc[-1]
    axis.plot(
        rows["width"],
        last["estimate"] * (last["width"] / rows["width"]) ** 0.5,
        **THEORY,
        label="slope $-1/2$",
    )
    width_axis(axis, rows["width"])
    log_scale(axis, rows["estimate"])
    axis.set_ylabel("distance from the limit's mean")
    axis.legend()
    caption = "The limit kernel's test error, and how sampled finite-width kernels' predictions approach it."
    yield Plot("learning_curve", figure, caption)
    yield _uncertainty(tables)
    if "evidence" in tables:
        yield _evidence(tables)


def _uncertainty(tables: Tables) -> Plot:
    has_slice = "slice" in tables
    figure, axes = panels(3 if has_slice else 2)
    bins, cover = axes[-2:]
    rows = tables["calibration"]
    points(bins, rows["predicted"], rows, linestyle="")
    bins.axline((0, 0), slope=1, **THEORY)
    bins.set(xlabel="predicted variance", ylabel="mean squared error")
    bins.locator_params(axis="x", nbins=4)
    rows = tables["coverage"]
    points(cover, rows["nominal"], rows)
    cover.plot([0, 1], [0, 1], **THEORY)
    cover.set(xlabel="nominal coverage", ylabel="observed coverage")
    caption = "Calibration on the test set. A calibrated model is on the dashed lines."
    if has_slice:
        _draw_slice(axes[0], tables["slice"])
        caption = f"A one-dimensional fit. {caption}"
    return Plot("uncertainty", figure, caption)


def _draw_slice(axis: Axes, rows: pd.DataFrame) -> None:
    band = rows["mean"] - 2 * rows["std"], rows["mean"] + 2 * rows["std"]
    axis.fill_between(rows["angle"], *band, alpha=0.25, linewidth=0)
    axis.plot(rows["angle"], rows["mean"], label="mean ± 2 s.d.")
    axis.plot(rows["angle"], rows["truth"], **THEORY, label="truth")
    axis.plot(rows["angle"][rows["train"]], rows["truth"][rows["train"]], "ko")
    axis.set(xlabel="angle on an ellipse of inputs", ylabel="output")
    axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _evidence(tables: Tables) -> Plot:
    if "weight_var" in tables["evidence"]:
        weight, label = "weight_var", r"$\log_{10} \sigma_w^2$"
    else:
        weight, label = "weight_var_factor", r"$\log_{10}$ of the factor on every $\sigma_w^2$"
    grid = tables["evidence"].pivot(index="bias_var", columns=weight, values="log_evidence")
    figure, (axis,) = panels()
    loss = np.nanmax(grid) - grid.to_numpy()
    image = axis.pcolormesh(
        np.log10(grid.columns), np.log10(grid.index), loss + 1, cmap="viridis_r", norm="log"
    )
    figure.colorbar(image, ax=axis, label="1 + nats below the best")
    best = tables["chosen"].iloc[0]
    axis.plot(np.log10(best[weight]), np.log10(best["bias_var"]), "r*", markersize=10)
    axis.set(xlabel=label, ylabel=r"$\log_{10} \sigma_b^2$")
    return Plot(
        "evidence", figure, "The log evidence over the two variances; the star is its maximum."
    )
