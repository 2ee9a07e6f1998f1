"""The layers that hold lists of other layers."""

from collections.abc import Sequence

from ...arguments import finite_number
from ..program.builder import Value
from .base import Layer, LayerLike, as_layers, through


class Residual(Layer):
    """skip(x) + scale · branch(x). An empty `skip` is x itself."""

    def __init__(
        self,
        *branch: LayerLike | Sequence[LayerLike],
        scale: float = 1.0,
        skip: LayerLike | Sequence[LayerLike] = (),
    ) -> None:
        self.branch, self.skip = as_layers(branch), as_layers([skip])
        if getattr(scale, "requires_grad", False):
            raise ValueError(
                "scale gets no derivative; give a number, or vary the branch's weight_var"
            )
        self.scale = finite_number("scale", scale)
        if not self.branch:
            raise ValueError("Residual needs at least one layer in its branch")

    def __call__(self, x: Value) -> Value:
        branch = through(x, self.branch)
        return through(x, self.skip, first=len(self.branch)).plus(branch, self.scale)

    def __repr__(self) -> str:
        options = [f"scale={self.scale!r}"] if self.scale != 1 else []
        options += [f"skip={list(self.skip)!r}"] if self.skip else []
        return f"Residual({', '.join([*map(repr, self.branch), *options])})"


class Concat(Layer):
    """Each branch, a list of layers, on the same input; their results joined along the channels."""

    def __init__(self, *branches: LayerLike | Sequence[LayerLike]) -> None:
        self.branches = tuple(as_layers([branch]) for branch in branches)
        if len(self.branches) < 2:
            raise ValueError("Concat needs at least two branches, each a list of layers")

    def __call__(self, x: Value) -> Value:
        builder, results = x.builder, []
        for number, branch in enumerate(self.branches):
            with builder.layer(builder.name, (*builder.path, number)):
                results.append(through(x, branch))
        return results[0].concatenate(*results[1:])

    def __repr__(self) -> str:
        return f"Concat({', '.join(repr(list(branch)) for branch in self.branches)})"
