"""Drawing users' modules: each is built afresh, and they run together under `vmap` if they can."""

import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..networks.module import FromModule
from ..networks.wiring import central_site
from .grams import gram, gram_panels
from .step import Drawing, Level

_GLOBAL_GENERATOR = threading.Lock()  # a module's own initialisation draws from it
_MODULES_OWN = vars(nn.Module()).keys() - {"training"}
Outputs = list[tuple[Tensor, Tensor]]  # each layer's h and output


def _same_numbers(first: nn.Module, second: nn.Module) -> bool:
    return all(map(torch.equal, first.parameters(), second.parameters()))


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


class ModuleChain:
    levels = (Level(torch.float64, True),)

    def __init__(self, net: FromModule, x: Tensor, width: int, method: str) -> None:
        if method == "conditional":
            raise ValueError("method conditional needs a known architecture, not a FromModule")
        self._net, self._width, self._x = net, width, x
        self.first_kernel = gram(x.flatten(1)[None])[0] / x[0].numel()
        self._dtype: torch.dtype | None = torch.float64
        try:
            modules, outputs = self._trial()
        except (RuntimeError, TypeError, IndexError) as error:
            raise ValueError(
                f"build: its module failed on inputs of shape {list(x.shape)} on {x.device} ({error}); "
                "check flat_inputs and device"
            ) from error
        if _same_numbers(*modules) and all(torch.equal(*a) and a.any() for _, a in outputs):
            raise ValueError(
                "build gave the same network twice; it must initialise a new one, without seeding"
            )
        if not all(
            net.neuron_axis % (h.ndim - 1) > 0 and abs(net.neuron_axis) < h.ndim - 1
            for h, _ in outputs
        ):
            raise ValueError(
                f"neuron_axis {net.neuron_axis} is not an axis of a layer, after that of the inputs"
            )
        self._batched = self._agrees_under_vmap(outputs)
        self.widths = [self._by_neuron(h).shape[-1] for h, _ in outputs]
        self.multipliers = [1 / a[0, 0].numel() for _, a in outputs]
        self.held = sum(p.numel() for p in modules[0].parameters())
        self.held += sum(a[0].numel() for _, a in outputs)
        self.largest_array = max(self.held // 8, 2**11)

    def _trial(self) -> tuple[list[nn.Module], Outputs]:
        def two() -> tuple[list[nn.Module], Outputs]:
            return (modules := self._build(2)), self._one_by_one(modules)

        try:
            return self._seeded(0, two)
        except RuntimeError:  # it may hold float32 tensors that aren't parameters or buffers
            self._dtype = None
            return self._seeded(0, two)

    def _seeded(self, seed: int, work: Callable[[], Any]) -> Any:
        devices = [self._x.device] if self._x.is_cuda else []
        with _GLOBAL_GENERATOR, torch.random.fork_rng(devices):
            for generator in (
                torch.default_generator,
                *(torch.cuda.default_generators[d.index] for d in devices),
            ):
                generator.manual_seed(seed)
            return work()

    def _build(self, count: int) -> list[nn.Module]:
        modules = [self._net.build(self._width) for _ in range(count)]
        if not isinstance(modules[0], nn.Module):
            raise ValueError(f"build must return an nn.Module; got {type(modules[0]).__name__}")
        known = dict(modules[0].named_modules())
        for name in (name for name in self._net.names if name not in known):
            raise ValueError(
                f"layers: the module has no {name!r}; it has {', '.join(filter(None, known))}"
            )
        return modules

    def _forward(self, module: nn.Module, state: dict[str, Tensor] | None = None) -> Outputs:
        seen: dict[str, list[Tensor]] = {name: [] for name in self._net.names}

        def record(name: str, values: Any) -> None:
            # Copied, since in-place activations overwrite their input.
            seen[name].append((values[0] if isinstance(values, tuple) else values).clone())

        handles = []
        for name in seen:
            layer = module.get_submodule(name)
            handles.append(
                layer.register_forward_pre_hook(lambda _, given, n=name: record(n, given))
            )
            handles.append(layer.register_forward_hook(lambda _, __, made, n=name: record(n, made)))
        try:
            x = self._x.to(self._dtype or torch.get_default_dtype(), copy=True)
            module(x) if state is None else torch.func.functional_call(module, state, x)
        finally:
            for handle in handles:
                handle.remove()
        outputs = []
        for name in self._net.names:
            if len(seen[name]) != 2 or seen[name][1].ndim < 2 or len(seen[name][1]) != len(self._x):
                raise ValueError(
                    f"layers: {name!r} must run exactly once, and give one row for each input"
                )
            (given, made), layer = seen[name], module.get_submodule(name)
            linear = given.shape != made.shape or any(p.ndim > 1 for p in layer.parameters())
            outputs.append((made if linear else given, made))
        return outputs

    def _one_by_one(self, modules: list[nn.Module]) -> Outputs:
        modules = [module.to(self._x.device, self._dtype) for module in modules]
        by_layer = zip(*map(self._forward, modules))
        return [(torch.stack(h), torch.stack(a)) for h, a in (zip(*each) for each in by_layer)]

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
                together = self._together(self._seeded(0, partial(self._build, 2)))
        except (RuntimeError, ValueError, Warning):
            return False
        return all(torch.allclose(a, b, atol=0) for (_, a), (_, b) in zip(together, outputs))

    def _by_neuron(self, h: Tensor) -> Tensor:
        """[draws, P, neurons], at the central site."""
        axis = self._net.neuron_axis
        h = h.movedim(axis + (axis >= 0), -1)
        return central_site(h, 2, h.ndim - 3)

    def grams(self, drawing: Drawing) -> list[list[Tensor]]:
        def build() -> tuple[list[nn.Module], Outputs | None]:
            modules = self._build(drawing.draws)
            # vmap runs the first module's code for all, so they may differ only in their tensors.
            outline = _outline(modules[0])
            alike = self._batched and all(_outline(module) == outline for module in modules[1:])
            return modules, None if alike else self._one_by_one(modules)

        modules, outputs = self._seeded(drawing.stream.small_seed, build)
        outputs = outputs or self._together(modules)
        for h, _ in outputs:
            drawing.keep(self._by_neuron(h), 1.0)
        return [gram_panels(a.flatten(2).double()) for _, a in outputs]

    def fits_float32(self, lowest: list[float], highest: list[float]) -> bool:
        return False
