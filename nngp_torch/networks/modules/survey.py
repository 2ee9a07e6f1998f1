"""What holds of a module at every width: how to call it, its layers, and the meaning of their axes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .arguments import Signature
from .recording import Recorder
from .running import Runner, as_a_trial, cause_of
from .watching import OUTPUT, WrongAtAnyWidth

# Tried in turn, since `build` may want a width that its heads divide, or the reverse.
_TRIAL_WIDTHS = 64, 128, 96, 256, 768, 120, 840, 1024
Shapes = dict[str, tuple[int, ...]]
_RETURNED = "#"  # the key of the output among the shapes; no submodule can have that name


@dataclass(frozen=True)
class Axes:
    inputs: int
    neurons: int  # once the inputs' axis has been moved to the front
    grows: bool

    def arranged(self, values: Tensor) -> Tensor:
        """From [draws, ...] to [draws, P, *sites, neurons]."""
        values = values[..., None] if values.ndim == 2 else values
        return values.movedim(1 + self.inputs, 1).movedim(1 + self.neurons, -1)

    def width_of(self, shape: tuple[int, ...]) -> int:
        return self.arranged(torch.empty(1, *shape, device="meta")).shape[-1]


@dataclass(frozen=True)
class Survey:
    runner: Runner
    width: int  # a small one at which the module works
    layers: dict[str, Axes]
    output_inputs_axis: int | None  # None if the output has no row for each input


def _shapes(runner: Runner, x: Tensor, width: int) -> Shapes:
    """From its graph, which costs no memory, if that can be had."""
    try:
        graph = runner.graph(x, width)
        shapes = {name: layer.a.shape for name, layer in graph.layers.items()}
        output = graph.output and graph.output.shape
    except Exception:  # an error of the user's own will come again, and more clearly
        with as_a_trial():
            layers, returned = runner.run(runner.module(width, x.device), x)
        shapes = {name: layer.a.shape for name, layer in layers.items()}
        output = None if returned is None else returned.shape
    return {name: tuple(shape) for name, shape in (shapes | {_RETURNED: output or ()}).items()}


def works_at(runner: Runner, x: Tensor, width: int) -> bool:
    try:
        _shapes(runner, x, width)
    except Exception:  # build may refuse a width in any way
        return False
    return True


def _first_that_works(
    runners: list[Runner], x: Tensor, widths: list[int]
) -> tuple[Runner, int, Shapes]:
    errors = []
    for width in widths:
        for runner in runners:
            try:
                return runner, width, _shapes(runner, x, width)
            except WrongAtAnyWidth:
                raise
            except Exception as error:  # build may refuse a width in any way
                errors.append(error)
    # Whole numbers were tried as floats and as integers, and either error may be the telling one.
    firsts = errors[: len(runners) // 2]
    causes = dict.fromkeys(map(cause_of, firsts))
    cause = "; as integers, ".join(causes)
    raise ValueError(
        f"build: its module failed at width {widths[0]} on inputs of shape {list(x.shape)} ({cause}); "
        "check the inputs' size and flat_inputs"
    ) from errors[0]


def survey(
    build: Callable[[int], nn.Module],
    layers: list[str] | None,
    neuron_axis: int | None,
    signature: Signature,
    x: Tensor,
    known_widths: list[int],
) -> Survey:
    """`known_widths` are tried where the usual ones fail."""
    x = x.detach().cpu()
    _require_fresh_modules(build)
    runners = [
        Runner(build, layers, variant, in_float64)
        for in_float64 in (True, False)
        for variant in signature.variants(x)
    ]
    runner, width, shapes = _first_that_works(runners, x, [*_TRIAL_WIDTHS, *known_widths])
    inputs_axes = _inputs_axes(runner, x, width, shapes)
    names = [name for name in shapes if name != _RETURNED and (layers or name in inputs_axes)]
    if lacking := [name for name in names if name not in inputs_axes]:
        raise ValueError(f"layers: {lacking[0]!r} must give one row for each input")
    if not names:
        raise ValueError(f"layers: neither a block nor the {OUTPUT} has a row for each input")

    def inputs_first(found: Shapes) -> Shapes:
        return {name: _moved_to_the_front(found[name], inputs_axes[name]) for name in names}

    others = _at_another_width(runner, x, width, must_work=neuron_axis is None) or shapes
    own, others = inputs_first(shapes), inputs_first(others)
    growing = {
        name: [axis for axis, (a, b) in enumerate(zip(own[name], others[name])) if a != b]
        for name in names
    }
    chosen = dict(_neuron_axes(own, growing, neuron_axis))
    axes = {name: Axes(inputs_axes[name], chosen[name], bool(growing[name])) for name in names}
    return Survey(runner, width, axes, inputs_axes.get(_RETURNED))


def _require_fresh_modules(build: Callable[[int], nn.Module]) -> None:
    """Before anything converts or runs a module that the user has kept."""
    is_kept = False
    with suppress(Exception), as_a_trial(), Recorder():  # build may refuse a width in any way
        first, second = (build(_TRIAL_WIDTHS[0]) for _ in range(2))
        is_kept = isinstance(first, nn.Module) and first is second
    if is_kept:
        raise ValueError("build gave the same module twice; it must make a new one at each call")


def _moved_to_the_front(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (shape[axis], *(shape[:axis] + shape[axis + 1 :] or (1,)))


def _inputs_axes(runner: Runner, x: Tensor, width: int, shapes: Shapes) -> dict[str, int]:
    """Of the layers that have one. Where sizes leave a doubt, it is the axis that one more input changes."""
    fitting = {
        name: [i for i, size in enumerate(s) if size == len(x)] for name, s in shapes.items()
    }
    if any(axes not in ([], [0]) for axes in fitting.values()) or len(x) == 1:
        with suppress(Exception):  # it may take only this number of inputs
            more = _shapes(runner, torch.cat([x, x[:1]]), width)
            fitting = {
                name: [axis for axis in axes if more[name][axis] == len(x) + 1]
                for name, axes in fitting.items()
            }
    return {name: axes[0] for name, axes in fitting.items() if axes}


def _at_another_width(runner: Runner, x: Tensor, width: int, must_work: bool) -> Shapes | None:
    """Doubling keeps a width divisible by the heads."""
    try:
        return _shapes(runner, x, 2 * width)
    except Exception as error:
        if not must_work:
            return None
        raise ValueError(
            f"neuron_axis must be given: build failed at width {2 * width}, which was tried to see "
            f"which axis grows ({error!r})"
        ) from error


def _neuron_axes(
    shapes: Shapes, growing: dict[str, list[int]], given: int | None
) -> Iterator[tuple[str, int]]:
    """A layer of fixed width follows the others that have as many axes, and else takes its last."""
    usual = {len(shapes[name]): axes[0] for name, axes in growing.items() if len(axes) == 1}
    for name, shape in shapes.items():
        if given is not None:
            if given == 0 or abs(given) >= len(shape):
                raise ValueError(
                    f"neuron_axis {given} is not an axis of {name!r}, after that of the inputs"
                )
            yield name, given % len(shape)
        elif len(growing[name]) > 1:
            raise ValueError(
                f"neuron_axis must be given: axes {growing[name]} of layer {name!r} all grow with the width"
            )
        else:
            yield name, growing[name][0] if growing[name] else usual.get(len(shape), len(shape) - 1)
