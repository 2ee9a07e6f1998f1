"""What a layer is, and running a value through a list of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import nn

from ...arguments import as_list, whole_number
from ..activations import Activation, ActivationLike, as_activation
from ..describing import call, described
from ..program.builder import Value
from ..program.window import Sites

PerAxis = int | Sequence[int]


class Layer(ABC):
    """A function from a `Value` to a `Value`. Every call of it has weights of its own."""

    @abstractmethod
    def __call__(self, x: Value) -> Value: ...

    @property
    def kind(self) -> str:
        """Its name, which in a network follows its position."""
        return type(self).__name__

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]  # or `dataclass` writes its own

    def __repr__(self) -> str:
        """With the attributes that aren't at their class's defaults."""
        given = {
            name: value
            for name, value in vars(self).items()
            if described(value) != described(getattr(type(self), name, ...))
        }
        return call(type(self).__name__, **given)


@dataclass(frozen=True)
class Activate(Layer):
    """An activation. Its result's kernel is reported, and its argument is that layer's h."""

    activation: Activation

    def __call__(self, x: Value) -> Value:
        a = x.pointwise(self.activation)
        x.builder.observe(a, neurons=x)
        return a

    @property
    def kind(self) -> str:
        return self.activation.name

    def __repr__(self) -> str:
        return repr(self.activation)


LayerLike = Layer | ActivationLike


def as_layers(items: Iterable[LayerLike | Sequence[LayerLike]]) -> tuple[Layer, ...]:
    """Names and functions become activations, and inner lists are spliced in."""
    layers: list[Layer] = []
    for item in items:
        if isinstance(item, Layer):
            layers.append(item)
        elif isinstance(item, list | tuple):
            layers += as_layers(item)
        elif isinstance(item, type) and issubclass(item, Layer):
            raise ValueError(f"layer {item.__name__} is a class; write {item.__name__}()")
        elif isinstance(item, nn.Module) and any(p.ndim > 1 for p in item.parameters()):
            raise ValueError(
                f"layer {type(item).__name__} is torch's; take it from nngp_torch.layers, or give "
                "the whole model to FromModule"
            )
        else:
            layers.append(Activate(as_activation(item)))
    return tuple(layers)


def through(x: Value, *layers: LayerLike | Sequence[LayerLike], first: int = 0) -> Value:
    """`x` after each of the layers in turn. They are named by their positions, from `first`."""
    builder, outer = x.builder, x.builder.path
    for position, layer in enumerate(as_layers(layers), start=first):
        path = (*outer, position)
        with builder.layer(f"{layer.kind} {'.'.join(map(str, path))}", path):
            x = layer(x)
            if not isinstance(x, Value):
                raise ValueError(f"it must return a Value; got {type(x).__name__}")
    return x


def checked_per_axis(name: str, value: PerAxis) -> PerAxis:
    values = tuple(whole_number(name, each, high=10_000) for each in as_list(value))
    return values[0] if len(values) == 1 else values


def per_axis(name: str, value: PerAxis, sites: Sites) -> Sites:
    if isinstance(value, int):
        return (value,) * len(sites)
    if len(value) != len(sites):
        raise ValueError(f"{name} has {len(value)} entries, but its input has sites {list(sites)}")
    return tuple(value)
