"""Normalisation and dropout. None has parameters."""

from dataclasses import dataclass

from ...arguments import ArgumentError, finite_number, positive_number
from ..program.builder import Value
from .base import Layer


@dataclass
class _Norm(Layer):
    eps: float = 1e-5

    def __post_init__(self) -> None:
        self.eps = positive_number("eps", self.eps, or_zero=True)


@dataclass
class LayerNorm(_Norm):
    """(a − mean) / √(variance + eps), over the channels at each site."""

    def __call__(self, x: Value) -> Value:
        return x.normalise(self.eps)


@dataclass
class RMSNorm(_Norm):
    """a / √(mean square + eps), over the channels at each site."""

    def __call__(self, x: Value) -> Value:
        return x.normalise(self.eps, centre=False)


@dataclass
class BatchNorm(_Norm):
    """(a − mean) / √(variance + eps), over the inputs and sites of each channel, as in training."""

    def __call__(self, x: Value) -> Value:
        return x.normalise(self.eps, over_batch=True)


@dataclass
class Dropout(Layer):
    """Zeroes a share `rate` of the entries and scales up the rest. Each input has its own mask."""

    rate: float

    def __post_init__(self) -> None:
        self.rate = checked_rate("rate", self.rate)

    def __call__(self, x: Value) -> Value:
        return x.mask(self.rate) if self.rate else x


def checked_rate(name: str, rate: float) -> float:
    if not 0 <= finite_number(name, rate) < 1:
        raise ArgumentError(name, f"must be at least 0 and below 1; got {rate!r}")
    return float(rate)
