"""Rewriting a sum of correlated values, such as h + (h + f), as one of independent values."""

from collections.abc import Hashable
from functools import cache, partial, reduce

import torch
from torch import Tensor

from ...networks.program.operations import Add, Affine, Mask, Mix
from ...networks.program.program import Program

Factor = float | Tensor  # a number, or a matrix [the sum's sites, the summand's sites]


def independent_summands(program: Program, place: int) -> dict[int, Factor] | None:
    """The places of the values that an `Add` sums, with their factors; None if some stay correlated.

    Sums and maps over sites among them are written out, so that a value which enters twice is
    counted once, with the sum of its factors.
    """
    return _rewritten(program, place)[0]


def written_out(program: Program, place: int) -> dict[int, Factor]:
    """The places of the sums and maps that `independent_summands` steps over, with their factors."""
    return _rewritten(program, place)[1]


def _rewritten(program: Program, place: int) -> tuple[dict[int, Factor] | None, dict[int, Factor]]:
    last_draws = cache(partial(_last_draws, program))
    summands: dict[int, Factor] = {}
    written: dict[int, Factor] = {}
    _write_out(program, place, 1.0, summands)
    while correlated := [
        one
        for one in summands
        if any(last_draws(one) & last_draws(other) for other in summands if other != one)
    ]:
        latest = max(correlated)
        if not isinstance(program.nodes[latest].operation, Add | Mix):
            return None, written
        written[latest] = summands.pop(latest)
        _write_out(program, latest, written[latest], summands)
    return summands, written


def _last_draws(program: Program, place: int) -> set[Hashable]:
    """The matrices and masks whose own row each channel of a value depends on."""
    draws: set[Hashable] = set()
    reached = {place}
    while reached:
        reached.remove(place := max(reached))
        operation = program.nodes[place].operation
        if isinstance(operation, Affine):
            draws.add(operation.tie or place)
            continue
        if isinstance(operation, Mask):
            draws.add(place)
        reached.update(operation.sources)
    return draws


def _write_out(program: Program, place: int, factor: Factor, summands: dict[int, Factor]) -> None:
    """Add the sources of an `Add` or a `Mix`, which itself has this `factor`, to `summands`."""
    operation = program.nodes[place].operation
    if isinstance(operation, Mix):
        matrix = reduce(torch.kron, (each.contiguous() for each in operation.matrices))
        factors: list[Factor] = [factor @ matrix if isinstance(factor, Tensor) else factor * matrix]
    else:
        assert isinstance(operation, Add)
        factors = [factor * coefficient for coefficient in operation.coefficients]
    for source, own in zip(operation.sources, factors):
        summands[source] = _plus(summands[source], own) if source in summands else own


def _plus(first: Factor, second: Factor) -> Factor:
    if isinstance(first, Tensor) == isinstance(second, Tensor):
        return first + second
    matrix, number = (first, second) if isinstance(first, Tensor) else (second, first)
    assert isinstance(matrix, Tensor)
    return matrix + number * torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
