"""The figures of `regression`."""

from collections.abc import Iterator

import numpy as np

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
    figure, (line, bins, cover) = panels(3)
    rows = tables["slice"]
    band = rows["mean"] - 2 * rows["std"], rows["mean"] + 2 * rows["std"]
    line.fill_between(rows["angle"], *band, alpha=0.25, linewidth=0)
    line.plot(rows["angle"], rows["mean"], label="mean ± 2 s.d.")
    line.plot(rows["angle"], rows["truth"], **THEORY, label="truth")
    line.plot(rows["angle"][rows["train"]], rows["truth"][rows["train"]], "ko")
    line.set(xlabel="angle on an ellipse of inputs", ylabel="output")
    line.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    rows = tables["calibration"]
    points(bins, rows["predicted"], rows, linestyle="")
    bins.axline((0, 0), slope=1, **THEORY)
    bins.set(xlabel="predicted variance", ylabel="mean squared error")
    bins.locator_params(axis="x", nbins=4)
    rows = tables["coverage"]
    points(cover, rows["nominal"], rows)
    cover.plot([0, 1], [0, 1], **THEORY)
    cover.set(xlabel="nominal coverage", ylabel="observed coverage")
    caption = (
        "A one-dimensional fit, and calibration on the test set. A calibrated model is on the "
        "dashed lines."
    )
    return Plot("uncertainty", figure, caption)


def _evidence(tables: Tables) -> Plot:
    grid = tables["evidence"].pivot(index="bias_var", columns="weight_var", values="log_evidence")
    figure, (axis,) = panels()
    loss = np.nanmax(grid) - grid.to_numpy()
    image = axis.pcolormesh(
        np.log10(grid.columns), np.log10(grid.index), loss + 1, cmap="viridis_r", norm="log"
    )
    figure.colorbar(image, ax=axis, label="1 + nats below the best")
    best = tables["chosen"].iloc[0]
    axis.plot(np.log10(best["weight_var"]), np.log10(best["bias_var"]), "r*", markersize=10)
    axis.set(xlabel=r"$\log_{10} \sigma_w^2$", ylabel=r"$\log_{10} \sigma_b^2$")
    return Plot(
        "evidence", figure, "The log evidence over the two variances; the star is its maximum."
    )
