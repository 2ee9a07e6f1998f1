"""How a module's graph changes with the width: which tensors grow, and how each variance scales."""

import math
from collections import defaultdict
from collections.abc import Iterator

from .filling import name_of
from .graph import Call, Graph, Variable, kind_of, snapshot
from .products import fan_in_of

SLOW = 0.2  # a power of N below this comes from rounded sizes, or from a fixed part of a sum
PRODUCTS = "mm", "addmm", "bmm", "baddbmm", "mv", "convolution"
_COPIES = {"snapshot", "clone", "_to_copy", "contiguous", "expand", "reshape", "detach"}


def is_a_copy(call: Call) -> bool:
    """Its result is a view or a copy of the numbers of its first argument."""
    if kind_of(call) in _COPIES:
        return True
    shares_memory = any(r.memory == s.memory for r in call.results for s in call.sources[:1])
    return shares_memory and not name_of(call.operation).endswith("_")


def is_a_matrix(call: Call, source: Variable) -> bool:
    if kind_of(call) == "convolution":
        return source is call.args[1]
    return kind_of(call) in PRODUCTS and any(source is each for each in call.args[-2:])


def factor_of(call: Call) -> float | None:
    """By which a copy, or a product with one fixed number, multiplies. None for other calls."""
    if is_a_copy(call):
        return 1.0
    if kind_of(call) not in ("mul", "div"):
        return None
    for number in call.args[1:2] if kind_of(call) == "div" else call.args[:2]:
        if (
            isinstance(number, Variable)
            and number.constant is not None
            and number.shape.numel() == 1
        ):
            number = number.constant.item()
        if isinstance(number, int | float) and number:
            return 1 / number if kind_of(call) == "div" else number
    return None


class _Neighbours:
    """The calls before and after each variable of a graph."""

    def __init__(self, graph: Graph) -> None:
        self._makers = {result: call for call in graph.calls for result in call.results}
        self._readers: dict[Variable, list[Call]] = defaultdict(list)
        for call in graph.calls:
            if call.operation is not snapshot:
                for source in call.sources:
                    self._readers[source].append(call)

    def factor_around(self, call: Call) -> float:
        """The fixed numbers by which a product's operands or its result are multiplied, as 1/√N."""
        factor = float(call.kwargs.get("alpha", 1))
        for operand in call.args[:1] if kind_of(call) == "convolution" else call.args[-2:]:
            while (maker := self._makers.get(operand)) and (step := factor_of(maker)):
                factor *= step
                operand = max(maker.sources, key=lambda each: each.shape.numel())
        while len(readers := self._readers[call.results[0]]) == 1:
            call = readers[0]
            if not (step := factor_of(call)):
                break
            factor *= step
        return factor


class Growth:
    """The graph at one width, beside the graph at twice that width. Powers are those of N."""

    def __init__(self, narrow: Graph, wide: Graph) -> None:
        self.graph, self._wide = narrow, wide
        self._calls = dict(zip(narrow.calls, wide.calls))
        self._neighbours = _Neighbours(narrow), _Neighbours(wide)

    @property
    def is_known(self) -> bool:
        """False if the operations themselves change with the width, as in a loop over heads."""

        def outline(graph: Graph) -> list[object]:
            return [(kind_of(call), [bool(s.law) for s in call.sources]) for call in graph.calls]

        return outline(self.graph) == outline(self._wide)

    def wider(self, call: Call) -> Call:
        return self._calls[call]

    def grows(self, call: Call) -> bool:
        """Whether its first result does."""
        return call.results[0].shape != self.wider(call).results[0].shape

    def _twin(self, call: Call, source: Variable) -> Variable:
        return self.wider(call).sources[call.sources.index(source)]

    def fan_in_power(self, call: Call, source: Variable) -> float:
        wide = fan_in_of(self.wider(call), self._twin(call, source))
        return math.log2(wide / fan_in_of(call, source))

    def gain_power(self, call: Call, source: Variable) -> float:
        """Of the variance × fan-in of a random source."""
        narrow, wide = (
            max(abs(piece.scale) for piece in each.pieces)
            for each in (source, self._twin(call, source))
        )
        return 2 * math.log2(wide / narrow) + self.fan_in_power(call, source)

    def factor_power(self, call: Call) -> float:
        """Of the square of the fixed numbers that multiply a product."""
        narrow, wide = (
            each.factor_around(own) for each, own in zip(self._neighbours, (call, self.wider(call)))
        )
        return 2 * math.log2(abs(wide / narrow)) if narrow and wide else 0.0

    def summed_draws(self) -> Iterator[int]:
        """The numbers of the initial draws of which every use sums a growing number of entries."""
        narrow, wide = _least_fan_ins(self.graph), _least_fan_ins(self._wide)
        if len(self.graph.draws) == len(self._wide.draws):
            yield from (number for number in narrow if wide.get(number, 0) > narrow[number])


def _least_fan_ins(graph: Graph) -> dict[int, int]:
    found: dict[int, int] = {}
    for call, source in graph.random_sources():
        fan_in = fan_in_of(call, source)
        for piece in source.pieces:
            if piece.draw.is_initial:
                found[piece.draw.number] = min(fan_in, found.get(piece.draw.number, fan_in))
    return found
