"""Building a user's module and running it, for real or for its graph."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...torch_settings import ordinary_modes
from .arguments import Signature
from .graph import Graph
from .laws import Unreadable
from .recording import Recorder
from .watching import Layer, WrongAtAnyWidth, watched

_GLOBAL_GENERATOR = threading.RLock()  # a module's own initialisation draws from it
TRIAL_SEED = 0x5EED_0F_7E57  # one that no `build` would choose


@contextmanager
def own_generators(device: torch.device) -> Iterator[Callable[[int], None]]:
    """Lends torch's generators, and a function that seeds them."""
    devices = [device] if device.type == "cuda" else []

    def seed(number: int) -> None:
        torch.default_generator.manual_seed(number)
        for each in devices:
            torch.cuda.default_generators[each.index].manual_seed(number)

    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices):
        yield seed


@contextmanager
def as_a_trial() -> Iterator[None]:
    """On the CPU, and with gradients and plain attention, so that torch uses no fused operation."""
    cpu = torch.device("cpu")
    with own_generators(cpu) as seed, ordinary_modes(), torch.enable_grad():
        seed(TRIAL_SEED)
        had_a_fast_path = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            with sdpa_kernel(SDPBackend.MATH):
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(had_a_fast_path)


def _other_generators() -> tuple[object, ...]:
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2]


@dataclass(frozen=True)
class Runner:
    build: Callable[[int], nn.Module]
    layers: list[str] | None
    signature: Signature
    in_float64: bool  # not if it holds float32 tensors that aren't parameters or buffers

    def module(self, width: int, device: torch.device) -> nn.Module:
        with torch.enable_grad():  # build may train its module
            module = self.build(width)
        if not isinstance(module, nn.Module):
            raise WrongAtAnyWidth(f"build must return an nn.Module; got {type(module).__name__}")
        return module.to(device, torch.float64 if self.in_float64 else None)

    def _floats(self, module: nn.Module) -> torch.dtype:
        own = (each.dtype for each in module.parameters() if each.is_floating_point())
        return torch.float64 if self.in_float64 else next(own, torch.get_default_dtype())

    def run(self, module: nn.Module, x: Tensor) -> tuple[dict[str, Layer[Tensor]], Tensor | None]:
        floats = self._floats(module)
        tensors = self.signature.tensors(x, floats)

        def forward() -> object:
            return self.signature.call(module, tensors, floats)

        return watched(module, forward, self.layers, lambda tensor: tensor.detach().clone())

    def graph(self, x: Tensor, width: int) -> Graph:
        """As recorded, before any check. Raises `Unreadable`."""
        x, before = x.detach().cpu(), _other_generators()
        with as_a_trial(), Recorder() as recorder:
            module = self.module(width, x.device)
            floats = self._floats(module)
            tensors = self.signature.tensors(x, floats)

            def forward() -> object:
                return self.signature.call(module, tensors, floats)

            with recorder.forward_pass(module, tensors) as inputs:
                layers, output = watched(module, forward, self.layers, recorder.observe)
        if _other_generators() != before:
            raise Unreadable("it takes random numbers from Python or NumPy")
        return Graph(recorder.calls, recorder.laws.draws, inputs, layers, output)


def cause_of(error: Exception) -> str:
    """What the user's code raised, in one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())
