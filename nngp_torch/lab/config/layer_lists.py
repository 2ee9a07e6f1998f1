"""A `Sequential` network from a config's list of layers."""

import inspect
from collections.abc import Callable, Mapping

from ... import layers as layer_module
from ...arguments import ArgumentError, choice, keys_under, nearest
from ...networks.layers.base import Layer, as_layers
from ...networks.sequential import Sequential
from ...options import ACTIVATIONS
from ..data.matrices import read_matrix
from .schema import Config
from .user_code import CodeLoader, names_code

Layers = tuple[Layer, ...]

_CLASSES = {
    name.lower(): found
    for name, found in vars(layer_module).items()
    if isinstance(found, type) and issubclass(found, Layer) and found is not Layer
}


def sequential(network: Config, code: CodeLoader) -> Sequential:
    """Keys besides `layers` and `channels` are values that the layers have interpolated."""
    described = network.get("layers")
    if not isinstance(described, list) or not described:
        raise ValueError(f"network.layers must be a list of layers; got {described!r}")
    layers = _layers("network.layers", described, code)
    with keys_under("network", ["channels"]):
        return Sequential(layers, channels=network.get("channels", "first"))


def _layers(key: str, described: object, code: CodeLoader) -> Layers:
    """From one layer's description, or from a list of them whose inner lists are spliced in."""
    if isinstance(described, str):
        return _by_name(key, described, code)
    if isinstance(described, dict) and isinstance(described.get("layer"), str):
        return _with_arguments(key, described, code)
    if not isinstance(described, list):
        raise ValueError(
            f"{key} must be an activation's name, or a mapping such as "
            f"{{layer: Dense, weight_var: 2}}; got {described!r}"
        )
    layers: list[Layer] = []
    for position, item in enumerate(described):
        # As from network.activation=[relu,tanh], which doesn't ask for tanh∘relu in every place.
        if isinstance(item, list) and len(item) > 1 and all(each in ACTIVATIONS for each in item):
            raise ValueError(f"{key}.{position} must be one activation; got {item!r}")
        layers += _layers(f"{key}.{position}", item, code)
    return tuple(layers)


def _by_name(key: str, name: str, code: CodeLoader) -> Layers:
    """An activation, or a layer with its default arguments."""
    if name.lower() in _CLASSES:
        return _made(key, _CLASSES[name.lower()], {})
    if not names_code(name):
        return as_layers([choice(key, name, ACTIVATIONS)])
    found = code.load(key, name)
    return _made(key, found if isinstance(found, type) else lambda: found, {})


def _with_arguments(key: str, described: Config, code: CodeLoader) -> Layers:
    arguments = dict(described)
    make = _layer_class(f"{key}.layer", arguments.pop("layer"), code)
    for name in ("branch", "skip"):
        if name in arguments:
            arguments[name] = _layers(f"{key}.{name}", arguments[name], code)
    if "branches" in arguments:
        if not isinstance(arguments["branches"], list):
            raise ValueError(f"{key}.branches must be a list of lists of layers")
        arguments["branches"] = [
            _layers(f"{key}.branches.{number}", branch, code)
            for number, branch in enumerate(arguments["branches"])
        ]
    if isinstance(arguments.get("adjacency"), str):
        path = code.data_file(f"{key}.adjacency", arguments["adjacency"])
        arguments["adjacency"] = read_matrix(f"{key}.adjacency", path)
    return _made(key, make, arguments)


def _layer_class(key: str, name: str, code: CodeLoader) -> Callable[..., object]:
    if names_code(name):
        return code.load(key, name)
    if name.lower() in _CLASSES:
        return _CLASSES[name.lower()]
    if name.lower() in ACTIVATIONS:
        raise ValueError(f"{key}: {name} is an activation; write its name alone, without layer:")
    guess = nearest(name.lower(), _CLASSES)
    hint = f" (did you mean {_CLASSES[guess].__name__}?)" if guess else ""
    names = ", ".join(each.__name__ for each in _CLASSES.values())
    raise ValueError(f"{key} must be one of {names}, or my_file.py:MyLayer; got {name!r}{hint}")


def _made(key: str, make: Callable[..., object], arguments: Config) -> Layers:
    parameters = inspect.signature(make).parameters
    _check_names(key, arguments, parameters)
    positional, named = [], dict(arguments)
    for name, parameter in parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:  # as in Residual(*branch)
            positional = named.pop(name, [])
    try:
        return as_layers([make(*positional, **named)])  # type: ignore[list-item]
    except (ValueError, TypeError) as error:
        if isinstance(error, ArgumentError) and error.argument in arguments:
            raise ValueError(f"{key}.{error}") from error
        raise ValueError(f"{key}: {error}") from error


def _check_names(key: str, arguments: Config, parameters: Mapping[str, inspect.Parameter]) -> None:
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    unknown = [] if takes_any else [name for name in arguments if name not in parameters]
    if unknown:
        guess = nearest(unknown[0], parameters)
        hint = f"did you mean {guess}?" if guess else f"it takes {', '.join(parameters) or 'none'}"
        raise ValueError(f"{key}.{unknown[0]} is no argument of that layer; {hint}")
    for name, each in parameters.items():
        is_variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.default is each.empty and not is_variadic and name not in arguments:
            raise ValueError(f"{key}.{name} is required")
