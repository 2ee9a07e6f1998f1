"""The layers that have weights."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...arguments import choice, finite_number, flag, positive_number, whole_number
from ...transforms import check_values
from .. import variances
from ..program.builder import Builder, Value
from ..program.operations import Input, Variance
from ..program.width import Width
from ..program.window import Window
from ..weights import as_law
from .base import Layer, PerAxis, checked_per_axis, per_axis


def _checked_variances(weight_var: Variance, bias_var: Variance) -> tuple[Variance, Variance]:
    return variances.checked("weight_var", weight_var), variances.checked("bias_var", bias_var)


@dataclass
class Dense(Layer):
    """√(weight_var / fan-in) a W + √bias_var b, on the channels at every site.

    ratio: it has round(N · ratio) channels.
    weights: the law of W's entries.
    trainable: false leaves W and b out of the NTK.
    """

    weight_var: Variance = 1.0
    bias_var: Variance = 0.0
    ratio: float = 1.0
    weights: str = "gaussian"
    trainable: bool = True

    def __post_init__(self) -> None:
        _checked_variances(self.weight_var, self.bias_var)
        self.ratio = positive_number("ratio", self.ratio)
        self.weights = as_law(self.weights).name
        flag("trainable", self.trainable)

    def __call__(self, x: Value, window: Window | None = None) -> Value:
        return x.affine(
            *_checked_variances(self.weight_var, self.bias_var),
            Width.growing(self.ratio),
            as_law(self.weights),
            window,
            trainable=self.trainable,
        )


@dataclass
class Conv(Layer):
    """A convolution over 1 to 3 spatial axes. Its fan-in is channels × taps.

    filter_size, stride, dilation: as in torch; one value, or one for each axis.
    padding: "zeros" and "circular" add dilation · (filter_size // 2) on each side, "valid" nothing.
    The other arguments are those of `Dense`.
    """

    filter_size: PerAxis = 3
    stride: PerAxis = 1
    padding: str = "zeros"
    dilation: PerAxis = 1
    weight_var: Variance = 1.0
    bias_var: Variance = 0.0
    ratio: float = 1.0
    weights: str = "gaussian"
    trainable: bool = True

    _window = Window.sliding

    def __post_init__(self) -> None:
        self.filter_size = checked_per_axis("filter_size", self.filter_size)
        self.stride = checked_per_axis("stride", self.stride)
        self.dilation = checked_per_axis("dilation", self.dilation)
        self.padding = choice("padding", self.padding, ("zeros", "circular", "valid"))
        self._dense()

    def _dense(self) -> Dense:
        return Dense(self.weight_var, self.bias_var, self.ratio, self.weights, self.trainable)

    def __call__(self, x: Value) -> Value:
        sites = x.require_sites()
        window = self._window(
            sites,
            per_axis("filter_size", self.filter_size, sites),
            per_axis("stride", self.stride, sites),
            per_axis("dilation", self.dilation, sites),
            self.padding,
        )
        return self._dense()(x, window)


@dataclass
class ConvTranspose(Conv):
    """The transpose of `Conv`, as in torch. With circular padding it makes `stride` times the sites."""

    _window = Window.transposed


@dataclass
class Embedding(Layer):
    """A standard normal vector for each of `vocabulary` tokens, for integer inputs [P, tokens].

    positions: whether to add one more for each position.
    ratio: it has round(N · ratio) channels.
    It is a network's first layer, and K⁰ is then the share of positions with equal tokens.
    """

    vocabulary: int
    positions: bool = False
    ratio: float = 1.0

    def __post_init__(self) -> None:
        self.vocabulary = whole_number("vocabulary", self.vocabulary)
        self.ratio = positive_number("ratio", self.ratio)
        flag("positions", self.positions)

    def _require_tokens(self, x: Tensor) -> None:
        if x.ndim != 2:
            raise ValueError(
                f"x must have shape [inputs, tokens] for Embedding; got {list(x.shape)}"
            )
        if not ((x == x.round()) & (x >= 0) & (x < self.vocabulary)).all():
            raise ValueError(
                f"x must hold whole numbers from 0 to {self.vocabulary - 1} for Embedding"
            )

    def tokens(self, builder: Builder) -> Value:
        """The inputs, one-hot with unit mean square. Only the tokens that occur get a channel."""
        check_values(self._require_tokens, builder.x)
        return builder.tokens(lambda x: x, builder.x.detach().unique())

    def __call__(self, x: Value) -> Value:
        if x.builder.path != (0,) or not isinstance(x.node.operation, Input):
            raise ValueError("it must be the network's first layer")
        dense = Dense(ratio=self.ratio)
        return dense(x) + dense(x.builder.input(_positions)) if self.positions else dense(x)


def _positions(x: Tensor) -> Tensor:
    count = x.shape[1]
    one_hot = torch.eye(count, dtype=x.dtype, device=x.device) * math.sqrt(count)
    return one_hot.expand(len(x), -1, -1)


@dataclass
class Attention(Layer):
    """Self-attention over the sites, with as many channels as its input (N for the network's inputs).

    head_dim: the size of a head; their number grows with the width.
    scaling: "sqrt" has the logits logit_scale · q·k / √head_dim. "tied" is one wide head whose keys
        are its queries, with logit_scale · q·k / n.
    weight_var, bias_var: of the output projection; queries, keys and values have 1 and 0.
    causal: whether a site sees only itself and those before it.
    """

    head_dim: int = 64
    scaling: str = "sqrt"
    logit_scale: float = 1.0
    weight_var: Variance = 1.0
    bias_var: Variance = 0.0
    causal: bool = False

    def __post_init__(self) -> None:
        self.head_dim = whole_number("head_dim", self.head_dim)
        self.scaling = choice("scaling", self.scaling, ("sqrt", "tied"))
        self.logit_scale = finite_number("logit_scale", self.logit_scale)
        _checked_variances(self.weight_var, self.bias_var)
        flag("causal", self.causal)

    def __call__(self, x: Value) -> Value:
        width = x.width if x.width.ratio else Width.growing(1.0)
        head_dim = None if self.scaling == "tied" else self.head_dim
        inner = replace(width, multiple=head_dim or 1)
        queries = x.affine(1.0, 0.0, inner)
        keys = x.affine(1.0, 0.0, inner) if head_dim else queries
        mixed = queries.attend(
            keys, x.affine(1.0, 0.0, inner), head_dim, self.logit_scale, self.causal
        )
        return mixed.affine(*_checked_variances(self.weight_var, self.bias_var), width)
