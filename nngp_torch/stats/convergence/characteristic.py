"""The characteristic function Z of eq. 7, with sources on a few neurons in several layers."""

from functools import reduce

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


def _pairs(widths: list[int], take_turns: bool) -> list[int]:
    """How many phases each layer gives."""
    if take_turns:
        widths = [len(range(index % LAYERS, n, LAYERS)) for index, n in enumerate(widths)]
    return [max(1, min(n, NEURONS) // 2) for n in widths]


def _own_neurons(layers: list[Tensor], take_turns: bool) -> list[Tensor]:
    """Where a neuron is correlated with its namesakes, the layers take turns on thirds of the neurons."""
    return [h[..., n % LAYERS :: LAYERS] for n, h in enumerate(layers)] if take_turns else layers


def phase_weights(layers: list[Tensor], sources: Tensor, take_turns: bool) -> list[Tensor]:
    """For `phases` of layers of these shapes.

    One product with a matrix that is mostly zeros is quicker than a tiny one for each network.
    """
    weights = []
    for h, source in zip(_own_neurons(layers, take_turns), sources):
        if pairs := min(h.shape[-1], NEURONS) // 2:
            identity = torch.eye(pairs, dtype=source.dtype, device=source.device)
            weights.append((source.T.reshape(-1, 1, 1) * identity).flatten(0, 1))
        else:  # a lone neuron carries the source of both
            weights.append(2**0.5 * source[0, :, None])
    return weights


def phases(layers: list[Tensor], weights: list[Tensor], take_turns: bool) -> Tensor:
    """Σ_j b_j·h_j [draws, pairs of all layers], for disjoint pairs of each h [draws, P, neurons]."""
    results = []
    for h, matrix in zip(_own_neurons(layers, take_turns), weights):
        draws, points, neurons = h.shape
        if neurons:
            results.append(h[..., : matrix.shape[0] // points].flatten(1) @ matrix)
        else:
            results.append(h.new_full((draws, 1), torch.nan))
    return torch.cat(results, 1)


def measured(all_phases: Tensor, widths: list[int], take_turns: bool) -> Tensor:
    """Each network's estimate [draws, L, 2] of Z's real and imaginary parts."""
    by_layer, results = all_phases.split(_pairs(widths, take_turns), 1), []
    for last in range(1, len(by_layer) + 1):
        window = by_layer[max(0, last - LAYERS) : last]
        pairs = min(each.shape[1] for each in window)
        total = reduce(torch.add, (each[:, :pairs] for each in window)).contiguous()
        results += [total.cos().mean(1), total.sin().mean(1)]
    return torch.stack(results, 1).unflatten(1, (-1, 2))
