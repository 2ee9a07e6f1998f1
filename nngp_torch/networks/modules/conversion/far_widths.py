"""Building a module, undrawn, at a width far beyond those at which it is run, to see that nothing changes."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from torch import nn

from ..recording import Recorder
from ..running import as_a_trial
from .converter import refusal
from .trends import trend_of

Build = Callable[[int], nn.Module]
_ROUND_WIDTHS = 120, 200, 600, 840  # at one of which a layer's size may need no rounding
_FAR = 315  # times such a width, at which any rounding would show


class _Parameters(NamedTuple):
    sizes: np.ndarray  # of all their axes
    variances: dict[str, float]  # of the random ones


def _parameters(build: Build, width: int) -> _Parameters:
    with as_a_trial(), Recorder() as recorder:
        named = dict(build(width).named_parameters())
    built = {name: each for name, each in named.items() if not nn.parameter.is_lazy(each)}
    laws = {name: recorder.laws.of(each) for name, each in built.items()}
    return _Parameters(
        np.array([size for each in built.values() for size in each.shape]),
        {name: law.pieces[0].scale ** 2 for name, law in laws.items() if law},
    )


def unrounded_width(build: Build, working_width: int) -> int:
    """One at whose multiples every parameter's sizes are linear in the width."""
    for width in (working_width, *_ROUND_WIDTHS):
        with suppress(Exception):  # build may refuse a width in any way
            one, two, four = (_parameters(build, n * width).sizes for n in (1, 2, 4))
            if np.array_equal(four, one + 3 * (two - one)):
                far = _parameters(build, _FAR * width).sizes
                if np.array_equal(far, one + (_FAR - 1) * (two - one)):
                    return width
    raise refusal("its layers don't grow in proportion to the width")


def require_lasting_trends(build: Build, width: int) -> None:
    """Refuse a variance that changes its law at a large width, as max(0.01, 1 / √N) does."""
    widths = [n * width for n in (1, 2, 3, 4, 5, _FAR)]
    variances = [_parameters(build, each).variances for each in widths]
    for name in variances[0]:
        if trend_of(widths, [each.get(name, 0.0) for each in variances]) is None:
            raise refusal(f"the variance of {name} follows no simple law in the width")
