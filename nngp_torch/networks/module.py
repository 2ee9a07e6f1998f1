"""A user's own `nn.Module`, with its own initialisation."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ..arguments import ArgumentError, as_list, flag, whole_number
from ..options import MAX_WIDTH
from ..transforms import check_values
from .describing import call
from .modules.arguments import Signature, are_several
from .modules.conversion.api import TRIAL_INPUTS, Programs
from .modules.graph import Graph
from .modules.reading import read
from .modules.survey import Survey, survey, works_at
from .network import Inputs, Network
from .program.program import Program


class FromModule(Network):
    """Any PyTorch model. `build(width)` gives a fresh one, initialised by torch's own generator.

    layers: the names of the submodules to measure, where "output" is what the module returns. By
        default they are its blocks and its output. A layer's kernel is that of the submodule's output.
        Its h is the submodule's input, or its output if it has a weight matrix.
    neuron_axis: by default the one that grows with the width. Other axes count as pixels.
    flat_inputs: false gives it a data set's images in their shape.
    match_width: keep the variance × fan-in of every matrix, and the variance of all other random
        parameters, that the module has at this width.

    Inputs are one array, a tuple of positional arguments or a dict of keyword arguments.
    """

    input_axes: ClassVar = dict.fromkeys(range(2, 6), "[inputs, ...]")

    def __init__(
        self,
        build: Callable[[int], nn.Module],
        layers: Any = None,
        neuron_axis: int | None = None,
        flat_inputs: bool = True,
        match_width: int | None = None,
    ) -> None:
        if not callable(build) or isinstance(build, nn.Module):
            raise ArgumentError(
                "build",
                f"must be a function from a width to an nn.Module; got {type(build).__name__}",
            )
        names = [] if layers is None else as_list(layers)
        if layers is not None and not (names and all(isinstance(n, str | int) for n in names)):
            raise ArgumentError("layers", f"must list the names of submodules; got {layers!r}")
        self.build, self.layers = build, [str(name) for name in names] or None
        if neuron_axis is not None:
            neuron_axis = whole_number("neuron_axis", neuron_axis, low=-4, high=4)
        if match_width is not None:
            match_width = whole_number("match_width", match_width, high=MAX_WIDTH)
        self.neuron_axis, self.match_width = neuron_axis, match_width
        self._flat_inputs, self.is_idealised = flag("flat_inputs", flat_inputs), False
        self.notices: set[str] = set()  # given so far, for this network and its copies
        self._signature: Signature | None = None
        self._x: Tensor | None = None
        self._survey: Survey | None = None
        # By the shape of one input. The copies of a bound network share them.
        self._programs: dict[torch.Size, Programs | None] = {}
        self.graph_change: Callable[[Graph], Graph] | None = None

    def packed(self, x: Inputs) -> tuple[Self, Inputs]:
        if self._signature is not None and not are_several(x):
            return self, x
        net = copy.copy(self)
        net._signature, net._x, net._survey = Signature.of(x), None, None
        net._programs = {}
        return net, net._signature.packed(x)

    def packed_alike(self, x2: Inputs) -> Inputs:
        return x2 if self._signature is None else self._signature.packed(x2)

    def for_inputs(self, x: Tensor) -> Self:
        own = self._x
        if own is not None and own.shape == x.shape and torch.equal(own, x.detach().cpu()):
            return self
        net = copy.copy(self)
        if self._signature is None:
            net._signature, net._programs = Signature.of(x), {}
        net._x, net._survey = x.detach().to("cpu", copy=True), None
        return net

    def survey(self, *known_widths: int) -> Survey:
        """How to call it, and its layers. `known_widths` help with a `build` that refuses most."""
        if self._x is None or self._signature is None:
            raise ValueError("a FromModule's layers depend on its inputs; ask net.for_inputs(x)")
        if self._survey is None:
            widths = [*known_widths, *filter(None, [self.match_width])]
            self._survey = survey(
                self.build, self.layers, self.neuron_axis, self._signature, self._x, widths
            )
        return self._survey

    def graph(self, width: int) -> Graph:
        """Its forward pass at this width, checked against the module. Raises `Unreadable`."""
        found = self.survey(width)
        assert self._x is not None
        graph = read(found, self._x, width, self.match_width, self.is_idealised)
        return self.graph_change(graph) if self.graph_change else graph

    def with_changed_graphs(self, change: Callable[[Graph], Graph]) -> Self:
        """A copy that is sampled from `change(graph)` at every width."""
        net = copy.copy(self)
        net.graph_change = change
        return net

    def takes(self, width: float) -> bool:
        """Whether it can be built and run at this width."""
        assert self._x is not None
        return width == int(width) and works_at(self.survey().runner, self._x, int(width))

    @property
    def depth(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return self.layers if self.layers and self._x is None else list(self.survey().layers)

    def widths(self, width: int) -> list[int]:
        width = whole_number("width", width, high=MAX_WIDTH)
        if self._x is not None:
            self.survey(width)
        return [width] * self.depth

    def _arguments(self) -> dict[str, Any]:
        return {
            "build": self.build,
            "layers": self.layers,
            "neuron_axis": self.neuron_axis,
            "flat_inputs": self._flat_inputs,
            "match_width": self.match_width,
        }

    def replace(self, **changes: Any) -> Self:
        if not changes:
            return self
        net = type(self)(**self._arguments() | changes)
        net.is_idealised, net._signature, net._x = self.is_idealised, self._signature, self._x
        return net

    def idealised(self) -> Self:
        """With Gaussian parameters in the place of uniform ones, where their laws can be read."""
        net = copy.copy(self)
        net.is_idealised, net._programs = True, {}
        return net

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x if self._flat_inputs else x.reshape(len(x), *(shape or (-1,)))

    def programs(self, x: Tensor) -> Programs:
        """For any inputs like these, from a few of which they are read when they are first needed."""
        net, found = self if self._signature else self.for_inputs(x), []

        def look_up(x: Tensor) -> None:
            if not (programs := net._programs.get(x.shape[1:])):
                few = net.for_inputs(x[:TRIAL_INPUTS])
                if net._x is not None and net._x.shape[1:] == x.shape[1:]:
                    few._survey = net._survey
                assert few._x is not None
                programs = Programs(few.survey(), few._x, self.match_width, self.is_idealised)
            found.append(programs)
            net._programs[x.shape[1:]] = programs

        check_values(look_up, x)
        return found[0]

    def program(self, x: Tensor) -> Program:
        """That of its limit. Raises `NoFormula`, or ValueError if it has none."""
        return _limit(self.programs(x), x)

    def program_of_layers(self, x: Tensor) -> Program:
        programs = self.programs(x)
        try:
            return _limit(programs, x)
        except ValueError:  # the cause may lie beyond the layers, as a final sigmoid does
            return _limit(programs.up_to_the_last_layer, x)

    def program_at(self, x: Tensor, width: int) -> Program:
        return self.programs(x).program(whole_number("width", width, high=MAX_WIDTH))

    def __repr__(self) -> str:
        usual = {"layers": None, "neuron_axis": None, "flat_inputs": True, "match_width": None}
        given = {k: v for k, v in self._arguments().items() if k in usual and v != usual[k]}
        text = call("FromModule", self.build, **given)
        return f"{text}.idealised()" if self.is_idealised else text


def _limit(programs: Programs, x: Tensor) -> Program:
    check_values(lambda _: programs.limit(), x)  # torch.func mustn't see the module run
    return programs.limit()
