"""Checks of scalar arguments. Each raises `ArgumentError`."""

import difflib
import math
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

__all__ = [
    "AccuracyError",
    "ArgumentError",
    "as_list",
    "choice",
    "finite_number",
    "flag",
    "positive_number",
    "whole_number",
]


class AccuracyError(ValueError):
    """The result can't be computed to the promised accuracy; the message names the fix."""


class ArgumentError(ValueError):
    """One argument has a bad value. The message is its name, and then the `problem`."""

    def __init__(self, argument: str, problem: str) -> None:
        super().__init__(argument, problem)
        self.argument, self.problem = argument, problem

    def __str__(self) -> str:
        return f"{self.argument} {self.problem}"


@contextmanager
def keys_under(parent: str, arguments: Container[str]) -> Iterator[None]:
    """An error about one of these `arguments` names it as `parent.argument`."""
    try:
        yield
    except ArgumentError as error:
        if error.argument not in arguments:
            raise
        raise type(error)(f"{parent}.{error.argument}", error.problem) from error


def _plain(value: Any) -> Any:
    return value.item() if math.prod(getattr(value, "shape", [0])) == 1 else value


def whole_number(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """`value` as an int in [low, high]. 1e5 counts as whole."""
    value = _plain(value)
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or not low <= value <= high:
        limits = f"at least {low}" if high == math.inf else f"from {low} to {int(high):,}"
        raise ArgumentError(name, f"must be a whole number, {limits}; got {value!r}")
    return int(value)


def finite_number(name: str, value: Any) -> float:
    value = _plain(value)
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ArgumentError(name, f"must be a finite number; got {value!r}")
    return float(value)


def positive_number(name: str, value: Any, *, or_zero: bool = False) -> float:
    number = finite_number(name, value)
    if number < 0 or (number == 0 and not or_zero):
        allowed = "zero or positive" if or_zero else "positive"
        raise ArgumentError(name, f"must be {allowed}; got {value!r}")
    return number


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ArgumentError(name, f"must be true or false; got {value!r}")
    return value


def nearest(word: str, options: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(options), n=1)), None)


def choice(name: str, value: Any, options: Iterable[str]) -> str:
    """One of `options`, in any letter case."""
    options = list(options)
    word = str(value).strip().lower()
    if word not in options:
        guess = nearest(word, options)
        hint = f" (did you mean {guess}?)" if guess else ""
        raise ArgumentError(name, f"must be one of {', '.join(options)}; got {value!r}{hint}")
    return word


def as_list(value: Any) -> list[Any]:
    """The items of a sequence or array; any other value as a list of one."""
    scalar = isinstance(value, str) or getattr(value, "ndim", None) == 0
    if isinstance(value, Iterable) and not scalar:
        return list(value)
    return [value]
