"""The result of each kind of call."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..filling import FILLED, Arguments, by_name
from ..graph import Call, Variable, instances, kind_of, replaced
from . import kinds
from .arithmetic import elementwise, number_in, plus, times
from .layouts import Placed, as_rows, mapped
from .normalising import (
    Statistic,
    frozen_batch_norm,
    is_a_square,
    layer_norm,
    statistic_of,
    with_statistic,
)
from .operands import Operands
from .parameters import Parameter
from .weighted import Entries, convolved, dense


def follow(operands: Operands, call: Call) -> None:
    kind, result = kind_of(call), call.results[0]
    if not call.follows_autograd and kind != "detach":
        raise ValueError("it runs under no_grad, or has a backward pass of its own")
    if kind == "detach":  # autograd makes such views for itself, and nothing else reads those
        operands.detached.add(result)
    elif kind in kinds.REARRANGEMENTS and (weight := operands.weight(call.args[0])):
        operands.matrices[result] = weight.arranged(
            lambda w: kinds.run(call, [[w, *call.args[1:]], call.kwargs], kinds.CPU)
        )
    elif kind in FILLED:
        operands.fill(result, call.args[-1] if "full" in kind else 1.0)
    elif kind == "cat" and (joined := _joined(operands, call)):
        operands.store(call, joined)
    elif kind in kinds.MOVES and (kind != "_to_copy" or _keeps_numbers(call)):
        operands.move(call)
    else:
        operands.store(call, _result(operands, call))


def _keeps_numbers(call: Call) -> bool:
    return call.args[0].dtype.is_floating_point and call.results[0].dtype.is_floating_point


def _joined(operands: Operands, call: Call) -> Placed | None:
    """None unless it joins along the channels."""
    parts, axis = (
        by_name(call.operation, tuple(call.args), call.kwargs)[key] for key in ("tensors", "dim")
    )
    first = next((each for each in parts if each.computed), None)
    if first is None or not isinstance(placed := operands.operand(first), Placed):
        return None
    channel = placed.coordinates.channel
    if (channel == channel.amax(axis, keepdim=True)).all():
        return None
    every = (operands.placed(each, call, axis) for each in parts)
    rows = [
        as_rows(operands.writer, replace(each, index=each.index.movedim(axis, -1)))
        for each in every
    ]
    if any(not torch.equal(each.row, rows[0].row) for each in rows):
        raise ValueError("it joins values whose sites are in different orders")
    values = [operands.writer.value(each.expression) for each in rows]
    channels: list[Tensor] = []
    for each in rows:
        channels.append(each.channel + sum(map(len, channels)))
    joined = operands.writer.ready(values[0].concatenate(*values[1:]))
    return Placed(joined, rows[0].index(torch.cat(channels)).movedim(-1, axis))


def _result(operands: Operands, call: Call) -> Any:
    kind, writer = kind_of(call), operands.writer
    given = by_name(call.operation, tuple(call.args), call.kwargs)
    if kind in kinds.MATRIX_PRODUCTS:
        return _matrix_product(operands, call, given)
    if kind == "convolution":
        return _convolution(operands, call, given)
    if kind == "embedding":
        return _lookup(operands, call, given)
    if kind == "native_batch_norm" and not given["training"]:
        return frozen_batch_norm(writer, replaced(given, Variable, operands.operand))
    is_a_norm = kind in ("native_layer_norm", "_fused_rms_norm")
    if not (
        is_a_norm or kind in (*kinds.LINEAR, "var", "std", "_to_copy") or kinds.is_elementwise(call)
    ):
        raise ValueError("this operation has no exact rule")
    given = replaced(given, Variable, operands.operand)
    if is_a_norm and isinstance(given["input"], Placed):
        return layer_norm(writer, given, centre=kind == "native_layer_norm")
    if statistic := statistic_of(kind, given, operands.squares):
        return statistic
    args, kwargs = replaced([call.args, call.kwargs], Variable, operands.operand)
    if instances(args, Statistic):  # type: ignore[arg-type]
        return with_statistic(writer, kind, args, kwargs)
    if kind in kinds.LINEAR:
        return _linear(operands, call, call.args)
    if kind != "_to_copy" and not kinds.is_elementwise(call):
        raise ValueError("this operation has no exact rule here")
    result = elementwise(writer, call, args, kwargs)
    if isinstance(result, Placed) and is_a_square(kind, args) and args[0].is_whole:
        operands.squares[result.expression] = args[0]
    return result


def _linear(operands: Operands, call: Call, args: list[Any], operation: Any = None) -> Placed:
    """Of an operation that is linear in its one random argument."""
    given = replaced(args, Variable, operands.operand)
    placed = instances(given, Placed)
    if len(placed) != 1 or instances(given, Entries | Statistic):  # type: ignore[arg-type]
        raise ValueError("it multiplies random values that are not a layer and its weights")

    def applied(tensor: Tensor) -> Any:
        tried = replaced(given, Placed, lambda _: tensor)
        return operation(*tried) if operation else kinds.run(call, [tried, call.kwargs], kinds.CPU)

    return mapped(operands.writer, placed[0], applied)


def _matrix_product(operands: Operands, call: Call, given: Arguments) -> Placed:
    *bias, left, right = call.args
    has_weights = operands.weight(left) or operands.weight(right)
    weight_in = operands.weight if has_weights else operands.zero_weight
    if weight := weight_in(right):
        source, axis, channels = left, -1, right.shape[-1] if len(right.shape) > 1 else 1
    elif weight := weight_in(left):
        source, axis, channels = right, -2, left.shape[-2]
        weight = weight.arranged(lambda w: w.mT)
    if weight is None:
        result = _linear(operands, call, [left, right], torch.matmul)
    else:
        placed = operands.placed(source, call, axis)
        rows = as_rows(operands.writer, replace(placed, index=placed.index.movedim(axis, -1)))
        # A batch of matrices must be one that is repeated, which the count of its entries tells.
        matrix = weight.arranged(lambda w: w[0] if w.ndim == 3 else w.reshape(len(w), -1))
        result = dense(operands.writer, rows, matrix, channels)
        result = replace(result, index=result.index.movedim(-1, axis))
    if not bias:
        return result
    return plus(
        operands.writer,
        times(result, given["alpha"]),
        times(operands.operand(bias[0]), given["beta"]),
    )


def _convolution(operands: Operands, call: Call, given: Arguments) -> Placed:
    if weight := operands.weight(given["weight"]) or operands.zero_weight(given["weight"]):
        shapes = {"filters": given["weight"].shape, "result": call.results[0].shape}
        result = convolved(
            operands.writer, operands.placed(given["input"], call, 1), weight, given | shapes
        )
    else:
        result = _linear(operands, call, [*call.args[:2], None, *call.args[3:]])
    if given["bias"] is None:
        return result
    bias, shape = operands.operand(given["bias"]), (-1, *[1] * (result.index.ndim - 2))
    if isinstance(bias, Entries):
        bias = replace(bias, index=bias.index.view(shape))
    elif number_in(bias) is None:
        raise ValueError("its bias is neither random nor one number")
    return plus(operands.writer, result, bias)


def _lookup(operands: Operands, call: Call, given: Arguments) -> Placed | Entries:
    table, tokens, padding = given["weight"], given["indices"], given["padding_idx"]
    if not table.law or tokens.constant is None or given["scale_grad_by_freq"]:
        raise ValueError("it is not a plain lookup of tokens in a random table")
    vocabulary, channels = table.shape
    zeros = range(padding * channels, (padding + 1) * channels) if padding >= 0 else range(0)
    weight = Parameter.of(table.law, zeros)
    if operands.inputs.holds(tokens):
        return dense(
            operands.writer,
            operands.inputs.tokens(tokens, call, vocabulary, padding),
            weight,
            channels,
        )
    index = Entries.of(weight).index[tokens.constant]
    return Entries(weight, index * (tokens.constant != padding)[..., None])
