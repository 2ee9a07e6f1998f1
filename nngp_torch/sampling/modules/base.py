"""What both ways of drawing a module share."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ...networks.modules.survey import Survey
from ...networks.program.window import central_site
from ..batch import Batch, Precision


class ModuleSampler:
    precisions: Sequence[Precision] = (Precision(torch.float64, by_qr=True),)
    weights, needs_each_gram = 0, True

    def __init__(self, survey: Survey, x: Tensor, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._axes = survey.layers
        self.first_kernel = survey.runner.signature.first_kernel(x)
        self.widths = [axes.width_of(shapes[name]) for name, axes in self._axes.items()]
        self.multipliers = [len(x) / math.prod(shapes[name]) for name in self._axes]

    @staticmethod
    def _record(batch: Batch, layer: int, h: Tensor, a: Tensor) -> None:
        """Both are [draws, P, *sites, neurons]."""
        batch.keep(layer, central_site(h, 2, h.ndim - 3).double(), 1.0)
        batch.record_gram(layer, a.flatten(2).double())

    def fits_float32(self, lowest: list[float], highest: list[float]) -> bool:
        return False
