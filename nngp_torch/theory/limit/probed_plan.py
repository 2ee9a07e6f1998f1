"""The rules of a program's limit, with a `Probe` at each layer's h."""

from collections.abc import Sequence

from ...networks.activations import Activation
from ...networks.program import operations
from ...networks.program.program import Node, Program
from ..gaussian.expectations import jumps
from .plan import Channels, NoFormula, Plan, Planner
from .rules.base import Rule
from .rules.nonlinear import Activate
from .rules.probes import ActivationSlopes, Probe
from .summands import written_out


def probed_plan(program: Program) -> Plan:
    """For a program whose activations in a row are unmerged. It refuses as `plan_of` does."""
    program.require_limit()
    for layer in program.observations[1:]:
        # Each of the next weights then has a finite share in its neuron, and so in the slope there.
        if not program.nodes[layer.neurons].random:
            raise NoFormula(
                f"{layer.name}: before the first weights, gradients stay random at any width, with "
                "no formula for their mean; use estimate(width=math.inf, backward=True)"
            )
    return _ProbingPlanner(program).plan()


class _ProbingPlanner(Planner):
    """Wherever the plain planner steps over a value, this one takes the value's probe along."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._probed = {each.neurons for each in program.observations[1:]}
        self._functions: dict[
            Rule, tuple[Rule, Activation]
        ] = {}  # of probes: h, and what acts on it
        self._is_at_slopes = False

    def _add(self, kind: type[Rule], sources: Sequence[Rule], **fields: object) -> Rule:
        if kind is Activate and self._is_at_slopes:
            kind = ActivationSlopes
        return super()._add(kind, sources, **fields)

    def _readout(self, features: Rule) -> Rule:
        rule = super()._readout(features)
        return self._add(Probe, [rule], probed=self.place) if self.place in self._probed else rule

    def _with_probes(self, value: Channels, place: int) -> Channels:
        return value.with_rules([self._add(Probe, [a], probed=place) for a, _ in value.groups])

    def _translate(self, node: Node) -> Channels:
        value = super()._translate(node)
        return self._with_probes(value, self.place) if self.place in self._probed else value

    def _activate(self, rule: Rule, phi: Activation) -> Rule:
        if phi.is_identity or rule.gaussian or not isinstance(rule, Probe):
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
        probe = self._add(Probe, [result, slopes], probed=rule.probed, centred=result.centred)
        self._functions[probe] = h, function
        return probe

    def _summands(self, operation: operations.Add) -> list[tuple[Channels, float]]:
        summands = super()._summands(operation)
        if operation.independent:
            return summands
        for place, factor in written_out(self.program, self.place).items():
            if place in self._probed:
                value = self.values[place]
                nothing = value.with_rules([self._sum([a], (0.0,)) for a, _ in value.groups])
                summands.append(self._summand(self._with_probes(nothing, place), place, factor))
        return summands
