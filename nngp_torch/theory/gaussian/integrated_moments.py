"""`differentiable_moments` for activations without a closed form.

A derivative of E[f(u) g(v)] is a sum of such integrals of other functions, by the first rule that
applies. Price's theorem needs the most continuity, and holds for any covariance matrix. Stein's
lemma divides by a variance. Differentiating the density needs no continuity, and divides by 1 − ρ².
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...networks.activations import Activation
from ...transforms import only_to_order
from .series import Expansion, expect_product, no_slope

_TOLERANCE = 1e-12
_MOST_AMPLIFICATION = 1e6  # of that tolerance, by derivatives of the density
_LEAST_TEST_VARIANCE = 0.05**2  # a smaller one would hide a wrong slope, and 0 a kink


def _two_sided(f: Activation) -> Activation:
    """f, with the mean of its two limits at 0, which is what a vanishing variance sees."""
    middle = float(f(torch.tensor([-1e-300, 1e-300], dtype=torch.float64, device="cpu")).mean())
    middle = middle if abs(middle) > 1e-200 else 0.0
    return f.derived(f.name, lambda h: f(h).masked_fill(h == 0, middle))


class _Variances:
    """The values of some variances, and each function's integrals over them."""

    def __init__(self, q: Tensor) -> None:
        self.scale = q.detach().sqrt()
        self.silent = self.scale == 0
        self.places = torch.arange(q.numel(), device=q.device).view(q.shape)
        self._expansions: dict[Activation, Expansion] = {}

    def expansion(self, f: Activation) -> Expansion:
        if f not in self._expansions:
            known = {} if f.integrals is None else f.integrals
            key = self.scale.cpu().numpy().tobytes()
            if key not in known:
                seen = _two_sided(f) if self.silent.any() else f
                known[key] = Expansion(seen, self.scale.flatten())
            self._expansions[f] = known[key]
        return self._expansions[f]

    @cached_property
    def _raised_from_zero(self) -> "_Variances | None":
        q = self.scale.square()
        if not q.min() < _LEAST_TEST_VARIANCE:
            return None
        return _Variances(q.clamp(min=_LEAST_TEST_VARIANCE))

    def has_slope(self, f: Activation) -> bool:
        """Whether f is the integral of what autograd gives as f′."""
        tested = self._raised_from_zero or self
        return tested.expansion(f).has_slope(tested.expansion(f.derivative))

    def has_curvature(self, f: Activation) -> bool:
        if not self.has_slope(f):
            return False
        try:
            self.expansion(f.derivative.derivative)
        except AccuracyError:  # f″ has a pole, or is rounding noise, as sigmoid's is near 0
            return False
        return self.has_slope(f.derivative)


def _with_silent(
    by_variance: Tensor, f: Activation, q: Tensor, at_zero: str | None, *others: Tensor
) -> Tensor:
    """`by_variance`, with 0 for the infinite derivative of a kink at zero variance."""
    if at_zero:
        raise ValueError(
            f"{at_zero} has no finite derivative at 0 when an input is zero; make it positive"
        )
    why = f"activation {f}: there is no derivative of this order when an input is zero"
    return by_variance.masked_fill(q == 0, 0) + only_to_order(0, why, q, *others)


def mean(f: Activation, q: Tensor, at_zero: str | None) -> Tensor:
    return _Mean.apply(f, _Variances(q), at_zero, q)


def mean_square_slope(phi: Activation, q: Tensor, at_zero: str | None) -> Tensor:
    variances = _Variances(q)
    _require_slope(phi, variances)
    return _Mean.apply(phi.derivative.squared, variances, at_zero, q)


def _require_slope(phi: Activation, *sides: _Variances) -> None:
    if not all(side.has_slope(phi) for side in sides):
        raise no_slope(phi)


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, f: Activation, variances: _Variances, at_zero: str | None, q: Tensor
    ) -> Tensor:
        context.arguments = f, variances, at_zero
        context.save_for_backward(q)
        return variances.expansion(f).mean[variances.places]

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[None, None, None, Tensor]:
        return None, None, None, outer * _Mean.slope(*context.arguments, *context.saved_tensors)

    @staticmethod
    def slope(f: Activation, variances: _Variances, at_zero: str | None, q: Tensor) -> Tensor:
        def of(function: Activation) -> Tensor:
            return _Mean.apply(function, variances, at_zero, q)

        if variances.has_curvature(f):
            return of(f.derivative.derivative) / 2
        silent = variances.silent
        safe = q.masked_fill(silent, 1)
        if variances.has_slope(f):
            slope = of(f.derivative.times_h) / (2 * safe)
        else:
            slope = (of(f.times_h.times_h) / safe - of(f)) / (2 * safe)
        if not silent.any():
            return slope
        origin = _Variances(q[silent])
        if not origin.has_curvature(f):
            return _with_silent(slope, f, q, at_zero)
        return slope.masked_scatter(silent, _Mean.slope(f, origin, at_zero, q[silent]))


@dataclass(frozen=True)
class _Integral:
    """E[f(u) g(v)], whose methods take the tensors q_u, q_v and c that it is a function of."""

    f: Activation
    g: Activation
    u: _Variances
    v: _Variances
    at_zero: str | None
    density_order: int = 0  # how often the density has been differentiated to get here

    def of(self, f: Activation, g: Activation, q_u: Tensor, q_v: Tensor, c: Tensor) -> Tensor:
        return _Product.apply(replace(self, f=f, g=g), q_u, q_v, c)

    def swapped(self) -> "_Integral":
        return replace(self, f=self.g, g=self.f, u=self.v, v=self.u)

    def value(self, c: Tensor) -> Tensor:
        u, v = self.u, self.v
        rho = (c / u.scale.masked_fill(u.silent, 1) / v.scale.masked_fill(v.silent, 1)).clamp(-1, 1)
        f, g = u.expansion(self.f), v.expansion(self.g)
        return expect_product(f, g, rho, u.places, v.places, _TOLERANCE)

    @property
    def has_slopes(self) -> bool:
        return self.u.has_slope(self.f) and self.v.has_slope(self.g)

    def by_covariance(self, q_u: Tensor, q_v: Tensor, c: Tensor) -> Tensor:
        if self.has_slopes:
            return self.of(self.f.derivative, self.g.derivative, q_u, q_v, c)
        return self._by_density(q_u, q_v, c)[1]

    def by_variance(self, q_u: Tensor, q_v: Tensor, c: Tensor, by_covariance: Tensor) -> Tensor:
        """The derivative in q_u."""
        f, g, silent = self.f, self.g, self.u.silent
        if self.u.has_curvature(f):
            return self.of(f.derivative.derivative, g, q_u, q_v, c) / 2
        if not self.has_slopes:
            return self._by_density(q_u, q_v, c)[0]
        stretched = self.of(f.derivative.times_h, g, q_u, q_v, c)
        slope = (stretched - c * by_covariance) / (2 * q_u.masked_fill(silent, 1))
        if not silent.any():
            return slope
        q_zero, c_zero = q_u * silent, c * silent
        origin = replace(self, u=_Variances(q_zero))
        if not origin.u.has_curvature(f):
            return _with_silent(slope, f, q_u, self.at_zero, q_v, c)
        return torch.where(silent, origin.by_variance(q_zero, q_v, c_zero, by_covariance), slope)

    def _by_density(self, q_u: Tensor, q_v: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """The derivatives in q_u and in c."""
        f, g, deeper = self.f, self.g, replace(self, density_order=self.density_order + 1)
        scales = q_u.sqrt() * q_v.sqrt()
        rho = c / scales
        gap = 1 - rho * rho
        if not (gap ** (2 * deeper.density_order) * _MOST_AMPLIFICATION > 1).all():
            rough = g if self.u.has_slope(f) else f
            raise AccuracyError(
                f"activation {rough} jumps, or autograd doesn't give its derivative, so this "
                "derivative can't be computed for zero or nearly parallel inputs"
            )
        plain = deeper.of(f, g, q_u, q_v, c)
        uu = deeper.of(f.times_h.times_h, g, q_u, q_v, c) / q_u
        uv = deeper.of(f.times_h, g.times_h, q_u, q_v, c) / scales
        vv = deeper.of(f, g.times_h.times_h, q_u, q_v, c) / q_v
        by_variance = (uu - 2 * rho * uv + rho * rho * vv - gap * plain) / (2 * q_u)
        by_covariance = ((1 + rho * rho) * uv - rho * (uu + vv - gap * plain)) / scales
        return by_variance / gap.square(), by_covariance / gap.square()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, integral: _Integral, q_u: Tensor, q_v: Tensor, c: Tensor) -> Tensor:
        context.integral = integral
        context.save_for_backward(q_u, q_v, c)
        return integral.value(c.detach())

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        integral, (q_u, q_v, c) = context.integral, context.saved_tensors
        _, needs_u, needs_v, _ = context.needs_input_grad
        by_c = integral.by_covariance(q_u, q_v, c)
        by_u = outer * integral.by_variance(q_u, q_v, c, by_c) if needs_u else None
        by_v = outer * integral.swapped().by_variance(q_v, q_u, c, by_c) if needs_v else None
        return None, by_u, by_v, outer * by_c


def _aligned(q_u: Tensor, q_v: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """With as many axes each, and c at the full shape."""
    c = torch.broadcast_tensors(q_u, q_v, c)[2]
    return q_u[(None,) * (c.ndim - q_u.ndim)], q_v[(None,) * (c.ndim - q_v.ndim)], c


def product(phi: Activation, q_u: Tensor, q_v: Tensor, c: Tensor, at_zero: str | None) -> Tensor:
    q_u, q_v, c = _aligned(q_u, q_v, c)
    return _Integral(phi, phi, _Variances(q_u), _Variances(q_v), at_zero).of(phi, phi, q_u, q_v, c)


def slope_product(
    phi: Activation, q_u: Tensor, q_v: Tensor, c: Tensor, at_zero: str | None
) -> Tensor:
    q_u, q_v, c = _aligned(q_u, q_v, c)
    integral = _Integral(phi, phi, _Variances(q_u), _Variances(q_v), at_zero)
    _require_slope(phi, integral.u, integral.v)
    return integral.of(phi.derivative, phi.derivative, q_u, q_v, c)
