"""A network's operations in order, with what is known of each one's result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from torch import Tensor

from ...arguments import whole_number
from ...options import MAX_WIDTH
from ..sizes import checked_variance
from .operations import Affine, Deterministic, Input, Mask, Normalise, Operation, Pointwise
from .width import Width
from .window import Sites


class NoFormula(ValueError):
    """The limit of a network can be sampled, but not computed. The message starts with the layer."""


@dataclass(frozen=True, eq=False)
class Node:
    """An operation, and the facts about its result."""

    operation: Operation
    name: str  # of the layer that made it, for messages
    sites: Sites
    width: Width
    random: bool  # false for a function of the inputs alone
    gaussian: bool  # in the limit each channel is a centred Gaussian, given the inputs
    uniform: bool  # all channels have one law, as they don't after Concatenate or Flatten


@dataclass(frozen=True)
class Observation:
    """A layer that is reported. Its kernel is the mean product over a value's channels and sites."""

    name: str
    kernel: int  # the place of that value
    neurons: int  # of the value whose channels, at the central site, are the layer's h


@dataclass(frozen=True, eq=False)
class Program:
    """`observations` are layers 0 … L. The last node is the readout.

    Layer L is what feeds it, except in a module's program, where it may be any value or the readout.
    """

    nodes: tuple[Node, ...]
    observations: tuple[Observation, ...]

    @property
    def depth(self) -> int:
        return len(self.observations) - 1

    @property
    def readout(self) -> Affine:
        operation = self.nodes[-1].operation
        assert isinstance(operation, Affine)
        return operation

    @cached_property
    def consumers(self) -> list[list[int]]:
        """For each node, the places of those that read it."""
        consumers: list[list[int]] = [[] for _ in self.nodes]
        for place, node in enumerate(self.nodes):
            for source in node.operation.sources:
                consumers[source].append(place)
        return consumers

    def affines(self) -> Iterator[tuple[Node, Affine]]:
        """The hidden ones: all but the readout."""
        return ((n, n.operation) for n in self.nodes[:-1] if isinstance(n.operation, Affine))

    def channels(self, width: int) -> list[int]:
        """Of every node, at N = `width`."""
        width = whole_number("width", width, high=MAX_WIDTH)
        channels = [node.width.at(width) for node in self.nodes]
        if 0 in channels:
            raise ValueError(
                f"width {width} leaves {self.nodes[channels.index(0)].name} without neurons; "
                "raise the width or that layer's ratio"
            )
        return channels

    def widths(self, width: int) -> list[int]:
        """n_1 … n_L at N = `width`."""
        channels = self.channels(width)
        return [channels[each.neurons] for each in self.observations[1:]]

    def layer_of(self, place: int) -> int:
        """The number of the reported layer that a node leads up to."""
        return sum(each.kernel < place for each in self.observations)

    @cached_property
    def inputs_interact(self) -> bool:
        """Whether an input's values depend on the other inputs."""
        operations = (node.operation for node in self.nodes)
        return any(isinstance(op, Normalise) and op.over_batch for op in operations)

    @cached_property
    def inputs_are_separate(self) -> bool:
        """Whether an input's values depend on it alone, so that equal inputs give equal ones."""
        has_masks = any(isinstance(node.operation, Mask) for node in self.nodes)
        return not has_masks and not self.inputs_interact

    @cached_property
    def shares_neurons(self) -> bool:
        """Whether a neuron can stay correlated with its namesake in another layer."""
        observed = [self.nodes[each.neurons].operation for each in self.observations[1:]]
        repeated = len(set(observed)) < len(observed)
        return repeated or not all(isinstance(op, Affine) and not op.tie for op in observed)

    def fixed_value(self, x: Tensor, place: int) -> Tensor:
        """A value [P, *sites, channels] that isn't random."""
        return self._fixed(x, place, {})[0]

    def fixed_values(self, x: Tensor) -> dict[int, Tensor]:
        """All the values that aren't random, by place, as arrays [1, P, *sites, channels]."""
        known: dict[int, Tensor] = {}
        places = (place for place, node in enumerate(self.nodes) if not node.random)
        return {place: self._fixed(x, place, known) for place in places}

    def _fixed(self, x: Tensor, place: int, known: dict[int, Tensor]) -> Tensor:
        if place not in known:
            operation = self.nodes[place].operation
            if isinstance(operation, Input):
                known[place] = operation.features(x)[None]
            else:
                assert isinstance(operation, Deterministic)
                sources = (self._fixed(x, source, known) for source in operation.sources)
                known[place] = operation.apply(*sources)
        return known[place]

    def with_affines(self, change: Callable[[Affine], Affine]) -> Self:
        """With other variances or laws in every `Affine`, the readout's too."""
        nodes = (
            replace(node, operation=change(node.operation))
            if isinstance(node.operation, Affine)
            else node
            for node in self.nodes
        )
        return replace(self, nodes=tuple(nodes))

    def unmerged(self) -> Self:
        """With activations in a row applied in turn, so that gradients reach the value between."""
        nodes = (
            replace(node, operation=node.operation.unmerged)
            if isinstance(node.operation, Pointwise) and node.operation.unmerged
            else node
            for node in self.nodes
        )
        return replace(self, nodes=tuple(nodes))

    @cached_property
    def tensors(self) -> list[Tensor]:
        """The variances that were given as tensors, once each."""
        operations = (node.operation for node in self.nodes)
        given = (
            v for op in operations if isinstance(op, Affine) for v in (op.weight_var, op.bias_var)
        )
        return list({id(each): each for each in given if isinstance(each, Tensor)}.values())

    def with_tensors(self, values: Sequence[Tensor | float]) -> Self:
        """With these in the places of `tensors`."""
        if not values:
            return self
        new = {id(old): value for old, value in zip(self.tensors, values)}
        return self.with_affines(
            lambda op: replace(
                op,
                weight_var=new.get(id(op.weight_var), op.weight_var),
                bias_var=new.get(id(op.bias_var), op.bias_var),
            )
        )

    def with_numbers(self) -> Self:
        """With every variance as a checked float, for work that takes no derivative."""
        if not self.tensors:
            return self
        return self.with_affines(
            lambda op: replace(
                op,
                weight_var=checked_variance("weight_var", op.weight_var),
                bias_var=checked_variance("bias_var", op.bias_var),
            )
        )

    @property
    def gaussian_weights(self) -> bool:
        return all(affine.law.gaussian for _, affine in self.affines())

    def require_limit(self) -> None:
        """Refuse a network whose limit isn't that of the same network with wide Gaussian layers."""
        for node, affine in self.affines():
            few_terms = not self.nodes[affine.sources[0]].width.ratio
            if not affine.width.ratio and not affine.is_an_output:
                cause = f"fixed_widths: a network whose {node.name} has a fixed width"
            elif affine.law.moments <= 2:
                cause = "weights: a network with weights of infinite variance"
            elif few_terms and affine.law.entries and not affine.law.gaussian:
                cause = (
                    f"weights: at fixed n₀, a network with {affine.law.name} weights in {node.name}"
                )
            else:
                continue
            raise ValueError(f"{cause} doesn't have the NNGP as its limit; net.idealised() does")
