"""The characteristic function Z of eq. 7, with sources on a few neurons in several layers."""

import numpy as np
import torch
from torch import Tensor

NEURONS = 32  # they form 16 pairs, each an estimate of Z
LAYERS = 3


def sources(correlations: Tensor) -> Tensor:
    """Fixed sources [L, 2, P] for a pair of neurons; each has bᵀ Σ b = ½."""
    depth, points, _ = correlations.shape
    raw = torch.from_numpy(np.random.default_rng(7).standard_normal((depth, 2, points)))
    return raw / (2 * (raw @ correlations) * raw).sum(2, keepdim=True).sqrt()


def predicted(depth: int) -> Tensor:
    """Z in the limit [L], for sources on each layer and the two below it."""
    return torch.exp(-torch.arange(1, depth + 1, dtype=torch.float64).clamp(max=LAYERS) / 2)


def phases(h: Tensor, source: Tensor, turn: int | None) -> Tensor:
    """Σ_j b_j·h_j [draws, pairs] for disjoint pairs of the neurons of h [draws, P, neurons].

    Where a neuron is correlated with its namesakes, the layers take `turn`s on thirds of the neurons.
    """
    if turn is not None:
        h = h[..., turn % LAYERS :: LAYERS]
        if not h.shape[-1]:
            return h.new_full((len(h), 1), torch.nan)
    pairs = min(h.shape[-1], NEURONS) // 2
    source = source.to(h)
    if not pairs:  # a lone neuron carries the source of both
        return 2**0.5 * source[0] @ h
    return source[0] @ h[..., :pairs] + source[1] @ h[..., pairs : 2 * pairs]


def measured(by_layer: list[Tensor]) -> Tensor:
    """Each network's estimate [draws, L, 2] of Z's real and imaginary parts."""
    results = []
    for last in range(1, len(by_layer) + 1):
        window = by_layer[max(0, last - LAYERS) : last]
        pairs = min(each.shape[1] for each in window)
        total = torch.stack([each[:, :pairs] for each in window]).sum(0)
        results.append(torch.stack([total.cos(), total.sin()], 1).mean(2))
    return torch.stack(results, 1)
