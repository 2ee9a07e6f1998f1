"""Products of many matrices, four rows at a time. A last tile repeats a row to fill its four."""

from . import vectors as v
from .compiler import Array, Vector, compiled, inlined
from .normals import BLOCK, SPARE, write_normals

Four = tuple[int, int, int, int]
FourVectors = tuple[Vector, Vector, Vector, Vector]

_NARROW = v.REGISTER_BYTES
_WIDE = v.REGISTER_BYTES * v.REGISTERS // 8  # four such rows of sums fill half the registers

# Z is drawn in patches that stay in the first cache. Their shape decides which normal goes where,
# so it is the same on every processor.
_PATCH_ROWS, _PATCH_COLUMNS = 128, 64
SCRATCH = _PATCH_ROWS * _PATCH_COLUMNS + SPARE
_GRAM_COLUMNS = 512  # summed at once; longer float32 sums would also drop their small terms
_GRAM_ROWS = 64  # that many rows of those stay in the second cache


@inlined
def _tile(
    a: Array,
    sources: Four,
    z: Array,
    z_start: int,
    z_step: int,
    terms: int,
    out: Array,
    targets: Four,
    count: int,
    is_first: bool,
    zero: Vector,
) -> None:
    """out[targets[i]:][:count] += Σ_k a[sources[i] + k] z[z_start + k z_step:], for four rows i."""
    s0 = s1 = s2 = s3 = zero
    if not is_first:
        s0, s1 = (
            v.load_first(out, targets[0], zero, count),
            v.load_first(out, targets[1], zero, count),
        )
        s2, s3 = (
            v.load_first(out, targets[2], zero, count),
            v.load_first(out, targets[3], zero, count),
        )
    for k in range(terms):
        row = v.load(z, z_start + k * z_step, zero)
        s0 = v.multiply_add(v.element(a, sources[0] + k), row, s0)
        s1 = v.multiply_add(v.element(a, sources[1] + k), row, s1)
        s2 = v.multiply_add(v.element(a, sources[2] + k), row, s2)
        s3 = v.multiply_add(v.element(a, sources[3] + k), row, s3)
    v.store_first(out, targets[0], s0, count)
    v.store_first(out, targets[1], s1, count)
    v.store_first(out, targets[2], s2, count)
    v.store_first(out, targets[3], s3, count)


@inlined
def four_rows(first: int, count: int) -> Four:
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@inlined
def four_places(start: int, step: int, rows: Four) -> Four:
    return (
        start + step * rows[0],
        start + step * rows[1],
        start + step * rows[2],
        start + step * rows[3],
    )


@compiled
def gaussian_product(
    a: Array,
    reads: Array,
    blank: int,
    is_triangular: bool,
    deviation: float,
    stream: Array,
    networks: Array,
    z: Array,
    out: Array,
) -> None:
    """out[b, r] = Σ_t a[b, reads[t, r]] Z_t, where the Z_t are normal and never whole in memory.

    `a` may have one matrix for all networks. `z` is room for `SCRATCH` numbers.
    Reads of row `blank`, which must be zeros or −1, are skipped: most of a transposed convolution's.
    """
    (_, rows, columns), (matrices, source_rows, rank) = out.shape, a.shape
    a_step = source_rows * rank if matrices > 1 else 0
    # Small patches are drawn for several networks first, so that their chains of rounds overlap.
    room = min(_PATCH_ROWS, rank) * min(_PATCH_COLUMNS, columns) + BLOCK
    together = max(1, min(16, (SCRATCH - SPARE) // (4 * room)))
    for first in range(0, len(networks), together):
        last, block = min(len(networks), first + together), first * 0  # not a constant
        for left in range(0, columns, _PATCH_COLUMNS):
            across = min(_PATCH_COLUMNS, columns - left)
            for tap in range(len(reads)):
                for top in range(0, rank, _PATCH_ROWS):
                    down, is_first = min(_PATCH_ROWS, rank - top), tap == 0 and top == 0
                    count = down * across
                    write_normals(stream, networks, first, last, block, count, deviation, z, room)
                    block += (count + BLOCK - 1) // BLOCK
                    skipped = -1 if is_first else blank  # the first pass must write every row
                    row = _next_reader(reads, tap, top if is_triangular else 0, skipped)
                    while row < rows:
                        own, row = _four_readers(reads, tap, row, skipped)
                        terms = min(down, own[3] + 1 - top) if is_triangular else down
                        read = _elements(reads, four_places(tap * rows, 1, own))
                        for index in range(first, last):
                            sources = four_places(index * a_step + top, rank, read)
                            targets = four_places(index * rows * columns + left, columns, own)
                            start = (index - first) * room
                            row_tiles(a, sources, z, start, across, terms, out, targets, is_first)


@inlined
def _next_reader(reads: Array, tap: int, row: int, skipped: int) -> int:
    """The first row from this one on whose tap isn't skipped; past the end if there is none."""
    rows = reads.shape[1]
    while row < rows and v.element(reads, tap * rows + row) == skipped:
        row += 1
    return row


@inlined
def _four_readers(reads: Array, tap: int, first: int, skipped: int) -> tuple[Four, int]:
    """From `first` on, and the reader after them."""
    rows = reads.shape[1]
    second = _next_reader(reads, tap, first + 1, skipped)
    third = _next_reader(reads, tap, second + 1, skipped)
    fourth = _next_reader(reads, tap, third + 1, skipped)
    after = _next_reader(reads, tap, fourth + 1, skipped)
    second = second if second < rows else first
    third = third if third < rows else second
    return (first, second, third, fourth if fourth < rows else third), after


@inlined
def _elements(array: Array, places: Four) -> Four:
    return (
        v.element(array, places[0]),
        v.element(array, places[1]),
        v.element(array, places[2]),
        v.element(array, places[3]),
    )


@inlined
def row_tiles(
    a: Array,
    sources: Four,
    z: Array,
    z_start: int,
    across: int,
    terms: int,
    out: Array,
    targets: Four,
    is_first: bool,
) -> None:
    """Four rows times a patch of Z, in wide tiles while they are more than half full."""
    narrow, wide, done = v.zeros(out, _NARROW), v.zeros(out, _WIDE), 0
    while done < across:
        count, places = across - done, four_places(done, 1, targets)
        if 2 * count > v.lanes(wide):
            _tile(a, sources, z, z_start + done, across, terms, out, places, count, is_first, wide)
            done += v.lanes(wide)
        else:
            _tile(
                a, sources, z, z_start + done, across, terms, out, places, count, is_first, narrow
            )
            done += v.lanes(narrow)


@inlined
def four_vectors(a: Array, places: Four, shift: int, count: int, zero: Vector) -> FourVectors:
    if count >= v.lanes(zero):
        return (
            v.load(a, places[0] + shift, zero),
            v.load(a, places[1] + shift, zero),
            v.load(a, places[2] + shift, zero),
            v.load(a, places[3] + shift, zero),
        )
    return (
        v.load_first(a, places[0] + shift, zero, count),
        v.load_first(a, places[1] + shift, zero, count),
        v.load_first(a, places[2] + shift, zero, count),
        v.load_first(a, places[3] + shift, zero, count),
    )


@inlined
def plus_products(sums: FourVectors, left: Vector, rights: FourVectors) -> FourVectors:
    return (
        v.multiply_add(left, rights[0], sums[0]),
        v.multiply_add(left, rights[1], sums[1]),
        v.multiply_add(left, rights[2], sums[2]),
        v.multiply_add(left, rights[3], sums[3]),
    )


@inlined
def dot_products(
    a: Array, lefts: Four, b: Array, rights: Four, count: int, matrices: int, matrix_size: int
) -> Vector:
    """Of four rows with four others, over `count` columns of some consecutive matrices: 16 lanes."""
    zero = v.zeros(a, _NARROW)
    s0 = s1 = s2 = s3 = zero, zero, zero, zero
    for matrix in range(matrices):
        for column in range(0, count, v.lanes(zero)):
            shift = matrix * matrix_size + column
            left = four_vectors(a, lefts, shift, count - column, zero)
            right = four_vectors(b, rights, shift, count - column, zero)
            s0, s1 = plus_products(s0, left[0], right), plus_products(s1, left[1], right)
            s2, s3 = plus_products(s2, left[2], right), plus_products(s3, left[3], right)
    return v.totals(s0 + s1 + s2 + s3)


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
    narrow, wide = v.zeros(out, _NARROW), v.zeros(out, _WIDE)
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
                    _tile(a, sources, b, start, columns, terms, out, targets, count, is_first, wide)
                else:
                    _tile(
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
