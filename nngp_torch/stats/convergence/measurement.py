"""What is measured on each chunk of networks to test the Gaussian-process limit."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ...inputs import entry_sizes
from ...sampling.accumulators import Accumulator, Moments, Prefix
from ...sampling.chunk import Chunk
from . import characteristic
from .neuron_moments import joint_moments, namesake_products, power_means
from .reference import Reference

_RAW_DRAWS, _RAW_NUMBERS = 4096, 2**21  # caps on the neurons kept for tests, at each width


def correlations(covariance: Tensor) -> Tensor:
    return covariance / entry_sizes(covariance)


def bounded(error: Tensor) -> Tensor:
    """An error that saturates at 1, so that its average is sound however heavy the tails."""
    return torch.tanh(error)


class KernelErrors(NamedTuple):
    """How far each network's kernel is from the limit, in units of the limit's size; each [..., L]."""

    square: Tensor
    along_the_limit: Tensor
    trace_ratio: Tensor
    root_trace_ratio: Tensor
    bounded: Tensor


@dataclass(frozen=True)
class LimitMeasurement:
    """Call it on a chunk. Everything is measured in the units of the `reference`."""

    reference: Reference

    @cached_property
    def _sources(self) -> Tensor:
        return characteristic.sources(correlations(self.reference.covariances))

    @cached_property
    def _unit_kernels(self) -> tuple[Tensor, Tensor]:
        """1 / ‖K‖ [L, 1, 1] and K / ‖K‖, without squaring a kernel that may be tiny."""
        peak = self.reference.kernels[1:].amax((1, 2), keepdim=True)
        inverse = 1 / (
            peak * torch.linalg.matrix_norm(self.reference.kernels[1:] / peak, keepdim=True)
        )
        return inverse, self.reference.kernels[1:] * inverse

    def __call__(self, chunk: Chunk) -> dict[str, Accumulator]:
        return self._of_kernels(chunk.kernels) | self._of_neurons(chunk)

    def _of_kernels(self, kernels: Tensor) -> dict[str, Accumulator]:
        inverse, unit = (each.to(kernels.device) for each in self._unit_kernels)
        traces = torch.einsum("dlii->dl", kernels[:, 1:]) * inverse.flatten()
        trace_ratio = traces / torch.einsum("lii->l", unit)
        difference = torch.addcmul(-unit, kernels[:, 1:], inverse)
        error = torch.linalg.matrix_norm(difference)
        bias = difference.mul_(unit).sum((2, 3))
        summary = KernelErrors(
            square=error.square(),
            along_the_limit=bias,
            trace_ratio=trace_ratio,
            root_trace_ratio=trace_ratio.sqrt(),
            bounded=bounded(error),
        )
        return {"kernel": Moments.of(kernels), "errors": Moments.of(torch.stack(summary, 1))}

    def _of_neurons(self, chunk: Chunk) -> dict[str, Accumulator]:
        depth, count = self.reference.covariances.shape[:2]
        limit = max(256, min(_RAW_DRAWS, _RAW_NUMBERS // (2 * depth * count)))
        device = chunk.kernels.device
        inverse = self.reference.covariances.diagonal(dim1=1, dim2=2).rsqrt().to(device)[..., None]
        rows = (
            slice(count)
            if self.reference.tested[-1] == count - 1
            else self.reference.tested.to(device)
        )
        means, namesakes, phases, raw, second = [], [], [], [], []
        below = None
        for index, source in enumerate(self._sources.to(device)):
            field = chunk.field(index + 1)
            h = field.values[:, rows] * (inverse[index] * field.scale).to(field.values.dtype)
            means.append(power_means(h))
            phases.append(
                characteristic.phases(h, source, index if self.reference.shares_neurons else None)
            )
            if chunk.start < limit:
                raw.append(torch.stack([h[..., 0], h[..., -1]], -1))
            if self.reference.shares_neurons:
                namesakes.append(namesake_products(h, h if below is None else below))
                below = h
            if not self.reference.knows_covariances:
                padded = torch.nn.functional.pad(h, (0, 0, 0, 1), value=1.0)
                second.append(padded @ padded.mT / h.shape[-1])
        kept = torch.stack(raw, 1).float() if raw else h.new_zeros(0, depth, count, 2).float()
        measured: dict[str, Accumulator] = {
            "neurons": joint_moments(
                torch.stack(means, 1),
                chunk.widths,
                torch.stack(namesakes, 1) if namesakes else None,
            ),
            "characteristic": Moments.of(characteristic.measured(phases)),
            "raw": Prefix.of(kept, chunk.start, limit),  # [draws, L, tested, 2]
            "widths": Moments.of(kept.new_tensor([chunk.widths], dtype=torch.float64)),
        }
        return measured | ({"second": Moments.of(torch.stack(second, 1))} if second else {})
