"""out += a bᵀ for long rows. Workers take turns at bands of b's rows.

`is_lower` skips the tiles above the diagonal.
"""

from . import vectors as v
from .compiler import Array, compiled
from .tiles import dot_products, four_places, four_rows, row_tiles

_BAND, _TERMS = 64, 512  # a part of b that stays in the second cache
SCRATCH = _BAND * (_TERMS + 1)  # a tile reads whole vectors


@compiled
def by_dot_products(
    a: Array, b: Array, is_lower: bool, worker: int, workers: int, out: Array
) -> None:
    """For an `a` with few rows."""
    (rows, size), others = a.shape, len(b)
    for column in range(0, size, _TERMS):
        terms = min(_TERMS, size - column)
        for first in range(worker * _BAND, others, workers * _BAND):
            last = min(others, first + _BAND)
            for i in range(first if is_lower else 0, rows, 4):
                lefts = four_places(column, size, four_rows(i, rows))
                for j in range(first, min(last, i + 1) if is_lower else last, 4):
                    rights = four_places(column, size, four_rows(j, others))
                    quarters = v.quarters(dot_products(a, lefts, b, rights, terms, 1, 0))
                    for down in range(min(4, rows - i)):
                        place, sums = (i + down) * others + j, quarters[down]
                        sums = sums + v.load_first(out, place, sums, others - j)
                        v.store_first(out, place, sums, others - j)


@compiled
def by_transposed_bands(
    a: Array, b: Array, is_lower: bool, worker: int, workers: int, out: Array, scratch: Array
) -> None:
    """For an `a` with enough rows to repay a copy of each band."""
    (rows, size), others = a.shape, len(b)
    parts = (size + _TERMS - 1) // _TERMS
    for part in range(parts):
        column = part * size // parts
        terms = (part + 1) * size // parts - column
        for first in range(worker * _BAND, others, workers * _BAND):
            across = min(_BAND, others - first)
            for j in range(0, across, 4):
                own = four_rows(j, across)
                starts = four_places(first * size + column, size, own)
                for term in range(terms):
                    for k in range(4):
                        scratch[term * across + own[k]] = v.element(b, starts[k] + term)
            for i in range(first if is_lower else 0, rows, 4):
                own = four_rows(i, rows)
                sources, targets = four_places(column, size, own), four_places(first, others, own)
                row_tiles(a, sources, scratch, 0, across, terms, out, targets, False)
