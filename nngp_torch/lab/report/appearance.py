"""Whose matplotlib settings count: a chosen style's, then the user's own, then ours."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib
import matplotlib.style

from ..style import SETTINGS, Style

OneStyle = str | os.PathLike[str] | Mapping[str, Style]  # a name, a file, or settings
ChosenStyle = OneStyle | Sequence[OneStyle] | None

_IS_STYLED = ContextVar("is_styled", default=False)


def _users_keys() -> set[Any]:
    """Those of their matplotlibrc, even at matplotlib's default, and those changed since."""
    file = matplotlib.rc_params_from_file(matplotlib.matplotlib_fname(), use_default_template=False)
    now, default = matplotlib.rcParams, matplotlib.rcParamsDefault
    return {key for key in SETTINGS if key in file or now[key] != default[key]}


@contextmanager
def styled(style: ChosenStyle = None) -> Iterator[None]:
    """Figures must be both made and drawn in here. Within another `styled`, that one's style stays."""
    theirs = set(SETTINGS) if _IS_STYLED.get() else _users_keys()
    with matplotlib.rc_context({key: SETTINGS[key] for key in SETTINGS.keys() - theirs}):
        if style:
            _use(style)
        matplotlib.rcParams["text.usetex"] = False  # LaTeX would run the users' text in labels
        token = _IS_STYLED.set(True)
        try:
            yield
        finally:
            _IS_STYLED.reset(token)


def _use(style: Any) -> None:
    try:
        matplotlib.style.use(style)
    except OSError as error:
        names = [n for n in matplotlib.style.available if not n.startswith(("_", "seaborn-v0_8-"))]
        raise ValueError(
            f"style must be a matplotlib style file, or a name such as {', '.join(names)}; "
            f"got {style!r}"
        ) from error
    except KeyError as error:
        raise ValueError(f"style: {error.args[0]}") from error
