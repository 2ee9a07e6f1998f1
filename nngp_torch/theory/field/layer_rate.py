"""What it costs one layer to have a given kernel: sup over λ of ½ tr λK − log z (Cramér)."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import correlations, entry_sizes
from ...networks.activations import Activation
from .tilted_law import OutsideDomain, TiltedLaw, tilted_law

_MOST_INTEGRALS = 200  # for one tilt, so that a hopeless search ends
_RESIDUAL = 1e-7  # the most that an answer may have
_HALVINGS = 40  # of one step
_UNBOUNDED = 1e3  # an activation whose samples reach this is taken to have no bound
_SUSPECT_RATE = 20  # above it, we test whether the kernel can occur at all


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
    return low, high if high < _UNBOUNDED**2 else math.inf


def rests_at(activation: Activation, square: float) -> bool:
    """Whether φ² equals `square` on an interval beside a kink, so that the value has an atom."""
    kinks = torch.tensor([0, *activation.kinks, *activation.features], dtype=torch.float64)
    return bool((activation(torch.cat([kinks - 0.01, kinks + 0.01])).square() == square).any())


def can_occur(activation: Activation, kernel: Tensor) -> bool:
    """Necessary conditions on an average of φφᵀ that hold off the edges of its range."""
    (low, high), squares = square_range(activation), kernel.diagonal()
    is_sign = low == high == 1
    inside = (squares - 1).abs() < 1e-12 if is_sign else (squares > low) & (squares < high)
    if not inside.all() or torch.linalg.eigvalsh(correlations(kernel))[0] < 1e-12:
        return False
    if len(kernel) == 1:
        return True
    values = activation.cached(_samples)
    least_product = values.min() * values.max()  # of φ_μ φ_ν, where φ reaches zero
    return bool(least_product > 0 or kernel.min() > least_product)


def _separates(activation: Activation, kernel: Tensor, tilt: Tensor) -> bool:
    """Whether no value of φ has φᵀλφ as large as tr λK, which proves that K can't occur."""
    values = activation.cached(_samples)
    if len(kernel) == 1 or values.abs().max() > _UNBOUNDED:
        return False
    grid = torch.linspace(float(values.min()), float(values.max()), 61, dtype=torch.float64)
    phi = torch.cartesian_prod(*[grid] * len(kernel))
    return bool((tilt * kernel).sum() - ((phi @ tilt) * phi).sum(1).max() > 1e-3 * tilt.abs().max())


@dataclass(frozen=True)
class _Trial:
    """A tilt, with the value there of what is maximised."""

    tilt: Tensor
    law: TiltedLaw
    value: float
    slope: Tensor  # of the value, flat, in units of the kernel's entries
    residual: float


class _TiltSearch:
    """Newton's method for the tilt whose law has the mean `kernel`."""

    def __init__(self, activation: Activation, covariance: Tensor, kernel: Tensor) -> None:
        self._activation, self._covariance, self._kernel = activation, covariance, kernel
        self._units, self._integrals = entry_sizes(kernel).flatten(), 0

    def evaluate(self, tilt: Tensor) -> _Trial:
        law = tilted_law(self._activation, self._covariance, tilt)
        value = float((tilt * self._kernel).sum() / 2 - law.log_z)
        slope = (self._kernel / 2 - law.half_kernel).flatten() / self._units
        return _Trial(tilt, law, value, slope, 2 * float(slope.abs().max()))

    def attempt(self, tilt: Tensor) -> _Trial | None:
        self._integrals += 1
        if self._integrals > _MOST_INTEGRALS:
            return None
        try:
            return self.evaluate(tilt)
        except (OutsideDomain, AccuracyError):
            return None

    def improved(self, best: _Trial) -> _Trial | None:
        """After one damped step; None if no step helps."""
        step, noise = self._newton_step(best), 1e-9 * (1 + abs(best.value))
        for halvings in range(_HALVINGS):
            found = self.attempt(best.tilt + 0.5**halvings * step)
            if found and found.value > best.value - noise:
                break
        else:
            return None
        stalled_at_rounding = best.residual < _RESIDUAL and found.residual > best.residual / 2
        if stalled_at_rounding:
            return None
        # Far into a lower tail, λ must grow by orders of magnitude.
        while halvings == 0 and best.residual > 1:
            step = 4 * step
            farther = self.attempt(best.tilt + step)
            if farther is None or farther.value < found.value - noise:
                break
            overshoots = 2 * farther.law.half_kernel.diagonal() < self._kernel.diagonal()
            if overshoots.any():
                break
            found = farther
        return found

    def _newton_step(self, trial: _Trial) -> Tensor:
        size, units = self._kernel.numel(), self._units
        curvature = trial.law.covariance[:size, :size] / units / units[:, None]
        inverse = torch.linalg.pinv(curvature, hermitian=True, atol=1e-13, rtol=1e-12)
        step = (inverse @ trial.slope / units).view_as(trial.tilt)
        return (step + step.T) / 2


def layer_rate(
    activation: Activation, covariance: Tensor, kernel: Tensor, guess: Tensor | None = None
) -> LayerRate | None:
    """By Newton's method from the tilt `guess`; None if the kernel can't occur."""
    if not can_occur(activation, kernel):
        return None
    search = _TiltSearch(activation, covariance, kernel)
    best = None if guess is None else search.attempt(guess)
    if best is None or best.value < 0:
        best = replace(search.evaluate(torch.zeros_like(kernel)), value=0.0)  # log z is exactly 0
    while best.residual >= _RESIDUAL / 1000:
        if best.value > _SUSPECT_RATE and _separates(activation, kernel, best.tilt):
            return None
        better = search.improved(best)
        if better is None:
            break
        best = better
    if not best.residual < _RESIDUAL:
        raise AccuracyError(
            f"kernel: no tilt of {activation} was found for it (residual {best.residual:.1g}); it is "
            "too near the edge of what can occur, or in a tail that is heavier than exponential"
        )
    inverse = torch.linalg.inv(covariance)
    by_covariance = inverse @ (best.law.half_covariance - covariance / 2) @ inverse
    return LayerRate(best.value, best.tilt, by_covariance, best.residual)
