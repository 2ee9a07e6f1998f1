"""Test errors and calibration of predictions. Errors are across test inputs."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
import scipy
import torch
from scipy import special
from torch import Tensor

from ..sampling.accumulators import Moments
from .claims import Claim, Decided, Frequency, HasFrequencies
from .verdicts import HOLDS, NOT_RESOLVED, with_error

Row = dict[str, Any]

# By an interval's level: the margin of its coverage, and what errors that aren't quite Gaussian may
# add to it. The 50% intervals show a model that is too unsure, which the 95% ones can't.
_COVERAGES = {0.95: (0.1, 0.02), 0.5: (0.2, 0.05)}
_CONFIDENCE = (0.1, 0.02)  # the same, for the probability of the predicted class
_FIT_ERRORS = 2.5  # standard errors allowed for what the training rows estimate


def average(values: Tensor) -> Row:
    values = values.double()
    size = float(values.abs().max()) or 1.0  # their squares might overflow
    return {
        "estimate": float(values.mean()),
        "stderr": size * float((values / size).std()) / math.sqrt(len(values)),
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


def half_width(level: float) -> float:
    """Of a central interval, in standard deviations."""
    return float(special.ndtri((1 + level) / 2))


def coverage(residuals: Tensor) -> list[Row]:
    """How often central intervals hold the target, for errors [test, outputs] in standard deviations."""
    return [
        {"nominal": level} | average((residuals.abs() <= half_width(level)).double().mean(1))
        for level in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
    ]


def intervals_are_calibrated(residuals: dict[str, Tensor], training_rows: int) -> Claim:
    """For each target's name, its errors [test] in predicted standard deviations."""
    frequencies = []
    for name, values in residuals.items():
        for level, (margin, not_gaussian) in _COVERAGES.items():
            z = half_width(level)
            # The coverage's slope in the log of the intervals' size.
            slope = 2 * z * NormalDist().pdf(z)
            allowed = not_gaussian + _FIT_ERRORS * slope / math.sqrt(2 * training_rows)
            what = f"{level:.0%} intervals{f' of {name}' if len(residuals) > 1 else ''} cover"
            hits = int((values.abs() <= z).sum())
            frequencies.append(Frequency(what, hits, len(values), level, margin, allowed))
    return HasFrequencies("The predicted intervals are calibrated", frequencies)


def probabilities_are_calibrated(confidence: Tensor, is_right: Tensor, training_rows: int) -> Claim:
    """From the probability [test] of each predicted class, and whether that is the true one."""
    expected, (margin, allowed) = float(confidence.mean()), _CONFIDENCE
    allowed += _FIT_ERRORS * math.sqrt(expected * (1 - expected) / training_rows)
    what = f"with a mean probability of {expected:.1%}, it is right for"
    frequency = Frequency(what, int(is_right.sum()), len(is_right), expected, margin, allowed)
    return HasFrequencies("The predicted class's probability is calibrated", [frequency])


def errors_follow_variances(variance: Tensor, squares: Tensor) -> Claim:
    """It describes the data, and is no theorem, so it is shown or not shown, and never refuted."""
    statement = "A larger predicted variance means a larger error"
    if len(variance) < 20 or torch.equal(variance.min(), variance.max()):
        why = "this needs 20 test inputs or more, with different variances"
        return Decided(statement, NOT_RESOLVED, why)
    if torch.equal(squares.min(), squares.max()):
        return Decided(statement, NOT_RESOLVED, "all errors are equal")
    result = scipy.stats.spearmanr(variance, squares.mean(1), alternative="greater")
    found = f"rank correlation {result.statistic:.2f}, p = {result.pvalue:.1g}"
    if result.pvalue < 0.001:
        return Decided(statement, HOLDS, found)
    if result.statistic > 0:
        return Decided(statement, NOT_RESOLVED, f"{found}; more test inputs would resolve it")
    return Decided(statement, NOT_RESOLVED, f"{found}; the prior may not suit these data")
