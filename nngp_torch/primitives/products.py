"""Products of many matrices with few rows, for which BLAS spends most of its time getting ready."""

from torch import Tensor

from .arrays import is_large, runs_compiled
from .compiled import products


def _suits_compiled_code(a: Tensor, b: Tensor) -> bool:
    has_few_rows = not is_large(max(a.shape[1], b.shape[1]))
    return runs_compiled(a) and runs_compiled(b) and has_few_rows and len(a) == len(b)


def product(a: Tensor, b: Tensor, onto: Tensor | None = None) -> Tensor:
    """a b, for [matrices, rows, terms] and [matrices, terms, columns]; added `onto` that in place."""
    if not _suits_compiled_code(a, b) or not (onto is None or onto.is_contiguous()):
        return a @ b if onto is None else onto.baddbmm_(a, b)
    out = a.new_empty(*a.shape[:2], b.shape[2]) if onto is None else onto
    products.plain_product(
        a.contiguous().numpy(), b.contiguous().numpy(), onto is None, out.numpy()
    )
    return out


def overlaps(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ."""
    if not _suits_compiled_code(a, b):
        return a @ b.mT
    out = a.new_empty(*a.shape[:2], b.shape[1])
    products.overlaps(a.contiguous().numpy(), b.contiguous().numpy(), out.numpy())
    return out
