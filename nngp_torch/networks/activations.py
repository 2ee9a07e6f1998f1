"""Activations: the named ones, and users' own."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from ..arguments import ArgumentError, as_list, choice, finite_number
from ..options import ACTIVATIONS
from ..primitives import arrays
from ..torch_settings import ordinary_modes
from . import closed_forms, smooth_forms
from .closed_forms import ClosedForm
from .describing import call, described_function
from .elementwise import Function, UserFunction, sharp_features
from .smooth_forms import SmoothForm

Value = TypeVar("Value")

_AT_A_KINK = 0.003  # a few steps of the scan in `sharp_features`
_IN_PLACE: dict[Function, Function] = {
    torch.relu: torch.relu_,
    torch.abs: torch.abs_,
    torch.erf: torch.erf_,
}


class Activation:
    """An elementwise, deterministic function.

    `kinks` lists where it or a derivative jumps. The integrator finds most kinks unaided;
    declaring them is faster, and certain. `fn` may have state, such as a module's parameters:
    each call of the library uses it as it is then. `name` stands for it in reports.
    """

    closed_form: ClosedForm | None = None
    smooth_form: SmoothForm | None = None
    integrals: dict[bytes, Any] | None = None  # by the variances, in a `remembering` copy
    degree: int | None = None  # φ(s h) = s^degree φ(h) for s > 0, where known

    def __init__(self, fn: Function, kinks: Iterable[float] = (), name: str | None = None) -> None:
        self.name = name or _name_of(fn)
        self.kinks = tuple(sorted({finite_number("kinks", kink) for kink in as_list(kinks)}))
        self._cache: dict[Hashable, Any] = {}
        self.fn = self._checked(fn)

    def _checked(self, fn: Function) -> Function:
        return UserFunction(fn, self.name)

    def refresh(self) -> None:
        """Forget all that was learnt about the function, since its state may have changed."""
        if isinstance(self.fn, UserFunction):
            self.fn.refresh()
            self._cache = {}

    def cached(self, compute: Callable[..., Value], *arguments: Hashable) -> Value:
        """`compute(self, *arguments)`, kept until the next `refresh`.

        Nothing else about φ may outlive a call.
        """
        known, key = self._cache, (compute, *arguments)
        if key not in known:
            known[key] = compute(self, *arguments)
        return known[key]

    @property
    def features(self) -> tuple[float, ...]:
        """Points near kinks and bumps that weren't declared."""
        return self.cached(_undeclared_features)

    @property
    def is_identity(self) -> bool:
        return self.fn is torch.positive

    @property
    def unit_values(self) -> list[float]:
        """φ(−1) and φ(1), which settle a homogeneous activation."""
        return self(torch.tensor([-1, 1], dtype=torch.float64, device="cpu")).tolist()

    @cached_property
    def unit_square(self) -> float:
        """E[φ(z)²] for a homogeneous activation, and otherwise 1."""
        if self.degree is None:
            return 1.0
        left, right = self.unit_values
        return (left * left + right * right) / 2

    @property
    def square_noise(self) -> float:
        """Var φ² / (E φ²)² for an activation of two slopes: 5 for ReLU, and 2 if it is linear."""
        left, right = (value * value for value in self.unit_values)
        return 3 * ((left * left + right * right) / 2) / self.unit_square**2 - 1

    @cached_property
    def derivative(self) -> "Activation":
        """φ′, by autograd, which can differentiate it again."""

        def slope(h: Tensor) -> Tensor:
            with ordinary_modes(), torch.enable_grad():
                leaf = h if h.requires_grad else h.detach().clone().requires_grad_()
                try:
                    values = self(leaf)
                except RuntimeError:  # it leaves torch, and will fail the derivative's check
                    return torch.zeros_like(h)
                if not values.requires_grad:
                    return torch.zeros_like(h)
                return torch.autograd.grad(
                    values.sum(), leaf, create_graph=h.requires_grad, materialize_grads=True
                )[0]

        return self.derived(f"{self}′", slope)

    @cached_property
    def times_h(self) -> "Activation":
        return self.derived(f"h·{self}", lambda h: h * self(h))

    @cached_property
    def squared(self) -> "Activation":
        return self.power(2)

    def remembering(self) -> "Activation":
        """A copy for one computation, which keeps its integrals and those of functions derived from it."""
        if self.closed_form:
            return self
        copy = self.derived(self.name, self.fn)
        copy.integrals = {}
        return copy

    def after(self, first: "Activation") -> "Activation":
        """h ↦ φ(first(h))."""
        if self.is_identity:
            return first
        return Activation(lambda h: self(first(h)), first.kinks, f"{self}∘{first}")

    def power(self, exponent: int) -> "Activation":
        return self.derived(f"{self}^{exponent}", lambda h: self(h) ** exponent)

    def derived(self, name: str, fn: Function) -> "Activation":
        derived = _Derived(self, name, fn)
        derived.integrals = None if self.integrals is None else {}
        return derived

    def __call__(self, h: Tensor) -> Tensor:
        return self.fn(h)

    def of_samples(self, h: Tensor, overwrite: bool) -> Tensor:
        """φ(h) by the fastest routine, which with `overwrite` is free to reuse the memory of h."""
        if self.fn is torch.tanh:
            return arrays.tanh(h, h if overwrite else None)
        return _IN_PLACE.get(self.fn, self.fn)(h) if overwrite else self.fn(h)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        if NAMED.get(self.name) is self:
            return repr(self.name)
        if isinstance(self.fn, partial) and self.fn.func is functional.leaky_relu:
            return call("leaky_relu", self.fn.keywords["negative_slope"])
        function = described_function(self._given)
        if self.name == _name_of(self._given) and not self.kinks:
            return function
        return f"Activation({function}, kinks={list(self.kinks)}, name={self.name!r})"

    @property
    def _given(self) -> Function:
        return self.fn.given if isinstance(self.fn, UserFunction) else self.fn

    def __reduce__(self) -> tuple[Callable[..., "Activation"], tuple[object, ...]]:
        """A copy or a pickle holds what defines it, and nothing that was learnt since."""
        if NAMED.get(self.name) is self:
            return as_activation, (self.name,)
        if isinstance(self.fn, partial) and self.fn.func is functional.leaky_relu:
            return leaky_relu, (self.fn.keywords["negative_slope"],)
        return Activation, (self._given, self.kinks, self.name)


def _name_of(fn: Function) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def _undeclared_features(activation: Activation) -> tuple[float, ...]:
    declared = (0, *activation.kinks)
    found = sharp_features(activation)
    return tuple(h for h in found if all(abs(h - kink) > _AT_A_KINK for kink in declared))


class KnownActivation(Activation):
    """One of the library's own, which needs no checks."""

    def __init__(
        self,
        name: str,
        fn: Function,
        kinks: Iterable[float] = (),
        closed_form: ClosedForm | None = None,
        degree: int | None = None,
        smooth_form: SmoothForm | None = None,
    ) -> None:
        super().__init__(fn, kinks, name)
        self.closed_form, self.smooth_form, self.degree = closed_form, smooth_form, degree

    def _checked(self, fn: Function) -> Function:
        return fn

    @property
    def features(self) -> tuple[float, ...]:
        return ()


class _Derived(KnownActivation):
    """A function of another activation, whose kinks and state it shares."""

    def __init__(self, source: Activation, name: str, fn: Function) -> None:
        super().__init__(name, fn, source.kinks)
        self._source = source

    def refresh(self) -> None:
        self._source.refresh()
        self._cache = {}

    @property
    def features(self) -> tuple[float, ...]:
        return self._source.features


def _two_slopes(name: str, fn: Function, left: float) -> Activation:
    return KnownActivation(name, fn, closed_form=closed_forms.two_slopes(left), degree=1)


def leaky_relu(slope: float = 0.01) -> Activation:
    """Leaky ReLU, with this `slope` for negative inputs. Its kernel has a closed form."""
    slope = finite_number("slope", slope)
    return _two_slopes("leaky_relu", partial(functional.leaky_relu, negative_slope=slope), slope)


NAMED = {
    activation.name: activation
    for activation in (
        _two_slopes("identity", torch.positive, 1),
        _two_slopes("relu", torch.relu, 0),
        leaky_relu(),
        _two_slopes("abs", torch.abs, -1),
        KnownActivation("sign", torch.sign, closed_form=closed_forms.SIGN, degree=0),
        KnownActivation(
            "erf", torch.erf, closed_form=closed_forms.ERF, smooth_form=smooth_forms.ERF
        ),
        KnownActivation(
            "gelu", functional.gelu, closed_form=closed_forms.GELU, smooth_form=smooth_forms.GELU
        ),
        KnownActivation(
            "sin", torch.sin, closed_form=closed_forms.SIN, smooth_form=smooth_forms.SIN
        ),
        KnownActivation(
            "cos", torch.cos, closed_form=closed_forms.COS, smooth_form=smooth_forms.COS
        ),
        KnownActivation("tanh", torch.tanh),
        KnownActivation("sigmoid", torch.sigmoid),
        KnownActivation("silu", functional.silu),
        # torch's default threshold of 20 leaves a jump of 2e-9.
        KnownActivation("softplus", partial(functional.softplus, threshold=40)),
        KnownActivation("elu", functional.elu),
        KnownActivation("selu", functional.selu),
        KnownActivation("hardtanh", functional.hardtanh, kinks=(-1, 1)),
    )
}


ActivationLike = str | Activation | Function


def as_activation(value: object) -> Activation:
    if isinstance(value, Activation):
        value.refresh()
        return value
    if isinstance(value, type) and issubclass(value, torch.nn.Module):
        raise ArgumentError("activation", f"{value.__name__} is a class; pass an instance of it")
    return Activation(value) if callable(value) else NAMED[choice("activation", value, ACTIVATIONS)]
