"""Walker's alias method: draws from discrete laws in a time that doesn't grow with their size."""

import torch
from torch import Tensor


def _table(mass: Tensor) -> tuple[Tensor, Tensor]:
    """Each bin's chance of being kept, and the bin that replaces it otherwise.

    Heavy bins top up the light ones in order. One that gives too much is topped up by the next.
    """
    kept, alias = mass * len(mass), torch.arange(len(mass))
    is_heavy = kept >= kept.max().clamp(max=1)
    light, heavy = alias[~is_heavy], alias[is_heavy]
    owed = torch.cat([kept.new_zeros(1), (1 - kept[light]).cumsum(0)])
    spare = (kept[heavy] - 1).cumsum(0)
    alias[light] = heavy[torch.searchsorted(spare[:-1], owed[:-1], right=True)]
    alias[heavy[:-1]] = heavy[1:]
    kept[heavy] = 1 - (owed[torch.searchsorted(owed[:-1], spare)] - spare)
    return kept, alias


class DiscreteLaws:
    def __init__(self, masses: Tensor, device: torch.device) -> None:
        """`masses` is [laws, bins], on the CPU."""
        self._bins = masses.shape[1]
        self._kept, self._alias = (torch.cat(each).to(device) for each in zip(*map(_table, masses)))

    def draw(self, laws: Tensor, uniform: Tensor) -> Tensor:
        """Bins [draws, n], each row from its law, for `uniform` on [0, 1)."""
        place = uniform * self._bins
        bins = place.long().clamp_(max=self._bins - 1)
        entries = bins + laws[:, None] * self._bins
        stays = place.sub_(bins) < self._kept.take(entries)
        return torch.where(stays, bins, self._alias.take(entries))
