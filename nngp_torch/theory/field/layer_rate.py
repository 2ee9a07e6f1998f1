"""What it costs one layer to have a given kernel: sup over λ of ½ tr λK − log z (Cramér)."""

import math
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import entry_sizes
from ...networks.activations import Activation
from .tilted_law import OutsideDomain, TiltedLaw, tilted_law

_MOST_INTEGRALS = 200  # for one tilt, so that a hopeless search ends


@dataclass(frozen=True)
class LayerRate:
    value: float
    tilt: Tensor
    by_covariance: Tensor  # ∂ log z / ∂Σ
    residual: float  # of eq. 30, relative


def _samples(activation: Activation) -> Tensor:
    sizes = torch.cat([torch.linspace(0, 40, 400_001), torch.logspace(-8, 8, 161)]).double()
    return activation(torch.cat([sizes, -sizes]))


def square_range(activation: Activation) -> tuple[float, float]:
    """The least and the greatest φ²."""
    if activation.degree is not None:
        return (0.0, math.inf) if activation.degree else (1.0, 1.0)
    values = activation.cached(_samples)
    low = 0.0 if values.min() <= 0 <= values.max() else float(values.square().min())
    high = float(values.square().max())
    return low, high if high < 1e6 else math.inf


def rests_at(activation: Activation, square: float) -> bool:
    """Whether φ² equals `square` on an interval beside a kink, so that the value has an atom."""
    kinks = torch.tensor([0, *activation.kinks, *activation.features], dtype=torch.float64)
    return bool((activation(torch.cat([kinks - 0.01, kinks + 0.01])).square() == square).any())


def can_occur(activation: Activation, kernel: Tensor) -> bool:
    """Necessary conditions on an average of φφᵀ that hold off the edges of its range."""
    (low, high), squares = square_range(activation), kernel.diagonal()
    inside = (
        ((squares - 1).abs() < 1e-12) if low == high == 1 else ((squares > low) & (squares < high))
    )
    if not inside.all() or torch.linalg.eigvalsh(kernel / entry_sizes(kernel))[0] < 1e-12:
        return False
    values = activation.cached(_samples)
    return (
        bool(kernel.min() > values.min() * values.max())
        if len(kernel) > 1 and values.min() * values.max() <= 0
        else True
    )


def _separates(activation: Activation, kernel: Tensor, tilt: Tensor) -> bool:
    """Whether no value of φ has φᵀλφ as large as tr λK, which proves that K can't occur."""
    values = activation.cached(_samples)
    if len(kernel) == 1 or values.abs().max() > 1e3:
        return False
    grid = torch.linspace(float(values.min()), float(values.max()), 61, dtype=torch.float64)
    phi = torch.cartesian_prod(*[grid] * len(kernel))
    return bool((tilt * kernel).sum() - ((phi @ tilt) * phi).sum(1).max() > 1e-3 * tilt.abs().max())


def layer_rate(
    activation: Activation, covariance: Tensor, kernel: Tensor, guess: Tensor | None = None
) -> LayerRate | None:
    """By Newton's method from the tilt `guess`; None if the kernel can't occur."""
    if not can_occur(activation, kernel):
        return None
    size, units = kernel.numel(), entry_sizes(kernel).flatten()

    calls = count()

    def evaluate(tilt: Tensor) -> tuple[float, Tensor, TiltedLaw] | None:
        if next(calls) > _MOST_INTEGRALS:
            return None
        try:
            law = tilted_law(activation, covariance, tilt)
        except (OutsideDomain, AccuracyError):
            return None
        return float((tilt * kernel).sum() / 2 - law.log_z), tilt, law

    best = None if guess is None else evaluate(guess)
    if best is None or best[0] < 0:
        best = (
            0.0,
            torch.zeros_like(kernel),
            tilted_law(activation, covariance, torch.zeros_like(kernel)),
        )
    for _ in range(200):
        value, tilt, law = best
        slope = (kernel / 2 - law.mean[0]).flatten() / units
        if (residual := 2 * float(slope.abs().max())) < 1e-10:
            break
        if value > 20 and _separates(activation, kernel, tilt):
            return None
        curvature = law.covariance[:size, :size] / units / units[:, None]
        step = (
            torch.linalg.pinv(curvature, hermitian=True, atol=1e-13, rtol=1e-12) @ slope / units
        ).view_as(tilt)
        step, noise = (step + step.T) / 2, 1e-9 * (1 + abs(value))
        trials = ((0.5**k, evaluate(tilt + 0.5**k * step)) for k in range(40))
        length, found = next(
            ((t, each) for t, each in trials if each and each[0] > value - noise), (0, None)
        )
        if found is None or (
            residual < 1e-7
            and (2 * (kernel / 2 - found[2].mean[0]).flatten() / units).abs().max() > residual / 2
        ):
            break
        # Far into a lower tail, λ must grow by orders of magnitude.
        while length >= 1 and residual > 1 and (farther := evaluate(tilt + 4 * length * step)):
            if (
                farther[0] < found[0] - noise
                or (2 * farther[2].mean[0].diagonal() < kernel.diagonal()).any()
            ):
                break
            length, found = 4 * length, farther
        best = found
    if not residual < 1e-7:
        raise AccuracyError(
            f"kernel: no tilt of {activation} was found for it (residual {residual:.1g}); it is too "
            "near the edge of what can occur, or in a tail that is heavier than exponential"
        )
    inverse = torch.linalg.inv(covariance)
    return LayerRate(value, tilt, inverse @ (law.mean[1] - covariance / 2) @ inverse, residual)
