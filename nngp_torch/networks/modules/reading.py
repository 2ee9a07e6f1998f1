"""A module's checked graph at one width, with the variances of another if that is asked for."""

import math
from dataclasses import replace

from torch import Tensor

from .checking import check
from .graph import Graph
from .laws import Unreadable
from .products import fan_in_of
from .running import cause_of
from .survey import Survey

_CHECKED_NUMBERS = 2**20  # a larger module is checked at a small width, where that costs little


def read(survey: Survey, x: Tensor, width: int, match_width: int | None, gaussian: bool) -> Graph:
    """Raises `Unreadable`. With `gaussian`, uniform parameters become Gaussian ones of their variance."""
    graph = recorded(survey, x, width)
    if sum(draw.size for draw in graph.draws) > _CHECKED_NUMBERS and width > survey.width:
        small = recorded(survey, x, survey.width)
        is_alike = len(small.draws) == len(graph.draws)
        check(survey.runner, *((small, x, survey.width) if is_alike else (graph, x, width)))
    else:
        check(survey.runner, graph, x, width)
    return adjusted(graph, survey, x, width, match_width, gaussian)


def adjusted(
    graph: Graph, survey: Survey, x: Tensor, width: int, match_width: int | None, gaussian: bool
) -> Graph:
    """The same graph, whose laws it changes."""
    if match_width not in (None, width):
        _match(graph, recorded(survey, x, match_width or width))
    for draw in graph.draws:
        if gaussian and draw.is_initial and draw.kind == "uniform":
            draw.kind = "gaussian"
    return graph


def recorded(survey: Survey, x: Tensor, width: int) -> Graph:
    try:
        graph = survey.runner.graph(x, width)
    except Unreadable:
        raise
    except Exception as error:
        cause = cause_of(error)
        raise Unreadable(f"it fails at width {width} while it is read ({cause:.200})") from error
    if not graph.draws:
        raise Unreadable("it draws no random numbers")
    if not survey.layers.keys() <= graph.layers.keys():
        raise ValueError(
            f"layers: the module has other ones at width {width} than at {survey.width}"
        )
    return graph


def gains(graph: Graph) -> dict[tuple[int, bool], float]:
    """Variance × fan-in of the initial draws, by their number and by whether a use sums over them."""
    found: dict[tuple[int, bool], float] = {}
    for call, source in graph.random_sources():
        fan_in = fan_in_of(call, source)
        for piece in source.pieces:
            if piece.draw.is_initial:
                found.setdefault((piece.draw.number, fan_in > 1), piece.scale**2 * fan_in)
    return found


def _match(graph: Graph, other: Graph) -> None:
    """Give each use of a parameter the variance × fan-in that it has in the other graph."""
    own, wanted = gains(graph), gains(other)
    if own.keys() != wanted.keys():
        raise ValueError("match_width: the module has other parameters at that width")
    for call, source in graph.random_sources():
        assert source.law is not None
        pieces = []
        for piece in source.law.pieces:
            key = piece.draw.number, fan_in_of(call, source) > 1
            factor = math.sqrt(wanted[key] / own[key]) if key in own else 1.0
            pieces.append(replace(piece, scale=piece.scale * factor))
        source.law = replace(source.law, pieces=tuple(pieces))
