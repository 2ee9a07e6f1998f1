"""A program that is a chain of dense layers, where each kernel is a function of the last one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..activations import NAMED, Activation
from .operations import Affine, Flatten, Pointwise, Variance
from .program import Observation, Program


@dataclass(frozen=True)
class ChainLayer:
    affine: Affine
    activation: Activation
    places: tuple[int, int]  # of its h and its a in the program

    @property
    def weight_var(self) -> Variance:
        return self.affine.weight_var

    @property
    def bias_var(self) -> Variance:
        return self.affine.bias_var

    @property
    def ratio(self) -> float:
        return self.affine.width.ratio


class Reported(NamedTuple):
    layer: int  # 0 … M+1
    is_before_activation: bool = False


@dataclass(frozen=True, eq=False)
class DenseChain:
    """Layers 1 … M and the readout, which is layer M+1.

    A dense layer that no activation follows has the identity. The program may not report such a
    layer, so `observed` lists the layers of the chain that are its layers 0 … L.

    A module may also report some layers' h, or its readout. Then `observed` lists every layer, and
    `reported` has the module's own.
    """

    source: Program
    layers: tuple[ChainLayer, ...]
    observed: tuple[int, ...]
    reported: tuple[Reported, ...]

    @classmethod
    def of(cls, program: Program) -> Self | None:
        """None if the program is anything else, or reports other values than activations."""
        chain = cls.with_any_layers(program)
        is_plain = chain and not any(each.is_before_activation for each in chain.reported)
        return chain if is_plain else None

    @classmethod
    def with_any_layers(cls, program: Program) -> Self | None:
        nodes = program.nodes
        in_a_line = all(n.operation.sources == (place,) for place, n in enumerate(nodes[1:]))
        first = next(place for place, node in enumerate(nodes) if node.random)
        only_flattened = all(isinstance(n.operation, Flatten) for n in nodes[1:first])
        if not in_a_line or not only_flattened or nodes[first - 1].sites:
            return None
        layers: list[ChainLayer] = []
        for place in range(first, len(nodes) - 1):
            operation = nodes[place].operation
            if isinstance(operation, Affine) and not operation.tie and not operation.is_an_output:
                layers.append(ChainLayer(operation, NAMED["identity"], (place, place)))
            elif isinstance(operation, Pointwise):
                places = place - 1, place
                layers[-1] = replace(layers[-1], activation=operation.activation, places=places)
            else:
                return None
        known = {len(nodes) - 1: Reported(len(layers) + 1, True)}
        for number, layer in enumerate(layers, start=1):
            h, a = layer.places
            if nodes[h].operation is layer.affine:
                known[h] = Reported(number, is_before_activation=True)
            known[a] = Reported(number)
        kernels = [each.kernel for each in program.observations[1:]]
        if not layers or not known.keys() >= set(kernels):
            return None
        reported = (Reported(0), *(known[place] for place in kernels))
        observed = tuple(each.layer for each in reported)
        if any(each.is_before_activation for each in reported):
            observed = tuple(range(len(layers) + 1))
        return cls(program, tuple(layers), observed, reported)

    def reported_means(self, means: Tensor) -> Tensor:
        """The mean kernels [..., L+1, P, P], from those [..., M+1, P, P] of the chain's layers."""
        kernels = [
            self.covariance(layer, means[..., layer - 1, :, :]) if is_h else means[..., layer, :, :]
            for layer, is_h in self.reported
        ]
        return torch.stack(kernels, -3)

    @property
    def depth(self) -> int:
        return len(self.layers)

    @cached_property
    def program(self) -> Program:
        """The same operations, with every layer of the chain reported."""
        nodes = self.source.nodes
        each = (
            Observation(nodes[a].name, a, h) for h, a in (layer.places for layer in self.layers)
        )
        return replace(self.source, observations=(self.source.observations[0], *each))

    def features(self, x: Tensor) -> Tensor:
        """a⁰ [P, n₀]."""
        return self.source.fixed_value(x, self.layers[0].affine.sources[0])

    def affine(self, layer: int) -> Affine:
        """Of layer 1 … M+1."""
        return self.source.readout if layer > self.depth else self.layers[layer - 1].affine

    def covariance(self, layer: int, below: Tensor) -> Tensor:
        """Σ^layer from K^(layer − 1)."""
        return self.affine(layer).covariance(below)

    def widths(self, width: int) -> list[int]:
        """n_1 … n_M at N = `width`."""
        return self.program.widths(width)

    def with_affines(self, change: Callable[[Affine], Affine]) -> Self:
        """With other variances, widths or laws in every layer, the readout too."""
        return self._of_changed(self.source.with_affines(change))

    def with_numbers(self) -> Self:
        """With every variance as a float, for work that takes no derivative."""
        return self._of_changed(self.source.with_numbers())

    def _of_changed(self, program: Program) -> Self:
        chain = self.with_any_layers(program)
        assert chain is not None
        return chain

    def require_gaussian(self, feature: str, readout_too: bool = False) -> None:
        """Refuse other laws of the weights. The kernels don't depend on the readout's law."""
        has_other_readout = readout_too and not self.source.readout.law.gaussian
        if not self.source.gaussian_weights or has_other_readout:
            raise ValueError(
                f"weights must be gaussian for {feature}: other laws have other 1/N terms"
            )

    def require_activations(self, feature: str) -> None:
        """Refuse a module's layers unless they are activations, in order and up to the last."""
        layers = [each.layer for each in self.reported]
        has_others = any(each.is_before_activation for each in self.reported)
        if has_others or layers != sorted(set(layers)) or layers[-1] != self.depth:
            observations = zip(self.source.observations[1:], self.reported[1:])
            names = [own.name for own, each in observations if each == Reported(self.depth)]
            example = f", such as network.layers=[{names[0]}]" if names else ""
            raise ValueError(
                f"network.layers must name only activations for {feature}, in order and up to "
                f"the last hidden one{example}"
            )

    def require_one_value(self, feature: str, *arguments: str) -> None:
        """Refuse hidden layers that differ in activation, ratios, weight_var or bias_var, as named."""
        # Two layers may wrap the same function separately, so activations are told by their values.
        h = torch.linspace(-30, 30, 6001, dtype=torch.float64, device="cpu")
        readers: dict[str, Callable[[ChainLayer], object]] = {
            "activation": lambda layer: layer.activation(h).nan_to_num().tolist(),
            "ratios": lambda layer: layer.ratio,
            "weight_var": lambda layer: layer.weight_var,
            "bias_var": lambda layer: layer.bias_var,
        }
        for argument in arguments:
            first = readers[argument](self.layers[0])
            for number, layer in enumerate(self.layers[1:], start=2):
                if readers[argument](layer) != first:
                    raise ValueError(
                        f"network.{argument} must be one for all layers in {feature}, but layer "
                        f"{number} differs from layer 1"
                    )
