"""What is measured on each chunk of networks to test the Gaussian-process limit."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ...primitives import triangles
from ...primitives.sums import deviation_sums
from ...sampling.accumulators import Accumulator, Moments, Prefix
from ...sampling.chunk import Chunk
from . import characteristic
from .neuron_moments import joint_moments
from .reference import Reference

_RAW_DRAWS, _RAW_NUMBERS = 4096, 2**21  # caps on the neurons kept for tests, at each width


def bounded(error: Tensor) -> Tensor:
    """An error that saturates at 1, so that its average is sound however heavy the tails."""
    return torch.tanh(error)


def frobenius_norm(triangle: Tensor) -> Tensor:
    """Of the symmetric matrices that have these lower triangles."""
    squares = torch.linalg.vector_norm(triangle, dim=-1).square()
    return (2 * squares - triangles.diagonal(triangle).square().sum(-1)).sqrt()


class KernelErrors(NamedTuple):
    """How far each network's kernel is from the limit, in units of the limit's size; each [..., L]."""

    square: Tensor
    along_the_limit: Tensor
    bounded: Tensor


@dataclass(frozen=True)
class LimitMeasurement:
    """Call it on a chunk that has the summaries of a `NeuronSummariser` with the same `reference`."""

    reference: Reference

    @cached_property
    def _unit_kernels(self) -> tuple[Tensor, Tensor]:
        """1 / ‖K‖ [L] and the triangles of K / ‖K‖, without squaring a kernel that may be tiny."""
        unit = self.reference.triangles[1:]
        peak = unit.amax(1)
        norm = frobenius_norm(unit.div_(peak[:, None]))
        return 1 / (peak * norm), unit.div_(norm[:, None])

    @cached_property
    def _entry_counts(self) -> Tensor:
        """How often each entry of a triangle stands in the whole kernel."""
        points = self.reference.kernels.shape[-1]
        return triangles.lower(2 - torch.eye(points, dtype=torch.float64))

    def __call__(self, chunk: Chunk) -> dict[str, Accumulator]:
        return self._of_kernels(chunk) | self._of_neurons(chunk)

    def _of_kernels(self, chunk: Chunk) -> dict[str, Accumulator]:
        grams, multipliers = chunk.packing.with_repeats(chunk.packed), chunk.packing.multipliers
        inverse, unit = (each.to(chunk.device) for each in self._unit_kernels)
        counts = self._entry_counts.to(chunk.device)
        square, bias = deviation_sums(grams, inverse * multipliers, unit, counts).unbind(-1)
        errors = KernelErrors(square, bias, bounded(square.sqrt()))
        kernels = Moments.of(grams)
        for part in (kernels.mean, kernels.spread):
            part.mul_(multipliers[:, None])
        return {"triangles": kernels, "errors": Moments.of(torch.stack(errors, 1))}

    def _of_neurons(self, chunk: Chunk) -> dict[str, Accumulator]:
        depth, count = self.reference.covariances.shape[:2]
        limit = max(256, min(_RAW_DRAWS, _RAW_NUMBERS // (2 * depth * count)))
        values, shared = chunk.summaries.values, self.reference.shares_neurons
        z = characteristic.measured(values["phases"], chunk.widths, take_turns=shared)
        measured: dict[str, Accumulator] = {
            "neurons": joint_moments(values["powers"], chunk.widths, values.get("namesakes")),
            "characteristic": Moments.of(z),
            # [draws, L, tested, 2]. No network below the limit is ever passed over.
            "raw": Prefix.of(values["first_and_last"].float(), chunk.start, limit),
            "widths": Moments.of(z.new_tensor([chunk.widths], dtype=torch.float64)),
        }
        return measured | ({"second": Moments.of(values["second"])} if "second" in values else {})
