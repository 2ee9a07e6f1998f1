"""Each input's Hermite coefficients. Images have too many to keep, so they are made when needed."""

import threading
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from ...inputs import reciprocal
from ...primitives.pair_factors import Factors
from .scale_groups import HermitePiece

_INPUTS_AT_ONCE = 2**11  # so that their coefficients stay in cache
_SMALL_TABLE = 2**18  # entries
_LARGEST_TABLE = {"cpu": 2**24, "cuda": 2**26}


class Coefficients:
    """Of the `pieces`, whose scales follow one another. Input μ has scale number `index[μ]`."""

    def __init__(self, pieces: Sequence[HermitePiece], index: Tensor) -> None:
        self._pieces, self._index = pieces, index
        self._starts = [0, *accumulate(len(piece.scales) for piece in pieces)]
        samples = [piece.sample() for piece in pieces]
        values, norm = (torch.cat(parts) for parts in zip(*samples))
        shares = (values * reciprocal(norm)[:, None]).square()
        # The largest share of any E[φ²] that is left after each term.
        self.tails = ((norm[:, None] > 0).double() - shares.cumsum(1)).abs().amax(0)
        self.matters = shares.amax(0) > 1e-24  # not where a term vanishes by symmetry
        self._tables: dict[tuple[int, ...], Factors] = {}
        self._lock = threading.Lock()

    def values(self, powers: Sequence[int], inputs: Tensor | slice = slice(None)) -> Tensor:
        """[powers, inputs], for a list of inputs."""
        numbers, terms = self._index[inputs].cpu(), torch.tensor(powers, device="cpu").long()
        values = torch.empty(len(terms), len(numbers), dtype=torch.float64, device="cpu")
        pieces = [piece._replace(table=piece.table[:, terms]) for piece in self._pieces]
        for some, out in zip(numbers.split(_INPUTS_AT_ONCE), values.split(_INPUTS_AT_ONCE, 1)):
            by_input = values.new_empty(len(some), len(terms))
            for piece, start, stop in zip(pieces, self._starts, self._starts[1:]):
                inside = ((some >= start) & (some < stop)).nonzero()[:, 0]
                if len(inside):
                    by_input.index_copy_(0, inside, piece.values(some[inside] - start))
            out.copy_(by_input.T)
        return values.to(self._index.device)

    def _has_table(self, powers: Sequence[int], inputs: Tensor) -> bool:
        """Whether one for all inputs fits, and is worth making for these."""
        entries = len(powers) * len(self._index)
        are_few_listed = inputs.ndim == 1 and 8 * len(inputs) < len(self._index)
        largest = _LARGEST_TABLE.get(inputs.device.type, _SMALL_TABLE)
        return entries <= (_SMALL_TABLE if are_few_listed else largest)

    def factors(
        self, powers: tuple[int, ...], count: int, inputs: Tensor
    ) -> tuple[Factors, Tensor]:
        """A table with at least the first `count` of the powers, and the inputs' places in it."""
        if not self._has_table(powers, inputs):
            places = torch.arange(inputs.numel(), device=inputs.device).view(inputs.shape)
            return Factors(self.values(powers[:count], inputs.flatten())), places
        with self._lock:
            if powers not in self._tables:
                self._tables[powers] = Factors(self.values(powers))
            return self._tables[powers], inputs
