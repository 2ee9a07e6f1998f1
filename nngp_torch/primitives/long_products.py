"""Inner products of long rows, at half the cost where only a triangle is wanted."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from .arrays import aligned_like, is_worth_compiling
from .compiled import long_products

_SHORTEST_ROW = 64  # below it, adding up a vector's lanes costs more than the products
_MANY_ROWS = 256
_STEPS_FOR_A_THREAD = 2**25


def long_overlaps(a: Tensor, b: Tensor, is_lower: bool = False) -> Tensor:
    """a bᵀ, for [rows, terms] and [others, terms].

    With `is_lower`, the entries above the diagonal are arbitrary.
    """
    has_compiled_type = a.dtype in (torch.float32, torch.float64)
    is_long = a.shape[-1] >= _SHORTEST_ROW
    if not (has_compiled_type and is_long and is_worth_compiling(a, len(b))):
        return a @ b.T
    out = a.new_zeros(len(a), len(b))
    left, right, sums = a.contiguous().numpy(), b.contiguous().numpy(), out.numpy()
    workers = min(torch.get_num_threads(), 1 + a.numel() * len(b) // _STEPS_FOR_A_THREAD)

    def work(worker: int) -> None:
        job = left, right, is_lower, worker, workers, sums
        if len(a) < _MANY_ROWS:
            long_products.by_dot_products(*job)
        else:
            scratch = aligned_like(np.empty(long_products.SCRATCH, sums.dtype))
            scratch.fill(0)
            long_products.by_transposed_bands(*job, scratch)

    if workers == 1:
        work(0)
        return out
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))
    return out
