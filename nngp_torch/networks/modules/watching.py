"""Which submodules are a module's layers, and observing them as it runs."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

Seen = TypeVar("Seen")
OUTPUT = "output"
_LISTS = nn.ModuleList, nn.ModuleDict


class WrongAtAnyWidth(ValueError):
    """`layers` or `build` is at fault, so there is no use in trying other widths or dtypes."""


@dataclass(frozen=True)
class Layer(Generic[Seen]):
    h: Seen  # its neurons
    a: Seen  # what its kernel is of


def _holds_a_list(module: nn.Module) -> bool:
    return any(isinstance(part, _LISTS) for part in module.modules())


def _is_activation(module: nn.Module) -> bool:
    home = type(module).__module__
    if any(module.children()):
        return False
    if home.startswith("torch.nn."):
        return home.endswith(".activation")
    return not any(True for _ in module.parameters())


def blocks_of(module: nn.Module, prefix: str = "") -> list[str]:
    """The entries of its outermost lists, or else its children. Activations stand for plain layers."""
    children, blocks, plain = dict(module.named_children()), [], {}
    for name, child in children.items():
        is_an_entry = isinstance(module, _LISTS) and not isinstance(child, _LISTS)
        is_a_stack = isinstance(child, nn.Sequential) and not isinstance(module, nn.Sequential)
        if not is_an_entry and (_holds_a_list(child) or is_a_stack):
            blocks += blocks_of(child, f"{prefix}{name}.")
        else:
            plain[name] = child
    if _holds_a_list(module) and not isinstance(module, (*_LISTS, nn.Sequential)):
        return blocks
    has_activations = any(map(_is_activation, plain.values()))
    for name, child in plain.items():
        is_composite = any(child.children()) or isinstance(child, nn.RNNBase | nn.RNNCellBase)
        has_parameters = any(True for _ in child.parameters())
        if is_composite or (_is_activation(child) if has_activations else has_parameters):
            blocks.append(prefix + name)
    return blocks


def first_tensor(values: object) -> Tensor | None:
    if isinstance(values, Mapping):
        values = [value for key, value in values.items() if key != "loss"]
    if isinstance(values, nn.utils.rnn.PackedSequence):
        return None
    if isinstance(values, tuple | list):
        return next((found for found in map(first_tensor, values) if found is not None), None)
    return values if isinstance(values, Tensor) else None


def watched(
    module: nn.Module,
    run: Callable[[], Any],
    names: list[str] | None,
    see: Callable[[Tensor], Seen],
) -> tuple[dict[str, Layer[Seen]], Seen | None]:
    """What `see` makes of the layers, and of the output, when the module is `run`.

    Without `names`, the layers are its blocks as they finish, and the output. A submodule's later
    calls are named "name#2" and so on.
    """
    known = dict(module.named_modules(remove_duplicate=False))
    if missing := [name for name in names or () if name not in known and name != OUTPUT]:
        if missing[0].partition("#")[0] in known:
            raise WrongAtAnyWidth(
                f"layers: drop the # from {missing[0]!r}; a name gives all its calls"
            )
        listed = ", ".join(list(filter(None, known))[:40])
        raise WrongAtAnyWidth(f"layers: the module has no {missing[0]!r}; it has {listed}")
    inputs: dict[str, tuple[Seen, Any] | None] = {}
    calls: list[tuple[str, Layer[Seen], Tensor]] = []

    def before(name: str, part: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # Keywords count in the order of the signature, not in that of the call.
        given = first_tensor(args or inspect.signature(part.forward).bind(**kwargs).arguments)
        has_a_matrix = any(each.ndim > 1 for each in part.parameters())
        inputs[name] = None if given is None or has_a_matrix else (see(given), given.shape)

    def after(name: str, part: nn.Module, args: object, result: object) -> None:
        if (made := first_tensor(result)) is not None:
            given, a = inputs[name], see(made)
            calls.append(
                (name, Layer(given[0] if given and given[1] == made.shape else a, a), made)
            )

    with ExitStack() as hooks:
        for name in set(blocks_of(module) if names is None else names) & known.keys():
            early = known[name].register_forward_pre_hook(partial(before, name), with_kwargs=True)
            hooks.enter_context(early)
            hooks.enter_context(known[name].register_forward_hook(partial(after, name)))
        returned = first_tensor(run())
    output = None if returned is None else see(returned)
    ends_with_a_block = bool(calls) and calls[-1][2] is returned
    is_wanted = not ends_with_a_block if names is None else OUTPUT in set(names) - known.keys()
    if output is not None and returned is not None and is_wanted:
        calls.append((OUTPUT, Layer(output, output), returned))
    return _by_name([(name, layer) for name, layer, _ in calls], names), output


def _by_name(
    calls: list[tuple[str, Layer[Seen]]], names: list[str] | None
) -> dict[str, Layer[Seen]]:
    if names is not None:
        if silent := [name for name in names if name not in dict(calls)]:
            raise WrongAtAnyWidth(f"layers: {silent[0]!r} never runs, or gives no tensor")
        calls = [call for name in names for call in calls if call[0] == name]
    layers, counts = {}, Counter[str]()
    for name, layer in calls:
        counts[name] += 1
        layers[name if counts[name] == 1 else f"{name}#{counts[name]}"] = layer
    return layers
