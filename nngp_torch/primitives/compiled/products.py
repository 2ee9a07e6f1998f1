"""Products of many matrices, four rows at a time. A last tile repeats a row to fill its four."""

import numpy as np

from . import vectors as v
from .compiler import compiled, inlined
from .normals import BLOCK, SPARE, write_normals

_NARROW = v.REGISTER_BYTES
_WIDE = v.REGISTER_BYTES * v.REGISTERS // 8  # four such rows of sums fill half the registers

# Z is drawn in patches that stay in the first cache. Their shape decides which normal goes where,
# so it is the same on every processor.
_PATCH_ROWS, _PATCH_COLUMNS = 128, 64
SCRATCH = _PATCH_ROWS * _PATCH_COLUMNS + SPARE
_GRAM_COLUMNS = 512  # summed at once; longer float32 sums would also drop their small terms
_GRAM_ROWS = 64  # that many rows of those stay in the second cache


@inlined
def _tile(a, sources, z, z_start, z_step, terms, out, targets, count, is_first, zero):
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
def _four_rows(first, count):
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@inlined
def _places(start, step, rows):
    return (
        start + step * rows[0],
        start + step * rows[1],
        start + step * rows[2],
        start + step * rows[3],
    )


@compiled
def gaussian_product(a, reads, is_triangular, deviation, stream, networks, z, out):
    """out[b, r] = Σ_t a[b, reads[t, r]] Z_t, where the Z_t are normal and never whole in memory.

    `a` may have one matrix for all networks. `z` is room for `SCRATCH` numbers.
    """
    (_, rows, columns), (matrices, source_rows, rank) = out.shape, a.shape
    narrow, wide = v.zeros(out, _NARROW), v.zeros(out, _WIDE)
    for index in range(len(networks)):
        a_start, block = (index if matrices > 1 else 0) * source_rows * rank, np.int64(0)
        for left in range(0, columns, _PATCH_COLUMNS):
            across = min(_PATCH_COLUMNS, columns - left)
            for tap in range(len(reads)):
                for top in range(0, rank, _PATCH_ROWS):
                    down, is_first = min(_PATCH_ROWS, rank - top), tap == 0 and top == 0
                    write_normals(
                        stream, networks[index], block, down * across, deviation, z, np.int64(0)
                    )
                    block += (down * across + BLOCK - 1) // BLOCK
                    for row in range(top if is_triangular else 0, rows, 4):
                        own = _four_rows(row, rows)
                        read = (
                            reads[tap, own[0]],
                            reads[tap, own[1]],
                            reads[tap, own[2]],
                            reads[tap, own[3]],
                        )
                        sources = _places(a_start + top, rank, read)
                        terms, done = (
                            min(down, row + 4 - top) if is_triangular else down,
                            np.int64(0),
                        )
                        while done < across:
                            count = across - done
                            targets = _places(index * rows * columns + left + done, columns, own)
                            if 2 * count > v.lanes(wide):
                                _tile(
                                    a,
                                    sources,
                                    z,
                                    done,
                                    across,
                                    terms,
                                    out,
                                    targets,
                                    count,
                                    is_first,
                                    wide,
                                )
                                done += v.lanes(wide)
                            else:
                                _tile(
                                    a,
                                    sources,
                                    z,
                                    done,
                                    across,
                                    terms,
                                    out,
                                    targets,
                                    count,
                                    is_first,
                                    narrow,
                                )
                                done += v.lanes(narrow)


@inlined
def _four_vectors(a, places, shift, count, zero):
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
def _plus_products(sums, left, rights):
    return (
        v.multiply_add(left, rights[0], sums[0]),
        v.multiply_add(left, rights[1], sums[1]),
        v.multiply_add(left, rights[2], sums[2]),
        v.multiply_add(left, rights[3], sums[3]),
    )


@inlined
def _dot_products(a, lefts, rights, count, matrices, matrix_size):
    """Of four rows with four others, over `count` columns of some consecutive matrices: 16 lanes."""
    zero = v.zeros(a, _NARROW)
    s0 = s1 = s2 = s3 = zero, zero, zero, zero
    for matrix in range(matrices):
        for column in range(0, count, v.lanes(zero)):
            shift = matrix * matrix_size + column
            left = _four_vectors(a, lefts, shift, count - column, zero)
            right = _four_vectors(a, rights, shift, count - column, zero)
            s0, s1 = _plus_products(s0, left[0], right), _plus_products(s1, left[1], right)
            s2, s3 = _plus_products(s2, left[2], right), _plus_products(s3, left[3], right)
    return v.totals(s0 + s1 + s2 + s3)


@compiled
def lower_grams(a, group, out, step):
    """The lower triangle of Σ a aᵀ over each `group` of matrices, `step` apart in `out`."""
    matrices, rows, columns = a.shape
    at_once = max(1, min(group, _GRAM_COLUMNS // columns))
    for index in range((matrices + group - 1) // group):
        first, last = index * group, min(matrices, (index + 1) * group)
        for matrix in range(first, last, at_once):
            for column in range(0, columns, _GRAM_COLUMNS):
                a_start, count = (
                    matrix * rows * columns + column,
                    min(_GRAM_COLUMNS, columns - column),
                )
                is_first, together = matrix == first and column == 0, min(at_once, last - matrix)
                for band in range(0, rows, _GRAM_ROWS):
                    for i in range(band, rows, 4):
                        lefts = _places(a_start, columns, _four_rows(i, rows))
                        for j in range(band, min(i + 1, band + _GRAM_ROWS), 4):
                            rights = _places(a_start, columns, _four_rows(j, rows))
                            sums = _dot_products(a, lefts, rights, count, together, rows * columns)
                            _put(out, index * step, i, j, rows, sums, is_first)


@inlined
def _put(out, start, i, j, rows, sums, is_first):
    """The part of a 4×4 tile that lies in a lower triangle."""
    quarters = v.quarters(sums)
    for down in range(4):
        row = i + down
        if row < rows:
            place, count, values = start + row * (row + 1) // 2 + j, row + 1 - j, quarters[down]
            if not is_first:
                values = values + v.load_first(out, place, values, count)
            v.store_first(out, place, values, count)
