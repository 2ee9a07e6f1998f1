"""Sample wide random networks and hold them against the NNGP limit."""

from typing import TYPE_CHECKING

from .lazy import lazy_names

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

__all__, __getattr__ = lazy_names(
    __name__,
    {
        ".arguments": ["AccuracyError"],
        ".networks.activations": ["Activation", "leaky_relu"],
        ".networks.mlp": ["MLP"],
        ".sampling.api": ["estimate", "sample"],
        ".sampling.chunk": ["Chunk"],
        ".theory.api": ["kernel", "kernels"],
    },
)
