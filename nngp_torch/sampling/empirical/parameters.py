"""Choosing among a module's parameters, and lending them to autograd."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ...arguments import ArgumentError, nearest

Selection = str | Tensor | Iterable[str | Tensor] | None


def chosen_names(module: nn.Module, selection: Selection) -> list[str]:
    """One name for each parameter, however many it has."""
    named = dict(module.named_parameters(remove_duplicate=False))
    if any(map(nn.parameter.is_lazy, named.values())):
        raise ValueError("module has lazy parameters; call it once first")
    if selection is None:
        chosen = {id(each) for each in named.values() if each.requires_grad}
    else:
        is_several = isinstance(selection, Iterable) and not isinstance(selection, str | Tensor)
        items: Any = selection if is_several else [selection]
        chosen = {id(each) for item in items for each in _matches(named, item)}
    names = [name for name, each in module.named_parameters() if id(each) in chosen]
    if not names:
        problem = "has no parameter that requires grad" if selection is None else "has none chosen"
        raise ValueError(f"module {problem}; name some in parameters=")
    for name in names:
        if not named[name].is_floating_point():
            raise ValueError(f"{name} is {named[name].dtype}; parameters must be real floats")
    return names


def _matches(named: dict[str, nn.Parameter], item: object) -> list[nn.Parameter]:
    if isinstance(item, Tensor):
        found = [each for each in named.values() if each is item]
        if not found:
            raise ArgumentError("parameters", "has a tensor that is no parameter of the module")
        return found
    if not isinstance(item, str):
        raise ArgumentError("parameters", f"must be names or tensors; got {type(item).__name__}")
    prefix = item.removesuffix(".") + "."  # so that "1" doesn't take "10.weight"
    found = [each for name, each in named.items() if f"{name}.".startswith(prefix)]
    if not found:
        guess = nearest(item, named)
        hint = f" (did you mean {guess}?)" if guess else ""
        raise ArgumentError("parameters", f"has {item!r}, which the module lacks{hint}")
    return found


def _swap(stack: ExitStack, table: Any, copies: dict[int, Tensor]) -> None:
    for name, tensor in list(table.items()):
        if id(tensor) in copies:
            stack.callback(table.__setitem__, name, tensor)
            table[name] = copies[id(tensor)]


@contextmanager
def differentiable(module: nn.Module, names: list[str]) -> Iterator[dict[str, Tensor]]:
    """The named parameters, which require grad for the while.

    They are the module's own tensors, so that a use through any other reference counts too. Copies
    stand in only for those that autograd refuses, and those that a forward pass changes.
    """
    owners = list(module.modules())
    renormed = {id(each.weight) for each in owners if getattr(each, "max_norm", None)}
    copies: dict[int, Tensor] = {
        id(each): nn.Parameter(each.detach().clone(), each.requires_grad)
        for each in module.parameters()
        if each.is_inference() or id(each) in renormed
    }
    with ExitStack() as stack:
        for owner in owners if copies else ():
            _swap(stack, owner._parameters, copies)
        if any(isinstance(each, nn.RNNBase) for each in owners):
            # cuDNN's recurrent layers have no backward pass in evaluation mode.
            stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        named = dict(module.named_parameters())
        for frozen in (named[name] for name in names if not named[name].requires_grad):
            stack.callback(frozen.requires_grad_, False)
            frozen.requires_grad_()
        yield {name: named[name] for name in names}


@contextmanager
def copied_buffers(owners: list[nn.Module]) -> Iterator[None]:
    """Each pass starts from the same state, even if it changes buffers as spectral norm does."""
    buffers = (each for owner in owners for each in owner._buffers.values() if each is not None)
    copies = {id(each): each.detach().clone() for each in buffers}
    with ExitStack() as stack:
        for owner in owners if copies else ():
            _swap(stack, owner._buffers, copies)
        yield
