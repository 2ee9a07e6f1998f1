"""A matrix's part of the neural tangent kernel, without its gradients where that is cheaper."""

from torch import Tensor

from ..primitives import triangles


def gradients_are_cheaper(points: int, sites: int, fan_in: int, neurons: int) -> bool:
    """Than (a aᵀ) ⊙ (δ δᵀ), summed over pairs of sites."""
    by_pairs_of_sites = points * sites**2 * (fan_in + neurons + 16)
    by_gradients = (sites + points + 16) * fan_in * neurons
    return by_gradients < by_pairs_of_sites


def tangent_of(inputs: Tensor, deltas: Tensor) -> Tensor:
    """The triangles of ⟨g_μ, g_ν⟩, where g_μ = Σ_s inputs[μ, s] ⊗ deltas[μ, s].

    inputs: [draws or 1, P, S, fan-in], the rows that met the matrix, at S sites or uses.
    deltas: [draws, P, S, neurons], the gradients of output μ at their results.
    """
    (points, sites, fan_in), neurons = inputs.shape[1:], deltas.shape[-1]
    if sites == 1:
        return triangles.grams(inputs[:, :, 0]) * triangles.grams(deltas[:, :, 0])
    if gradients_are_cheaper(points, sites, fan_in, neurons):
        return triangles.grams((inputs.mT @ deltas).flatten(2))
    a, delta = inputs.flatten(1, 2), deltas.flatten(1, 2)
    products = (delta @ delta.mT).mul_(a @ a.mT).view(-1, points, sites, points, sites)
    return triangles.lower(products.sum((2, 4)))
