"""What an observable sees: a chunk of sampled networks."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from torch import Tensor

from ..networks.network import Network
from ..options import MAX_WIDTH
from .batch import Scaled
from .packing import Packing, Parts
from .summaries import Summaries

ALL_NEURONS = MAX_WIDTH  # a number of neurons to keep that no layer exceeds


@dataclass(frozen=True)
class Block:
    """Networks on the distinct inputs: their packed kernels, and `kept` neurons of each layer."""

    packed: Tensor
    fields: list[Scaled]
    kept: int
    summaries: Summaries | None = None

    def part(self, networks: slice) -> "Block":
        fields = [Scaled(field.values[networks], field.scale) for field in self.fields]
        return Block(self.packed[networks], fields, self.kept, self.summaries)

    def patched(self, places: Tensor, better: "Block") -> "Block":
        """With some networks replaced by their more precise versions."""

        def mixed(old: Tensor, new: Tensor) -> Tensor:
            return old.to(new.dtype).index_copy_(0, places, new)

        fields = [
            Scaled(mixed(old.values, new.values), old.scale)
            for old, new in zip(self.fields, better.fields)
        ]
        summaries = self.summaries and better.summaries and self.summaries.patched(better.summaries)
        return Block(mixed(self.packed, better.packed), fields, self.kept, summaries)


class Chunk:
    """Draws `start`, `start` + 1, … of the networks of one width.

    `kernels` is [len, L+1, P, P]. `h[ℓ]` is [len, n_ℓ, P] for ℓ = 1 … L. After a backward
    pass, `ntk` is [len, P, P], `backward_kernels` [len, L, P, P], and `delta[ℓ]` is ∂f/∂h[ℓ].
    All are float64.
    """

    def __init__(
        self,
        block: Block,
        redraw: Callable[[range, int], Block],
        networks: range,
        net: Network,
        width: int,
        widths: list[int],
        packing: Packing,
    ) -> None:
        self._networks = networks
        self.start, self.net, self.width, self.widths = networks.start, net, width, widths
        self._block, self._redraw, self.packing = block, redraw, packing
        self.packed, self.device = block.packed, block.packed.device
        self._kernels: Tensor | None = None

    def __len__(self) -> int:
        return len(self._networks)

    def parts(self, most: int) -> Iterator["Chunk"]:
        """The same networks in chunks of at most so many."""
        for start in range(0, len(self), most):
            part = slice(start, start + most)
            shared = self.net, self.width, self.widths, self.packing
            yield Chunk(self._block.part(part), self._redraw, self._networks[part], *shared)

    @property
    def matrices(self) -> Tensor:
        """All that `Packing` holds."""
        # Not a cached_property: before Python 3.12, all instances of one share a lock.
        if self._kernels is None:
            self._kernels = self.packing.kernels(self.packed)
        return self._kernels

    @property
    def kernels(self) -> Tensor:
        return self.matrices[:, : len(self.widths) + 1]

    @property
    def ntk(self) -> Tensor:
        self._require_backward("ntk")
        return Parts.of(self.matrices).ntk

    @property
    def backward_kernels(self) -> Tensor:
        self._require_backward("backward_kernels")
        return Parts.of(self.matrices).backward_kernels

    @property
    def delta(self) -> Mapping[int, Tensor]:
        self._require_backward("delta")
        return _ByLayer(self, backward=True)

    def _require_backward(self, name: str) -> None:
        if self.packed.shape[1] == len(self.widths):
            raise ValueError(f"chunk.{name} needs backward=True")

    @property
    def summaries(self) -> Summaries:
        """What the ensemble's `summariser` took from these networks."""
        assert self._block.summaries is not None
        return self._block.summaries.within(self._networks)

    @property
    def h(self) -> Mapping[int, Tensor]:
        return _ByLayer(self, backward=False)

    def neurons(self, layer: int, count: int | None = None) -> Tensor:
        """The pre-activations [len, count, P] of the layer's first neurons."""
        return self.field(layer, count).dense().mT

    def field(self, layer: int, count: int | None = None, backward: bool = False) -> Scaled:
        """The same without a copy: values [len, P, count] as drawn, and their common scale."""
        if not 1 <= layer <= len(self.widths):
            raise KeyError(f"layer must be from 1 to {len(self.widths)}; got {layer}")
        count = max(self.widths) if count is None else count
        if self._block.kept < min(count, self.widths[layer - 1]):
            self._block = self._redraw(self._networks, count)
        field = self._block.fields[layer - 1 + (len(self.widths) if backward else 0)]
        values, index = field.values[..., :count], self.packing.index
        return Scaled(values if index is None else values[:, index], field.scale)


class _ByLayer(Mapping[int, Tensor]):
    def __init__(self, chunk: Chunk, backward: bool) -> None:
        self._chunk, self._backward = chunk, backward

    def __getitem__(self, layer: int) -> Tensor:
        return self._chunk.field(layer, backward=self._backward).dense().mT

    def __iter__(self) -> Iterator[int]:
        return iter(range(1, len(self) + 1))

    def __len__(self) -> int:
        return len(self._chunk.widths)
