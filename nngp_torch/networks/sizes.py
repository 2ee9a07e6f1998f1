"""Checks of a network's numbers. They need no torch, so the command line can make them at once."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..arguments import ArgumentError, as_list, choice, positive_number, whole_number
from ..options import MAX_DEPTH, MAX_WIDTH

Checked = TypeVar("Checked")

# The ratio as a function of position: 0 at the first hidden layer, 1 at the last.
PROFILES: dict[str, Callable[[float], float]] = {
    "uniform": lambda position: 1.0,
    "taper": lambda position: 4.0**-position,
    "hourglass": lambda position: 4.0 ** (abs(2 * position - 1) - 1),
}


def checked_depth(depth: Any) -> int:
    return whole_number("depth", depth, high=MAX_DEPTH)


def checked_variance(name: str, value: Any) -> float:
    return positive_number(name, value, or_zero=name == "bias_var")


def for_each_layer(
    name: str, value: Any, depth: int, check: Callable[[Any], Checked]
) -> list[Checked]:
    values = [value] if callable(value) else as_list(value)
    if len(values) == 1 and values[0] is value:
        return [check(value)] * depth
    if len(values) != depth:
        raise ArgumentError(
            name,
            f"has {len(values)} entries but depth is {depth}; give one value, or one for each layer",
        )
    return [check(each) for each in values]


def one_or_each(values: list[Checked]) -> Checked | list[Checked]:
    """The inverse of `for_each_layer`. Tensors count as one only if they are the same object."""
    return values[0] if len(set(values)) == 1 else values


def layer_ratios(ratios: Any, depth: int) -> list[float]:
    if isinstance(ratios, str):
        profile = PROFILES[choice("ratios", ratios, PROFILES)]
        return [profile(index / max(1, depth - 1)) for index in range(depth)]
    return for_each_layer("ratios", ratios, depth, lambda ratio: positive_number("ratios", ratio))


def checked_fixed_widths(fixed: Any, depth: int) -> dict[int, int]:
    if not isinstance(fixed, Mapping | None):
        raise ArgumentError(
            "fixed_widths", f"must map layers to widths, as in {{2: 4}}; got {fixed!r}"
        )
    widths = {}
    for key, width in (fixed or {}).items():
        number = int(key) if str(key).isdecimal() else key  # JSON turns integer keys into text
        layer = whole_number("fixed_widths: a layer", number, high=depth)
        widths[layer] = whole_number("fixed_widths: a width", width, high=MAX_WIDTH)
    return widths


def variances_by_layer(
    name: str, value: Any, depth: int, check: Callable[[str, Any], Checked]
) -> list[Checked]:
    """Of the hidden layers and the readout, which repeats the last of them unless it has an entry."""
    is_one_array_entry = math.prod(getattr(value, "shape", [0])) == 1
    if is_one_array_entry or isinstance(value, str) or not hasattr(value, "__len__"):
        return [check(name, value)] * (depth + 1)
    if len(value) not in (depth, depth + 1):
        raise ArgumentError(
            name,
            f"has {len(value)} entries but depth is {depth}; give one value, or one for each "
            "layer and, if you like, one more for the readout",
        )
    return [check(name, value[min(index, len(value) - 1)]) for index in range(depth + 1)]
