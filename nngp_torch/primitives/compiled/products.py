"""Products and Gram matrices of many small matrices."""

from . import vectors as v
from .compiler import Array, Vector, compiled, inlined
from .tiles import NARROW, WIDE, dot_products, four_places, four_rows, tile

_GRAM_COLUMNS = 512  # summed at once; longer float32 sums would also drop their small terms
_GRAM_ROWS = 64  # that many rows of those stay in the second cache


@compiled
def lower_grams(a: Array, group: int, out: Array, step: int) -> None:
    """The lower triangle of Σ a aᵀ over each `group` of matrices, `step` apart in `out`."""
    matrices, rows, columns = a.shape
    if rows <= 4 and group == 1 and columns <= _GRAM_COLUMNS:  # one tile, cheaper than the loops
        for matrix in range(matrices):
            own = four_places(matrix * rows * columns, columns, four_rows(0, rows))
            _put(out, matrix * step, 0, 0, rows, dot_products(a, own, a, own, columns, 1, 0), True)
        return
    at_once, matrix = max(1, min(group, _GRAM_COLUMNS // columns)), 0
    for index in range((matrices + group - 1) // group):
        first, last = matrix, min(matrices, matrix + group)
        while matrix < last:
            together = min(at_once, last - matrix)
            for column in range(0, columns, _GRAM_COLUMNS):
                a_start = matrix * rows * columns + column
                count = min(_GRAM_COLUMNS, columns - column)
                is_first = matrix == first and column == 0
                for band in range(0, rows, _GRAM_ROWS):
                    for i in range(band, rows, 4):
                        lefts = four_places(a_start, columns, four_rows(i, rows))
                        for j in range(band, min(i + 1, band + _GRAM_ROWS), 4):
                            rights = four_places(a_start, columns, four_rows(j, rows))
                            sums = dot_products(
                                a, lefts, a, rights, count, together, rows * columns
                            )
                            _put(out, index * step, i, j, rows, sums, is_first)
            matrix += together


@inlined
def _put(out: Array, start: int, i: int, j: int, rows: int, sums: Vector, is_first: bool) -> None:
    """The part of a 4×4 tile that lies in a lower triangle."""
    quarters = v.quarters(sums)
    for down in range(4):
        row = i + down
        if row < rows:
            place, count, values = start + row * (row + 1) // 2 + j, row + 1 - j, quarters[down]
            if not is_first:
                values = values + v.load_first(out, place, values, count)
            v.store_first(out, place, values, count)


@compiled
def plain_product(a: Array, b: Array, is_first: bool, out: Array) -> None:
    """out = a b, or out += a b unless it `is_first`."""
    (matrices, rows, terms), columns = a.shape, b.shape[2]
    narrow, wide = v.zeros(out, NARROW), v.zeros(out, WIDE)
    in_tiles = columns - columns % v.lanes(narrow)  # a tile reads whole vectors
    for matrix in range(matrices):
        done = 0
        while done < in_tiles:
            is_wide, start = in_tiles - done >= v.lanes(wide), matrix * terms * columns + done
            count = v.lanes(wide) if is_wide else v.lanes(narrow)
            for row in range(0, rows, 4):
                sources = four_places(matrix * rows * terms, terms, four_rows(row, rows))
                targets = four_places(matrix * rows * columns + done, columns, four_rows(row, rows))
                if is_wide:
                    tile(a, sources, b, start, columns, terms, out, targets, count, is_first, wide)
                else:
                    tile(
                        a, sources, b, start, columns, terms, out, targets, count, is_first, narrow
                    )
            done += count
        for row in range(rows):
            for column in range(in_tiles, columns):
                total = out.dtype.type(0) if is_first else out[matrix, row, column]
                for term in range(terms):
                    total += a[matrix, row, term] * b[matrix, term, column]
                out[matrix, row, column] = total


@compiled
def overlaps(a: Array, b: Array, out: Array) -> None:
    """out = a bᵀ."""
    (matrices, rows, size), others = a.shape, b.shape[1]
    for matrix in range(matrices):
        for i in range(0, rows, 4):
            lefts = four_places(matrix * rows * size, size, four_rows(i, rows))
            for j in range(0, others, 4):
                rights = four_places(matrix * others * size, size, four_rows(j, others))
                quarters = v.quarters(dot_products(a, lefts, b, rights, size, 1, 0))
                for down in range(min(4, rows - i)):
                    place = (matrix * rows + i + down) * others + j
                    v.store_first(out, place, quarters[down], others - j)
