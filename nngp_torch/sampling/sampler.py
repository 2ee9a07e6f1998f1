"""What an `Ensemble` needs of whatever draws its networks."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from .batch import Batch, Precision


class Sampler(Protocol):
    widths: list[int]  # n_1 … n_L
    first_kernel: Tensor  # K⁰
    multipliers: list[float]  # from each Gram matrix to its kernel; see `Packing`
    precisions: Sequence[Precision]  # to try in turn
    largest_array: int  # numbers for one network
    weights: int  # those of its largest random matrix, if that is drawn whole
    needs_each_gram: bool  # false if the Gram matrices of several networks may be summed at once
    lasting: int  # those that it holds throughout
    work: int  # about how many it computes

    def draw(self, batch: Batch) -> None:
        """Draw the batch's networks, and give it each layer's neurons and Gram matrix."""

    def fits_float32(self, lowest: list[float], highest: list[float]) -> bool:
        """From the extremes of the nonzero diagonals of K⁰ … Kᴸ."""
