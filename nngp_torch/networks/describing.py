"""Arguments as a network's repr shows them: briefly, and so that different ones read differently."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..transforms import check_values

_MOST_NUMBERS = 36  # of an array that is written out
_MOST_DEPTH = 8  # of references that a digest follows
_LIBRARIES = {"torch", "numpy", "scipy", "nngp_torch", *sys.stdlib_module_names} - {"__main__"}


def call(name: str, *positional: object, **named: object) -> str:
    parts = [*map(described, positional), *(f"{k}={described(v)}" for k, v in named.items())]
    return f"{name}({', '.join(parts)})"


def described(value: Any) -> str:
    """Like `repr`, which rounds arrays and leaves entries out, and says little of a function."""
    if isinstance(value, Tensor | np.ndarray):
        if np.prod(value.shape) <= _MOST_NUMBERS:
            return repr(_as_array(value).tolist())
        return f"<{'×'.join(map(str, value.shape))} array {_digest(value)}>"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(described, value))}]"
    is_code = isinstance(value, FunctionType | MethodType | partial | type | nn.Module)
    if is_code or type(value).__repr__ is object.__repr__:
        return described_function(value)
    return repr(value)


def described_function(function: object) -> str:
    """Its name, and for a user's own a digest of its code and of the values that it refers to."""
    if isinstance(function, partial):
        return call("partial", function.func, *function.args, **function.keywords)
    name = getattr(function, "__name__", type(function).__name__)
    if hasattr(function, "__name__") and _is_from_a_library(function):
        return str(name)
    return f"<{name.strip('<>')} {_digest(function)}>"


def _is_from_a_library(value: object) -> bool:
    return str(getattr(value, "__module__", None) or "torch").partition(".")[0] in _LIBRARIES


def _as_array(value: Tensor | np.ndarray) -> np.ndarray:
    if not isinstance(value, Tensor):
        return value
    members: list[np.ndarray] = []  # several under `vmap`
    check_values(lambda plain: members.append(plain.to_dense().cpu().double().numpy()), value)
    return members[0] if len(members) == 1 else np.stack(members)


def _digest(value: object) -> str:
    digest = hashlib.sha256()
    for part in _contents(value, {}, 0):
        digest.update(part + b"\0")
    return digest.hexdigest()[:8]


def _contents(value: Any, seen: dict[int, object], depth: int) -> Iterator[bytes]:
    if isinstance(value, Tensor | np.ndarray):
        yield from (repr(tuple(value.shape)).encode(), _as_array(value).tobytes())
    elif isinstance(value, int | float | complex | str | bytes | None):
        yield repr(value).encode()
    elif id(value) not in seen and depth < _MOST_DEPTH:
        seen[id(value)] = value  # kept, so that no other object gets its id
        yield str(getattr(value, "__name__", type(value).__name__)).encode()
        for part in _references(value):
            yield from _contents(part, seen, depth + 1)


def _references(value: Any) -> list[object]:
    match value:
        case Mapping():
            return [part for item in value.items() for part in item]
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return [*sorted(map(repr, value))]
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case CodeType():
            return [value.co_code, value.co_names, *value.co_consts]
        case ModuleType():
            return []
        case nn.Module():
            own = {k: v for k, v in vars(value).items() if not k.startswith("_")}
            return [type(value), repr(value), own, value.state_dict(), *value.children()]
        case FunctionType() | type() if _is_from_a_library(value):
            return []
        case FunctionType():
            used = [value.__globals__.get(name) for name in _names(value.__code__)]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *used]
        case type():
            return [*value.__bases__, *(v for k, v in vars(value).items() if k != "__doc__")]
    return [type(value), getattr(value, "__dict__", None)]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
