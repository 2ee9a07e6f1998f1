"""How each parameter's gradients are held, chosen by cost from the graph of one input."""

from dataclasses import dataclass, field
from typing import cast

from ..tangents import gradients_are_cheaper
from .function import Function, Inputs
from .graph import Graph
from .uses import Broadcast, Convolution, Lookup, Product, RightMatrix, Use, result_shape


@dataclass(frozen=True)
class Factored:
    """A matrix whose gradients are held as their activations and δs."""

    name: str
    sites: int
    fan_in: int  # 1 for tokens
    neurons: int
    is_lookup: bool
    bias: str | None  # which is the weight of one more activation, equal to 1


@dataclass
class Limits:
    """What the graphs of other inputs have shown about some parameters."""

    unfactored: set[str] = field(default_factory=set)
    general: set[str] = field(default_factory=set)  # these need a backward pass for each input


def form_of(uses: list[Use]) -> list[object]:
    """What must be the same for all inputs if a matrix is factored."""
    return [(use.layout, use.sites) if isinstance(use, Product) else None for use in uses]


class Plan:
    """points: the rows of the matrix of inner products.

    summed: the outputs that each of its entries sums over.
    """

    def __init__(
        self, function: Function, x: Inputs, limits: Limits, points: int, summed: int
    ) -> None:
        graph = Graph(function, x[:1])
        self.keeps_order = graph.keeps_order
        general = limits.general | graph.irregular
        self.general = [name for name in function.parameters if name in general]
        simple = {name: graph.uses[name] for name in function.parameters if name not in general}
        free = {name: uses for name, uses in simple.items() if name not in limits.unfactored}
        biases = {uses[0].node: name for name, uses in free.items() if _is_one_bias(uses)}
        self.factored = [
            _factored(name, cast(list[Product], uses), biases)
            for name, uses in free.items()
            if _suits_factors(uses, points, summed)
        ]
        in_factors = {name for each in self.factored for name in (each.name, each.bias)}
        # Of the parameters that have no columns: those in factors, and those not used at all.
        self.forms = {
            name: form_of(uses) for name, uses in free.items() if name in in_factors or not uses
        }
        self.explicit = [name for name in simple if name not in self.forms]

        self.columns: dict[str, slice] = {}  # in a row of gradients
        self.entries = 0
        for name in self.explicit + self.general:
            size = function.parameters[name].numel()
            self.columns[name] = slice(self.entries, self.entries + size)
            self.entries += size

        # Numbers for one input: held while its products are taken, and passing while they are found.
        self.activations = sum(each.sites * each.fan_in for each in self.factored)
        self.for_an_output = self.entries + sum(each.sites * each.neurons for each in self.factored)
        given = sum(each[0].numel() for each in x.tensors)
        self.passing = given + 2 * graph.numbers + self.activations + self.entries


def _is_one_bias(uses: list[Use]) -> bool:
    """Of a linear layer or a convolution, with one entry for each neuron."""
    if len(uses) != 1 or not isinstance(uses[0], Broadcast):
        return False
    node = uses[0].node
    is_of_a_layer = node.name() in ("AddmmBackward0", "ConvolutionBackward0")
    is_unscaled = getattr(node, "_saved_beta", 1) == 1
    return is_of_a_layer and is_unscaled and uses[0].shape == result_shape(node)[1:2]


def _suits_factors(uses: list[Use], points: int, summed: int) -> bool:
    layouts = {use.layout if isinstance(use, Product) else None for use in uses}
    if len(layouts) != 1 or None in layouts:
        return False
    products = cast(list[Product], uses)
    sites, first = sum(use.sites for use in products), products[0]
    if isinstance(first, Lookup):  # tokens are compared, not multiplied
        return sites**2 < first.fan_in
    return sites == 1 or not gradients_are_cheaper(
        points, sites, first.fan_in, first.neurons * summed
    )


def _factored(name: str, uses: list[Product], biases: dict[object, str]) -> Factored:
    first, is_lookup = uses[0], isinstance(uses[0], Lookup)
    is_one_layer = len(uses) == 1 and isinstance(first, RightMatrix | Convolution)
    bias = biases.get(first.node) if is_one_layer else None
    fan_in = 1 if is_lookup else first.fan_in + (bias is not None)
    return Factored(name, sum(use.sites for use in uses), fan_in, first.neurons, is_lookup, bias)
