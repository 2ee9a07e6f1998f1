"""How the gradients of a chain of dense layers vary, for one input."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..networks.program.chain import DenseChain
from .gaussian.expectations import expectations
from .limit.api import program_kernels


def exact_gradient_errors(chain: DenseChain, width: int) -> np.ndarray | None:
    """E (G^ℓ / G^ℓ_∞ − 1)² of each reported layer, for an input that isn't zero.

    It is exact for Gaussian weights and one activation of two slopes, and otherwise None.
    """
    slopes = {tuple(np.square(layer.activation.unit_values)) for layer in chain.layers}
    has_two_slopes = len(slopes) == 1 and all(each.activation.degree == 1 for each in chain.layers)
    if not (has_two_slopes and chain.source.gaussian_weights and chain.source.readout.law.gaussian):
        return None
    squares, n = np.array(slopes.pop()), np.array(chain.widths(width), float)
    second_moments = np.cumprod((1 + chain.layers[0].activation.square_noise / n)[::-1])[::-1]
    # After a ReLU layer that is all zero, h is zero until a bias comes, and so is its slope.
    alive = np.ones(chain.depth)
    for below, layer in enumerate(chain.layers[1:]):
        if not layer.bias_var and not squares.all():
            alive[below + 1] = alive[below] * (1 - 0.5 ** n[below])
    return (alive * (second_moments - 2) + 1)[np.array(chain.observed[1:]) - 1]


@dataclass(frozen=True)
class JacobianTheory:
    """The eigenvalues of JᵀJ as N → ∞, for J = ∂aᴸ/∂x and an input x of dimension N."""

    gains: np.ndarray  # χ_ℓ = σ_w² E[φ′²]
    slope_kurtosis: np.ndarray  # E[φ′⁴] / E[φ′²]²

    @classmethod
    def of(cls, chain: DenseChain, x: Tensor) -> "JacobianTheory":
        """For an input of the mean square that the one input x [1, ...] has."""
        kernels = program_kernels(chain.program, x).detach().flatten().cpu()
        second, fourth = [], []
        for layer, below in zip(chain.layers, kernels):
            slope, scale = layer.activation.derivative, layer.affine.covariance(below[None]).sqrt()
            second.append(float(expectations(slope, scale).square))
            fourth.append(float(expectations(slope.squared, scale).square))
        weights = np.array([float(layer.weight_var) for layer in chain.layers])
        with np.errstate(invalid="ignore"):  # a layer without slopes has the gain 0
            return cls(weights * second, np.array(fourth) / second / second)

    def log10_mean(self, ratios: np.ndarray) -> float:
        """ratios: n_ℓ / N."""
        return float(np.log10(self.gains).sum() + math.log10(ratios[-1]))

    def relative_variance(self, ratios: np.ndarray, law: str) -> float:
        """The factors are free, so each adds its own. Orthogonal weights add only where they narrow."""
        of_weights = 1 / ratios
        if law == "orthogonal":
            of_weights = np.diff(of_weights, prepend=1).clip(min=0)
        return float(np.sum((self.slope_kurtosis - 1) / ratios + of_weights))
