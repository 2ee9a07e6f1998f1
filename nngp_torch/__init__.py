"""Sample wide random networks and hold them against the NNGP limit."""

from typing import TYPE_CHECKING

from .lazy import lazy_names

if TYPE_CHECKING:
    from .arguments import AccuracyError as AccuracyError
    from .networks.activations import Activation as Activation
    from .networks.activations import leaky_relu as leaky_relu
    from .networks.convnet import ConvNet as ConvNet
    from .networks.mlp import MLP as MLP
    from .networks.module import FromModule as FromModule
    from .networks.network import Network as Network
    from .networks.resnet import ResNet as ResNet
    from .networks.rnn import RNN as RNN
    from .networks.wiring import Window as Window
    from .networks.wiring import Wiring as Wiring
    from .sampling.api import estimate as estimate
    from .sampling.api import sample as sample
    from .sampling.chunk import Chunk as Chunk
    from .sampling.rare import tail as tail
    from .theory.action import action as action
    from .theory.action import log_single_site as log_single_site
    from .theory.api import kernel as kernel
    from .theory.api import kernels as kernels
    from .theory.api import ntk as ntk
    from .theory.corrections import corrections as corrections
    from .theory.criticality import critical_weight_var as critical_weight_var
    from .theory.criticality import phases as phases
    from .theory.exact_prior import exact_prior as exact_prior
    from .theory.regression import gradient_flow as gradient_flow
    from .theory.regression import posterior as posterior
    from .theory.saddle import fluctuations as fluctuations
    from .theory.saddle import rate as rate
    from .theory.saddle import saddle as saddle
    from .theory.times import time_kernels as time_kernels

__all__, __getattr__ = lazy_names(
    __name__,
    {
        ".arguments": ["AccuracyError"],
        ".networks.activations": ["Activation", "leaky_relu"],
        ".networks.mlp": ["MLP"],
        ".sampling.api": ["estimate", "sample"],
        ".sampling.chunk": ["Chunk"],
        ".theory.api": ["ntk", "kernel", "kernels"],
        ".theory.regression": ["posterior", "gradient_flow"],
        ".theory.criticality": ["phases", "critical_weight_var"],
        ".theory.corrections": ["corrections"],
        ".theory.exact_prior": ["exact_prior"],
        ".theory.action": ["action", "log_single_site"],
        ".theory.saddle": ["saddle", "rate", "fluctuations"],
        ".sampling.rare": ["tail"],
        ".networks.convnet": ["ConvNet"],
        ".networks.resnet": ["ResNet"],
        ".networks.rnn": ["RNN"],
        ".networks.module": ["FromModule"],
        ".networks.network": ["Network"],
        ".networks.wiring": ["Wiring", "Window"],
        ".theory.times": ["time_kernels"],
    },
)
