"""What a network's program says about each reported layer, as far as the claims need it."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from torch import Tensor

from ...networks.module import FromModule
from ...networks.modules.obstacles import Outlook
from ...networks.network import Network
from ...networks.program.chain import DenseChain
from ...networks.program.operations import Affine
from ...networks.weights import WeightLaw
from .reference import Reference


class Unbiased(Enum):
    """Where the mean kernel equals the limit at every width."""

    NOWHERE = auto()
    ON_THE_DIAGONAL = auto()
    EVERYWHERE = auto()


@dataclass(frozen=True)
class LayerFacts:
    """The defaults are for a layer of which nothing is known."""

    gaussian: bool = True  # its neurons tend to one Gaussian law
    moments: float = math.inf  # the weights up to here have finite moments below this order
    law: WeightLaw | None = None  # of the matrix that makes h, if h is one product with a fresh one
    reads_the_inputs: bool = False  # that matrix acts on a value that isn't random
    in_a_chain: bool = False  # its law depends on the kernel of the layer below alone
    unbiased: Unbiased = Unbiased.NOWHERE
    outlook: Outlook = field(default_factory=Outlook)  # a module's layer may lack a Gaussian limit
    of_a_module: bool = False

    @property
    def has_eighth_moment(self) -> bool:
        """Of the weights. The error of a fourth moment needs it."""
        return self.moments > 8

    @property
    def settles(self) -> bool:
        """Whether its kernel stops being random as N → ∞."""
        return self.outlook.has_limit and not self.outlook.stays_random

    @property
    def neurons_are_tested(self) -> bool:
        """A module's are, since its user may want to see how far from Gaussian they stay."""
        return self.gaussian or self.of_a_module


def layer_facts(net: Network, x: Tensor, reference: Reference) -> list[LayerFacts]:
    """Of layers 1 … L."""
    if isinstance(net, FromModule):
        outlooks = reference.outlooks or [Outlook()] * net.depth
        return [LayerFacts(each.gaussian, outlook=each, of_a_module=True) for each in outlooks]
    program, facts = net.program(x), []
    moments = [math.inf]  # by node
    for node in program.nodes:
        own = node.operation.law.moments if isinstance(node.operation, Affine) else math.inf
        moments.append(min(moments[-1], own))
    for observation in program.observations[1:]:
        node = program.nodes[observation.neurons]
        found = LayerFacts(node.gaussian and node.uniform, moments[observation.kernel + 1])
        if isinstance(affine := node.operation, Affine):
            reads_the_inputs = not program.nodes[affine.sources[0]].random
            is_exact = reads_the_inputs and affine.law.gaussian
            found = replace(
                found,
                law=affine.law if reads_the_inputs or not affine.tie else None,
                reads_the_inputs=reads_the_inputs,
                unbiased=Unbiased.EVERYWHERE if is_exact else Unbiased.NOWHERE,
            )
        facts.append(found)
    chain = DenseChain.of(program)
    return _in_a_chain(chain, facts) if chain and chain.depth == program.depth else facts


def _in_a_chain(chain: DenseChain, facts: list[LayerFacts]) -> list[LayerFacts]:
    """A mean stays exact while the map from the kernel below is linear."""
    unbiased, result = facts[0].unbiased, [replace(facts[0], in_a_chain=True)]
    for layer, own in zip(chain.layers[1:], facts[1:]):
        if layer.activation.degree != 1 or layer.affine.law.entries is None:
            unbiased = Unbiased.NOWHERE
        elif unbiased is Unbiased.EVERYWHERE and not layer.activation.is_identity:
            unbiased = Unbiased.ON_THE_DIAGONAL
        result.append(replace(own, in_a_chain=True, unbiased=unbiased))
    return result
