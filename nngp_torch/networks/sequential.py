"""A network that is a list of layers."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

from torch import Tensor

from ..arguments import choice
from . import variances
from .architectures import as_images, as_sequences
from .describing import call
from .layers.base import LayerLike, as_layers, through
from .layers.pooling import Flatten
from .layers.weighted import Dense, Embedding
from .network import Network
from .program.builder import Builder, LayerError, NoSites
from .program.program import Program
from .weights import as_law


class Sequential(Network):
    """The layers of `nngp_torch.layers`, and activations by name or as functions, one after another.

    channels: "first" for inputs [P, channels, *sites], "last" for [P, *sites, channels].

    A final `Dense` is the readout; without one, `Dense()` is implied. The reported layers are the
    input, each activation, and last whatever feeds the readout.
    """

    input_axes: ClassVar = dict.fromkeys(range(2, 6), "[inputs, ...] with up to 3 spatial axes")

    def __init__(self, *layers: LayerLike | Sequence[LayerLike], channels: str = "first") -> None:
        self.layers = as_layers(layers)
        self.channels = choice("channels", channels, ("first", "last"))
        if not self.layers:
            raise ValueError("layers: a Sequential needs at least one")
        self._everywhere: dict[str, object] = {}  # fields of every Affine that `replace` has set
        self._bound: Program | None = None

    def program(self, x: Tensor) -> Program:
        builder, first = Builder(x, self.channels == "first"), self.layers[0]
        if isinstance(first, Embedding):
            a = first.tokens(builder)
        else:
            a = builder.input(lambda x: x.movedim(1, -1) if self.channels == "first" else x)
        builder.observe(a)
        has_readout = isinstance(self.layers[-1], Dense)
        *hidden, readout = self.layers if has_readout else (*self.layers, Dense())
        a = through(a, hidden)
        if builder.observations[-1].kernel != a.place or len(builder.observations) == 1:
            with builder.layer(a.node.name):
                builder.observe(a)
        through(a, readout, first=len(hidden))
        program = builder.program()
        if self._everywhere:
            return program.with_affines(lambda op: replace(op, **self._everywhere))  # type: ignore[arg-type]
        return program

    def for_inputs(self, x: Tensor) -> Self:
        bound = copy.copy(self)
        bound._bound = self.program(x)
        return bound

    @property
    def _settled(self) -> Program:
        if self._bound is None:
            raise ValueError(
                "a Sequential's depth, widths and names depend on its inputs; ask net.for_inputs(x)"
            )
        return self._bound

    @property
    def depth(self) -> int:
        return self._settled.depth

    @property
    def names(self) -> list[str]:
        return [each.name for each in self._settled.observations[1:]]

    def widths(self, width: int) -> list[int]:
        return self._settled.widths(width)

    def replace(self, **changes: object) -> Self:
        """A copy with one `weight_var`, `bias_var` or law of the `weights` in every weight matrix."""
        changed = copy.copy(self)
        changed._everywhere = dict(self._everywhere)
        for name, value in changes.items():
            argument = choice("an argument of replace", name, ("weight_var", "bias_var", "weights"))
            if argument == "weights":
                changed._everywhere["law"] = as_law(value)
            else:
                changed._everywhere[name] = variances.checked(name, value)  # type: ignore[arg-type]
        return changed

    def idealised(self) -> Self:
        return self.replace(weights="gaussian")

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Rows stay plain vectors, unless the network is written for sites."""
        if isinstance(self.layers[0], Embedding):
            return x
        with_sites = as_images(x, shape) if self.channels == "first" else as_sequences(x, shape)
        flattens_later = any(isinstance(layer, Flatten) for layer in self.layers[1:])
        if shape and (self.channels == "last" or flattens_later):
            return with_sites
        try:
            self.program(x)
        except NoSites:
            return with_sites
        except LayerError:
            pass  # it is raised again when the network is used
        return x

    def __repr__(self) -> str:
        options = {"channels": "last"} if self.channels == "last" else {}
        text = call("Sequential", *self.layers, **options)
        changes = {"weights" if k == "law" else k: v for k, v in self._everywhere.items()}
        return call(f"{text}.replace", **changes) if changes else text
