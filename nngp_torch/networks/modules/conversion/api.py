"""A module's programs: that of its limit, and that which it is at one width."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from ....torch_settings import ordinary_modes
from ...program.program import Program
from ..graph import Graph
from ..laws import Unreadable
from ..reading import adjusted, recorded
from ..survey import Survey
from .checking import check
from .converter import Conversion, converted, refusal
from .far_widths import require_lasting_trends, unrounded_width
from .layouts import POINTS
from .limits import (
    OtherOperations,
    Undecided,
    limit_program,
    require_one_structure,
    with_its_own_readout,
)

TRIAL_INPUTS = 2 * POINTS + 1
_WIDTH_COUNTS = 3, 4, 6  # enough for a power of N, and for ratios of degrees 1 and 2

_UNUSUAL = 7  # a factor that few chosen widths have


class Programs:
    """They hold for any inputs of the shape of x [at most TRIAL_INPUTS, ...]."""

    def __init__(self, survey: Survey, x: Tensor, match_width: int | None, gaussian: bool) -> None:
        self._survey, self._given = survey, x
        self._match_width, self._gaussian = match_width, gaussian
        self._conversions: dict[int, Conversion] = {}
        self._limit: Program | ValueError | None = None

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """A pickle leaves them out, since torch's operations can't be pickled."""
        return type(None), ()

    @cached_property
    def up_to_the_last_layer(self) -> "Programs":
        """As if the module returned its last layer, whatever it goes on to do."""
        *_, axes = self._survey.layers.values()
        survey = replace(self._survey, output_inputs_axis=axes.inputs)
        return _UpToTheLastLayer(survey, self._given, self._match_width, self._gaussian)

    def _recorded(self, width: int) -> Graph:
        return recorded(self._survey, self._x[:POINTS], width)

    @cached_property
    def _x(self) -> Tensor:
        """The given inputs, and variations of them to make up the number."""
        signature, x = self._survey.runner.signature, self._given.unique(dim=0)
        while len(x) < TRIAL_INPUTS:
            parts = [
                (values.roll(1, -1) if each.dtype else 0.875 * values.roll(1, -1)).reshape(1, -1)
                for values, each in zip(signature.columns(x[-1:]), signature.with_rows)
            ]
            x = torch.cat([x, torch.cat(parts, 1).view_as(x[:1])])
        return x

    @cached_property
    def _checked(self) -> Conversion:
        return self._checked_at(self._survey.width)

    def _checked_at(self, width: int) -> Conversion:
        """On other inputs than those recorded, and on more of them unless each has its own mask."""
        survey, x = self._survey, self._x
        graph = self._recorded(width)
        conversion = converted(graph, survey, x[:POINTS], width)
        others = x[-POINTS:] if conversion.writer.masks else x[POINTS:]
        check(conversion, graph, survey, others)
        if self._match_width is None and not self._gaussian:
            self._conversions[width] = conversion
        return conversion

    def _at(self, width: int) -> Conversion:
        if width not in self._conversions:
            survey, x = self._survey, self._x[:POINTS]
            graph = adjusted(
                self._recorded(width), survey, x, width, self._match_width, self._gaussian
            )
            self._conversions[width] = converted(graph, survey, x, width)
        return self._conversions[width]

    def _find_limit(self) -> Program:
        self._checked  # noqa: B018
        build = self._survey.runner.build
        base = unrounded_width(build, self._survey.width)
        if self._match_width is None:
            require_lasting_trends(build, base)
        try:
            return self._limit_from(base)
        except OtherOperations:
            # A factor such as μP's base_width / width leaves no operation where it is 1.
            self._checked_at(_UNUSUAL * base)
            return self._limit_from(_UNUSUAL * base)

    def _limit_from(self, base: int) -> Program:
        for count in _WIDTH_COUNTS[:-1]:
            with suppress(Undecided):
                return limit_program([self._at(base * n) for n in range(1, count + 1)])
        return limit_program([self._at(base * n) for n in range(1, _WIDTH_COUNTS[-1] + 1)])

    def limit(self) -> Program:
        """Raises `NoFormula`, or ValueError if there is no limit."""
        if self._limit is None:
            try:
                with _reading():
                    self._limit = self._find_limit()
            except ValueError as error:
                self._limit = error
        if isinstance(self._limit, ValueError):
            raise self._limit
        return self._limit

    def conversion(self, width: int) -> Conversion:
        """With exactly the law that the module has at this width. Raises ValueError."""
        with _reading():
            require_one_structure([self._checked, self._at(width)])
        conversion = self._at(width)
        for product in conversion.writer.products.values():
            for parameter in filter(None, (product.weight, product.bias)):
                if parameter.draw.kind != "gaussian":
                    raise ValueError(
                        f"{parameter.name} must be Gaussian for what is exact at one width; it "
                        "is in net.idealised()"
                    )
        return conversion

    def program(self, width: int) -> Program:
        """That of `conversion`. A last dense layer is its readout, if its width is fixed."""
        program, small = self.conversion(width).program, self._survey.width
        sizes = {self.conversion(n).program.channels(n)[-2] for n in (small, 2 * small)}
        if len(sizes) > 1:
            return program
        if (own := with_its_own_readout(program)) is program:
            raise ValueError("net must be a chain of dense layers, from its inputs to its output")
        return own


class _UpToTheLastLayer(Programs):
    def _recorded(self, width: int) -> Graph:
        graph, (*_, name) = super()._recorded(width), self._survey.layers
        return replace(graph, output=graph.layers[name].a)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        with ordinary_modes():
            yield
    except Unreadable as error:
        raise refusal(str(error)) from error
    except (RuntimeError, IndexError, TypeError) as error:  # torch's, from a form we don't foresee
        cause = str(error).partition("\n")[0]
        raise refusal(f"its graph can't be followed ({cause:.160})") from error
