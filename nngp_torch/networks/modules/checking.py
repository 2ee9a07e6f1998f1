"""Holding a graph against the module itself, on the same random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .filling import by_name, filling_of, name_of
from .graph import Graph, Variable
from .laws import Unreadable
from .memory import flat
from .recording import Mode
from .replay import Replay
from .running import Runner, as_a_trial

_TOLERANCE = 2e-4  # of a layer's size; the module may round parts of itself to float32


class _Listener(Mode):
    """Keeps the numbers of each draw, in order."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if filling := filling_of(name_of(func), by_name(func, args, kwargs or {})):
            drawn = flat(result).to("cpu", torch.float64)
            self.numbers.append((drawn - filling.shift) / (filling.scale or 1))
        return result


def real_run(
    runner: Runner, graph: Graph, x: Tensor, width: int
) -> tuple[list[Tensor], dict[Variable, Tensor]]:
    """One real module: the numbers of each of the graph's draws, and its observed variables' values."""
    x = x.detach().cpu()
    with as_a_trial(), _Listener() as listener:
        layers, output = runner.run(runner.module(width, x.device), x)
    same_draws = [len(each) for each in listener.numbers] == [draw.size for draw in graph.draws]
    if not same_draws or layers.keys() != graph.layers.keys():
        raise Unreadable("it differs from one build to the next in more than its weights")
    values = {} if graph.output is None or output is None else {graph.output: output}
    for name, layer in graph.layers.items():
        values |= {layer.h: layers[name].h, layer.a: layers[name].a}
    return listener.numbers, values


@contextmanager
def _without_loops_in_vmap() -> Iterator[None]:
    """Where vmap has no rule it would loop, and print a warning for every batch."""
    was_allowed = torch._C._functorch._is_vmap_fallback_enabled()  # type: ignore[attr-defined]
    torch._C._functorch._set_vmap_fallback_enabled(False)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._functorch._set_vmap_fallback_enabled(was_allowed)  # type: ignore[attr-defined]


def check(runner: Runner, graph: Graph, x: Tensor, width: int) -> None:
    """Raises `Unreadable` unless the graph at this width gives what the module gives."""
    numbers, expected = real_run(runner, graph, x, width)
    replay = Replay(graph, list(expected), torch.device("cpu"))
    sources = {
        source: source.law.values(lambda piece: numbers[piece.draw.number].expand(2, -1))
        for call in replay.calls
        for source in call.sources
        if source.law
    }
    try:
        with _without_loops_in_vmap():
            found = replay(2, sources)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise Unreadable(f"vmap can't run its forward pass ({cause:.160})") from error
    for variable, values in expected.items():
        values = values.double()
        differs = found[variable][1].shape != values.shape or not bool(
            (found[variable][1] - values).norm() <= _TOLERANCE * values.norm()
        )
        if differs:
            raise Unreadable("it computes something outside torch's own operations")
