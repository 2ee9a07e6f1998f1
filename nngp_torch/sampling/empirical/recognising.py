"""Which kind of `Use`, if any, a node of an autograd graph makes of a parameter."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from .uses import (
    ALONG_CHANNELS,
    Broadcast,
    Convolution,
    LeftMatrix,
    Lookup,
    Place,
    RightMatrix,
    Use,
)


def _normalised(node: Any) -> Tensor:
    """What a normalising layer multiplies by its gain."""
    a, eps = node._saved_input, getattr(node, "_saved_eps", None)
    match node.name():
        case "NativeLayerNormBackward0":
            return (a - node._saved_result1) * node._saved_result2
        case "NativeGroupNormBackward0":
            return functional.group_norm(a, node._saved_group, eps=eps or 0.0)
    statistics = node._saved_running_mean, node._saved_running_var
    eps = node._saved_epsilon if eps is None else eps
    return functional.batch_norm(a, *statistics, training=node._saved_training, eps=eps)


def use_at(place: Place) -> Use | None:
    node, slot, _, _ = place
    if node._input_metadata[0].dtype.is_complex:
        return None
    match node.name(), slot:
        case ("AddmmBackward0", 2) | ("MmBackward0", 1):
            return RightMatrix(*place)
        case ("AddmmBackward0", 1) | ("MmBackward0", 0):
            return LeftMatrix(*place)
        case "ConvolutionBackward0", 1:
            return Convolution(*place)
        case "EmbeddingBackward0", 0 if not node._saved_scale_grad_by_freq:
            return Lookup(*place)
        case "AddmmBackward0", 0:
            return Broadcast(place, lambda: node._saved_beta)
        case "AddBackward0", 1:
            return Broadcast(place, lambda: node._saved_alpha)
        case ("AddBackward0" | "ExpandBackward0", 0) | ("ConvolutionBackward0", 2):
            return Broadcast(place)
        case "MulBackward0", _:
            return Broadcast(place, lambda: node._saved_self if slot else node._saved_other)
        case _, 1 | 2 if _treats_inputs_apart(node):
            return Broadcast(place, (lambda: _normalised(node)) if slot == 1 else lambda: 1)
    return None


def _treats_inputs_apart(node: Any) -> bool:
    """A layer with a gain or a bias that doesn't mix inputs, as batch norm in training does."""
    if node.name() == "NativeLayerNormBackward0":
        return True
    return node.name() in ALONG_CHANNELS and not getattr(node, "_saved_training", False)
