"""Inner products of two blocks of gradients, tile by tile."""

from torch import Tensor

from ...inputs import mirrored
from ...primitives.long_products import long_overlaps
from .gradients import Gradients
from .plan import Factored

_TILE_ROWS = {"cpu": 512, "cuda": 4096}


def add_products(ntk: Tensor, left: Gradients, right: Gradients | None) -> None:
    """Onto `ntk` [left, kept, right, kept], where `kept` is 1 for the sum over outputs.

    Without `right` it is `left` with itself, and entries above the diagonal are arbitrary.
    """
    other, kept = left if right is None else right, ntk.shape[1]
    tile_rows = _TILE_ROWS.get(ntk.device.type, _TILE_ROWS["cuda"])
    for matrix in [*([None] if left.explicit.shape[2] else []), *left.deltas]:
        step = max(1, tile_rows // (kept * (matrix.sites if matrix else 1)))
        for top in range(0, len(left), step):
            down = slice(top, top + step)
            for start in range(0, top + 1 if right is None else len(other), step):
                across, is_lower = slice(start, start + step), right is None and start == top
                tile = ntk[down, :, across]
                if matrix is None:
                    first, second = left.explicit[down], other.explicit[across]
                    tile += _overlaps(first, second, len(tile) * kept, is_lower).view(tile.shape)
                else:
                    a = left.activations[matrix][down], other.activations[matrix][across]
                    deltas = left.deltas[matrix][down], other.deltas[matrix][across]
                    _add_by_factors(tile, matrix, a, deltas, is_lower)


def _overlaps(first: Tensor, second: Tensor, rows: int, is_lower: bool) -> Tensor:
    """Both are cut into rows of one length, and `rows` counts those of the first."""
    terms = first.numel() // rows
    return long_overlaps(first.view(-1, terms), second.view(-1, terms), is_lower)


def _add_by_factors(
    tile: Tensor,
    matrix: Factored,
    a: tuple[Tensor, Tensor],
    deltas: tuple[Tensor, Tensor],
    is_lower: bool,
) -> None:
    """(a aᵀ) ⊙ (δ δᵀ), summed over pairs of sites."""
    (rows, kept, columns, _), sites = tile.shape, matrix.sites
    is_lower = is_lower and sites == 1  # an input with itself needs all its pairs of sites
    if matrix.is_lookup:
        of_a = (a[0].view(-1, 1) == a[1].view(1, -1)).to(tile.dtype)
    else:
        of_a = _overlaps(*a, rows * sites, is_lower)
    of_a = of_a.view(rows, sites, 1, columns, sites, 1)
    of_deltas = _overlaps(*deltas, rows * sites * kept, is_lower)
    of_deltas = of_deltas.view(rows, sites, kept, columns, sites, kept)
    if sites == 1:
        tile.addcmul_(of_a[:, 0, :, :, 0], of_deltas[:, 0, :, :, 0])
    else:
        tile += of_deltas.mul_(of_a).sum(1).sum(3)


def mirror(square: Tensor) -> None:
    """Copies the lower triangle to the upper one, with no second matrix."""
    step = 256
    for top in range(0, len(square), step):
        rows = slice(top, top + step)
        square[rows, rows] = mirrored(square[rows, rows])
        square[:top, rows] = square[rows, :top].T
