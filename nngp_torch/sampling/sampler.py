"""What an `Ensemble` needs of whatever draws its networks."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from .batch import Batch, Precision
from .grams import Strips


class Sampler(Protocol):
    widths: list[int]  # n_1 … n_L
    first_kernel: Tensor  # K⁰
    multipliers: list[float]  # from each layer's Gram matrix to its kernel
    precisions: Sequence[Precision]  # to try in turn
    largest_array: int  # numbers for one network
    lasting: int  # and those that it holds throughout

    def grams(self, batch: Batch) -> list[Strips]:
        """Draw the batch, keep its neurons, and return the Gram matrices of layers 1 … L."""

    def fits_float32(self, lowest: list[float], highest: list[float]) -> bool:
        """From the extremes of the nonzero diagonals of K⁰ … Kᴸ."""
