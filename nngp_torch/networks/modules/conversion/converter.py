"""Going through a graph call by call, to write the program that it is at its own width."""

from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor

from ...program.builder import Builder, Value
from ...program.program import NoFormula, Program
from ...program.width import Width
from ..graph import Graph, Variable, kind_of
from ..survey import Axes, Survey
from .calls import follow
from .expressions import Expression, Writer
from .inputs import Inputs
from .layouts import numbered, whole
from .operands import Operands


@dataclass(frozen=True, eq=False)
class Conversion:
    """A program that holds at one width. Its readout is an untrained one, on top of the module's output."""

    program: Program
    writer: Writer
    places: dict[Variable, int]  # of the observed variables and the output
    keeps_neurons: bool  # whether its layers' neurons are in the module's order


def refusal(cause: str) -> NoFormula:
    return NoFormula(f"{cause}, so the module's limit has no formula; use estimate(width=math.inf)")


def converted(graph: Graph, survey: Survey, x: Tensor, width: int) -> Conversion:
    """`graph` was recorded on the inputs x [POINTS, ...]. Raises `NoFormula`."""
    if graph.output is None or survey.output_inputs_axis is None:
        raise refusal("its output has no row for each input")
    builder = Builder(x, channels_first=False)
    writer = Writer(builder, width)
    layers = {name: graph.layers[name] for name in survey.layers}
    wanted = {graph.output, *(v for layer in layers.values() for v in (layer.h, layer.a))}
    try:
        inputs = Inputs(graph, survey.runner.signature, x, writer)
        observed = _observed(graph, Operands(inputs, writer), wanted)
    except ValueError as error:
        raise refusal(str(error)) from error
    output = observed[graph.output].value
    if not output.node.random:
        raise refusal("its output is not random")
    builder.observe(inputs.first_argument())
    for name, layer in layers.items():
        with builder.layer(name):
            builder.observe(observed[layer.a].value, neurons=observed[layer.h].value)
    with builder.layer("the output"):
        output.affine(1.0, 0.0, Width(fixed=1), trainable=False)
    places = {variable: each.value.place for variable, each in observed.items()}
    keeps_neurons = all(
        observed[layers[name].h].is_in_order(axes) for name, axes in survey.layers.items()
    )
    return Conversion(builder.program(), writer, places, keeps_neurons)


@dataclass(frozen=True, eq=False)
class _Observed:
    value: Value
    index: Tensor

    def is_in_order(self, axes: Axes) -> bool:
        arranged = axes.arranged(self.index[None])[0]
        same_sites = arranged.shape[1:-1] == self.value.sites
        return same_sites and torch.equal(arranged, numbered(*arranged.shape))


def _observed(graph: Graph, operands: Operands, wanted: set[Variable]) -> dict[Variable, _Observed]:
    """Follows every call that the wanted snapshots need."""
    writer, observed = operands.writer, {}
    needed = set(graph.needed_for(wanted))
    readers = Counter(v for call in needed if kind_of(call) != "detach" for v in set(call.sources))
    for call in graph.calls:
        name = call.submodule or "the module"
        if wanted.intersection(call.results):
            with writer.builder.layer(name):
                placed = whole(writer, operands.placed(call.args[0], call))
                observed[call.results[0]] = _Observed(writer.value(placed.expression), placed.index)
        elif call in needed:
            with writer.builder.layer(f"{name} ({kind_of(call)})"):
                follow(operands, call)
                # One that is read twice keeps its own scale, as h does in h · erf(h / √2).
                made = operands.contents.get(call.results[0].memory)
                if isinstance(made, Expression) and readers[call.results[0]] > 1:
                    writer.factored(made)
    return observed
