"""The search for all minima of a path's cost, from several starts."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ...arguments import AccuracyError
from .descent import descend
from .paths import RESIDUAL, KernelPath, PathCost

_MOST_STARTS = 9
_SAME_COST = 1e-8
_SAME_KERNELS = 1e-3  # relative


def deviation_shares(cost: PathCost) -> list[Tensor]:
    """Ways [m] to make the deviation: how much of it has been made after each layer.

    First all layers share it evenly. Then one layer makes all of it, the narrowest first.
    """
    count = cost.length
    layers = torch.arange(count, dtype=torch.float64)
    even = (layers + 1) / count
    if count <= 1:
        return [even]

    def narrow_and_outer_first(index: int) -> tuple[float, int]:
        return cost.chain.layers[index].ratio, min(index, count - 1 - index)

    order = sorted(range(count), key=narrow_and_outer_first)
    return [even, *((layers >= index).double() for index in order)]


def _deviation(cost: PathCost) -> Tensor:
    """Kᵐ relative to the typical one, as a matrix; with a source, a guess at how far it shrinks."""
    typical = cost.typical[-1]
    if cost.end is not None:
        inverse_root = torch.linalg.inv(torch.linalg.cholesky(typical))
        return inverse_root @ cost.end @ inverse_root.T
    shrink = (1 + 2 * (cost.source_gradient() * typical).sum()) ** -1.5
    return shrink * torch.eye(len(typical), dtype=typical.dtype)


def starts(cost: PathCost, shares: list[Tensor]) -> Iterator[KernelPath]:
    """A path for each of these `deviation_shares`, nearer the typical one where it can't occur."""
    values, vectors = torch.linalg.eigh(_deviation(cost))
    logarithm = vectors * values.log() @ vectors.T
    roots = torch.linalg.cholesky(cost.free_part(cost.typical))
    for share in shares:
        for damping in (1, 0.5, 0.2, 0):
            moved = torch.linalg.matrix_exp(damping * share[: cost.free, None, None] * logarithm)
            if path := cost.attempt(roots @ moved @ roots.mT):
                yield path
                break


def minima(cost: PathCost) -> list[KernelPath]:
    """Distinct converged minima, the cheapest first. There are none if no path can occur."""
    found = [descend(cost, path) for path in starts(cost, deviation_shares(cost)[:_MOST_STARTS])]
    found.sort(key=lambda path: path.cost)
    if not found:
        cost.evaluate(cost.free_part(cost.typical))  # for its message, if it has one
        return []
    converged = [path for path in found if path.residual < RESIDUAL]
    if not converged or converged[0].cost > found[0].cost + _SAME_COST:
        raise unconverged(found[0])
    distinct: list[KernelPath] = []
    for path in converged:
        if not any(_are_the_same(path, other) for other in distinct):
            distinct.append(path)
    return distinct


def _are_the_same(path: KernelPath, other: KernelPath) -> bool:
    return torch.allclose(path.kernels, other.kernels, rtol=_SAME_KERNELS, atol=0)


def unconverged(path: KernelPath | None) -> AccuracyError:
    residual = path.residual if path else math.inf
    return AccuracyError(
        f"the saddle-point equations did not converge (residual {residual:.1g}); ask for a smaller "
        "deviation"
    )
