"""The layers of a `Sequential` network. An activation is a name or a function, as in `MLP`."""

from .networks.layers.base import Layer, Value, through
from .networks.layers.branching import Concat, Residual
from .networks.layers.normalising import BatchNorm, Dropout, LayerNorm, RMSNorm
from .networks.layers.pooling import Aggregate, AvgPool, Flatten, GlobalAvgPool, MaxPool
from .networks.layers.weighted import Attention, Conv, ConvTranspose, Dense, Embedding

__all__ = [
    "Aggregate",
    "Attention",
    "AvgPool",
    "BatchNorm",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool",
    "Layer",
    "LayerNorm",
    "MaxPool",
    "RMSNorm",
    "Residual",
    "Value",
    "through",
]
