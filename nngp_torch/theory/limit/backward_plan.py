"""The rules of a program's limit, with `AddedParameters` at each layer's h."""

from collections.abc import Sequence

from ...networks.activations import Activation
from ...networks.program import operations
from ...networks.program.program import Node, Program
from ..gaussian.expectations import jumps
from .groups import Channels
from .plan import NoFormula, Plan, Planner
from .rules.backward import ActivationSlopes, AddedParameters
from .rules.base import Rule
from .rules.nonlinear import Activate
from .summands import written_out


def backward_plan(program: Program) -> Plan:
    """For a program whose activations in a row are unmerged. It refuses as `plan_of` does."""
    program.require_limit()
    for layer in program.observations[1:]:
        # Each of the next weights then has a finite share in its neuron, and so in the slope there.
        if not program.nodes[layer.neurons].random:
            raise NoFormula(
                f"{layer.name}: before the first weights, gradients stay random at any width, with "
                "no formula for their mean; use estimate(width=math.inf, backward=True)"
            )
    return _BackwardPlanner(program).plan()


class _BackwardPlanner(Planner):
    """Wherever the plain planner steps over a value, this one takes its added parameters along."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._neuron_places = {each.neurons for each in program.observations[1:]}
        # For each rule that adds parameters after an activation: h, and all that acts on it.
        self._functions: dict[Rule, tuple[Rule, Activation]] = {}
        self._is_at_slopes = False

    def _add(self, kind: type[Rule], sources: Sequence[Rule], **fields: object) -> Rule:
        if kind is Activate and self._is_at_slopes:
            kind = ActivationSlopes
        return super()._add(kind, sources, **fields)

    def _readout(self, features: Rule) -> Rule:
        rule = super()._readout(features)
        return (
            self._add(AddedParameters, [rule], neurons=self.place)
            if self.place in self._neuron_places
            else rule
        )

    def _with_parameters(self, value: Channels, place: int) -> Channels:
        return value.with_rules(
            [self._add(AddedParameters, [a], neurons=place) for a, _ in value.groups]
        )

    def _translate(self, node: Node) -> Channels:
        value = super()._translate(node)
        return (
            self._with_parameters(value, self.place) if self.place in self._neuron_places else value
        )

    def _activate(self, rule: Rule, phi: Activation) -> Rule:
        if phi.is_identity or rule.gaussian or not isinstance(rule, AddedParameters):
            return super()._activate(rule, phi)
        source = self.rules[rule.sources[0]]
        result = self._activate(source, phi)
        if self._is_at_slopes:
            return result
        if jumps(phi):
            raise ValueError(f"activation {phi} jumps, so it has no gradient")
        h, earlier = self._functions.get(rule, (source, None))
        function = phi if earlier is None else phi.after(earlier)
        self._is_at_slopes = True
        slopes = self._activate(h, function.derivative)
        self._is_at_slopes = False
        added = self._add(
            AddedParameters, [result, slopes], neurons=rule.neurons, centred=result.centred
        )
        self._functions[added] = h, function
        return added

    def _summands(self, operation: operations.Add) -> list[tuple[Channels, float]]:
        summands = super()._summands(operation)
        if operation.independent:
            return summands
        for place, factor in written_out(self.program, self.place).items():
            if place in self._neuron_places:
                value = self.values[place]
                nothing = value.with_rules([self._sum([a], (0.0,)) for a, _ in value.groups])
                summands.append(self._summand(self._with_parameters(nothing, place), place, factor))
        return summands
