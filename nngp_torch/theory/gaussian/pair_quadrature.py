"""Two-dimensional Gaussian integrals, split at the kinks, for correlations near ±1."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...networks.activations import Activation
from .adaptive_quadrature import gauss_rule, refine
from .single_integrals import SingleIntegrals, root_density

_INNER_ORDER = 20
_PAIRS_AT_ONCE = 64
_NODES_AT_ONCE = 2**16


@dataclass(frozen=True)
class Factor:
    """One factor of the integrand: φ(scale · z) · gain, for each pair."""

    activation: Activation
    scale: Tensor
    gain: Tensor


def integrate_pairs(
    combine: Callable[[Tensor, Tensor], Tensor],
    u: Factor,
    v: Factor,
    gap: Tensor,
    noise: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """E[combine(φ_u, φ_v)] and a bound on its error, at correlations 1 − `gap` ≥ 0.

    `combine` is homogeneous of degree 2. A negative scale mirrors its side, which gives the
    negative correlations. The result is accurate relative to itself, however small the gap.
    """
    parts = []
    for batch in torch.arange(len(gap), device=gap.device).split(_PAIRS_AT_ONCE):
        sides = (Factor(s.activation, s.scale[batch].cpu(), s.gain[batch].cpu()) for s in (u, v))
        parts.append(_integrate_batch(combine, *sides, gap=gap[batch].cpu(), noise=noise))
    value, error = torch.cat(parts, 1).to(gap.device)
    return value, error


def _meshes(side: Factor) -> tuple[float, Tensor, Tensor]:
    scales, index = side.scale.abs().unique(return_inverse=True)
    integrals = SingleIntegrals(side.activation, scales)
    mirror = torch.ones_like(side.scale).copysign(side.scale)[:, None]
    return integrals.reach, integrals.edges[index] * mirror, integrals.kinks[index] * mirror


def _integrate_batch(
    combine: Callable[[Tensor, Tensor], Tensor], u: Factor, v: Factor, *, gap: Tensor, noise: float
) -> Tensor:
    # With a and b independent standard normals, z_u = along·a + across·b, z_v = along·a − across·b.
    along, across = (1 - gap / 2).sqrt(), (gap / 2).sqrt()
    (reach_u, edges_u, kinks_u), (reach_v, edges_v, kinks_v) = _meshes(u), _meshes(v)
    reach = max(reach_u, reach_v) - 3  # here the amplitude enters squared
    ends = gap.new_tensor([-reach, reach])

    def over_a(pair: Tensor, b: Tensor) -> Tensor:
        shift, slope = (across[pair] * b)[:, None], along[pair, None]
        edges = torch.cat([edges_u[pair] - shift, edges_v[pair] + shift], 1) / slope
        edges = torch.cat([edges.clamp(-reach, reach), ends.expand(len(b), 2)], 1).sort(1).values
        row, column = (edges[:, 1:] > edges[:, :-1]).nonzero().T
        a, weights = gauss_rule(edges[row, column], edges[row, column + 1], _INNER_ORDER)
        root, common, shift, pair = root_density(a), slope[row] * a, shift[row], pair[row, None]
        first = u.activation((common + shift) * u.scale[pair]) * u.gain[pair] * root
        second = v.activation((common - shift) * v.scale[pair]) * v.gain[pair] * root
        by_interval = (combine(first, second) * weights).sum(1)
        return torch.zeros_like(b).index_add_(0, row, by_interval)

    def over_b(owner: Tensor, b: Tensor) -> Tensor:
        rows = max(1, _NODES_AT_ONCE // (_INNER_ORDER * edges_u.shape[1]))
        pairs = owner.repeat_interleave(b.shape[1])
        inner = torch.cat(
            [over_a(*each) for each in zip(pairs.split(rows), b.flatten().split(rows))]
        )
        return inner.view_as(b) * root_density(b).square()

    crossings = (kinks_u[:, :, None] - kinks_v[:, None, :]).flatten(1) / (2 * across[:, None])
    uniform = torch.linspace(-reach, reach, 2 * math.ceil(reach / 3.2) + 1, dtype=gap.dtype)
    first_edges = [uniform.expand(len(gap), -1), crossings.nan_to_num().clamp(-reach, reach)]
    fit = refine(over_b, torch.cat(first_edges, 1), noise)
    return torch.stack([fit.integrate(fit.values), fit.total(fit.misfit)])
