"""Elementwise sub-graphs as functions of one tensor, and the named activations among them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...activations import NAMED, Activation, leaky_relu
from ..graph import replaced


@dataclass(frozen=True, eq=False)
class Formula:
    """An operation on numbers and other formulas. Without one, it is the argument itself."""

    operation: Any = None
    args: Any = ()
    kwargs: Any = None

    def __call__(self, h: Tensor) -> Tensor:
        known: dict[Formula, Tensor] = {}

        def value(formula: Formula) -> Tensor:
            if formula.operation is None:
                return h
            if formula not in known:
                given = replaced(
                    [formula.args, formula.kwargs or {}], Tensor, lambda t: t.to(h.device)
                )
                args, kwargs = replaced(given, Formula, value)
                if formula.operation.__name__.partition(".")[0].endswith("_"):
                    args[0] = args[0].clone()
                result = formula.operation(*args, **kwargs)
                known[formula] = result[0] if isinstance(result, tuple) else result
            return known[formula]

        return value(self).to(h.dtype)

    def times(self, factor: float) -> "Formula":
        return self if factor == 1 else Formula(torch.mul, (self, factor))


def trial_points() -> Tensor:
    """Dense where activations bend, and far enough each way to meet any threshold."""
    sizes = torch.logspace(-12, 12, 97, dtype=torch.float64, device="cpu")
    return torch.cat([-sizes, torch.arange(-1024, 1025).to(sizes) / 128, sizes])


def are_equal(first: Tensor, second: Tensor) -> bool:
    """Of two activations' values. torch's own softplus is off by 1e-10 of itself."""
    return torch.allclose(first, second, rtol=2e-10, atol=1e-14, equal_nan=True)


def activation_of(formula: Formula) -> Activation:
    h = trial_points()
    values = formula(h)
    for named in NAMED.values():
        if are_equal(values, named(h)):
            return named
    slope = -formula(h.new_tensor([-1.0]))
    if slope.isfinite() and are_equal(values, leaky_relu(float(slope))(h)):
        return leaky_relu(float(slope))
    return Activation(formula, name="its elementwise function")
