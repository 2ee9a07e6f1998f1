"""Test errors and calibration of predictions. Errors are across test inputs."""

import math
from typing import Any

import numpy as np
import scipy
import torch
from scipy import special
from torch import Tensor

from ..sampling.accumulators import Moments
from .claims import Claim, Decided
from .verdicts import HOLDS, NOT_RESOLVED, with_error

Row = dict[str, Any]


def average(values: Tensor) -> Row:
    values = values.double()
    return {
        "estimate": float(values.mean()),
        "stderr": float(values.std()) / math.sqrt(len(values)),
    }


def root(squares: Moments) -> Row:
    """The root of a mean square."""
    rms = float(squares.mean.sqrt())
    return {"estimate": rms, "stderr": float(squares.stderr) / (2 * rms) if rms else 0.0}


def columns(rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([row["estimate"] for row in rows]), np.array([row["stderr"] for row in rows])


def errors(mean: Tensor, targets: Tensor, classify: bool) -> list[Row]:
    rows = [{"quantity": "mean_squared_error"} | average((mean - targets).square().mean(1))]
    if classify:
        rows.append({"quantity": "accuracy"} | average(mean.argmax(1) == targets.argmax(1)))
    return rows


def sentence(row: Row, setting: str) -> str:
    name = row["quantity"].replace("_", " ").capitalize()
    return f"{name} {with_error(row['estimate'], row['stderr'])} with {setting}."


def by_variance(variance: Tensor, squares: Tensor) -> list[Row]:
    """The squared error [test, outputs] in ten bins of the predicted variance."""
    bins = variance.argsort().tensor_split(min(10, len(variance) // 2))
    return [{"predicted": float(variance[b].mean())} | average(squares[b].mean(1)) for b in bins]


def coverage(variance: Tensor, squares: Tensor) -> list[Row]:
    """How often central intervals hold the target."""
    return [
        {"nominal": level}
        | average(
            (squares <= special.ndtri((1 + level) / 2) ** 2 * variance[:, None]).double().mean(1)
        )
        for level in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
    ]


def errors_follow_variances(variance: Tensor, squares: Tensor) -> Claim:
    """It describes the data, and is no theorem, so it is shown or not shown, and never refuted."""
    statement = "A larger predicted variance means a larger error"
    if len(variance) < 20 or torch.equal(variance.min(), variance.max()):
        why = "this needs 20 test inputs or more, with different variances"
        return Decided(statement, NOT_RESOLVED, why)
    result = scipy.stats.spearmanr(variance, squares.mean(1), alternative="greater")
    found = f"rank correlation {result.statistic:.2f}, p = {result.pvalue:.1g}"
    if result.pvalue < 0.001:
        return Decided(statement, HOLDS, found)
    if result.statistic > 0:
        return Decided(statement, NOT_RESOLVED, f"{found}; more test inputs would resolve it")
    return Decided(statement, NOT_RESOLVED, f"{found}; the prior may not suit these data")
