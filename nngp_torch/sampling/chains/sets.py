"""Independent sets of chains as the blocks of a run, so that it can be resumed, shared and extended."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

import torch

from ...options import MAX_DRAWS
from ..accumulators import Accumulator, Moments, Prefix, Tally
from ..blocks import Blocks
from .averages import Averages, Estimate
from .problem import ChainProblem
from .running import ChainResult, run_chains

DRAWS_FOR_A_SET = 100_000  # of a run's `draws`; a set evaluates about so many networks, or fewer
_MOST_SETS = MAX_DRAWS // DRAWS_FOR_A_SET + 1


@dataclass(frozen=True)
class ChainDraws:
    """A range of a run's draws. The range that has the first of a set's draws has its `result`."""

    draws: int
    result: ChainResult | None

    def __len__(self) -> int:
        return self.draws

    def measured(self, **estimators: Callable[[Averages], Estimate]) -> dict[str, Accumulator]:
        """What `measure` returns, so that `PooledChains` can give these estimates by name."""
        found: dict[str, Accumulator] = {}
        result, nothing = self.result, torch.zeros((), dtype=torch.float64)
        count = DRAWS_FOR_A_SET if result else 0
        for name, estimator in estimators.items():
            value, stderr = estimator(result.averages) if result else (nothing, nothing)
            found[name] = Moments(count, value, torch.zeros_like(value))
            # Spreads add in quadrature when they merge, as these errors must.
            found[f"{name}/stderr"] = Moments(count, torch.zeros_like(value), stderr)
        found["draws"] = Moments(count, nothing, nothing)
        rows = []
        if result:
            rows.append([result.has_mixed, result.mixing.rhat, result.mixing.effective_draws])
        found["mixing"] = Prefix(_MOST_SETS, nothing.new_tensor(rows).view(-1, 3))
        return found


class PooledChains:
    """All the sets of a study, from its tally. Unless each has mixed, the estimates are NaN."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        mixed, rhat, effective_draws = tally["mixing"].values.T.tolist()
        self.sets = len(mixed)
        self.has_mixed = self.sets > 0 and all(mixed)
        self.rhat, self.effective_draws = max(rhat, default=math.nan), sum(effective_draws)

    def __getitem__(self, name: str) -> Estimate:
        value, spread = self._tally[name].mean, self._tally[f"{name}/stderr"].spread
        if not self.has_mixed:
            return Estimate(value * math.nan, spread * math.nan)
        return Estimate(value, spread / self.sets)


class ChainSets(Blocks):
    """Each set starts from the prior, tunes itself, and runs until it has mixed."""

    block_size = DRAWS_FOR_A_SET

    def __init__(self, problem: ChainProblem, seed: int, device: str | torch.device) -> None:
        super().__init__(problem.width, seed, device)
        self._problem = problem

    def bytes_for_a_block(self, kept: int) -> int:
        return self._problem.bytes_on(self.device)

    def _prepare(self) -> None:
        self._stop = Event()

    def _chunk(self, networks: range) -> ChainDraws:
        number, offset = divmod(networks.start, self.block_size)
        if offset:
            return ChainDraws(len(networks), None)
        result = run_chains(self._problem, self.seed, self.device, number, self._stop)
        return ChainDraws(len(networks), result)
