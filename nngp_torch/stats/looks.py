"""Judging again and again as draws accumulate, with no more false verdicts than from judging once."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOOK = ContextVar[int | None]("look", default=None)
_EARLY_LOOKS = 5  # they get half of the allowance


@contextmanager
def looking(look: int | None) -> Iterator[None]:
    """Within it, claims are judged as for look 1, 2, … at growing data. None is the only look."""
    token = _LOOK.set(look)
    try:
        yield
    finally:
        _LOOK.reset(token)


def is_repeated() -> bool:
    return _LOOK.get() is not None


def allowance() -> float:
    """This look's share of every rate of error. The shares of all looks add up to 1."""
    look = _LOOK.get()
    if look is None:
        return 1.0
    return _EARLY_LOOKS / ((look + _EARLY_LOOKS - 1) * (look + _EARLY_LOOKS))
