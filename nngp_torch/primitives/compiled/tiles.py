"""The parts of products that work on four rows at a time. A last tile repeats a row to fill its four."""

from . import vectors as v
from .compiler import Array, Vector, inlined

Four = tuple[int, int, int, int]
FourVectors = tuple[Vector, Vector, Vector, Vector]

NARROW = v.REGISTER_BYTES
WIDE = v.REGISTER_BYTES * v.REGISTERS // 8  # four such rows of sums fill half the registers


@inlined
def tile(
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
        s0 = v.load_first(out, targets[0], zero, count)
        s1 = v.load_first(out, targets[1], zero, count)
        s2 = v.load_first(out, targets[2], zero, count)
        s3 = v.load_first(out, targets[3], zero, count)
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
    narrow, wide, done = v.zeros(out, NARROW), v.zeros(out, WIDE), 0
    while done < across:
        count, places = across - done, four_places(done, 1, targets)
        if 2 * count > v.lanes(wide):
            tile(a, sources, z, z_start + done, across, terms, out, places, count, is_first, wide)
            done += v.lanes(wide)
        else:
            tile(a, sources, z, z_start + done, across, terms, out, places, count, is_first, narrow)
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
    zero = v.zeros(a, NARROW)
    s0 = s1 = s2 = s3 = zero, zero, zero, zero
    for matrix in range(matrices):
        for column in range(0, count, v.lanes(zero)):
            shift = matrix * matrix_size + column
            left = four_vectors(a, lefts, shift, count - column, zero)
            right = four_vectors(b, rights, shift, count - column, zero)
            s0, s1 = plus_products(s0, left[0], right), plus_products(s1, left[1], right)
            s2, s3 = plus_products(s2, left[2], right), plus_products(s3, left[3], right)
    return v.totals(s0 + s1 + s2 + s3)
