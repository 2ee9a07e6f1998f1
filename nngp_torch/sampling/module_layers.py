"""Reading the named layers of a user's module, and finding their neurons."""

import inspect
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

Outputs = list[tuple[Tensor, Tensor]]  # each layer's h and output


def _first_tensor(values: object) -> Tensor | None:
    if isinstance(values, Mapping):
        values = list(values.values())
    if isinstance(values, tuple | list):
        return next((found for found in map(_first_tensor, values) if found is not None), None)
    return values if isinstance(values, Tensor) else None


def layer_outputs(
    module: nn.Module, names: list[str], x: Tensor, state: dict[str, Tensor] | None
) -> Outputs:
    """Run `module` on x, with the tensors of `state` in the place of its own if that is given."""
    seen: dict[str, list[Tensor]] = {name: [] for name in names}

    def record(name: str, values: object) -> None:
        tensor = _first_tensor(values)
        if tensor is None:
            raise ValueError(f"layers: {name!r} must take a tensor and give one")
        seen[name].append(tensor.clone())  # in-place activations overwrite their input

    def before(
        name: str, layer: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        # Keywords count in the order of the signature, not in that of the call.
        record(name, args or inspect.signature(layer.forward).bind(**kwargs).arguments)

    def after(name: str, layer: nn.Module, args: object, made: object) -> None:
        record(name, made)

    with ExitStack() as hooks:
        for name in seen:
            layer = module.get_submodule(name)
            hooks.enter_context(
                layer.register_forward_pre_hook(partial(before, name), with_kwargs=True)
            )
            hooks.enter_context(layer.register_forward_hook(partial(after, name)))
        if state is None:
            module(x)
        else:
            torch.func.functional_call(module, state, x)
    outputs = []
    for name in names:
        if len(seen[name]) != 2 or seen[name][1].ndim < 2 or len(seen[name][1]) != len(x):
            raise ValueError(
                f"layers: {name!r} must run exactly once, and give one row for each input"
            )
        (given, made), layer = seen[name], module.get_submodule(name)
        linear = given.shape != made.shape or any(p.ndim > 1 for p in layer.parameters())
        outputs.append((made if linear else given, made))
    return outputs


def checked_axis(axis: int, shape: torch.Size) -> int:
    """`axis` of a layer of this shape, counted from the front."""
    if axis == 0 or abs(axis) >= len(shape):
        raise ValueError(f"neuron_axis {axis} is not an axis of a layer, after that of the inputs")
    return axis % len(shape)


def growing_axes(
    module: nn.Module, names: list[str], shapes: list[torch.Size], others: list[torch.Size]
) -> list[int]:
    """Each layer's axis of neurons, from its shapes at two widths."""
    growing = [
        [axis for axis, (one, two) in enumerate(zip(shape, other)) if one != two]
        for shape, other in zip(shapes, others)
    ]
    usual = {len(shape): axes[0] for shape, axes in zip(shapes, growing) if len(axes) == 1}
    chosen = []
    for name, shape, axes in zip(names, shapes, growing):
        if len(axes) > 1:
            raise ValueError(
                f"neuron_axis must be given: axes {axes} of layer {name!r} all grow with the width"
            )
        if axes:
            chosen.append(axes[0])
        elif isinstance(module.get_submodule(name), nn.Linear):  # of fixed width, like a readout
            chosen.append(len(shape) - 1)
        else:
            chosen.append(usual.get(len(shape), 1))
    return chosen
