"""Going through a graph call by call, to write the program that it is at its own width."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...program.builder import Builder, LayerError, Value
from ...program.program import NoFormula, Program
from ...program.width import Width
from ..filling import Arguments, by_name
from ..graph import Call, Graph, Variable, instances, replaced
from ..survey import Survey
from . import kinds
from .arithmetic import elementwise, number_in, plus, times
from .expressions import Expression, Writer
from .inputs import Inputs
from .kinds import kind_of
from .layouts import Placed, as_rows, mapped, numbered, whole
from .normalising import Statistic, is_a_square, layer_norm, statistic_of, with_statistic
from .parameters import Parameter
from .weighted import Entries, convolved, dense

_CPU = torch.device("cpu")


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
    try:
        return _Converter(graph, survey, x, width).conversion(graph.output)
    except ValueError as error:
        raise refusal(str(error)) from error


class _Converter:
    def __init__(self, graph: Graph, survey: Survey, x: Tensor, width: int) -> None:
        self._graph, self._survey = graph, survey
        self._builder = Builder(x, channels_first=False)
        self._writer = Writer(self._builder, width)
        self._inputs = Inputs(graph, survey.runner.signature, x, self._writer)
        # Views share their memory's contents, and so see what is written to it in place.
        self._contents: dict[int, Expression | Parameter | Statistic | None] = {}
        self._indices: dict[Variable, Tensor] = {}
        self._matrices: dict[Variable, Parameter] = {}  # copies of weights, in another order
        self._detached: set[Variable] = set()
        self._squares: dict[Expression, Placed] = {}
        self._observed: dict[Variable, tuple[Value, Tensor]] = {}

    def conversion(self, output: Variable) -> Conversion:
        graph, builder, layers = self._graph, self._builder, self._survey.layers
        wanted = {
            output,
            *(v for name in layers for v in (graph.layers[name].h, graph.layers[name].a)),
        }
        needed = set(graph.needed_for(wanted))
        readers = Counter(
            v for call in needed if kind_of(call) != "detach" for v in set(call.sources)
        )
        for call in graph.calls:
            is_observation = bool(call.results) and call.results[0] in wanted
            if call in needed or is_observation:
                name = call.submodule or "the module"
                with builder.layer(f"{name} ({kind_of(call)})".replace(" (snapshot)", "")):
                    if is_observation:
                        self._observe(call)
                        continue
                    self._follow(call)
                    # One that is read twice keeps its own scale, as h does in h · erf(h / √2).
                    made = self._contents.get(call.results[0].memory)
                    if isinstance(made, Expression) and readers[call.results[0]] > 1:
                        self._writer.factored(made)
        if not self._observed[output][0].node.random:
            raise LayerError("its output is not random")
        builder.observe(self._inputs.first_argument())
        keeps_neurons = True
        for name, axes in layers.items():
            (h, index), (a, _) = (
                self._observed[v] for v in (graph.layers[name].h, graph.layers[name].a)
            )
            arranged = axes.arranged(index[None])[0]
            keeps_neurons &= arranged.shape[1:-1] == h.sites and torch.equal(
                arranged, numbered(*arranged.shape)
            )
            with builder.layer(name):
                builder.observe(a, neurons=h)
        with builder.layer("the output"):
            self._observed[output][0].affine(1.0, 0.0, Width(fixed=1), trainable=False)
        places = {variable: value.place for variable, (value, _) in self._observed.items()}
        return Conversion(builder.program(), self._writer, places, keeps_neurons)

    def _observe(self, call: Call) -> None:
        placed = whole(self._writer, self._placed(call.args[0], call))
        self._observed[call.results[0]] = self._writer.value(placed.expression), placed.index

    def _placed(self, variable: Variable, call: Call, channel_axis: int = -1) -> Placed:
        if self._inputs.holds(variable):
            return self._inputs.placed(variable, call, channel_axis)
        if not isinstance(operand := self._operand(variable), Placed):
            raise ValueError(
                "its argument is not a layer's output, and doesn't depend on the inputs"
            )
        return operand

    def _weight(self, variable: Variable) -> Parameter | None:
        return Parameter.of(variable.law) if variable.law else self._matrices.get(variable)

    def _operand(self, variable: Variable) -> Any:
        """`Placed`, `Entries`, a `Statistic`, or the tensor of a constant."""
        if parameter := self._weight(variable):
            return Entries.of(parameter)
        if variable in self._detached:
            raise ValueError("its argument is detached from the gradients")
        if self._inputs.holds(variable):
            raise ValueError("it combines a layer with the inputs, other than through weights")
        if variable.constant is not None:
            return (
                variable.constant.double()
                if variable.dtype.is_floating_point
                else variable.constant
            )
        contents = self._contents.get(variable.memory)
        if isinstance(contents, Statistic):
            return contents
        if variable not in self._indices:
            raise ValueError("it reads memory that was partly overwritten")
        if isinstance(contents, Parameter):
            return Entries(contents, self._indices[variable])
        return (
            self._indices[variable]
            if contents is None
            else Placed(contents, self._indices[variable])
        )

    def _follow(self, call: Call) -> None:
        kind, result = kind_of(call), call.results[0]
        if not call.follows_autograd and kind != "detach":
            raise ValueError("it runs under no_grad, or has a backward pass of its own")
        if kind == "detach":  # autograd makes such views for itself, and nothing else reads those
            self._detached.add(result)
        elif kind in kinds.REARRANGEMENTS and (weight := self._weight(call.args[0])):
            self._matrices[result] = weight.arranged(
                lambda w: kinds.run(call, [[w, *call.args[1:]], call.kwargs], _CPU)
            )
        elif kind == "cat" and (joined := self._joined(call)):
            self._store(call, joined)
        elif kind in kinds.MOVES and (kind != "_to_copy" or self._keeps_numbers(call)):
            self._move(call)
        else:
            self._store(call, self._result(call))

    def _keeps_numbers(self, call: Call) -> bool:
        return call.args[0].dtype.is_floating_point and call.results[0].dtype.is_floating_point

    def _store(self, call: Call, result: Any) -> None:
        variable = call.results[0]
        if isinstance(result, Statistic):
            self._contents[variable.memory] = result
            return
        if variable.memory in self._contents:
            before = self._operand(call.args[0])
            if not (
                isinstance(before, Placed)
                and before.is_whole
                and torch.equal(before.index, result.index)
            ):
                self._indices = {
                    v: i for v, i in self._indices.items() if v.memory != variable.memory
                }
        self._contents[variable.memory] = (
            result.expression if isinstance(result, Placed) else result.parameter
        )
        self._indices[variable] = result.index.reshape(variable.shape)

    def _move(self, call: Call) -> None:
        kind, arguments = kind_of(call), replaced([call.args, call.kwargs], Variable, self._operand)
        if instances(arguments, Statistic):  # type: ignore[arg-type]
            self._store(call, with_statistic(self._writer, kind, *arguments))
            return
        placed, entries = instances(arguments, Placed), instances(arguments, Entries)
        contents = {each.expression for each in placed} | {each.parameter for each in entries}
        fills = [each for each in instances(arguments, Tensor) if each.is_floating_point()]
        pads_with_a_number = kind == "constant_pad_nd" and any(call.args[2:])
        if len(contents) > 1 or pads_with_a_number or any(each.any() for each in fills):
            raise ValueError("it puts different values side by side, and not along the channels")
        arguments = replaced(arguments, Placed | Entries, lambda each: each.index)  # type: ignore[arg-type]
        results = instances(kinds.run(call, arguments, _CPU), Tensor)
        for variable, index in zip(call.results, results):
            self._indices[variable] = index.zero_() if kind == "new_empty" else index
            self._contents[variable.memory] = next(iter(contents), None)

    def _joined(self, call: Call) -> Placed | None:
        """None unless it joins along the channels."""
        parts, axis = (
            by_name(call.operation, tuple(call.args), call.kwargs)[key]
            for key in ("tensors", "dim")
        )
        first = next((each for each in parts if each.computed), None)
        if first is None or not isinstance(placed := self._operand(first), Placed):
            return None
        channel = placed.coordinates.channel
        if (channel == channel.amax(axis, keepdim=True)).all():
            return None
        every = (self._placed(each, call, axis) for each in parts)
        rows = [
            as_rows(self._writer, replace(each, index=each.index.movedim(axis, -1)))
            for each in every
        ]
        if any(not torch.equal(each.row, rows[0].row) for each in rows):
            raise ValueError("it joins values whose sites are in different orders")
        values = [self._writer.value(each.expression) for each in rows]
        channels: list[Tensor] = []
        for each in rows:
            channels.append(each.channel + sum(map(len, channels)))
        joined = self._writer.ready(values[0].concatenate(*values[1:]))
        return Placed(joined, rows[0].index(torch.cat(channels)).movedim(-1, axis))

    def _result(self, call: Call) -> Any:
        kind, writer = kind_of(call), self._writer
        given = by_name(call.operation, tuple(call.args), call.kwargs)
        if kind in kinds.MATRIX_PRODUCTS:
            return self._matrix_product(call, given)
        if kind == "convolution":
            return self._convolution(call, given)
        if kind == "embedding":
            return self._lookup(call, given)
        is_a_norm = kind in ("native_layer_norm", "_fused_rms_norm")
        if not (
            is_a_norm
            or kind in (*kinds.LINEAR, "var", "std", "_to_copy")
            or kinds.is_elementwise(call)
        ):
            raise ValueError("this operation has no exact rule")
        given = replaced(given, Variable, self._operand)
        if is_a_norm and isinstance(given["input"], Placed):
            return layer_norm(writer, given, centre=kind == "native_layer_norm")
        if statistic := statistic_of(kind, given, self._squares):
            return statistic
        args, kwargs = replaced([call.args, call.kwargs], Variable, self._operand)
        if instances(args, Statistic):  # type: ignore[arg-type]
            return with_statistic(writer, kind, args, kwargs)
        if kind in kinds.LINEAR:
            return self._linear(call, call.args)
        if kind != "_to_copy" and not kinds.is_elementwise(call):
            raise ValueError("this operation has no exact rule here")
        result = elementwise(writer, call, args, kwargs)
        if isinstance(result, Placed) and is_a_square(kind, args) and args[0].is_whole:
            self._squares[result.expression] = args[0]
        return result

    def _linear(self, call: Call, args: list[Any], operation: Any = None) -> Placed:
        """Of an operation that is linear in its one random argument."""
        operands = replaced(args, Variable, self._operand)
        placed = instances(operands, Placed)
        if len(placed) != 1 or instances(operands, Entries | Statistic):  # type: ignore[arg-type]
            raise ValueError("it multiplies random values that are not a layer and its weights")

        def linear(tensor: Tensor) -> Any:
            given = replaced(operands, Placed, lambda _: tensor)
            return operation(*given) if operation else kinds.run(call, [given, call.kwargs], _CPU)

        return mapped(self._writer, placed[0], linear)

    def _matrix_product(self, call: Call, given: Arguments) -> Placed:
        *bias, left, right = call.args
        if weight := self._weight(right):
            source, axis, channels = left, -1, right.shape[-1] if len(right.shape) > 1 else 1
        elif weight := self._weight(left):
            source, axis, channels = right, -2, left.shape[-2]
            weight = weight.arranged(lambda w: w.mT)
        if weight is None:
            result = self._linear(call, [left, right], torch.matmul)
        else:
            placed = self._placed(source, call, axis)
            rows = as_rows(self._writer, replace(placed, index=placed.index.movedim(axis, -1)))
            # A batch of matrices must be one that is repeated, which the count of its entries tells.
            matrix = weight.arranged(lambda w: w[0] if w.ndim == 3 else w.reshape(len(w), -1))
            result = dense(self._writer, rows, matrix, channels)
            result = replace(result, index=result.index.movedim(-1, axis))
        if not bias:
            return result
        return plus(
            self._writer,
            times(result, given["alpha"]),
            times(self._operand(bias[0]), given["beta"]),
        )

    def _convolution(self, call: Call, given: Arguments) -> Placed:
        if weight := self._weight(given["weight"]):
            shapes = {"filters": given["weight"].shape, "result": call.results[0].shape}
            result = convolved(
                self._writer, self._placed(given["input"], call, 1), weight, given | shapes
            )
        else:
            result = self._linear(call, [*call.args[:2], None, *call.args[3:]])
        if given["bias"] is None:
            return result
        bias, shape = self._operand(given["bias"]), (-1, *[1] * (result.index.ndim - 2))
        if isinstance(bias, Entries):
            bias = replace(bias, index=bias.index.view(shape))
        elif number_in(bias) is None:
            raise ValueError("its bias is neither random nor one number")
        return plus(self._writer, result, bias)

    def _lookup(self, call: Call, given: Arguments) -> Placed | Entries:
        table, tokens, padding = given["weight"], given["indices"], given["padding_idx"]
        if not table.law or tokens.constant is None or given["scale_grad_by_freq"]:
            raise ValueError("it is not a plain lookup of tokens in a random table")
        vocabulary, channels = table.shape
        zeros = range(padding * channels, (padding + 1) * channels) if padding >= 0 else range(0)
        weight = Parameter.of(table.law, zeros)
        if self._inputs.holds(tokens):
            return dense(
                self._writer,
                self._inputs.tokens(tokens, call, vocabulary, padding),
                weight,
                channels,
            )
        index = Entries.of(weight).index[tokens.constant]
        return Entries(weight, index * (tokens.constant != padding)[..., None])
