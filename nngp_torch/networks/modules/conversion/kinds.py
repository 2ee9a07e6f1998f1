"""torch's primitive operations, sorted by what they do to a value."""

from typing import Any

import torch

from ..graph import Call, in_float64, kind_of

CPU = torch.device("cpu")

# These keep every entry once.
REARRANGEMENTS = {"view", "_unsafe_view", "permute", "transpose", "t", "squeeze", "unsqueeze"}
REARRANGEMENTS |= {"clone", "_to_copy", "alias", "detach", "flip", "roll", "snapshot"}
# These may also repeat or omit entries, or add zeros.
MOVES = REARRANGEMENTS | {
    "expand",
    "repeat",
    "slice",
    "select",
    "split",
    "split_with_sizes",
    "unbind",
}
MOVES |= {
    "index",
    "index_select",
    "unfold",
    "constant_pad_nd",
    "zeros",
    "new_empty",
    "copy",
    "cat",
    "stack",
}
MOVES |= {f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)}
# Linear in a random argument, if the others are constants.
LINEAR = {
    "mean",
    "sum",
    "cumsum",
    "avg_pool2d",
    "avg_pool3d",
    "_adaptive_avg_pool2d",
    "_adaptive_avg_pool3d",
}
LINEAR |= {"upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d", "upsample_trilinear3d"}
LINEAR |= {f"upsample_nearest{n}d" for n in (1, 2, 3)}
MATRIX_PRODUCTS = {"mm", "addmm", "bmm", "mv"}
# Elementwise, though torch may not tag them so.
_UNTAGGED = {"gelu", "hardswish", "hardsigmoid", "hardtanh", "leaky_relu", "elu", "celu", "mish"}
_UNTAGGED |= {"softplus", "softshrink", "hardshrink", "threshold", "log_sigmoid_forward", "silu"}
_UNTAGGED |= {"_prelu_kernel", "where", "masked_fill", "heaviside", "rsub", "floor_divide"}


def is_elementwise(call: Call) -> bool:
    return kind_of(call) in _UNTAGGED or torch.Tag.pointwise in call.operation.tags


def run(call: Call, arguments: list[Any], device: torch.device) -> Any:
    """The call on other [args, kwargs], in float64 and with any strides."""
    operation, args, kwargs = in_float64(call.operation, arguments, device)
    return operation(*args, **kwargs)
