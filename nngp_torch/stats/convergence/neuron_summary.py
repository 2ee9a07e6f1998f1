"""All that the statistics need of each network's neurons, in the units of the reference."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...primitives.sums import power_sums
from ...sampling.batch import Scaled
from ...sampling.summaries import Summaries
from . import characteristic
from .neuron_moments import namesake_products
from .reference import Reference, correlations

ALL_SUMMARISED = 2**14  # networks, before any is passed over
_QUICKLY_DRAWN = 2048  # activities in a layer, below which drawing takes less time than measuring
_LONGEST_STRIDE = 16


def stride_for(activities: int) -> int:
    """For a chain of dense layers that have so many activities each."""
    return min(_LONGEST_STRIDE, 1 + _QUICKLY_DRAWN // activities)


@dataclass(frozen=True)
class NeuronSummariser:
    """Beyond the first `ALL_SUMMARISED` networks, it takes those whose number `stride` divides."""

    reference: Reference
    stride: int = 1

    @cached_property
    def _sources(self) -> Tensor:
        return characteristic.sources(correlations(self.reference.covariances))

    @cached_property
    def _inverse_deviations(self) -> Tensor:
        return self.reference.covariances.diagonal(dim1=1, dim2=2).rsqrt()

    def __call__(self, networks: np.ndarray, fields: list[Scaled]) -> Summaries:
        """Each value is [networks, L, ...], but `phases` has the layers' pairs side by side."""
        layers, device = [field.values for field in fields], fields[0].values.device
        taken = np.flatnonzero((networks < ALL_SUMMARISED) | (networks % self.stride == 0))
        if len(taken) < len(networks):
            places = torch.from_numpy(taken).to(device)
            layers = [h.index_select(0, places) for h in layers]
        scales = self._inverse_deviations.new_tensor([field.scale for field in fields])
        factors = (self._inverse_deviations * scales[:, None]).to(device)
        rows, shared = self.reference.tested.to(device), self.reference.shares_neurons
        values = {
            "powers": torch.stack([power_sums(h, rows, f) for h, f in zip(layers, factors)], 1)
        }
        layers, factors = self._tested_rows(layers, rows), factors.to(layers[0].dtype)[..., None]
        sources = self._sources.to(factors) * factors.mT
        values["phases"] = characteristic.phases(layers, sources, take_turns=shared)
        ends = torch.stack(
            [h[..., :: max(1, h.shape[-1] - 1)].expand(-1, -1, 2) for h in layers], 1
        )
        values["first_and_last"] = ends.mul_(factors)
        if shared or not self.reference.knows_covariances:
            values |= self._products([h * factor for h, factor in zip(layers, factors)])
        return Summaries(networks[taken], values)

    def _tested_rows(self, layers: list[Tensor], rows: Tensor) -> list[Tensor]:
        are_the_first = self.reference.tested[-1] == len(rows) - 1
        return [h[:, : len(rows)] if are_the_first else h[:, rows] for h in layers]

    def _products(self, layers: list[Tensor]) -> dict[str, Tensor]:
        values = {}
        if self.reference.shares_neurons:
            pairs = zip(layers, [layers[0], *layers])
            values["namesakes"] = torch.stack([namesake_products(*pair) for pair in pairs], 1)
        if not self.reference.knows_covariances:
            padded = (torch.nn.functional.pad(h, (0, 0, 0, 1), value=1.0) for h in layers)
            values["second"] = torch.stack([h @ h.mT / h.shape[-1] for h in padded], 1)
        return values
