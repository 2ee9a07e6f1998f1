"""Drawing a module by building it anew for each network. That serves any module."""

import torch
from torch import Tensor

from ...networks.modules.running import cause_of, own_generators
from ...networks.modules.survey import Survey
from ...networks.modules.watching import Layer
from ..batch import Batch
from .base import ModuleSampler

_PYTHONS_WORK = 2**19  # of building any module, in numbers that could be computed meanwhile


class BuildingSampler(ModuleSampler):
    def __init__(self, survey: Survey, x: Tensor, width: int) -> None:
        self._runner, self._x, self._width = survey.runner, x, width
        try:
            (first, own), (second, others) = self._network(0), self._network(1)
        except Exception as error:  # build may refuse a width in any way
            cause = cause_of(error)
            raise ValueError(
                f"build: its module failed at width {width} on {x.device} ({cause}); it works at "
                f"width {survey.width}, so try widths that are multiples of that"
            ) from error
        outputs = [(first[name].a, second[name].a) for name in survey.layers]
        is_the_same = all(torch.equal(*pair) for pair in (*outputs, *zip(own, others)))
        if is_the_same and any(a.any() for a, _ in outputs):
            raise ValueError(
                "build gave the same network twice; it must initialise a new one, without seeding"
            )
        super().__init__(survey, x, {name: first[name].a.shape for name in survey.layers})
        self.lasting = sum(a.numel() for a, _ in outputs)
        self.work = _PYTHONS_WORK + 8 * (self.lasting + sum(each.numel() for each in own))
        self.largest_array = max(self.lasting, sum(each.numel() for each in own) // 8, 2**11)

    def _network(self, seed: int) -> tuple[dict[str, Layer[Tensor]], list[Tensor]]:
        """Its layers and its parameters."""
        with own_generators(self._x.device) as set_seed:
            set_seed(seed)
            module = self._runner.module(self._width, self._x.device)
            return self._runner.run(module, self._x)[0], list(module.parameters())

    def draw(self, batch: Batch) -> None:
        networks = [self._network(seed)[0] for seed in batch.stream.small_seeds()]
        for number, (name, axes) in enumerate(self._axes.items(), start=1):
            h = torch.stack([layers[name].h for layers in networks])
            a = torch.stack([layers[name].a for layers in networks])
            self._record(batch, number, axes.arranged(h), axes.arranged(a))
