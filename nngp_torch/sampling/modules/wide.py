"""A module on its way to infinite width: where it can be sampled, and which layers have a limit."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import torch

from ...inputs import entry_sizes
from ...networks.module import FromModule
from ...networks.modules.growth import Growth
from ...networks.modules.laws import Unreadable
from ...networks.modules.obstacles import (
    MATCH_WIDTH,
    Effect,
    Obstacle,
    Outlook,
    outlooks,
    vanishing_parameter,
)
from ...networks.modules.same_limit import vanishing_biases, with_the_same_limit
from ..ensemble import Ensemble
from ..running import RunningMean

STEP = 8  # between the widths that are sampled
_TRIAL_DRAWS, _DRAWS_FOR_A_SPREAD = 16, 48
_KEPT_SPREAD = 0.6
_DRIFT = 0.25  # a variance that follows a larger power of N has no limit
_SIGNIFICANT = 3  # standard errors


class _Trial(NamedTuple):
    """Each is [L], from a few networks."""

    variance: torch.Tensor
    relative_error: torch.Tensor
    spread: torch.Tensor  # of the kernel, relative to its mean


def _growth_of(net: FromModule, width: int) -> Growth:
    """With a single head torch skips some copies, so the next width may be the first like the rest."""
    doubled = net.graph(2 * width)
    growth = Growth(net.graph(width), doubled)
    return growth if growth.is_known else Growth(doubled, net.graph(4 * width))


class WideModule:
    """`ensemble_at` draws networks that share the limit of its mean kernels, but not its law."""

    def __init__(
        self, net: FromModule, ensemble_of: Callable[..., Ensemble], backward: bool = False
    ) -> None:
        """`ensemble_of` takes the keywords `net` and `width`."""
        self._names, self._survey = net.names, net.survey()
        self._growth: Growth | None = None
        known = self._survey.width
        self.narrowest = next((known // part for part in (4, 2) if net.takes(known / part)), known)
        with suppress(Unreadable):
            self._growth = _growth_of(net, known)
        if self._growth:
            fixed = [name for name, axes in self._survey.layers.items() if not axes.grows]
            change = partial(
                with_the_same_limit,
                summed_draws=set(self._growth.summed_draws()),
                vanishing_draws=set(vanishing_biases(self._growth)),
                readouts=[] if backward else fixed,
            )
            net = net.with_changed_graphs(change)
        self.ensemble_at = cache(lambda width: ensemble_of(net=net, width=width))
        self._trial = cache(self._drawn)

    def _drawn(self, width: int) -> _Trial:
        running = RunningMean(self.ensemble_at(width))
        running.draw_until(_TRIAL_DRAWS if self.read else _DRAWS_FOR_A_SPREAD)
        layers, kernels = slice(1, 1 + len(self._names)), running.kernels
        variance, error = (
            each[layers].diagonal(dim1=1, dim2=2).mean(1) for each in (kernels.mean, kernels.stderr)
        )
        spread = (kernels.std / entry_sizes(kernels.mean))[layers].square().mean((1, 2)).sqrt()
        return _Trial(variance, error / variance, spread)

    def _drift(self, layer: int, width: int) -> float | None:
        """The power of N that a layer's variance follows from `width` on, unless it is small."""
        narrow, wide = self._trial(width), self._trial(STEP * width)
        power = float((wide.variance / narrow.variance)[layer].log()) / math.log(STEP)
        error = math.hypot(narrow.relative_error[layer], wide.relative_error[layer])
        return power if abs(power) > _DRIFT + _SIGNIFICANT * error / math.log(STEP) else None

    def _measured_obstacle(self, layer: int, name: str) -> Obstacle | None:
        """Terms in 1/N can outweigh a small limit for long, so a drift is tried at larger widths."""
        width = STEP * self.narrowest
        power = self._drift(layer, width)
        if power and self._growth:
            width *= STEP
            power = self._drift(layer, width)
        if not power:
            return None
        kind = "diverging" if power > 0 else "vanishing"
        cause = (
            f"a {kind} layer: the variance of {name} goes as N^{power:.1f} at N = {STEP * width:,}"
        )
        growth = self._growth
        if power < 0 and growth and growth.is_known and (parameter := vanishing_parameter(growth)):
            cause += f", and the variance × fan-in of {parameter} falls"
            return Obstacle(Effect.NO_LIMIT, kind, cause, MATCH_WIDTH)
        remedy = "scale its weights with the width, or leave it out of layers"
        return Obstacle(Effect.NO_LIMIT, kind, cause, remedy)

    def _measured_randomness(self, layer: int, name: str) -> Obstacle | None:
        """A kernel that settles keeps 0.35 of its spread at 8 times the width."""
        narrow, wide = (float(self._trial(self.narrowest * STEP**n).spread[layer]) for n in (1, 2))
        if not wide > max(_KEPT_SPREAD * narrow, 1e-6):
            return None
        if not self._survey.layers[name].grows:
            return Obstacle(Effect.FEW_NEURONS, "few neurons", f"{name} has a fixed width")
        cause = (
            f"the spread of the kernel of {name} doesn't fall with the width, as behind a bottleneck "
            "or a fixed number of heads"
        )
        return Obstacle(Effect.STAYS_RANDOM, "spread", cause)

    @cached_property
    def read(self) -> list[Outlook] | None:
        """Of layers 1 … L, from the graph alone, if that can be followed over widths."""
        if not (self._growth and self._growth.is_known):
            return None
        found = outlooks(self._growth)
        return [found[name] for name in self._names]

    @cached_property
    def outlooks(self) -> list[Outlook]:
        """Of layers 1 … L: what the graph shows, and what a few wide networks do."""
        read, found = self.read, []
        drifts: dict[str, Obstacle] = {}  # later layers are told of the first one's
        for layer, name in enumerate(self._names):
            outlook = read[layer] if read else Outlook()
            if not read and "diverging" in drifts:  # it may be computed from that layer
                outlook = Outlook((drifts["diverging"],))
            elif outlook.has_limit and (drift := self._measured_obstacle(layer, name)):
                outlook = Outlook((drifts.setdefault(drift.kind, drift), *outlook.obstacles))
            elif not read and (randomness := self._measured_randomness(layer, name)):
                outlook = replace(outlook, obstacles=(randomness,))
            found.append(outlook)
        return found

    def require_limit(self, layers: list[int]) -> None:
        """Of those with these numbers, where 0 is the inputs."""
        for number, (name, outlook) in enumerate(zip(self._names, self.outlooks), start=1):
            if number in layers and (obstacle := outlook.first(Effect.NO_LIMIT)):
                raise ValueError(
                    f"layer {name!r} has no limit, because of {obstacle.cause}; {obstacle.remedy}"
                )
