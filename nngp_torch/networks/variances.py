"""Variances as users give them: numbers, or tensors that get derivatives."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..transforms import check_values
from . import sizes
from .program.operations import Variance

Variances = Variance | Sequence[Variance] | np.ndarray


def checked(name: str, value: Variance) -> Variance:
    if not isinstance(value, Tensor):
        return sizes.checked_variance(name, value)
    check_values(sizes.checked_variance, name, value)
    return value if value.ndim == 0 else value.reshape(())


def by_layer(name: str, values: Variances, depth: int) -> list[Variance]:
    """Of layers 1 … L+1."""
    return sizes.variances_by_layer(name, values, depth, checked)
