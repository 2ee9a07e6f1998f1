"""One forward pass over some inputs, and every use of a parameter in its autograd graph."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from .function import Function, Inputs
from .recognising import use_at
from .uses import Use, result_shape

MOST_CHECKED_INPUTS = 64  # each has its own weight ±2^k in the check of whose rows are whose

_RESHAPES = {"View", "UnsafeView", "ReshapeAlias", "Unsqueeze", "Squeeze", "Alias"}
# These never move a number from one place along the first axis to another.
_KEEP_ORDER = _RESHAPES | {
    *("Addmm", "Mm", "Convolution", "ConstantPadNd", "Embedding", "Clone", "Cat"),
    *("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Mean", "Sum"),
    *("Relu", "LeakyRelu", "Elu", "Gelu", "Silu", "Softplus", "Hardtanh"),
    *("Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Softmax", "LogSoftmax"),
    *("AvgPool2D", "AdaptiveAvgPool2D", "MaxPool2DWithIndices"),
    *("NativeLayerNorm", "NativeGroupNorm", "NativeBatchNorm", "CudnnBatchNorm"),
}


def _operation(node: Any) -> str:
    return str(node.name().partition("Backward")[0])


def _transposes_a_matrix(node: Any) -> bool:
    operation = _operation(node)
    if operation not in ("T", "Permute", "Transpose") or len(result_shape(node)) != 2:
        return False
    if operation == "Permute":
        return bool(node._saved_dims[0] % 2)
    return operation == "T" or node._saved_dim0 % 2 != node._saved_dim1 % 2


def _parameter_behind(node: Any) -> tuple[Tensor | None, bool]:
    """The leaf of which this node is a reshaped view, and whether it is then transposed."""
    is_transposed = _transposes_a_matrix(node)
    if is_transposed:
        node = node.next_functions[0][0]
    while _operation(node) in _RESHAPES:
        node = node.next_functions[0][0]
    is_leaf = node.name() == "torch::autograd::AccumulateGrad"
    return (node.variable if is_leaf else None), is_transposed


class Graph:
    """Whatever the module's code does, its graph holds every path from a parameter to the outputs."""

    def __init__(self, function: Function, x: Inputs) -> None:
        self.inputs = len(x)
        with torch.enable_grad():
            self.values = function(x)
        self.uses: dict[str, list[Use]] = defaultdict(list)
        self.irregular: set[str] = set()  # parameters with a use that has no simple form
        self.numbers = 0  # in all the results
        self.keeps_order = True  # whether the inputs surely stay along every first axis
        names = {id(parameter): name for name, parameter in function.parameters.items()}
        for node, slot, parameter, is_transposed in self._walk():
            if id(parameter) not in names:
                continue
            shape = result_shape(*node.next_functions[slot])
            use = use_at((node, slot, shape, is_transposed))
            if use is None or not use.rows or use.rows % self.inputs or parameter._backward_hooks:
                self.irregular.add(names[id(parameter)])
            else:
                use.inputs = self.inputs
                self.uses[names[id(parameter)]].append(use)

    def _walk(self) -> Iterator[tuple[Any, int, Tensor, bool]]:
        waiting: list[Any] = [self.values.grad_fn] if self.values.grad_fn else []
        seen = set(waiting)
        while waiting:
            node = waiting.pop()
            operation = _operation(node)
            if operation == "CheckpointFunction":
                raise ValueError("module hides its graph; checkpoint with use_reentrant=False")
            shape = result_shape(node)
            self.numbers += math.prod(shape)
            self.keeps_order &= operation in _KEEP_ORDER and shape[:1] == (self.inputs,)
            for slot, (source, _) in enumerate(node.next_functions):
                if source is None:
                    continue
                parameter, is_transposed = _parameter_behind(source)
                if parameter is not None:
                    yield node, slot, parameter, is_transposed
                elif source not in seen:
                    seen.add(source)
                    waiting.append(source)

    def seed(self, output: int) -> Tensor:
        seed = torch.zeros_like(self.values)
        seed[:, output] = 1
        return seed

    def deltas(self, uses: list[Use], seed: Tensor) -> dict[Use, Tensor]:
        """One backward pass, which computes no parameter's gradient."""
        if not uses:
            return {}
        edges: Any = [GradientEdge(use.node, 0) for use in uses]
        received: dict[Use, Tensor | None] = {}

        def receive(use: Use, deltas: tuple[Tensor | None, ...]) -> None:
            received[use] = deltas[0]

        # What autograd returns for a node that goes on to run is from before its tensor's hooks.
        with ExitStack() as stack:
            for use in uses:
                stack.enter_context(use.node.register_prehook(partial(receive, use)))
            found = torch.autograd.grad(
                self.values, edges, seed, retain_graph=True, allow_unused=True
            )
        return {
            use: seed.new_zeros(result_shape(use.node)) if delta is None else delta
            for use, delta in (dict(zip(uses, found)) | received).items()
        }

    def with_mixed_rows(self, uses: list[Use]) -> set[Use]:
        """Sets each use's `outer`, and gives those for which none puts every row with its input.

        A row belongs to an input if its δ scales with the weight of that input's outputs.
        """
        generator = torch.Generator().manual_seed(0)
        seed = torch.randn(self.values.shape, generator=generator, device="cpu").to(self.values)
        numbers = torch.arange(self.inputs, device=seed.device)
        # Powers of two, so that both passes are rounded alike.
        weights = ((-1) ** numbers * 2.0 ** (numbers // 2 - self.inputs // 4)).to(seed)
        plain, weighted = self.deltas(uses, seed), self.deltas(uses, seed * weights[:, None])
        return {use for use in plain if not _find_outer(use, plain[use], weighted[use], weights)}


def _find_outer(use: Use, plain: Tensor, weighted: Tensor, weights: Tensor) -> bool:
    plain, weighted, rows = use.as_rows(plain), use.as_rows(weighted), use.rows // use.inputs
    tolerance = torch.finfo(plain.dtype).eps ** (2 / 3) * plain.abs().max()
    divisors = [outer for outer in range(2, rows) if rows % outer == 0]
    for outer in dict.fromkeys([1, rows, *divisors]):
        shape = outer, use.inputs, -1
        errors = (weighted.reshape(shape) / weights[:, None]).sub_(plain.reshape(shape))
        if errors.abs_().max() <= tolerance:
            use.outer = outer
            return True
    return False
