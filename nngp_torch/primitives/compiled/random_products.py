"""Products with Gaussian matrices that are drawn a patch at a time, and never held whole."""

from . import vectors as v
from .compiler import Array, compiled, inlined
from .normals import BLOCK, SPARE, write_normals
from .tiles import Four, four_places, row_tiles

# Z is drawn in patches that stay in the first cache. Their shape decides which normal goes where,
# so it is the same on every processor.
_PATCH_ROWS, _PATCH_COLUMNS = 128, 64
SCRATCH = _PATCH_ROWS * _PATCH_COLUMNS + SPARE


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
