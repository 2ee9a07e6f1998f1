"""Writing a program: each method of a `Value` appends an operation and infers its result's facts."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...arguments import finite_number
from ..activations import Activation
from ..weights import LAWS, WeightLaw
from . import operations
from .operations import Operation, Variance
from .program import Node, Observation, Program
from .width import Width
from .window import Sites, Window


class LayerError(ValueError):
    """A layer doesn't suit its input. The message starts with the layer's name."""


class NoSites(LayerError):
    """A layer that works on pixels, tokens or nodes got plain vectors."""


class Builder:
    """Collects the operations of one network on inputs like `x`."""

    def __init__(self, x: Tensor, channels_first: bool = True) -> None:
        self.x, self.channels_first = x, channels_first
        self.nodes: list[Node] = []
        self.observations: list[Observation] = []
        self.name = "the input"  # of the layer that is being written
        self.path: tuple[int, ...] = ()  # its position in nested lists of layers
        self._bits: dict[Hashable, int] = {}
        self._refreshed: set[Activation] = set()

    def input(self, features: Callable[[Tensor], Tensor]) -> "Value":
        """A value that `features` makes from the inputs, as [P, *sites, channels]."""
        *sites, channels = features(self.x[:1]).shape[1:]
        return self._fixed(operations.Input((), features), tuple(sites), channels)

    def tokens(self, tokens: Callable[[Tensor], Tensor], names: Tensor) -> "Value":
        """One-hot features, with a channel for each of the `names` that `tokens` may give."""

        def one_hot(x: Tensor) -> Tensor:
            return (tokens(x)[..., None] == names.to(x)).to(x) * math.sqrt(len(names))

        sites = tuple(tokens(self.x[:1]).shape[1:])
        return self._fixed(operations.Tokens((), one_hot, tokens), sites, len(names))

    def _fixed(self, operation: operations.Input, sites: Sites, channels: int) -> "Value":
        width = Width(fixed=channels)
        node = Node(operation, self.name, sites, width, random=False, gaussian=False, uniform=True)
        return self.append(node, draws=0)

    def append(self, node: Node, draws: int) -> "Value":
        self.nodes.append(node)
        return Value(self, len(self.nodes) - 1, draws)

    def bit(self, tie: str | None = None) -> int:
        """A flag for one matrix or mask: a new one, unless the `tie` is known."""
        return 1 << self._bits.setdefault(tie or len(self.nodes), len(self._bits))

    def refresh(self, activation: Activation) -> None:
        """Take up the present state of a user's activation, once for each program."""
        if activation not in self._refreshed:
            self._refreshed.add(activation)
            activation.refresh()

    def observe(self, kernel: "Value", neurons: "Value | None" = None) -> None:
        """Report the next layer: the kernel of one value, and the channels of the same or another."""
        self.observations.append(Observation(self.name, kernel.place, (neurons or kernel).place))

    @contextmanager
    def layer(self, name: str, path: tuple[int, ...] = ()) -> Iterator[None]:
        """Name the operations written meanwhile, and any refusal."""
        outer = self.name, self.path
        self.name, self.path = name, path
        try:
            yield
        except LayerError:
            raise
        except ValueError as error:
            raise LayerError(f"{name}: {error}") from error
        finally:
            self.name, self.path = outer

    def program(self) -> Program:
        """The last operation must be the readout."""
        return Program(tuple(self.nodes), tuple(self.observations))


@dataclass(frozen=True)
class Value:
    """What a layer takes and gives. Values can be added, and multiplied by numbers."""

    builder: Builder
    place: int
    draws: int  # flags of the matrices and masks whose own row each channel depends on

    @property
    def node(self) -> Node:
        return self.builder.nodes[self.place]

    @property
    def sites(self) -> Sites:
        return self.node.sites

    @property
    def width(self) -> Width:
        return self.node.width

    def require_sites(self) -> Sites:
        if not self.sites:
            raise NoSites(f"{self.builder.name}: its input has no pixels, tokens or nodes")
        return self.sites

    def _then(
        self, operation: Operation, others: Sequence["Value"] = (), **facts: object
    ) -> "Value":
        """A result that has each fact which all its sources have, but for the given `facts`."""
        nodes, draws = [self.node, *(other.node for other in others)], self.draws
        for other in others:
            draws |= other.draws
        node = Node(
            operation,
            self.builder.name,
            self.sites,
            self.width,
            random=any(node.random for node in nodes),
            gaussian=all(node.gaussian for node in nodes),
            uniform=all(node.uniform for node in nodes),
        )
        return self.builder.append(replace(node, **facts), draws)  # type: ignore[arg-type]

    def affine(
        self,
        weight_var: Variance,
        bias_var: Variance,
        width: Width,
        law: WeightLaw = LAWS["gaussian"],
        window: Window | None = None,
        tie: str | None = None,
        trainable: bool = True,
    ) -> "Value":
        if tie and not law.gaussian:
            raise ValueError("weights must be gaussian where they are tied")
        operation = operations.Affine(
            (self.place,), weight_var, bias_var, width, law, window, tie, trainable
        )
        sites = window.output if window else self.sites
        node = Node(
            operation, self.builder.name, sites, width, random=True, gaussian=True, uniform=True
        )
        return self.builder.append(node, self.builder.bit(tie))

    def pointwise(self, activation: Activation) -> "Value":
        self.builder.refresh(activation)
        earlier = self.node.operation
        is_not_gaussian = self.node.random and not self.node.gaussian
        if is_not_gaussian and isinstance(earlier, operations.Pointwise):
            # Two in a row are one function of the first one's argument, which may be Gaussian.
            both = activation.after(earlier.activation)
            second = operations.Pointwise((self.place,), activation)
            return self._then(operations.Pointwise(earlier.sources, both, second))
        is_linear = activation.is_identity
        operation = operations.Pointwise((self.place,), activation)
        return self._then(operation, gaussian=self.node.gaussian and is_linear)

    def mix(self, matrices: Sequence[Tensor], output: Sites) -> "Value":
        return self._then(operations.Mix((self.place,), tuple(matrices), output), sites=output)

    def mean_over_sites(self) -> "Value":
        means = [torch.full((1, n), 1 / n, dtype=torch.float64) for n in self.require_sites()]
        return self.mix(means, ())

    def maximum(self, window: Window) -> "Value":
        operation = operations.Maximum((self.place,), window)
        return self._then(operation, sites=window.output, gaussian=False)

    def flatten(self) -> "Value":
        if not self.sites:
            return self
        operation = operations.Flatten((self.place,), self.builder.channels_first)
        width = self.width * math.prod(self.sites)
        return self._then(operation, sites=(), width=width, uniform=False)

    def concatenate(self, *others: "Value") -> "Value":
        width = self.width
        for other in others:
            if other.sites != self.sites:
                raise ValueError(f"it joins sites {list(self.sites)} with {list(other.sites)}")
            width += other.width
        operation = operations.Concatenate((self.place, *(other.place for other in others)))
        return self._then(operation, others, width=width, uniform=False)

    def normalise(self, eps: float, centre: bool = True, over_batch: bool = False) -> "Value":
        operation = operations.Normalise((self.place,), over_batch, centre, eps)
        return self._then(operation, gaussian=self.node.gaussian and not over_batch)

    def mask(self, rate: float) -> "Value":
        bit = self.builder.bit()
        masked = self._then(operations.Mask((self.place,), rate), random=True, gaussian=False)
        return replace(masked, draws=masked.draws | bit)

    def attend(
        self, keys: "Value", values: "Value", head_dim: int | None, logit_scale: float, causal: bool
    ) -> "Value":
        """With this value as the queries. One wide head has fixed weights in the limit."""
        self.require_sites()
        places = self.place, keys.place, values.place
        operation = operations.Attend(places, head_dim, logit_scale, causal)
        return values._then(operation, [self, keys], gaussian=values.node.gaussian and not head_dim)

    def plus(self, other: "Value", coefficient: float = 1.0) -> "Value":
        """self + coefficient · other."""
        same_ratio = math.isclose(self.width.ratio, other.width.ratio)
        if self.sites != other.sites:
            raise ValueError(f"it adds sites {list(self.sites)} to {list(other.sites)}")
        if not same_ratio or self.width.fixed != other.width.fixed:
            raise ValueError(
                f"it adds {self.width} channels to {other.width}; match their ratios, or put a "
                "Dense or a Conv before it or in its skip"
            )
        independent = not self.draws & other.draws
        operation = operations.Add((self.place, other.place), (1.0, coefficient), independent)
        gaussian = self.node.gaussian and other.node.gaussian
        return self._then(operation, [other], gaussian=gaussian)

    def __add__(self, other: "Value") -> "Value":
        return self.plus(other)

    def __sub__(self, other: "Value") -> "Value":
        return self.plus(other, -1.0)

    def __mul__(self, factor: float) -> "Value":
        coefficient = finite_number("a value's factor", factor)
        return self._then(operations.Add((self.place,), (coefficient,), independent=True))

    __rmul__ = __mul__
