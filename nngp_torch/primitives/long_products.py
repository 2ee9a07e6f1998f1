"""Inner products of long rows, at half the cost where only a triangle is wanted."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from .arrays import is_worth_compiling
from .compiled import products

_SHORTEST_ROW = 64  # below it, adding up a vector's lanes costs more than the products
_STEPS_FOR_A_THREAD = 2**25


def long_overlaps(a: Tensor, b: Tensor, is_lower: bool = False) -> Tensor:
    """a bᵀ, for [matrices, rows, terms] and [matrices, others, terms].

    With `is_lower`, the entries above the diagonal are arbitrary.
    """
    has_compiled_type = a.dtype in (torch.float32, torch.float64)
    is_long = a.shape[2] >= _SHORTEST_ROW
    if not (has_compiled_type and is_long and is_worth_compiling(a, b.shape[1])):
        return a @ b.mT
    out = a.new_zeros(*a.shape[:2], b.shape[1])
    left, right, sums = a.contiguous().numpy(), b.contiguous().numpy(), out.numpy()
    workers = min(torch.get_num_threads(), 1 + a.numel() * b.shape[1] // _STEPS_FOR_A_THREAD)

    def work(worker: int) -> None:
        products.add_long_overlaps(left, right, is_lower, worker, workers, sums)

    with ThreadPoolExecutor(workers) as pool:
        others = pool.map(work, range(1, workers))
        work(0)
        list(others)
    return out
