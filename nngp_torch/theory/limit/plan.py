"""From a program to the rules of its limit, or to a refusal that names the layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ...networks.activations import Activation
from ...networks.program import operations
from ...networks.program.program import Node, Program
from ...networks.program.program import NoFormula as NoFormula
from ...networks.program.window import Sites
from .groups import Channels, Group, concatenated, overlaps
from .rules.base import Rule
from .rules.channels import ChannelAverage, Gram, Sum, TokenGram, Weights
from .rules.nonlinear import Activate, Centre, Drop, Rescale
from .rules.sites import CentralSite, FixedMap, Repeat, SiteAverage, TiedAttention
from .summands import Factor, independent_summands


@dataclass(frozen=True)
class Plan:
    """`rules[slot]`, in order. The other fields are the slots of kernels without sites."""

    rules: tuple[Rule, ...]
    layers: tuple[int, ...]  # K⁰ … Kᴸ
    neurons: tuple[int, ...]  # of the layers' h at the central site, for 1 … L
    first_weights: int  # the first layer's Σ, averaged over its sites
    features: int  # what feeds the readout
    readout: int


def plan_of(program: Program) -> Plan:
    """Raises `NoFormula`, or ValueError for a network whose limit isn't a Gaussian process."""
    program.require_limit()
    return Planner(program).plan()


class Planner:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.rules: list[Rule] = []
        self.place = 0  # of the operation that is being translated
        self.values: dict[int, Channels] = {}  # the random ones
        self._wholes: dict[int, Rule] = {}
        self._activated: dict[tuple[Rule, Activation], Rule] = {}

    def plan(self) -> Plan:
        for place, node in enumerate(self.program.nodes[:-1]):
            self.place = place
            if isinstance(node.operation, operations.Normalise) and node.operation.over_batch:
                raise self._refusal("normalising over the batch has no formula at infinite width")
            if node.random:
                self.values[place] = self._translate(node)
        observations, last = self.program.observations, len(self.program.nodes) - 1
        (source,) = self.program.readout.sources
        hidden = dict.fromkeys(
            [*(each.kernel for each in observations if each.kernel != last), source]
        )
        kernels = {place: self._without_sites(SiteAverage, place) for place in hidden}
        observed = [each.neurons for each in observations[1:]]
        neurons = {p: self._without_sites(CentralSite, p) for p in observed if p != last}
        first_weights = self._without_sites(SiteAverage, min(self.values)) if self.values else None
        self.place = last
        kernels[last] = neurons[last] = readout = self._readout(kernels[source])
        return Plan(
            rules=tuple(self.rules),
            layers=tuple(kernels[each.kernel].slot for each in observations),
            neurons=tuple(neurons[place].slot for place in observed),
            first_weights=(first_weights or readout).slot,
            features=kernels[source].slot,
            readout=readout.slot,
        )

    def _readout(self, features: Rule) -> Rule:
        return self._add(Weights, [features], gaussian=True, centred=True)

    def _refusal(self, cause: str) -> NoFormula:
        name = self.program.nodes[self.place].name
        return NoFormula(f"{name}: {cause}; use estimate(width=math.inf)")

    def _add(self, kind: type[Rule], sources: Sequence[Rule], **fields: object) -> Rule:
        """A new rule. It has the sites and the facts of its sources, but for the given `fields`."""
        inherited = {
            "slot": len(self.rules),
            "sources": tuple(source.slot for source in sources),
            "place": self.place,
            "sites": sources[0].sites if sources else (),
            "gaussian": all(source.gaussian for source in sources),
            "centred": all(source.centred for source in sources),
            "masked": any(source.masked for source in sources),
        }
        self.rules.append(kind(**inherited | fields))  # type: ignore[arg-type]
        return self.rules[-1]

    def _translate(self, node: Node) -> Channels:
        operation, first = node.operation, node.operation.sources[0]
        match operation:
            case operations.Affine():
                source = [self._whole(first)]
                rule = self._add(Weights, source, sites=node.sites, gaussian=True, centred=True)
                return Channels((Group(rule, 1.0),))
            case operations.Concatenate():
                return self._concatenated(node)
            case operations.Mask() if first not in self.values:
                raise self._refusal(
                    "dropout on a fixed number of channels leaves the kernel random at any width, "
                    "with no formula for its mean"
                )
            case operations.Add():
                return self._added(operation)
            case operations.Attend():
                return self._attended(operation)
        value = self.values[first]
        rules = [group.rule for group in value.groups]
        match operation:
            case operations.Pointwise():
                return value.with_rules([self._activate(a, operation.activation) for a in rules])
            case operations.Mask():
                return value.with_rules([self._drop(a, 1 - operation.rate) for a in rules])
            case operations.Mix():
                return self._mixed(value, operation)
            case operations.Flatten():
                return replace(value, interleaving=(rules[0].sites, value.shares))
            case operations.Normalise():
                return self._normalised(value, operation, node.sites)
        raise self._refusal("it has no formula at infinite width")

    def _whole(self, place: int) -> Rule:
        """The kernel of all the channels of a value."""
        if place not in self._wholes:
            node = self.program.nodes[place]
            if node.random:
                self._wholes[place] = self._average(self.values[place], node.sites)
            else:
                self._wholes[place] = self._add(
                    TokenGram if isinstance(node.operation, operations.Tokens) else Gram,
                    [],
                    place=place,
                    sites=node.sites,
                    gaussian=False,
                    centred=False,
                    entries=math.prod(node.sites) * node.width.fixed,
                )
        return self._wholes[place]

    def _average(self, value: Channels, sites: Sites) -> Rule:
        rules = [
            rule if rule.sites == sites else self._reduced(SiteAverage, rule)
            for rule, _ in value.groups
        ]
        if len(rules) == 1:
            return rules[0]
        return self._add(ChannelAverage, rules, shares=value.shares, gaussian=False)

    def _reduced(self, kind: type[Rule], rule: Rule) -> Rule:
        return self._add(kind, [rule], sites=(), source_sites=rule.sites, gaussian=False)

    def _without_sites(self, kind: type[Rule], place: int) -> Rule:
        self.place = place
        whole = self._whole(place)
        return self._reduced(kind, whole) if whole.sites else whole

    def _at_sites(self, rule: Rule, sites: Sites) -> Rule:
        if rule.sites == sites:
            return rule
        return self._add(Repeat, [rule], sites=sites, source_sites=())

    def _concatenated(self, node: Node) -> Channels:
        # Beside wide groups, a fixed number of channels has no share.
        wide = [place for place in node.operation.sources if place in self.values]
        shares = [self.program.nodes[place].width.ratio / node.width.ratio for place in wide]
        return concatenated([self.values[place] for place in wide], shares)

    def _sum(self, rules: Sequence[Rule], coefficients: tuple[float, ...]) -> Rule:
        sites = max((rule.sites for rule in rules), key=len)
        rules = [self._at_sites(rule, sites) for rule in rules]
        uncentred = tuple(i for i, rule in enumerate(rules) if not rule.centred)
        return self._add(Sum, rules, coefficients=coefficients, uncentred=uncentred)

    def _mixed(self, value: Channels, mix: operations.Mix) -> Channels:
        fields = {"sites": mix.output, "source_sites": value.groups[0].rule.sites, "mix": mix}
        return value.with_rules([self._add(FixedMap, [a], **fields) for a, _ in value.groups])

    def _summands(self, operation: operations.Add) -> list[tuple[Channels, float]]:
        """Independent values, and their coefficients."""
        if operation.independent:
            return [(self.values[p], c) for p, c in zip(operation.sources, operation.coefficients)]
        summands = independent_summands(self.program, self.place)
        if summands is None:
            raise self._refusal(
                "it adds branches that are correlated and not linear in each other, which has no "
                "formula here"
            )
        return [self._summand(self.values[place], place, each) for place, each in summands.items()]

    def _summand(self, value: Channels, place: int, factor: Factor) -> tuple[Channels, float]:
        if not isinstance(factor, torch.Tensor):
            return value, factor
        sites = self.program.nodes[self.place].sites
        return self._mixed(value, operations.Mix((place,), (factor,), sites)), 1.0

    def _added(self, operation: operations.Add) -> Channels:
        values, coefficients = zip(*self._summands(operation))
        orders = {value.interleaving for value in values if not value.is_uniform}
        if len(orders) > 1:
            raise self._refusal(
                "it adds channels that were flattened in different ways, which has no formula here"
            )
        groups = (Group(self._sum(rules, coefficients), share) for rules, share in overlaps(values))
        return Channels(tuple(groups), next(iter(orders), None))

    def _attended(self, operation: operations.Attend) -> Channels:
        queries, keys, values = operation.sources
        if operation.head_dim or keys != queries or values not in self.values:
            raise self._refusal(
                'only attention with scaling="tied" has a formula at infinite width'
            )
        whole, value = self._whole(queries), self.values[values]
        fields = {
            "source_sites": whole.sites,
            "queries": whole.slot,
            "logit_scale": operation.logit_scale,
            "causal": operation.causal,
        }
        return value.with_rules([self._add(TiedAttention, [a], **fields) for a, _ in value.groups])

    def _drop(self, rule: Rule, keep: float) -> Rule:
        return self._filled(self._sum([rule], (1 / keep,)), keep, fill=0.0)

    def _filled(self, rule: Rule, keep: float, fill: float) -> Rule:
        centred = rule.centred and fill == 0
        return self._add(
            Drop, [rule], keep=keep, fill=fill, gaussian=False, centred=centred, masked=True
        )

    def _activate(self, rule: Rule, phi: Activation) -> Rule:
        """φ of a Gaussian, or of what entrywise steps have made of one."""
        if phi.is_identity:
            return rule
        if rule.gaussian:
            if (rule, phi) not in self._activated:
                facts = {"activation": phi, "gaussian": False, "centred": False}
                self._activated[rule, phi] = self._add(Activate, [rule], **facts)
            return self._activated[rule, phi]
        source = self.rules[rule.sources[0]]
        match rule:
            case Activate():
                return self._activate(source, phi.after(rule.activation))
            case Sum(coefficients=(factor,)):
                return self._activate(source, phi.after(Activation(lambda h: factor * h, name="·")))
            case Drop():
                fill = float(phi(torch.tensor([rule.fill], dtype=torch.float64, device="cpu")))
                return self._filled(self._activate(source, phi), rule.keep, fill)
            case Rescale() if isinstance(source, Drop) and source.fill == 0:
                # The gain is a number in the limit, so it may act before the mask.
                fields = {"whole": rule.whole, "eps": rule.eps, "share": rule.share * source.keep}
                rescaled = self._add(
                    Rescale, [self.rules[source.sources[0]]], argument=None, **fields
                )
                return self._activate(self._filled(rescaled, source.keep, 0.0), phi)
        raise self._refusal(
            "it has a formula only for a Gaussian input, as after a Dense or a Conv"
        )

    def _normalised(
        self, value: Channels, operation: operations.Normalise, sites: Sites
    ) -> Channels:
        whole, argument = self._average(value, sites), None
        if operation.centre and not whole.centred:
            if isinstance(whole, Activate):
                argument = whole.sources[0]
            value = value.with_rules([self._centred(a, whole) for a, _ in value.groups])
            whole = self._average(value, sites)
        rescaled = []
        for rule, share in value.groups:
            hidden_sites = math.prod(rule.sites) / math.prod(sites)
            fields = {"eps": operation.eps, "argument": argument, "share": share / hidden_sites}
            matching = self._at_sites(whole, rule.sites)
            rescaled.append(self._add(Rescale, [rule], whole=matching.slot, **fields))
        return value.with_rules(rescaled)

    def _centred(self, rule: Rule, whole: Rule) -> Rule:
        matching = self._at_sites(whole, rule.sites)
        return self._add(Centre, [rule], whole=matching.slot, gaussian=False, centred=rule is whole)
