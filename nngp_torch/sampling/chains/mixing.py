"""Whether chains have mixed, by ArviZ's rank-normalised split R̂ and effective sample size."""

from dataclasses import dataclass

import numpy as np

LARGEST_RHAT = 1.02
LEAST_EFFECTIVE_IN_A_CHAIN = 100  # with fewer, R̂ and the batches' errors are unreliable themselves
_CONSTANT = 1e-9  # a quantity whose range is a smaller share of its size varies only by rounding


@dataclass(frozen=True)
class Mixing:
    """The worst of the monitored quantities."""

    rhat: float
    effective_draws: float
    draws: int  # states that were kept, over all chains
    chains: int

    @classmethod
    def of(cls, traces: np.ndarray) -> "Mixing":
        """From [quantities, chains, states]."""
        from arviz_stats.base import array_stats  # slow to import

        _, chains, states = traces.shape
        varying = traces[np.ptp(traces, (1, 2)) > _CONSTANT * np.abs(traces).max((1, 2))]
        if not len(varying):
            return cls(1.0, chains * states, chains * states, chains)
        with np.errstate(divide="ignore", invalid="ignore"):  # a chain may never have moved
            rhat = np.nan_to_num(array_stats.rhat(varying), nan=1.0, posinf=np.inf)
            # Ranks expose a stuck chain, and the values themselves a heavy tail.
            effective = [array_stats.ess(varying, method=method) for method in ("bulk", "mean")]
        return cls(float(rhat.max()), float(np.nanmin(effective)), chains * states, chains)

    def shortfall(self, effective_draws: int) -> float:
        """About how many times longer the chains must be. They have mixed if it is at most 1."""
        wanted = max(effective_draws, LEAST_EFFECTIVE_IN_A_CHAIN * self.chains)
        return max(wanted / self.effective_draws, (self.rhat - 1) / (LARGEST_RHAT - 1))

    def __str__(self) -> str:
        return f"R̂ is {self.rhat:.3f}, and {self.effective_draws:,.0f} of {self.draws:,} draws are effective"
