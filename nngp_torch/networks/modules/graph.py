"""A module's forward pass on given inputs, as a list of torch's primitive operations."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .filling import name_of
from .laws import Draw, Piece, RandomTensor
from .watching import Layer

aten = torch.ops.aten


@dataclass(eq=False)
class Variable:
    """A tensor at one moment. With neither a `law` nor a `constant` it is `computed` by a call."""

    shape: torch.Size
    dtype: torch.dtype
    memory: int  # views of one storage share it, and calls may write to it
    law: RandomTensor | None = None  # of a parameter, or of noise
    constant: Tensor | None = None  # its value, where that is the same in every network

    @property
    def computed(self) -> bool:
        return self.law is None and self.constant is None

    @property
    def pieces(self) -> tuple[Piece, ...]:
        """Of its law, if it has one."""
        return self.law.pieces if self.law else ()


def snapshot(tensor: Tensor) -> Tensor:
    """The operation by which a layer is observed, since later ones may overwrite it."""
    return tensor.clone()


def replaced(values: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Nested arguments, with each one of that kind changed."""
    if isinstance(values, kind):
        return change(values)
    if isinstance(values, list | tuple):
        return [replaced(each, kind, change) for each in values]
    if isinstance(values, dict):
        return {key: replaced(each, kind, change) for key, each in values.items()}
    return values


def instances(values: Any, kind: type) -> list[Any]:
    """Those of that kind among nested arguments."""
    found: list[Any] = []
    replaced(values, kind, found.append)
    return found


@dataclass(eq=False)
class Call:
    operation: Any  # one of `torch.ops.aten`, or `snapshot`
    args: list[Any]  # with a `Variable` for each tensor
    kwargs: dict[str, Any]
    results: list[Variable]
    submodule: str  # the innermost that was running
    follows_autograd: bool  # false under `no_grad`, or inside a function with a backward of its own

    @property
    def sources(self) -> list[Variable]:
        return instances([self.args, self.kwargs], Variable)


def kind_of(call: Call) -> str:
    """The operation's name, which its in-place form shares."""
    return "snapshot" if call.operation is snapshot else name_of(call.operation).rstrip("_")


def in_float64(
    operation: Any, arguments: list[Any], device: torch.device
) -> tuple[Any, list[Any], dict[str, Any]]:
    """An operation and its [args, kwargs], changed to run in float64 there, with any strides."""

    def widened(dtype: torch.dtype) -> torch.dtype:
        return torch.float64 if dtype.is_floating_point else dtype

    args, kwargs = replaced(arguments, torch.dtype, widened)
    if operation is snapshot:
        return operation, args, kwargs
    if any(each.name == "device" for each in operation._schema.arguments):
        kwargs["device"] = device
    if "memory_format" in kwargs:  # vmap keeps its own layouts
        kwargs["memory_format"] = None
    if operation in (aten.view.default, aten._unsafe_view.default):
        operation = aten.reshape.default
    return operation, args, kwargs


@dataclass(frozen=True, eq=False)
class Graph:
    calls: list[Call]  # all of them, those on constants too
    draws: list[Draw]
    inputs: list[Variable]
    layers: dict[str, Layer[Variable]]
    output: Variable | None  # the first tensor that the module returned

    @property
    def observed(self) -> list[Variable]:
        return list(dict.fromkeys(v for layer in self.layers.values() for v in (layer.h, layer.a)))

    def needed_for(self, wanted: Iterable[Variable]) -> list[Call]:
        """The calls that make these, or write to their memory, from parameters and constants."""
        live, needed = {each.memory for each in wanted if each.computed}, []
        for call in reversed(self.calls):
            if any(result.memory in live for result in call.results):
                needed.append(call)
                live.update(source.memory for source in call.sources if source.computed)
        return needed[::-1]

    def random_sources(self) -> Iterator[tuple[Call, Variable]]:
        """Each use of a parameter, or of noise."""
        return ((call, v) for call in self.calls for v in call.sources if v.law)
