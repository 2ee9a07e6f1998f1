"""All that the statistics need of each network's neurons, in the units of the reference."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...inputs import correlations
from ...primitives.sums import power_sums
from ...sampling.batch import Scaled
from ...sampling.summaries import Summaries
from . import characteristic
from .neuron_moments import namesake_products
from .reference import Reference

ALL_SUMMARISED = 2**14  # networks, before any is passed over
_QUICKLY_DRAWN = 2048  # activities in a layer, below which drawing takes less time than measuring
_LONGEST_STRIDE = 16


def stride_for(activities: int) -> int:
    """For a chain of dense layers that have so many activities each."""
    return min(_LONGEST_STRIDE, 1 + _QUICKLY_DRAWN // activities)


class _Constants(NamedTuple):
    rows: Tensor  # of the tested inputs
    factors: Tensor  # [L, tested], from the values as drawn to the reference's units
    phase_weights: list[Tensor]


class NeuronSummariser:
    """For one ensemble. Beyond the first `ALL_SUMMARISED` networks, it takes every `stride`-th."""

    def __init__(self, reference: Reference, stride: int = 1) -> None:
        self.reference, self.stride = reference, stride
        self._tested_come_first = int(reference.tested[-1]) == len(reference.tested) - 1
        self._constants: dict[tuple[object, ...], _Constants] = {}

    def _constants_for(self, fields: list[Scaled]) -> _Constants:
        """Kept, since a batch takes only a millisecond to draw."""
        like, scales = fields[0].values, [field.scale for field in fields]
        key = (like.dtype, *scales)
        if key not in self._constants:
            covariances, shared = self.reference.covariances, self.reference.shares_neurons
            factors = covariances.diagonal(dim1=1, dim2=2).rsqrt()
            factors *= factors.new_tensor(scales)[:, None]
            sources = characteristic.sources(correlations(covariances)) * factors[:, None]
            layers = [field.values for field in fields]
            weights = characteristic.phase_weights(layers, sources.to(like), shared)
            rows = self.reference.tested.to(like.device)
            self._constants[key] = _Constants(rows, factors.to(like), weights)
        return self._constants[key]

    def __call__(self, networks: np.ndarray, fields: list[Scaled]) -> Summaries:
        """Each value is [networks, L, ...], but `phases` has the layers' pairs side by side."""
        rows, factors, weights = self._constants_for(fields)
        layers, shared = [field.values for field in fields], self.reference.shares_neurons
        taken = np.flatnonzero((networks < ALL_SUMMARISED) | (networks % self.stride == 0))
        if len(taken) < len(networks):
            places = torch.from_numpy(taken).to(rows.device)
            layers = [h.index_select(0, places) for h in layers]
        powers = [power_sums(h, rows, factor) for h, factor in zip(layers, factors.unbind())]
        values = {"powers": torch.stack(powers, 1)}
        if layers[0].shape[1] > rows.shape[0]:
            tested = slice(rows.shape[0]) if self._tested_come_first else rows
            layers = [h[:, tested] for h in layers]
        values["phases"] = characteristic.phases(layers, weights, take_turns=shared)
        ends = [h[..., :: max(1, h.shape[-1] - 1)].expand(-1, -1, 2) for h in layers]
        values["first_and_last"] = torch.stack(ends, 1).mul_(factors[..., None])
        if shared or not self.reference.knows_covariances:
            values |= self._products([h * factor[:, None] for h, factor in zip(layers, factors)])
        return Summaries(networks[taken], values)

    def _products(self, layers: list[Tensor]) -> dict[str, Tensor]:
        values = {}
        if self.reference.shares_neurons:
            pairs = zip(layers, [layers[0], *layers])
            values["namesakes"] = torch.stack([namesake_products(*pair) for pair in pairs], 1)
        if not self.reference.knows_covariances:
            padded = (torch.nn.functional.pad(h, (0, 0, 0, 1), value=1.0) for h in layers)
            values["second"] = torch.stack([h @ h.mT / h.shape[-1] for h in padded], 1)
        return values
