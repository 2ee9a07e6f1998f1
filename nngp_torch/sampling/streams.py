"""Random streams: an independent one for each seed, width and batch of draws."""

import math
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..primitives import counter_mode, log2_

_AT_ONCE = 2**19  # normals; it keeps the transform's temporaries in cache
_PIECES_FOR_A_NONCE = 2**14  # GCM gives at most 64 GB under one
_ZEROS = memoryview(bytes(4 * _AT_ONCE))


class Stream(Protocol):
    small_seed: int  # 32 bits for torch's own generator, different for every batch of a width

    def normal(self, *shape: int) -> Tensor: ...

    def uniform(self, *shape: int) -> Tensor:
        """In float64, on [0, 1)."""


class _CpuStream:
    """Normals from AES in counter mode, under a 128-bit key.

    torch's CPU generator keeps 32 bits of a seed, so its streams collide, and NumPy's fastest
    makes bits four times more slowly than the processor's AES instructions.
    """

    small_seed = 0

    def __init__(self, key: np.random.SeedSequence, dtype: torch.dtype) -> None:
        self._aes_key, self._pieces = key.generate_state(4).tobytes(), 0
        self._key, self._dtype = key, dtype

    @cached_property
    def _doubles(self) -> np.random.Generator:
        return np.random.default_rng(self._key.spawn(1)[0])

    def uniform(self, *shape: int) -> Tensor:
        return torch.from_numpy(self._doubles.random(shape))

    def normal(self, *shape: int) -> Tensor:
        if self._dtype == torch.float64:
            return torch.from_numpy(self._doubles.standard_normal(shape))
        count = math.prod(shape)
        result = np.empty(count + count % 2 + 4, np.float32)  # the cipher wants room to spare
        for start in range(0, count, _AT_ONCE):
            out = result[start:-4][:_AT_ONCE]
            self._write_bits(out.nbytes, result[start:].view(np.uint8).data)
            _box_muller(out.reshape(2, -1))
        return torch.from_numpy(result[:count].reshape(shape))

    def _write_bits(self, size: int, target: memoryview) -> None:
        if self._pieces % _PIECES_FOR_A_NONCE == 0:
            self._source = counter_mode(self._aes_key, self._pieces)
        self._pieces += 1
        self._source.update_into(_ZEROS[:size], target)


def _box_muller(out: np.ndarray) -> None:
    """Turn random bits [2, n] into as many normals, in place. They reach 6.7 standard deviations."""
    radius = out[0].view(np.uint32).astype(np.float32)
    radius += 0.5
    radius *= 2.0**-32
    log2_(torch.from_numpy(radius))
    radius *= -2 * math.log(2)
    np.sqrt(radius, out=radius)
    angle = out[0]
    np.copyto(angle, out[1].view(np.int32), "unsafe")
    angle *= math.pi * 2.0**-31
    np.sin(angle, out=out[1])
    np.cos(angle, out=angle)
    out *= radius


class _DeviceStream:
    small_seed = 0

    def __init__(self, key: np.random.SeedSequence, dtype: torch.dtype, device: torch.device):
        self._dtype, self._device = dtype, device
        self._generator = torch.Generator(device)
        self._generator.manual_seed(int(key.generate_state(1, np.uint64)[0]))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=self._dtype, device=self._device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(
            shape, generator=self._generator, dtype=torch.float64, device=self._device
        )


def open_stream(
    seed: int, key: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Stream:
    sequence = np.random.SeedSequence(seed, spawn_key=key)
    stream: Stream = (
        _CpuStream(sequence, dtype)
        if device.type == "cpu"
        else _DeviceStream(sequence, dtype, device)
    )
    stream.small_seed = (_first_small_seed(seed, key[:-1]) + key[-1]) % 2**32
    return stream


@lru_cache(64)
def _first_small_seed(seed: int, key: tuple[int, ...]) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0])
