"""The plain answers: how each layer's variance scales, and which width brings it near its limit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...primitives import triangles
from ..verdicts import FAILS, Verdict
from .limit_claims import LimitClaims
from .width_result import WidthResult

THRESHOLDS = 0.1, 0.01
MEASURED, EXTRAPOLATED, ALREADY = "measured", "extrapolated", "already"
NO_LIMIT, LEVELS_OFF, UNKNOWN = "no limit", "levels off", "unknown"
_SLOWEST_FALL = -0.3  # a distance that falls with a power of N above this may be levelling off


class Value(NamedTuple):
    estimate: float
    stderr: float


class Crossing(NamedTuple):
    """Where a distance falls below a threshold. With `ALREADY`, that is at or before the width."""

    how: str
    width: Value = Value(math.nan, math.nan)


def _with_error(
    function: Callable[[np.ndarray], float], values: np.ndarray, errors: np.ndarray
) -> Value:
    """The values' errors are independent."""
    steps = np.diag(np.minimum(errors, values / 2))
    changes = [(function(values + step) - function(values - step)) / 2 for step in steps]
    return Value(function(values), float(np.linalg.norm(changes)))


def _by_expansion(widths: np.ndarray, distances: np.ndarray, threshold: float) -> float:
    """From d² = a/N + b/N² + …, with as many terms as there are widths."""
    small = widths[-1] / widths
    terms = np.linalg.solve(np.vander(small), distances**2 / small)
    roots = np.roots([*terms, -(threshold**2)])
    positive = roots.real[(roots.imag == 0) & (roots.real > 0)]
    return float(widths[-1] / positive.min()) if len(positive) else math.nan


def _by_power_law(widths: np.ndarray, distances: np.ndarray, threshold: float) -> float:
    """Between two widths."""
    logs = np.log(distances[::-1])
    return float(np.exp(np.interp(math.log(threshold), logs, np.log(widths[::-1]))))


def crossing(
    widths: np.ndarray, distances: np.ndarray, errors: np.ndarray, threshold: float
) -> Crossing:
    """The error counts the noise, and the change under one more order in 1/N or under a power law."""
    above = np.flatnonzero(distances > threshold)
    if not len(above):
        return Crossing(ALREADY, Value(float(widths[0]), math.nan))
    if len(widths) < 2:
        return Crossing(UNKNOWN)

    def through(places: Sequence[int]) -> Value:
        chosen = list(places)
        return _with_error(
            lambda d: _by_expansion(widths[chosen], d, threshold), distances[chosen], errors[chosen]
        )

    last = int(above[-1])
    if last + 1 < len(widths):
        pair = [last, last + 1]
        found, how = through(pair), MEASURED
        drift = found.estimate - _by_power_law(widths[pair], distances[pair], threshold)
    else:
        slope = math.log(distances[last] / distances[last - 1], widths[last] / widths[last - 1])
        if slope > _SLOWEST_FALL:
            return Crossing(UNKNOWN)
        found, how = through([last - 1, last]), EXTRAPOLATED
        if last > 1:
            finer = through([last - 2, last - 1, last])
            drift = finer.estimate - found.estimate
        else:
            drift = widths[last] * (distances[last] / threshold) ** 2 - found.estimate
    error = math.hypot(found.stderr, drift)
    if not (math.isfinite(error) and error < found.estimate):
        return Crossing(UNKNOWN)
    return Crossing(how, Value(found.estimate, error))


@dataclass(frozen=True)
class LayerAnswer:
    layer: int
    variance: Value  # the mean of the kernel's diagonal, at the largest width
    exponent: Value  # of the variance in N, between the two largest widths
    limit: Value  # of the variance
    distances: dict[int, Value]  # by width; empty without a limit
    crossings: dict[float, Crossing]  # by threshold


def _variance(result: WidthResult, layer: int) -> Value:
    """Its error is that of fully correlated inputs, which is the largest possible."""
    parts = result.kernels.mean, result.kernels.stderr
    return Value(*(float(triangles.diagonal(each[layer - 1]).mean()) for each in parts))


def _exponent(results: list[WidthResult], layer: int) -> Value:
    variances = [_variance(result, layer) for result in results[-2:]]
    if len(variances) < 2 or not all(each.estimate for each in variances):
        return Value(math.nan, math.nan)
    (narrow, wide), span = variances, math.log(results[-1].width / results[-2].width)
    error = math.hypot(*(each.stderr / each.estimate for each in variances))
    return Value(math.log(wide.estimate / narrow.estimate) / span, error / span)


def layer_answers(
    results: list[WidthResult], claims: LimitClaims, verdicts: list[Verdict]
) -> list[LayerAnswer]:
    """A distance is extrapolated only where it falls as 1/√N, and its widest average can be trusted."""
    of_kernels = (each for each in verdicts if "kernel" in each.claim.lower())
    refuted = {each.layer for each in of_kernels if each.verdict == FAILS}
    first_fixed = min(claims.fixed_layers, default=math.inf)
    reference, answers = results[0].reference, []
    widths = np.array([result.width for result in results], float)
    for layer, facts in enumerate(results[0].facts, start=1):
        limit, distances = Value(math.nan, math.nan), {}
        crossings = dict.fromkeys(THRESHOLDS, Crossing(NO_LIMIT))
        if reference.is_silent(layer):
            limit = Value(0.0, 0.0)
            crossings = dict.fromkeys(THRESHOLDS, Crossing(UNKNOWN))
        elif facts.outlook.has_limit:
            parts = reference.kernels, reference.kernel_stderr
            limit = Value(*(float(each[layer].diagonal().mean()) for each in parts))
            for result in results:
                found = result.quantities["kernel_rms_error"]
                distances[result.width] = Value(*(float(each[layer - 1]) for each in found))
            values, errors = np.array(list(distances.values())).T
            has_a_floor = facts.outlook.stays_random or layer >= first_fixed or layer in refuted
            is_doubtful = not facts.has_eighth_moment or not claims.widths[layer - 1].usable[-1]
            for threshold in THRESHOLDS:
                crossings[threshold] = own = crossing(widths, values, errors, threshold)
                if own.how in (EXTRAPOLATED, UNKNOWN) and has_a_floor:
                    crossings[threshold] = Crossing(LEVELS_OFF)
                elif own.how == EXTRAPOLATED and is_doubtful:
                    crossings[threshold] = Crossing(UNKNOWN)
        variance, exponent = _variance(results[-1], layer), _exponent(results, layer)
        answers.append(LayerAnswer(layer, variance, exponent, limit, distances, crossings))
    return answers
