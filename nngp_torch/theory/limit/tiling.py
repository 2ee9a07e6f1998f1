"""Filling a large matrix tile by tile, on all cores."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...inputs import mirrored
from ...memory import require_memory
from ...primitives.arrays import empty_result
from ...workers import exact_arithmetic, run_in_order

Tile = tuple[slice, slice]

_CPU_SIDE, _GPU_SIDE = 640, 4096
_LAYERS_AT_FULL_TILE = 128  # a tile holds every layer's result, so with more it shrinks
BYTES_FOR_AN_ENTRY = 80  # about ten arrays are alive at a time


def tiles(
    height: int, width: int, symmetric: bool, device: torch.device, weight: float = 1
) -> list[Tile]:
    """Tiles that cover a matrix, or its upper triangle. On the CPU each one stays in cache.

    They shrink when each entry takes `weight` times the usual memory.
    """
    side = max(1, int((_CPU_SIDE if device.type == "cpu" else _GPU_SIDE) / max(1, weight) ** 0.5))
    across = side if symmetric else max(side, side**2 // height)
    down = side if symmetric else max(side, side**2 // width)
    return [
        (slice(top, min(top + down, height)), slice(left, min(left + across, width)))
        for top in range(0, height, down)
        for left in range(top if symmetric else 0, width, across)
    ]


def fill(
    compute: Callable[[Tensor, Tensor], Tensor],
    layers: int,
    rows: Tensor,
    columns: Tensor | None,
    entries_each: int,
) -> Tensor:
    """`compute` over rows × columns, as [layers, rows, columns]; symmetric without `columns`."""
    symmetric = columns is None
    others = rows if columns is None else columns
    shape = (layers, len(rows), len(others))
    require_memory(8 * layers * len(rows) * len(others), rows.device, "the number of inputs")
    result = empty_result(shape, rows.device)

    def work(tile: Tile) -> None:
        down, across = tile
        values = compute(rows[down], others[across])
        if symmetric and down == across:
            values = mirrored(values.mT)
        elif symmetric:
            result[:, across, down] = values.mT
        result[:, down, across] = values

    weight = entries_each * max(1, layers / _LAYERS_AT_FULL_TILE)
    parts = tiles(*shape[1:], symmetric, rows.device, weight)
    if len(parts) == 1:  # starting a thread would take longer than a small kernel
        with exact_arithmetic():
            work(parts[0])
    else:
        run_in_order(work, parts, lambda _: None, rows.device, BYTES_FOR_AN_ENTRY * entries_each)
    return result
