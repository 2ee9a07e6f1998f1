"""Sample wide random networks and hold them against the NNGP limit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .arguments import AccuracyError as AccuracyError
    from .networks.activations import Activation as Activation
    from .networks.activations import leaky_relu as leaky_relu
    from .networks.mlp import MLP as MLP
    from .sampling.api import estimate as estimate
    from .sampling.api import sample as sample
    from .sampling.chunk import Chunk as Chunk
    from .theory.api import kernel as kernel
    from .theory.api import kernels as kernels

# Loaded on first use, so that the command line can answer before torch has been imported.
_HOMES = {
    "AccuracyError": "arguments",
    "Activation": "networks.activations",
    "leaky_relu": "networks.activations",
    "MLP": "networks.mlp",
    "estimate": "sampling.api",
    "sample": "sampling.api",
    "Chunk": "sampling.chunk",
    "kernel": "theory.api",
    "kernels": "theory.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
