"""The opening of a `convergence` report."""

import math
from collections.abc import Iterator

from ...listing import ranges, spread_out
from ...networks.modules.obstacles import Effect, Obstacle, Outlook
from ..verdicts import Answers, with_error
from .answers import ALREADY, EXTRAPOLATED, MEASURED, THRESHOLDS, Crossing, LayerAnswer, Value

Table = list[list[str]]  # its first row has the headings

_LAYERS_SHOWN, _WIDTHS_SHOWN = 12, 7
_CONSEQUENCES = {
    Effect.NO_LIMIT: "No limit at {layers}, because of {cause}.",
    Effect.STAYS_RANDOM: (
        "No Gaussian limit at {layers}, because of {cause}. The kernel stays random at any width; "
        "distances are from the limit of its mean."
    ),
    Effect.FEW_NEURONS: (
        "The kernel of {layers} stays random at any width, since {cause}. Distances are from the "
        "limit of its mean."
    ),
    Effect.NOT_GAUSSIAN: (
        "The limit of {layers} is not that of Gaussian weights, because of {cause}. Distances are "
        "from the module's own limit."
    ),
}
_ON_VARIANCES = "Variance: the mean of K's diagonal at the largest width, and its power of N there."
_ON_DISTANCES = " Distance: the RMS of ‖K − K∞‖ / ‖K∞‖ over networks. * is extrapolated."


def _rounded(value: Value, unit: str = "") -> str:
    """To the error's second digit, and to no more than four."""
    estimate, error = value
    if math.isnan(estimate):
        return ""
    if not error > 1e-5 * abs(estimate):
        return f"{estimate:.4g}{unit}"
    if 10 <= error < 1e9:
        digits = 1 - math.floor(math.log10(error))
        return f"{round(estimate, digits):,.0f} ± {round(error, digits):,.0f}{unit}"
    return with_error(estimate, error) + unit


def _percent(distance: Value) -> str:
    if distance.estimate < 1e-6:  # rounding
        return "0%"
    return _rounded(Value(100 * distance.estimate, 100 * distance.stderr), "%")


def _power(exponent: Value) -> str:
    estimate, error = exponent
    if math.isnan(estimate):
        return ""
    return f"N^({round(estimate, 3) + 0.0:+.3f} ± {max(error, 0.001):.3f})"


def _width(found: Crossing) -> str:
    if found.how == ALREADY:
        return f"≤ {found.width.estimate:,.0f}"
    if found.how in (MEASURED, EXTRAPOLATED):
        return _rounded(found.width) + ("*" if found.how == EXTRAPOLATED else "")
    return found.how


def _on_obstacles(outlooks: list[Outlook], names: list[str]) -> Iterator[str]:
    layers: dict[Obstacle, list[int]] = {}
    for layer, outlook in enumerate(outlooks):
        of_the_kernel = outlook.first(Effect.STAYS_RANDOM) or outlook.first(Effect.FEW_NEURONS)
        own = [of_the_kernel, outlook.first(Effect.NOT_GAUSSIAN)]
        if not outlook.has_limit:
            own = [outlook.first(Effect.NO_LIMIT)]
        for obstacle in filter(None, own):
            layers.setdefault(obstacle, []).append(layer)
    for obstacle in sorted(layers, key=lambda each: each.effect.value):
        which = "layer " if len(layers[obstacle]) == 1 else "layers "
        which += ranges(layers[obstacle], names.__getitem__, " to ")
        sentence = _CONSEQUENCES[obstacle.effect].format(layers=which, cause=obstacle.cause)
        remedy = obstacle.remedy.replace("match_width", "network.match_width")
        yield f"{sentence} To change that, {remedy}." if remedy else sentence


def _headline(answer: LayerAnswer, name: str) -> str:
    width, distance = list(answer.distances.items())[-1]
    parts = [
        f"below {threshold:.0%} at N {'' if found.how == ALREADY else '= '}"
        + _width(found).replace("*", " (extrapolated)")
        for threshold, found in answer.crossings.items()
        if math.isfinite(found.width.estimate)
    ]
    start = f"At N = {width:,}, {name} is {_percent(distance)} from its limit."
    return f"{start} That is {', and '.join(parts)}." if parts else start


def _variance_table(shown: list[LayerAnswer], names: list[str], with_limits: bool) -> Table:
    table = [["Layer", "Variance", "Scales as"]]
    if with_limits:
        table[0] += ["Limit", *(f"Below {threshold:.0%} at N" for threshold in THRESHOLDS)]
    for answer in shown:
        row = [names[answer.layer - 1], _rounded(answer.variance), _power(answer.exponent)]
        if with_limits:
            row += [_rounded(answer.limit) or "none", *map(_width, answer.crossings.values())]
        table.append(row)
    return table


def _distance_table(shown: list[LayerAnswer], names: list[str], widths: list[int]) -> Table:
    rows = [
        [names[each.layer - 1], *(_percent(each.distances[width]) for width in widths)]
        for each in shown
        if each.distances
    ]
    return [["Distance", *(f"N = {width:,}" for width in widths)], *rows]


def opening(answers: list[LayerAnswer], outlooks: list[Outlook], names: list[str]) -> Answers:
    sentences = list(_on_obstacles(outlooks, names))
    shown = [answers[place] for place in spread_out(range(len(answers)), _LAYERS_SHOWN)]
    with_limits = [each for each in answers if each.distances]
    variances = _variance_table(shown, names, bool(with_limits))
    if not with_limits:
        return Answers(sentences, [variances], _ON_VARIANCES)
    settling = [each for each in with_limits if not outlooks[each.layer - 1].stays_random]
    candidates = settling or with_limits
    farthest = max(candidates, key=lambda each: list(each.distances.values())[-1].estimate)
    name = f"layer {names[farthest.layer - 1].removeprefix('layer ')}"
    if len(candidates) > 1:
        name += ", the farthest,"
    sentences.append(_headline(farthest, name))
    distances = _distance_table(shown, names, spread_out(with_limits[0].distances, _WIDTHS_SHOWN))
    return Answers(sentences, [variances, distances], _ON_VARIANCES + _ON_DISTANCES)
