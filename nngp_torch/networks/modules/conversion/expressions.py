"""Random values that are written to the program only when something needs them.

Until then a product can take in the numbers that multiply it and the bias that is added to it, so
that `x @ W / √n + b` becomes one `Affine`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torch import Tensor

from ...program.builder import Builder, Value
from ...program.operations import Add
from ...program.width import Width
from ...program.window import Sites, Window
from ...weights import LAWS
from .functions import Formula, activation_of
from .parameters import Numbers, Parameter, Uses


@dataclass(eq=False, kw_only=True)
class Expression:
    """An array [inputs, *sites, channels]."""

    sites: Sites
    channels: int
    written: tuple[Value, float] | None = field(default=None, init=False)  # it is factor × value


@dataclass(eq=False, kw_only=True)
class Scaled(Expression):
    inner: Expression
    factor: float


@dataclass(eq=False, kw_only=True)
class Sum(Expression):
    parts: tuple[Expression, Expression]


@dataclass(eq=False, kw_only=True)
class Function(Expression):
    """An elementwise function of one value."""

    argument: Value
    formula: Formula
    name: str


@dataclass(eq=False, kw_only=True)
class Product(Expression):
    """source · weight + bias, for a weight [taps × the source's channels, channels]."""

    source: Value
    weight: Parameter
    fan_in: int
    name: str
    bias: Parameter | None = None
    window: Window | None = None

    def times(self, factor: float) -> "Product":
        return replace(
            self, weight=self.weight.times(factor), bias=self.bias and self.bias.times(factor)
        )


def scaled(inner: Expression, factor: float) -> Expression:
    if factor == 1:
        return inner
    inner, own = unscaled(inner)
    return Scaled(sites=inner.sites, channels=inner.channels, inner=inner, factor=own * factor)


def unscaled(expression: Expression) -> tuple[Expression, float]:
    if isinstance(expression, Scaled):
        return expression.inner, expression.factor
    return expression, 1.0


def summed(first: Expression, second: Expression) -> Expression:
    return Sum(sites=first.sites, channels=first.channels, parts=(first, second))


class Writer:
    """Of a program that holds at one `width`. It notes which random numbers each operation takes."""

    def __init__(self, builder: Builder, width: int) -> None:
        self.builder, self.width, self.uses = builder, width, Uses()
        self.products: dict[int, Product] = {}  # by their places
        self.masks: dict[int, Callable[[Numbers], Tensor]] = {}
        self._multiples: dict[tuple[int, float], Value] = {}

    def ready(self, value: Value, factor: float = 1.0) -> Expression:
        expression = Expression(sites=value.sites, channels=value.width.at(self.width))
        expression.written = value, 1.0
        return scaled(expression, factor)

    def value(self, expression: Expression) -> Value:
        value, factor = self.factored(expression)
        if math.isclose(factor, 1, rel_tol=1e-15):
            return value
        if (value.place, factor) not in self._multiples:
            self._multiples[value.place, factor] = value * factor
        return self._multiples[value.place, factor]

    def factored(self, expression: Expression) -> tuple[Value, float]:
        """A value, and the factor that it still lacks."""
        inner, factor = unscaled(expression)
        if inner.written is None:
            taken = 1.0 if isinstance(inner, Function) or not factor else factor
            inner.written = self._write(inner, taken), 1 / taken
        value, own = inner.written
        return value, own * factor

    def _write(self, expression: Expression, factor: float) -> Value:
        match expression:
            case Function():
                with self.builder.layer(expression.name):
                    return expression.argument.pointwise(activation_of(expression.formula))
            case Sum():
                (a, first), (b, second) = (
                    self.factored(scaled(p, factor)) for p in expression.parts
                )
                # Sums of widths may round differently, and the channels are known to match.
                add = Add((a.place, b.place), (first, second), independent=not a.draws & b.draws)
                return a._then(add, [b])
            case Product():
                with self.builder.layer(expression.name):
                    return self._affine(expression.times(factor))
        raise ValueError("it uses a mean over the channels outside a layer norm")

    def _affine(self, product: Product) -> Value:
        weight, bias = product.weight, product.bias
        for parameter in filter(None, (weight, bias)):
            self.uses.add(parameter)
        value = product.source.affine(
            weight.scale**2 * product.fan_in,
            bias.scale**2 if bias else 0.0,
            Width.growing(product.channels / self.width),
            LAWS[weight.draw.kind],
            product.window,
            trainable=weight.is_trainable,
        )
        self.products[value.place] = product
        return value
