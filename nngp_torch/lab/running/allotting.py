"""Where the next draws go: to the widths that resolve the open claims for the least work."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ...stats.verdicts import Shortfall, Verdict

ByWidth = dict[int, int]  # numbers of draws

_OVERSHOOT = 1.3  # forecasts are noisy, and the next look is stricter
_MOST_GROWTH = 12  # of a width's draws between two looks; forecasts from few draws are rough


@dataclass(frozen=True)
class Allotter:
    draws: ByWidth  # so far
    work: Callable[[int], float]  # of one draw at a width; infinite if it can't be drawn here
    first_draws: int  # the fewest with which a width starts

    def wishes(self, unresolved: Iterable[Verdict]) -> list[ByWidth]:
        """For each claim that has a cure, the draws to have by the next look; the cheapest first."""
        wishes = []
        for verdict in unresolved:
            if verdict.width_needed:
                wishes.append(self._wider(verdict.width_needed))
            elif verdict.draws_needed:
                factor = max(2, verdict.draws_needed / min(self.draws.values()))
                wishes.append(self._more(verdict.shortfall or Shortfall(factor)))
        return sorted(filter(None, wishes), key=lambda wish: self._cost(wish, self.draws))

    def _wider(self, needed: int) -> ByWidth:
        """Doubling keeps the ratios of the layers, and whole heads."""
        widest = max(self.draws)
        widths = [2 * widest, 4 * widest] if needed > 2 * widest else [2 * widest]
        draws = max(self.first_draws, self.draws[widest] // 2)
        return {n: draws for n in widths if math.isfinite(self.work(n))}

    def _more(self, shortfall: Shortfall) -> ByWidth:
        """Neyman's allocation: draws in proportion to the noise of one, over the root of its work."""
        shares = {n: share for n, share in shortfall.shares.items() if n in self.draws}
        shares = shares or dict.fromkeys(self.draws, 1 / len(self.draws))
        noises = {n: math.sqrt(share * self.draws[n]) for n, share in shares.items()}
        scale = sum(noise * math.sqrt(self.work(n)) for n, noise in noises.items())
        scale *= _OVERSHOOT * min(shortfall.factor, _MOST_GROWTH)
        return {
            n: math.ceil(min(scale * noise / math.sqrt(self.work(n)), _MOST_GROWTH * self.draws[n]))
            for n, noise in noises.items()
        }

    def _cost(self, wish: ByWidth, granted: ByWidth) -> float:
        return sum(max(0, draws - granted.get(n, 0)) * self.work(n) for n, draws in wish.items())

    def granted(self, wishes: list[ByWidth], affordable: float) -> ByWidth:
        """The draws to have at each width, for at most the `affordable` work."""
        granted = dict(self.draws)
        for wish in wishes:
            share = min(1.0, affordable / max(1.0, self._cost(wish, granted)))
            for n, draws in wish.items():
                before = granted.get(n, 0)
                after = before + int(share * (draws - before))
                if after > before and after >= self.first_draws:
                    affordable = max(0.0, affordable - (after - before) * self.work(n))
                    granted[n] = after
        return granted
