"""Drawing users' modules: each is built afresh, and they run together under `vmap` if they can."""

import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..networks.module import FromModule
from ..networks.program.window import central_site
from .batch import Batch, Precision
from .module_layers import Outputs, checked_axis, growing_axes, layer_outputs

_GLOBAL_GENERATOR = threading.Lock()  # a module's own initialisation draws from it
_MODULES_OWN = vars(nn.Module()).keys() - {"training"}
_LARGE_WIDTH = 512
Result = TypeVar("Result")


def _same_numbers(first: nn.Module, second: nn.Module) -> bool:
    return all(map(torch.equal, first.parameters(), second.parameters()))


def _stacked(by_module: list[Outputs]) -> Outputs:
    by_layer = (zip(*each) for each in zip(*by_module))
    return [(torch.stack(h), torch.stack(a)) for h, a in by_layer]


def _outline(module: nn.Module) -> list[Any]:
    """All of a module that isn't a parameter or a buffer. Other objects count as all different."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [plain(each) for each in value]
        return value if isinstance(value, bool | int | float | str | None) else id(value)

    return [
        (
            type(part),
            [
                (name, plain(value))
                for name, value in vars(part).items()
                if name not in _MODULES_OWN
            ],
        )
        for part in module.modules()
    ]


class ModuleSampler:
    precisions: Sequence[Precision] = (Precision(torch.float64, by_qr=True),)
    weights, needs_each_gram = 0, True

    def __init__(self, net: FromModule, x: Tensor, width: int, method: str) -> None:
        if method == "conditional":
            raise ValueError("method conditional needs a known architecture, not a FromModule")
        self._net, self._width, self._x = net, width, x
        self.first_kernel = x.flatten(1) @ x.flatten(1).T / x[0].numel()
        self._dtype: torch.dtype | None = torch.float64
        try:
            modules, outputs = self._trial()
        except (RuntimeError, TypeError, IndexError) as error:
            raise ValueError(
                f"build: its module failed on inputs of shape {list(x.shape)} on {x.device} ({error}); "
                "check flat_inputs and device"
            ) from error
        same_outputs = all(torch.equal(*a) for _, a in outputs)
        if _same_numbers(*modules) and same_outputs and any(a.any() for _, a in outputs):
            raise ValueError(
                "build gave the same network twice; it must initialise a new one, without seeding"
            )
        shapes = [h.shape[1:] for h, _ in outputs]
        if net.neuron_axis is None:
            self._axes = growing_axes(
                modules[0], net.names, shapes, self._shapes_at_another_width()
            )
        else:
            self._axes = [checked_axis(net.neuron_axis, shape) for shape in shapes]
        self._batched = self._agrees_under_vmap(outputs)
        self.widths = [shape[axis] for shape, axis in zip(shapes, self._axes)]
        self.multipliers = [1 / a[0, 0].numel() for _, a in outputs]
        self.lasting = sum(p.numel() for p in modules[0].parameters())
        self.lasting += sum(a[0].numel() for _, a in outputs)
        self.largest_array = max(self.lasting // 8, 2**11)

    def _trial(self) -> tuple[list[nn.Module], Outputs]:
        def two() -> tuple[list[nn.Module], Outputs]:
            return (modules := self._build(2)), self._one_by_one(modules)

        try:
            return self._as_a_trial(two)
        except RuntimeError:  # it may hold float32 tensors that aren't parameters or buffers
            self._dtype = None
            return self._as_a_trial(two)

    def _seeded(self, seeds: list[int], work: Callable[[int], Result]) -> list[Result]:
        """work(0), work(1), …, each with torch's own generators at its seed."""
        devices = [self._x.device] if self._x.is_cuda else []
        generators = [
            torch.default_generator,
            *(torch.cuda.default_generators[d.index] for d in devices),
        ]
        results = []
        with _GLOBAL_GENERATOR, torch.random.fork_rng(devices):
            for number, seed in enumerate(seeds):
                for generator in generators:
                    generator.manual_seed(seed)
                results.append(work(number))
        return results

    def _as_a_trial(self, work: Callable[[], Result]) -> Result:
        return self._seeded([0], lambda _: work())[0]

    def _shapes_at_another_width(self) -> list[torch.Size]:
        """Of each layer's h. Doubling keeps a width divisible by the heads; halving saves memory."""

        def shapes_at(width: int) -> list[torch.Size]:
            outputs = self._as_a_trial(lambda: self._one_by_one(self._build(1, width)))
            return [h.shape[1:] for h, _ in outputs]

        if self._width > _LARGE_WIDTH:
            with suppress(Exception):  # build may refuse a width in any way
                return shapes_at(self._width // 2)
        try:
            return shapes_at(2 * self._width)
        except Exception as error:
            raise ValueError(
                f"neuron_axis must be given: build failed at width {2 * self._width}, which was "
                f"tried to see which axis grows ({error!r})"
            ) from error

    def _build(self, count: int, width: int | None = None) -> list[nn.Module]:
        with torch.enable_grad():  # build may train its module
            modules = [self._net.build(width or self._width) for _ in range(count)]
        if not isinstance(modules[0], nn.Module):
            raise ValueError(f"build must return an nn.Module; got {type(modules[0]).__name__}")
        known = dict(modules[0].named_modules())
        missing = [name for name in self._net.names if name not in known]
        if missing:
            raise ValueError(
                f"layers: the module has no {missing[0]!r}; it has {', '.join(filter(None, known))}"
            )
        return modules

    def _forward(self, module: nn.Module, state: dict[str, Tensor] | None = None) -> Outputs:
        x = self._x.to(self._dtype or torch.get_default_dtype(), copy=True)
        return layer_outputs(module, self._net.names, x, state)

    def _run(self, module: nn.Module) -> Outputs:
        return self._forward(module.to(self._x.device, self._dtype))

    def _one_by_one(self, modules: list[nn.Module]) -> Outputs:
        return _stacked([self._run(module) for module in modules])

    def _together(self, modules: list[nn.Module]) -> Outputs:
        states = [
            dict(module.named_parameters()) | dict(module.named_buffers()) for module in modules
        ]
        stacked = {name: torch.stack([state[name] for state in states]) for name in states[0]}
        stacked = {
            k: v.to(self._x.device, self._dtype if v.is_floating_point() else None)
            for k, v in stacked.items()
        }
        return torch.vmap(partial(self._forward, modules[0]))(stacked)

    def _agrees_under_vmap(self, outputs: Outputs) -> bool:
        """Not if it is random, lazy, branches on its data, or has operations that vmap only loops over."""
        try:
            with warnings.catch_warnings(action="error"):
                together = self._together(self._as_a_trial(partial(self._build, 2)))
        except (RuntimeError, ValueError, Warning):
            return False
        return all(torch.allclose(a, b, atol=0) for (_, a), (_, b) in zip(together, outputs))

    def draw(self, batch: Batch) -> None:
        seeds = batch.stream.small_seeds()
        modules = self._seeded(seeds, lambda _: self._build(1)[0])
        # vmap runs the first module's code for all, so they may differ only in their tensors.
        outline = _outline(modules[0])
        if self._batched and all(_outline(module) == outline for module in modules[1:]):
            outputs = self._together(modules)
        else:
            # Seeds half their range away, so that dropout doesn't repeat the weights' numbers.
            others = [seed ^ 2**31 for seed in seeds]
            outputs = _stacked(self._seeded(others, lambda n: self._run(modules[n])))
        for layer, ((h, a), axis) in enumerate(zip(outputs, self._axes), start=1):
            batch.keep(layer, central_site(h.movedim(1 + axis, -1), 2, h.ndim - 3), 1.0)
            batch.record_gram(layer, a.flatten(2).double())

    def fits_float32(self, lowest: list[float], highest: list[float]) -> bool:
        return False
