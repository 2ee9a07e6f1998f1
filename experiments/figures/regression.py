"""The figures of `regression`."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nngp_torch.lab import Tables
from nngp_torch.lab.style import (
    THEORY,
    Plot,
    legend,
    log_scale,
    palette,
    panels,
    plain,
    points,
    width_axis,
)

_MOST_TARGETS, _MOST_CLASSES, _MOST_INTERVALS = 5, 20, 150
_BASELINES = {"constant": ":", "linear": "-."}


def plot(tables: Tables) -> Iterator[Plot]:
    if "reliability" in tables:
        yield _classes(tables)
    elif "predictions" in tables:
        yield _predictions(tables)
    yield _learning_curve(tables)
    yield _uncertainty(tables)
    if "evidence" in tables:
        yield _evidence(tables)


def _by_target(table: pd.DataFrame) -> list[tuple[str | None, pd.DataFrame]]:
    """The first few. Tables of format 1 name none."""
    groups = table.groupby("target", sort=False) if "target" in table else [(None, table)]
    return [(name, rows) for name, rows in groups][:_MOST_TARGETS]


def _draw_intervals(axis: Axes, x: pd.Series, rows: pd.DataFrame, label: str) -> None:
    """Bars for only the first rows, since more would hide each other."""
    shown = rows.head(_MOST_INTERVALS)
    axis.vlines(x[: len(shown)], shown["low"], shown["high"], alpha=0.25, linewidth=0.7)
    axis.plot(x, rows["mean"], ".", color=next(palette()), label=label)


def _predictions(tables: Tables) -> Plot:
    targets, data = _by_target(tables["predictions"]), tables["data"]
    figure, (along, *axes) = panels(1 + len(targets))
    (first, predicted), test = targets[0], data[data["part"] == "test"]
    own, other = islice(palette(), 2)
    train = data[data["part"] == "train"]
    along.plot(train["value"], train["observed"], ".", color="0.75", label="training")
    along.plot(test["value"], test["observed"], ".", color=other, label="test")
    if "curve" in tables:
        curve = _by_target(tables["curve"])[0][1]
        along.fill_between(
            curve["value"],
            curve["low"],
            curve["high"],
            alpha=0.2,
            linewidth=0,
            label="95% interval",
        )
        along.plot(curve["value"], curve["mean"], color=own, label="predicted")
    else:
        _draw_intervals(along, test["value"], predicted, label="predicted for a test row")
    along.set(xlabel=plain(data["feature"].iloc[0]), ylabel=plain(first))
    for axis, (name, rows) in zip(axes, targets):
        _draw_intervals(axis, rows["observed"], rows, label="predicted for a test row")
        ends = rows["observed"].min(), rows["observed"].max()
        axis.plot(ends, ends, **THEORY, label="predicted = observed")
        axis.set(xlabel=plain(f"observed {name}"), ylabel=plain(f"predicted {name}"))
    legend(figure)
    caption = (
        "The data against the feature that the target follows most closely, and the test rows' "
        "predictions, with 95% intervals."
    )
    return Plot("predictions", figure, caption)


def _classes(tables: Tables) -> Plot:
    rows = tables["predictions"]
    common = pd.concat([rows["observed"], rows["predicted"]]).value_counts().index
    labels = sorted(common[:_MOST_CLASSES], key=lambda label: (len(str(label)), str(label)))
    counts = pd.crosstab(rows["observed"], rows["predicted"])
    counts = counts.reindex(index=labels, columns=labels, fill_value=0).to_numpy()
    figure, (confusion, reliability) = panels(2, size=(3.5, 3.2))
    confusion.imshow(counts, cmap="Blues")
    for down, across in np.argwhere(counts):
        colour = "white" if counts[down, across] > counts.max() / 2 else "black"
        text = str(counts[down, across])
        confusion.text(across, down, text, ha="center", va="center", color=colour, fontsize=7)
    names = [plain(label, 12) for label in labels]
    confusion.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 2))
    confusion.set_yticks(range(len(names)), names)
    confusion.set(xlabel="predicted class", ylabel="observed class")
    bins = tables["reliability"]
    points(reliability, bins["predicted"], bins, linestyle="", label="test rows")
    reliability.plot(
        [bins["predicted"].min(), 1], [bins["predicted"].min(), 1], **THEORY, label="calibrated"
    )
    legend(figure)
    reliability.set(xlabel="probability of the predicted class", ylabel="share that is right")
    caption = "The test rows by class, and whether their probabilities are borne out."
    return Plot("predictions", figure, caption)


def _learning_curve(tables: Tables) -> Plot:
    targets = _by_target(tables["learning_curve"])
    curves = [(name, key, part) for name, rows in targets for key, part in rows.groupby("quantity")]
    figure, axes = panels(len(curves) + 1)
    for axis, (name, quantity, rows) in zip(axes, curves):
        points(axis, rows["train_size"], rows, label="network")
        width_axis(axis, rows["train_size"], "training inputs")
        axis.set_ylabel(f"test {str(quantity).replace('_', ' ')}")
        axis.set_title(plain(name) if len(targets) > 1 else "")
        if "baselines" in tables:
            every = tables["baselines"]
            same = every[(every["target"] == name) & (every["quantity"] == quantity)]
            for model, line in _BASELINES.items():
                value = same.loc[same["model"] == model, "estimate"].iloc[0]
                axis.axhline(value, color="grey", linestyle=line, label=model)
    _draw_approach(axes[-1], tables["finite_width"])
    legend(figure)
    beside = ", beside baselines that have all the training rows," if "baselines" in tables else ""
    caption = (
        f"The limit kernel's test error{beside} and how sampled finite-width kernels' predictions "
        "approach the limit's."
    )
    return Plot("learning_curve", figure, caption)


def _draw_approach(axis: Axes, rows: pd.DataFrame) -> None:
    points(axis, rows["width"], rows, marker="s", linestyle="", label="finite width")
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


def _uncertainty(tables: Tables) -> Plot:
    has_slice = "slice" in tables  # only in runs of format 1
    figure, axes = panels(3 if has_slice else 2)
    bins, cover = axes[-2:]
    rows = tables["calibration"]
    points(bins, rows["predicted"], rows, linestyle="", label="test rows")
    ends = rows["predicted"].min(), rows["predicted"].max()
    bins.plot(ends, ends, **THEORY, label="calibrated")
    bins.set(xlabel="predicted variance", ylabel="mean squared error")
    bins.locator_params(axis="x", nbins=4)
    rows = tables["coverage"]
    points(cover, rows["nominal"], rows, linestyle="")
    cover.plot([0, 1], [0, 1], **THEORY)
    cover.set(xlabel="nominal coverage", ylabel="observed coverage")
    caption = "Calibration on the test set. A calibrated model is on the dashed lines."
    if has_slice:
        _draw_slice(axes[0], tables["slice"])
        caption = f"A one-dimensional fit. {caption}"
    legend(figure)
    return Plot("uncertainty", figure, caption)


def _draw_slice(axis: Axes, rows: pd.DataFrame) -> None:
    band = rows["mean"] - 2 * rows["std"], rows["mean"] + 2 * rows["std"]
    axis.fill_between(rows["angle"], *band, alpha=0.25, linewidth=0)
    axis.plot(rows["angle"], rows["mean"], label="mean ± 2 s.d.")
    axis.plot(rows["angle"], rows["truth"], ":", color="black", label="truth")
    axis.plot(rows["angle"][rows["train"]], rows["truth"][rows["train"]], "ks", label="training")
    axis.set(xlabel="angle on an ellipse of inputs", ylabel="output")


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
    if best["bias_var"] > 0:
        axis.plot(
            np.log10(best[weight]), np.log10(best["bias_var"]), "r*", markersize=10, label="chosen"
        )
        legend(figure)
    axis.set(xlabel=label, ylabel=r"$\log_{10} \sigma_b^2$")
    return Plot(
        "evidence", figure, "The log evidence over the two variances; the star marks those chosen."
    )
