"""Random numbers for some networks of a sequence. What a network gets doesn't depend on the others.

Each call takes the next step of every network, so the same calls give the same numbers.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .arrays import joined
from .compiled import normals as compiled_normals
from .compiled import random_products

_TILE = 2**18  # entries of one network's random matrix that are in memory at once
_GROUP_NUMBERS, _MOST_IN_A_GROUP = 2**24, 2**16  # enough to fill a GPU


class Source(NamedTuple):
    """Each call gives a fresh array of one shape."""

    normals: Callable[[], Tensor]
    centred_uniforms: Callable[[], Tensor]


Entries = Callable[[Source], Tensor]  # makes an array of another law


@dataclass(frozen=True)
class NetworkSequence:
    """All the networks of one seed and purpose. `size` is the numbers in one network's largest array."""

    seed: int
    key: tuple[int, ...]
    device: torch.device
    size: int
    normal_dtype: torch.dtype = torch.float32

    @cached_property
    def words(self) -> list[int]:
        """Two words of 32 bits for the key, and one for those who can take no more."""
        return np.random.SeedSequence(self.seed, spawn_key=self.key).generate_state(3).tolist()

    def stream(self, networks: np.ndarray) -> "Stream":
        """For the networks with these rising numbers."""
        return (CompiledStream if self.device.type == "cpu" else TorchStream)(self, networks)


class Stream(ABC):
    def __init__(self, sequence: NetworkSequence, networks: np.ndarray) -> None:
        self._sequence, self.networks, self._step = sequence, networks, 0

    @abstractmethod
    def normals(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """[networks, *shape]. Every dtype gets the same numbers, to its rounding."""

    @abstractmethod
    def uniforms(self, *shape: int) -> Tensor:
        """[networks, *shape] in float64, on [0, 1)."""

    def centred_uniforms(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """As `normals`, but uniform on [−1, 1], and never zero."""
        return self.uniforms(*shape).sub_(0.5).add_(2.0**-55).mul_(2).to(dtype)

    def source(self, shape: tuple[int, ...], dtype: torch.dtype) -> Source:
        return Source(
            partial(self.normals, shape, dtype), partial(self.centred_uniforms, shape, dtype)
        )

    def small_seeds(self) -> list[int]:
        """32 bits for each network, all different, for torch's own CPU generator."""
        return ((self._sequence.words[2] + self.networks) % 2**32).tolist()

    def product(
        self,
        a: Tensor,
        columns: int,
        deviation: float = 1.0,
        reads: Tensor | None = None,
        is_triangular: bool = False,
        entries: Entries | None = None,
    ) -> Tensor:
        """deviation · a Z [networks, rows, columns], where each network has its own random Z.

        a: [networks or 1, rows, rank]; `is_triangular` says that it is lower triangular.
        reads: [taps, rows]; row r is then the rows reads[:, r] of `a`, side by side.
        entries: the law of Z, which is standard normal by default.
        """
        if reads is not None:
            a = a[:, reads.T].flatten(2)
        parts = []
        across = max(128, _TILE // a.shape[-1]) * (1 if a.device.type == "cpu" else 16)
        for start in range(0, columns, across):
            shape = a.shape[-1], min(across, columns - start)
            source = self.source(shape, a.dtype)
            parts.append(a @ (entries(source) if entries else source.normals()))
        sums = joined(parts, -1)
        # Scaled last, so that sums of ±1 that cancel are exactly zero, as sign must see them.
        return sums if deviation == 1 else sums.mul_(deviation)


class CompiledStream(Stream):
    """Philox, counted by network and step. Its float32 normals reach 6.76 deviations, its others 9.49."""

    def _next_step(self) -> np.ndarray:
        self._step += 1
        return np.array([*self._sequence.words[:2], self._step], np.uint64)

    def normals(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        count, networks = math.prod(shape), len(self.networks)
        is_double = self._sequence.normal_dtype == torch.float64
        fill = compiled_normals.fill_double_normals if is_double else compiled_normals.fill_normals
        size = networks * count + compiled_normals.SPARE
        out = torch.empty(size, dtype=torch.float64 if is_double else dtype, device="cpu")
        fill(self._next_step(), self.networks, count, out.numpy())
        return out[: networks * count].view(networks, *shape).to(dtype)

    def _bits(self, count: int) -> np.ndarray:
        """[networks, count] words of 64."""
        networks = len(self.networks)
        bits = np.empty(networks * count + compiled_normals.SPARE, np.uint64)
        compiled_normals.fill_bits(self._next_step(), self.networks, count, bits)
        return bits[: networks * count].reshape(networks, count)

    def uniforms(self, *shape: int) -> Tensor:
        bits = self._bits(math.prod(shape))
        bits >>= 11
        return torch.from_numpy(bits.view(np.int64) * 2.0**-53).view(len(bits), *shape)

    def centred_uniforms(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        count, size = math.prod(shape), self._sequence.normal_dtype.itemsize
        words = self._bits(-(-count * size // 8)).view(f"i{size}")[:, :count]
        words |= 1  # odd numbers lie evenly about zero
        uniforms = torch.from_numpy(words).to(dtype).mul_(2.0 ** (1 - 8 * size))
        return uniforms.view(len(words), *shape)

    def product(
        self,
        a: Tensor,
        columns: int,
        deviation: float = 1.0,
        reads: Tensor | None = None,
        is_triangular: bool = False,
        entries: Entries | None = None,
    ) -> Tensor:
        if entries or self._sequence.normal_dtype == torch.float64:
            return super().product(a, columns, deviation, reads, is_triangular, entries)
        table = np.arange(a.shape[1])[None] if reads is None else reads.numpy()
        out = a.new_empty(len(self.networks), table.shape[1], columns)
        has_padding = reads is not None and not a[:, -1].any()
        random_products.gaussian_product(
            a.contiguous().numpy(),
            table,
            a.shape[1] - 1 if has_padding else -1,
            is_triangular,
            float(deviation),
            self._next_step(),
            self.networks,
            a.new_empty(random_products.SCRATCH).numpy(),
            out.numpy(),
        )
        return out


class TorchStream(Stream):
    """torch's generator, seeded for each step of each group of networks. The groups are fixed, and
    start small, so that a short run draws little more than it needs."""

    def _groups(self) -> Iterator[tuple[range, slice]]:
        """Those that hold some of our networks, and the places of those."""
        fitting = min(_MOST_IN_A_GROUP, max(1, _GROUP_NUMBERS // self._sequence.size))
        largest, place = 2 ** (fitting.bit_length() - 1), 0
        smallest = max(1, largest // 64)
        while place < len(self.networks):
            number = int(self.networks[place])
            size = min(largest, max(smallest, 2 ** (number.bit_length() - 1) if number else 0))
            group = range(number // size * size, (number // size + 1) * size)
            stop = int(np.searchsorted(self.networks, group.stop))
            yield group, slice(place, stop)
            place = stop

    @cached_property
    def _parts(self) -> list[tuple[range, slice, Tensor | slice | None]]:
        """Each group, its places, and which of its networks are ours; None if all are."""
        parts: list[tuple[range, slice, Tensor | slice | None]] = []
        for group, places in self._groups():
            ours = self.networks[places] - group.start
            if len(ours) == len(group):
                parts.append((group, places, None))
            elif ours[-1] - ours[0] + 1 == len(ours):
                parts.append((group, places, slice(int(ours[0]), int(ours[-1]) + 1)))
            else:
                parts.append((group, places, torch.from_numpy(ours).to(self._sequence.device)))
        return parts

    def _filled(
        self, shape: tuple[int, ...], dtype: torch.dtype, fill: Callable[..., Tensor]
    ) -> Tensor:
        self._step += 1
        device, (first, second, _) = self._sequence.device, self._sequence.words
        out = torch.empty((len(self.networks), *shape), dtype=dtype, device=device)
        generator = torch.Generator(device)
        for group, places, ours in self._parts:
            words = [first, second, self._step, group.start % 2**32, group.start >> 32]
            generator.manual_seed(
                int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0])
            )
            if ours is None:
                fill(out[places], generator=generator)
            else:
                out[places] = fill(out.new_empty(len(group), *shape), generator=generator)[ours]
        return out

    def normals(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return self._filled(shape, self._sequence.normal_dtype, Tensor.normal_).to(dtype)

    def uniforms(self, *shape: int) -> Tensor:
        return self._filled(shape, torch.float64, Tensor.uniform_)
