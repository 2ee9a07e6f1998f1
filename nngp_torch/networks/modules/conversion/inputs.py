"""What a module computes from its inputs alone, as a function of any number of other inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...program.builder import Value
from ..arguments import Signature
from ..graph import Call, Graph, Variable, instances, kind_of, replaced
from .expressions import Writer
from .kinds import MOVES, run
from .layouts import POINTS, Placed, Rows, numbered

Features = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class _Preprocessing:
    """The `calls` that make a variable from the module's arguments."""

    signature: Signature
    inputs: list[Variable]
    calls: list[Call]
    result: Variable

    def __call__(self, x: Tensor) -> Tensor:
        """For as many inputs as were recorded."""
        values = dict(zip(self.inputs, self.signature.tensors(x, torch.float64)))
        zero = x.new_zeros(())  # which lets vmap write to a tensor that starts as a constant

        def value_of(variable: Variable) -> Any:
            if variable in values or variable.constant is None:
                return values[variable]
            floats = variable.dtype.is_floating_point
            return variable.constant.to(x.device, torch.float64 if floats else None)

        for call in self.calls:
            results = instances(
                run(call, replaced([call.args, call.kwargs], Variable, value_of), x.device), Tensor
            )
            if not any(source in values for source in call.sources):
                results = [each + zero.to(each) for each in results]
            values.update(zip(call.results, results))
        return values[self.result]

    @property
    def is_linear(self) -> bool:
        """Whether it only moves entries, and multiplies them by numbers."""
        return all(
            kind_of(call) in MOVES or (kind_of(call) in ("mul", "div") and len(call.sources) == 1)
            for call in self.calls
        )


class Inputs:
    """The variables of a graph that depend on its inputs x [POINTS, ...], and on nothing random."""

    def __init__(self, graph: Graph, signature: Signature, x: Tensor, writer: Writer) -> None:
        self._graph, self._signature, self._x, self._writer = graph, signature, x, writer
        self._memory = {each.memory for each in graph.inputs}
        self._selections: list[tuple[Tensor, Value]] = []
        for call in graph.calls:
            if any(map(self.holds, call.sources)):
                if torch.Tag.data_dependent_output in getattr(call.operation, "tags", ()):
                    raise ValueError("its forward pass branches on the values of its inputs")
                self._memory.update(r.memory for r in call.results if r.constant is not None)

    def holds(self, variable: Variable) -> bool:
        return variable.memory in self._memory

    def _preprocessing(self, variable: Variable, user: Call) -> _Preprocessing:
        live, calls = {variable.memory}, []
        for call in reversed(self._graph.calls[: self._graph.calls.index(user)]):
            if any(result.memory in live for result in call.results):
                calls.append(call)
                live.update(source.memory for source in call.sources if self.holds(source))
        return _Preprocessing(self._signature, self._graph.inputs, calls[::-1], variable)

    def _places(self, made: _Preprocessing) -> Tensor:
        """[POINTS, entries]: where each input's entries lie. Exchanging the inputs exchanges those."""
        own, exchanged = made(self._x).double(), made(self._x.flip(0)).double()
        each = own.numel() // POINTS
        for inner in (n for n in range(each, 0, -1) if own.numel() % (POINTS * n) == 0):
            if torch.allclose(
                own.reshape(-1, POINTS, inner).flip(1), exchanged.reshape(-1, POINTS, inner)
            ):
                return (
                    numbered(own.numel()).long().view(-1, POINTS, inner).transpose(0, 1).flatten(1)
                    - 1
                )
        raise ValueError("its inputs interact, or aren't numbers once it has transformed them")

    def placed(self, variable: Variable, user: Call, channel_axis: int = -1) -> Placed:
        """As it is when `user` reads it."""
        made = self._preprocessing(variable, user)
        places = self._places(made)
        positions = (numbered(*variable.shape).long() - 1).movedim(channel_axis, -1)
        channels = positions.shape[-1]
        is_first = torch.isin(positions, places[0])
        if is_first.any(-1).ne(is_first.all(-1)).any():
            raise ValueError("it sums over the inputs")
        sites = self._sites(made, positions.shape)
        places = torch.stack([positions[is_first], positions[~is_first]]).view(
            POINTS, *sites, channels
        )
        index = self._x.new_empty(places.numel())
        index[places.flatten()] = numbered(places.numel())
        return Placed(self._writer.ready(*self._value(made, places[0])), index.view(variable.shape))

    def _sites(self, made: _Preprocessing, shape: torch.Size) -> tuple[int, ...]:
        """A product with a matrix sees them as one axis, but their shape is still to be had."""
        count = math.prod(shape[:-1]) // POINTS
        earlier = [source.shape for call in made.calls[-1:] for source in call.sources[:1]]
        for each in (shape, *earlier):
            if (
                each[0] == POINTS
                and math.prod(each[1:-1]) == count
                and (count > 1 or each is shape)
            ):
                return tuple(each[1:-1])
        return (count,) if count > 1 else ()

    def _value(self, made: _Preprocessing, places: Tensor) -> tuple[Value, float]:
        """The entries at the first input's `places`, and a factor that they still lack."""
        features, x = _of_each_input(made, places), self._x
        if made.is_linear and not any(each.dtype for each in self._signature.with_rows):
            factor = features(torch.ones_like(x[:1])).flatten()[0]
            chosen = (features(numbered(*x[:1].shape))[0] / factor).nan_to_num(
                0, 0, 0
            ).round().long() - 1
            is_a_selection = chosen.min() >= 0 and chosen.max() < x[0].numel()
            if is_a_selection and torch.allclose(
                features(x), factor * x.flatten(1)[:, chosen], 1e-14, 0
            ):
                return self._selection(chosen), float(factor)
        return self._writer.builder.input(features), 1.0

    def _selection(self, chosen: Tensor) -> Value:
        for earlier, value in self._selections:
            if torch.equal(earlier, chosen):
                return value
        is_in_order = torch.equal(chosen.flatten() + 1, numbered(self._x[0].numel()).long())

        def features(x: Tensor) -> Tensor:
            if is_in_order:
                return x.reshape(len(x), *chosen.shape)
            return x.flatten(1)[:, chosen.to(x.device)]

        self._selections.append((chosen, self._writer.builder.input(features)))
        return self._selections[-1][1]

    def tokens(self, variable: Variable, user: Call, vocabulary: int, padding: int) -> Rows:
        """One-hot, with zeros for the token `padding`."""
        made = self._preprocessing(variable, user)
        places = self._places(made)
        sites = self._sites(made, torch.Size([*variable.shape, 1]))
        of_each = _of_each_input(made, places[0].view(sites))

        def tokens(x: Tensor) -> Tensor:
            found = of_each(x.detach())
            pairs = zip(self._signature.columns(x), self._signature.with_rows)
            are_whole = all(
                (values == values.round()).all() for values, each in pairs if each.dtype
            )
            if not are_whole or found.min() < 0 or found.max() >= vocabulary:
                raise ValueError(f"x must hold tokens, whole numbers from 0 to {vocabulary - 1}")
            return found.masked_fill(found == padding, math.nan)

        value = self._writer.builder.tokens(tokens, numbered(vocabulary) - 1)
        row = places.flatten().argsort().view(variable.shape)
        return Rows(self._writer.ready(value, vocabulary**-0.5), row, places.new_empty(0))

    def first_argument(self) -> Value:
        """The value whose kernel is K⁰."""
        signature, builder = self._signature, self._writer.builder
        size = signature.columns(self._x)[0][0].numel()

        def first(x: Tensor) -> Tensor:
            return signature.columns(x)[0].reshape(len(x), -1)

        if signature.starts_with_tokens:  # only their kernel is ever asked for
            return builder.tokens(first, first(self._x).unique())
        for chosen, value in self._selections:
            if torch.equal(chosen.flatten().sort().values + 1, numbered(size).long()):
                return value
        return builder.input(first)


def _of_each_input(made: _Preprocessing, places: Tensor) -> Features:
    """The graph has its number of inputs built in, so each is run beside a copy of itself."""

    def alone(row: Tensor) -> Tensor:
        return made(row.expand(POINTS, *row.shape)).flatten()[places.to(row.device)].to(row.dtype)

    return torch.vmap(alone)
