"""The `observe` hook: from a function of a chunk to accumulators."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch

from .accumulators import Accumulator, Moments, Tally
from .chunk import Chunk

Observer = Callable[[Chunk], Any]
_MOST_MATRICES = 30_000  # CUDA's batched eigenvalue routines can fail on more


def observed(observe: Observer, chunk: Chunk) -> Tally:
    """`observe` returns named tensors [len(chunk), ...], or one that takes the function's name."""
    if isinstance(chunk, Chunk) and chunk.device.type == "cuda":
        most = max(1, _MOST_MATRICES // (len(chunk.widths) + 1))
        return reduce(Tally.merged, (_observed_whole(observe, part) for part in chunk.parts(most)))
    return _observed_whole(observe, chunk)


def _observed_whole(observe: Observer, chunk: Chunk) -> Tally:
    results = observe(chunk)
    if not isinstance(results, Mapping):
        results = {getattr(observe, "__name__", "value"): results}
    return Tally({str(name): _summary(name, values, chunk) for name, values in results.items()})


def _summary(name: str, values: Any, chunk: Chunk) -> Accumulator:
    if isinstance(values, Accumulator):
        return values
    try:
        tensor = torch.as_tensor(values, device=chunk.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"observe must return tensors; {name} is {type(values).__name__}"
        ) from error
    if tensor.shape[:1] != (len(chunk),) or tensor.is_complex():
        raise ValueError(
            f"observe must return real tensors with one row for each network; {name} has shape "
            f"{list(tensor.shape)} and {tensor.dtype} for a chunk of {len(chunk)}"
        )
    summary = Moments.of(tensor)
    if not summary.mean.isfinite().all():
        raise ValueError(f"observe returned a NaN or an infinity in {name}, at width {chunk.width}")
    return summary
