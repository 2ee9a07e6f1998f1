"""The means of a network's kernels, at a finite width or in the limit."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..inputs import entry_sizes
from ..networks.module import FromModule
from ..networks.network import Network, dense_chain
from ..networks.program.chain import Reported
from ..theory.limit.api import NoFormula, backward_kernels, kernels, ntk
from .accumulators import Moments, Tally
from .control_variate import THEORY_ERROR, ControlVariate
from .ensemble import Ensemble
from .infinite_width import has_formula, sampled_limit
from .observing import Observer
from .packing import Parts
from .results import Estimate, Statistic
from .running import RunningMean, draws_for

_DEFAULT_DRAWS, _PILOT_DRAWS, _MOST_FOR_A_TARGET = 10_000, 200, 10**9


@dataclass(frozen=True)
class Means:
    """Of all the matrices that were measured, in the order of `Parts` after a backward pass."""

    mean: Tensor
    stderr: Tensor
    draws: int
    std: Tensor | None  # between networks; only after a backward pass
    layers: list[int] | slice  # the places of the kernels to report
    observed: Tally = field(default_factory=Tally)

    def as_estimate(self, home: torch.device) -> Estimate:
        mean, stderr, observed = self.mean.to(home), self.stderr.to(home), self.observed.to(home)
        if self.std is None:
            return Estimate(mean[self.layers], stderr[self.layers], self.draws, observed)
        means, variances, errors = map(Parts.of, (mean, self.std.to(home).square(), stderr))
        return Estimate(
            means.kernels[self.layers],
            errors.kernels[self.layers],
            self.draws,
            observed,
            Statistic(means.ntk, variances.ntk, errors.ntk),
            Statistic(means.backward_kernels, variances.backward_kernels, errors.backward_kernels),
        )


@dataclass(frozen=True)
class Request:
    """The checked arguments of `estimate`."""

    net: Network
    x: Tensor
    options: dict[str, Any]  # of each `Ensemble`
    draws: int | None
    target_error: float | None
    layers: list[int] | slice
    observe: Observer | None

    @property
    def _backward(self) -> bool:
        return bool(self.options["backward"])

    def in_the_limit(self) -> Means:
        if self.observe:
            raise ValueError("observe needs a finite width")
        if (mean := self._exact_limit()) is not None:
            stderr, drawn, std = torch.zeros_like(mean), 0, torch.zeros_like(mean)
        else:
            mean, stderr, drawn, std = sampled_limit(
                self.net, self.x, self.options, self.draws, self.target_error, self.layers
            )
        return Means(mean, stderr, drawn, std if self._backward else None, self.layers)

    def _exact_limit(self) -> Tensor | None:
        """None if it has no formula."""
        net, x = self.net, self.x
        if not has_formula(net, x, readout=self._backward):
            return None
        with torch.no_grad():
            if not self._backward:
                return kernels(net, x)
            try:
                return torch.cat([kernels(net, x), backward_kernels(net, x), ntk(net, x)[None]])
            except NoFormula:
                return None

    def at_width(self, width: int) -> Means:
        layers, program = self.layers, None
        needs_every_layer = self.observe or self._backward or isinstance(self.net, FromModule)
        if isinstance(layers, list) and any(layers) and not needs_every_layer:
            whole, measured = self.net.program(self.x), sorted({0, *layers})
            program = replace(whole, observations=tuple(whole.observations[n] for n in measured))
            layers = [measured.index(layer) for layer in layers]
        ensemble = Ensemble(self.net, self.x, width, program=program, **self.options)
        return self._drawn(RunningMean(ensemble, self.observe), layers)

    def with_the_control_variate(self, width: int) -> Means:
        if self._backward:
            raise ValueError("control_variate serves the forward kernels only; drop it or backward")
        chain, x = dense_chain(self.net, self.x, "control_variate", width)
        if self.observe and chain.reported != tuple(map(Reported, range(chain.depth + 1))):
            raise ValueError("observe with control_variate needs an activation after every Dense")
        ensemble = Ensemble(self.net, self.x, width, program=chain.program, **self.options)
        steadied = ControlVariate(chain, x, width, ensemble.device)
        reported = chain.with_numbers().reported_means
        running = RunningMean(ensemble, self.observe, lambda sampled: reported(steadied(sampled)))
        means = self._drawn(running, self.layers)
        of_the_theory = THEORY_ERROR * entry_sizes(means.mean)
        return replace(means, stderr=torch.hypot(means.stderr, of_the_theory))

    def _drawn(self, running: RunningMean, layers: list[int] | slice) -> Means:
        if self.target_error is None:
            running.draw_until(self.draws or _DEFAULT_DRAWS)
            result = running.kernels
        else:
            judged = Parts.reported(layers, self.net.depth) if self._backward else layers
            result = _until(running, self.target_error, self.draws or _MOST_FOR_A_TARGET, judged)
        std = result.std if self._backward else None
        return Means(result.mean, result.stderr, result.count, std, layers, running.observed)


def _until(running: RunningMean, target: float, most: int, judged: list[int] | slice) -> Moments:
    wanted = min(most, _PILOT_DRAWS)
    while True:
        running.draw_until(wanted)
        result = running.kernels
        error = float((result.stderr / entry_sizes(result.mean))[judged].max())
        if error <= target:
            return result
        wanted = draws_for(target, error, result.count, most)
