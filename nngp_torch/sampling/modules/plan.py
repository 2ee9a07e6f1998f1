"""Which of a module's draws are matrices that need drawing only where they are looked at."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ...networks.modules.graph import Call, Variable
from ...networks.modules.laws import Draw, Piece
from ...networks.modules.products import Product, is_lookup, product_of

_MARGIN = 4  # a matrix that meets more than this share of its directions is cheaper whole


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows `in_weight` of a weight are rows `in_draw` of a draw, times `scales`."""

    piece: Piece  # the first; all have its draw and its parameter
    in_weight: Tensor
    in_draw: Tensor
    scales: Tensor
    is_whole: bool  # all of the draw, in order and at one scale, is all of the weight


@dataclass(frozen=True, eq=False)
class Use:
    """A product with a weight that lies in memory as rows of `columns` numbers, or a lookup of rows."""

    call: Call
    weight: Variable
    product: Product | None
    columns: int
    sums_over_rows: bool
    parts: list[Rows]


@dataclass
class LazyDraw:
    rows: int
    columns: int
    directions: int = 0  # that products will meet
    looked_up: list[Tensor] = field(default_factory=list)


def _use_of(call: Call, device: torch.device) -> Use | None:
    """None unless the weight is whole rows of centred draws, with nothing but zeros between."""
    product = product_of(call)
    if product:
        weight, sums_over_rows = product.weight, product.strides == (product.neurons, 1)
        columns = product.neurons if sums_over_rows else product.fan_in
        if min(product.fan_in, product.neurons) < 2:
            return None
        if not sums_over_rows and product.strides != (1, columns):
            return None
    elif is_lookup(call) and call.args[0].law.strides == (call.args[0].shape[1], 1):
        weight, sums_over_rows, columns = call.args[0], True, call.args[0].shape[1]
    else:
        return None
    law, by_draw = weight.law, defaultdict(list)
    assert law is not None
    for piece in law.pieces:
        places = piece.start, piece.stop, piece.offset, piece.draw.size
        if piece.shift or piece.draw.kind == "mask" or any(place % columns for place in places):
            return None
        by_draw[piece.draw].append(piece)
    if any(law.constants[gap].any() for gap in law.gaps()):
        return None
    parts = [_rows(pieces, columns, len(law.constants), device) for pieces in by_draw.values()]
    return Use(call, weight, product, columns, sums_over_rows, parts)


def _rows(pieces: list[Piece], columns: int, size: int, device: torch.device) -> Rows:
    in_weight = [torch.arange(p.start // columns, p.stop // columns, device=device) for p in pieces]
    in_draw = [rows + (p.offset - p.start) // columns for rows, p in zip(in_weight, pieces)]
    scales = [torch.full_like(r, p.scale, dtype=torch.float64) for r, p in zip(in_weight, pieces)]
    first = pieces[0]
    is_whole = first.stop - first.start == first.draw.size == size
    return Rows(first, torch.cat(in_weight), torch.cat(in_draw), torch.cat(scales), is_whole)


class MatrixPlan:
    """`uses` are the calls whose weights are never whole, and `lazy` their draws.

    `obstacle` names a parameter that would have been among them but for its law.
    """

    def __init__(self, calls: list[Call], method: str, device: torch.device) -> None:
        uses = [] if method == "weights" else [u for c in calls if (u := _use_of(c, device))]
        self.lazy: dict[Draw, LazyDraw] = {}
        self.obstacle: str | None = None
        whole = self._tallied(uses)
        for draw, lazy in self.lazy.items():
            is_worth_it = _MARGIN * lazy.directions < min(lazy.rows, lazy.columns)
            if method == "auto" and not is_worth_it:
                whole.add(draw)
            elif lazy.directions and draw.kind != "gaussian":
                whole.add(draw)
                names = (p.piece.parameter for u in uses for p in u.parts if p.piece.draw is draw)
                self.obstacle = f"{next(names) or 'a matrix'} is {draw.kind}, and not Gaussian"
        # A draw that any call needs whole is whole for all, and so are the others in its weights.
        while True:
            uses = [use for use in uses if not any(part.piece.draw in whole for part in use.parts)]
            served = {use.weight for use in uses}
            self.dense = [v for call in calls for v in call.sources if v.law and v not in served]
            needed = {piece.draw for each in self.dense if each.law for piece in each.law.pieces}
            if needed <= whole:
                break
            whole |= needed
        self.uses, self.whole = uses, needed
        self.lazy = {draw: lazy for draw, lazy in self.lazy.items() if draw not in whole}

    def _tallied(self, uses: list[Use]) -> set[Draw]:
        """Fills `lazy`, and returns the draws that are read as matrices of several shapes."""
        reshaped = set()
        for use in uses:
            for part in use.parts:
                draw = part.piece.draw
                lazy = self.lazy.setdefault(draw, LazyDraw(draw.size // use.columns, use.columns))
                if lazy.columns != use.columns:
                    reshaped.add(draw)
                if use.product:
                    lazy.directions += use.product.rows
                else:
                    tokens = use.call.args[1].constant.flatten().to(part.in_weight)
                    lazy.looked_up.append(part.in_draw[torch.isin(part.in_weight, tokens)])
        return reshaped
