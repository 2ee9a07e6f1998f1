"""Changes to a module's graph that keep the limit of its mean kernels, and make that quicker to sample."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from .graph import Call, Graph, Variable
from .growth import SLOW, Growth, is_a_copy
from .laws import Draw
from .products import product_of
from .watching import Layer

aten = torch.ops.aten


def vanishing_biases(growth: Growth) -> list[int]:
    """The numbers of their draws. There are none unless every matrix keeps its variance × fan-in.

    Otherwise the signal might vanish with them, and a norm bring both back.
    """
    if not growth.is_known:
        return []
    biases, others = set[int](), set[int]()
    for call, source in growth.graph.random_sources():
        power, has_weights = growth.gain_power(call, source), product_of(call)
        is_the_matrix = has_weights and has_weights.weight is source
        if is_the_matrix and max(abs(power), abs(growth.factor_power(call))) > SLOW:
            return []
        is_a_bias = has_weights and not is_the_matrix and power < -SLOW
        (biases if is_a_bias else others).update(piece.draw.number for piece in source.pieces)
    return list(biases - others)


def with_the_same_limit(
    graph: Graph,
    summed_draws: Collection[int],
    vanishing_draws: Collection[int],
    readouts: Collection[str],
) -> Graph:
    """Summed draws become Gaussian, vanishing ones zero, and readouts are averaged over their weights."""
    for _, source in graph.random_sources():
        pieces = (
            replace(piece, scale=0.0) if piece.draw.number in vanishing_draws else piece
            for piece in source.pieces
        )
        source.law = source.law and replace(source.law, pieces=tuple(pieces))
    for draw in graph.draws:
        if draw.number in summed_draws and draw.kind == "uniform":
            draw.kind = "gaussian"
    for name in readouts:
        graph = _averaged(graph, name)
    return graph


def _averaged(graph: Graph, name: str) -> Graph:
    """A few neurons a = x W + b have a noisy kernel, whose mean over W and b is that of (σ_w x, σ_b).

    The graph comes back as it is unless the layer is such a product, with weights of its own.
    """
    makers = {result: call for call in graph.calls for result in call.results}
    a = graph.layers[name].a
    call, additions = makers.get(a), list[Call]()
    while call and (_adds_a_bias(call) or (is_a_copy(call) and _keeps_the_rows(call))):
        additions += [call] if _adds_a_bias(call) else []
        call = makers.get(call.sources[0])
    if not call or call.operation not in (aten.mm.default, aten.addmm.default) or call.kwargs:
        return graph
    *bias, x, weight = call.args
    bias += [each.args[1] for each in additions]
    memories = {each.results[0].memory for each in (call, *additions)}
    writers = (c for c in graph.calls if c.results and c.results[0].memory in memories)
    is_overwritten = not all(is_a_copy(each) or each in (call, *additions) for each in writers)
    if not (product_of(call) and weight.law and x.computed) or is_overwritten or len(bias) > 1:
        return graph
    uses = Counter(p.draw for _, v in graph.random_sources() for p in v.pieces)
    deviations = [_deviation(each, uses) for each in (weight, *bias)]
    if None in deviations:
        return graph
    size = x.shape[-1] + 1
    of_weights, of_bias, *_ = (math.sqrt(size) * (each or 0) for each in (*deviations, 0))
    steps: list[tuple[Any, list[Any], tuple[int, ...]]] = [
        (aten.mul.Scalar, [of_weights], x.shape),
        (aten.constant_pad_nd.default, [[0, 1], of_bias], (x.shape[0], size)),
        (aten.reshape.default, [[*a.shape[:-1], size]], (*a.shape[:-1], size)),
    ]
    added: list[Call] = []
    for operation, args, shape in steps:
        result = Variable(torch.Size(shape), x.dtype, memory=-1 - len(graph.calls) - len(added))
        added.append(Call(operation, [x, *args], {}, [result], call.submodule, True))
        x = result
    place = graph.calls.index(call)
    calls = [*graph.calls[:place], *added, *graph.calls[place:]]
    return replace(graph, calls=calls, layers=graph.layers | {name: Layer(x, x)})


def _adds_a_bias(call: Call) -> bool:
    """As a linear layer does, after its product, when its input is not contiguous."""
    if call.operation not in (aten.add.Tensor, aten.add_.Tensor) or call.kwargs:
        return False
    bias = call.args[1]
    return isinstance(bias, Variable) and bias.shape == call.results[0].shape[-1:]


def _keeps_the_rows(call: Call) -> bool:
    source, result = call.sources[0], call.results[0]
    is_a_reshape = call.operation in (aten.view.default, aten._unsafe_view.default)
    is_plain = is_a_reshape or source.memory != result.memory
    return is_plain and source.shape[-1:] == result.shape[-1:]


def _deviation(parameter: Variable, uses: Counter[Draw]) -> float | None:
    """None unless its entries are zeros, or independent, centred, alike, and used nowhere else."""
    if parameter.law is None:
        return 0.0 if parameter.constant is not None and not parameter.constant.any() else None
    piece = parameter.law.pieces[0]
    is_whole = piece.stop - piece.start == parameter.shape.numel()
    is_centred = not piece.shift and piece.draw.kind != "mask"
    return abs(piece.scale) if is_whole and is_centred and uses[piece.draw] == 1 else None
