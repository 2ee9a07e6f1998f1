"""Smooth functions of an angle, as polynomials that need one square root and no arcsine.

For |θ| ≤ π/2, such a function's even part is smooth in cos θ, and its odd part is sin θ times such
a one. Twenty terms reach rounding. The functions themselves are the plain torch form.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial, chebyshev
from torch import Tensor

from .arrays import aligned_like, asin_, sqrt_
from .pair_factors import Lines

_NODES, _MOST_TERMS, _STRONGEST_POLE = 512, 20, 3
_MISFIT = 4e-15  # relative to the function's size; about the noise of its values


def complement(cosine: Tensor) -> Tensor:
    """The sine from a cosine, or the reverse. 1 − c² would lose the digits that matter near ±1."""
    return sqrt_((1 - cosine).mul_(1 + cosine))


class Angle:
    """θ between −π/2 and π/2. Its arrays are shared, so nobody may overwrite them."""

    def __init__(self, sine: Tensor) -> None:
        self.sine = sine

    @classmethod
    def of_radians(cls, radians: Tensor) -> Self:
        angle = cls(radians.sin())
        vars(angle).update(radians=radians, cosine=radians.cos())
        return angle

    @cached_property
    def cosine(self) -> Tensor:
        return complement(self.sine)

    @cached_property
    def radians(self) -> Tensor:
        return asin_(self.sine.clone())


AngleFunction = Callable[[Angle], Tensor]


def _sampled(function: AngleFunction, radians: np.ndarray, differentiated: bool) -> np.ndarray:
    """The function, or its derivative in the angle."""
    with torch.inference_mode(False), torch.enable_grad():
        leaf = torch.tensor(radians, device="cpu", requires_grad=differentiated)
        values = function(Angle.of_radians(leaf))
        return (torch.autograd.grad(values.sum(), leaf)[0] if differentiated else values).numpy()


def _fitted(
    values: np.ndarray, envelope: np.ndarray, cosine: np.ndarray, noise: np.ndarray
) -> tuple[int, np.ndarray]:
    """The least k and the shortest P with values = envelope · P(cos − ½) / cosᵏ, to their noise."""
    for pole in range(_STRONGEST_POLE + 1):
        for count in (1, 2, 4, 6, _MOST_TERMS):
            weights = envelope / cosine**pole / noise
            basis, wanted = chebyshev.chebvander(2 * cosine - 1, count - 1), values / noise
            basis *= weights[:, None]
            series = np.linalg.lstsq(basis, wanted)[0]
            series += np.linalg.lstsq(basis, wanted - basis @ series)[0]  # removes its own rounding
            if abs(wanted - basis @ series).max() < 1:
                powers = Chebyshev(series, domain=(-0.5, 0.5)).convert(kind=Polynomial).coef
                return pole, np.pad(powers, (0, count - len(powers)))
    raise ArithmeticError("the function isn't smooth in the angle")


class AnglePolynomials:
    """Of some functions, or if `differentiated` of their derivatives in the sine.

    They keep the relative accuracy of a function that vanishes at θ = 0.
    """

    def __init__(self, functions: Sequence[AngleFunction], differentiated: bool) -> None:
        radians = np.arccos((1 + chebyshev.chebpts1(_NODES)) / 2)
        sine, cosine = np.sin(radians), np.cos(radians)
        divisor = cosine if differentiated else np.ones(_NODES)
        parts, polynomials = [], []
        for row, function in enumerate(functions, start=1):
            above, below, middle = (
                _sampled(function, each, differentiated)
                for each in (radians, -radians, np.zeros(1))
            )
            size = np.maximum(abs(above), abs(below))
            noise = _MISFIT * (size + np.median(size) * (1 if middle[0] else sine)) / divisor
            even, odd = (above + below) / 2 / divisor, (above - below) / 2 / divisor
            for values, power in ((even, 0 if middle[0] else 2), (odd, 1)):
                if (abs(values) > noise).any():
                    pole, polynomial = _fitted(values, sine**power, cosine, noise)
                    parts.append((row, power, pole, len(polynomial)))
                    polynomials.append(np.pad(polynomial[::-1], (0, _MOST_TERMS - len(polynomial))))
        self._parts, self._coefficients = np.array(parts, np.int64), np.array(polynomials)

    def weighted_sum(self, lines: Lines) -> Tensor:
        """Σ_j left_j right_j function_j(θ) [lines, length], where sin θ = entry · left_0 right_0."""
        from .compiled import polynomials  # numba takes longer to import than a small kernel does

        out = aligned_like(lines.array)
        polynomials.angle_polynomials(*lines.arguments, self._parts, self._coefficients, out)
        return torch.from_numpy(out)
