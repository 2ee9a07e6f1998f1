"""Tallies that were stored in format 1, as they are measured now."""

import math

import torch
from torch import Tensor

from ...networks.module import FromModule
from ...networks.network import Network
from ...options import MAX_SEED
from ...primitives import triangles
from ...sampling.accumulators import JointMoments, Moments, Prefix, Tally
from ...sampling.api import estimate
from ...sampling.chunk import Chunk
from ...sampling.ensemble import Ensemble
from .measurement import KernelErrors, LimitMeasurement, frobenius_norm
from .neuron_moments import mean_squares, unit_changes
from .neuron_summary import NeuronSummariser
from .reference import Reference

_ERRORS_STILL_READ = [0, 1, 4]  # the rows of format 1's errors that are those of `KernelErrors`
_UNIT_DRAWS = 256  # their noise changes the pooled kurtosis by 1 / (4 · 256) of itself at most


def upgraded(tally: Tally, reference: Reference, net: Network, x: Tensor, width: int) -> Tally:
    """Format 1 holds whole kernels K⁰ … Kᴸ. A newer tally is returned as it is."""
    if "kernel" not in tally:
        return tally
    parts = dict(tally)
    kernel, errors, rows = parts.pop("kernel"), parts["errors"], _ERRORS_STILL_READ
    mean, spread = (triangles.lower(each[1:]) for each in (kernel.mean, kernel.spread))
    parts["triangles"] = Moments(kernel.count, mean, spread)
    parts["errors"] = Moments(errors.count, errors.mean[rows], errors.spread[rows])
    if isinstance(net, FromModule):
        parts |= _against_the_limit(parts["triangles"], reference, net, x, width)
        # Its neurons are in the units of a pilot from other random streams. Pooling two units
        # would look like kurtosis and dependence.
        old, new = mean_squares(tally["neurons"]), _mean_squares(reference, net, x, width)
        parts |= _rescaled(tally, (new / old).sqrt().where(old * new > 0, 1.0))
        if reference.knows_covariances:
            del parts["second"]
    return Tally(parts)


def _against_the_limit(
    kernels: Moments, reference: Reference, net: Network, x: Tensor, width: int
) -> dict[str, object]:
    """A module's errors were measured from a pilot's kernel, and Z with that pilot's sources.

    The errors' means follow from the stored `kernels`. Their spreads, and Z, come from new networks.
    """
    ensemble = Ensemble(net, x, width, MAX_SEED, device="cpu")
    ensemble.summariser, measure = NeuronSummariser(reference), LimitMeasurement(reference)
    new = ensemble.tally(lambda chunk: Tally(measure(chunk)), range(_UNIT_DRAWS))
    limit, count = reference.triangles[1:], kernels.count
    size = frobenius_norm(limit)
    offset, spread = frobenius_norm(kernels.mean - limit), frobenius_norm(kernels.spread)
    square = (offset.square() + spread.square() / count) / size.square()
    overlap = (triangles.whole(kernels.mean) * reference.kernels[1:]).sum((1, 2)) / size.square()
    means = KernelErrors(square, overlap - 1, KernelErrors(*new["errors"].mean).bounded)
    errors = Moments(count, torch.stack(means), new["errors"].std * math.sqrt(count - 1))
    return {"errors": errors, "characteristic": new["characteristic"]}


def _mean_squares(reference: Reference, net: Network, x: Tensor, width: int) -> Tensor:
    """E h² [L, tested] in the units of the `reference`."""

    def squares(chunk: Chunk) -> Tensor:
        return torch.stack([h[..., reference.tested].square().mean(1) for h in chunk.h.values()], 1)

    found = estimate(net, x, width, _UNIT_DRAWS, MAX_SEED, squares, device="cpu").observed
    return found["squares"].mean / reference.covariances.diagonal(dim1=1, dim2=2)


def _rescaled(tally: Tally, factors: Tensor) -> dict[str, object]:
    """As if each h had been multiplied by `factors` [L, tested]."""

    def outer(vectors: Tensor) -> Tensor:
        return vectors[:, :, None] * vectors[:, None]

    joint, second, raw = tally["neurons"], tally["second"], tally["raw"]
    of_sums = unit_changes(factors)
    of_second = outer(torch.nn.functional.pad(factors, (0, 1), value=1.0))
    return {
        "neurons": JointMoments(joint.count, joint.mean * of_sums, joint.products * outer(of_sums)),
        "second": Moments(second.count, second.mean * of_second, second.spread * of_second),
        "raw": Prefix(raw.limit, raw.values * factors[..., None].float()),
    }
