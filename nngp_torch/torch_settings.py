"""Setting aside the caller's torch settings while we compute, and putting them back exactly."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Precision = tuple[str, str]  # a backend and an operation

# Each inherits from its backend's "all", and that from the generic one. cuDNN's are left alone: we
# call no convolution, and torch has no way to put their initial state back.
_PARENTS = [("generic", "all"), ("cuda", "all"), ("mkldnn", "all")]
_PRODUCTS = [("cuda", "matmul"), ("mkldnn", "matmul"), ("mkldnn", "conv"), ("mkldnn", "rnn")]


@contextmanager
def ordinary_modes() -> Iterator[None]:
    """No autocast and no inference mode. Gradients are recorded only if the caller's were."""
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def in_any_mode(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For public functions, which use autograd inside and share their tensors with other threads."""

    @wraps(function)
    def wrapped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with ordinary_modes():
            return function(*arguments, **keywords)

    return wrapped


# The public attributes of torch.backends can't set mkldnn's "all".
def _precision(key: Precision) -> str:
    return torch._C._get_fp32_precision_getter(*key)


def _set_precisions(values: dict[Precision, str]) -> None:
    for key, value in values.items():
        torch._C._set_fp32_precision_setter(*key, value)


def _own_precisions() -> dict[Precision, str]:
    """Those of the products, with "none" where one inherits; torch reports the inherited value."""
    parents = {}
    for key in _PARENTS:
        parents[key] = _precision(key)
        _set_precisions({key: "none"})
    own = {key: _precision(key) for key in _PRODUCTS}
    _set_precisions(parents)
    return own


class _TrueFloat32:
    """Products without TF32 or bfloat16. All threads share the setting, so the last one out restores it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._saved: tuple[str, dict[Precision, str]] | None = None

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            reduced = any(_precision(key) in ("tf32", "bf16") for key in _PRODUCTS)
            if reduced and self._saved is None:
                own = _own_precisions()
                _set_precisions(dict.fromkeys(_PRODUCTS, "ieee"))
                # The older setting must agree with these, or reading `allow_tf32` raises.
                self._saved = torch.get_float32_matmul_precision(), own
                torch.set_float32_matmul_precision("highest")

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._saved and not self._users:
                torch.set_float32_matmul_precision(self._saved[0])
                _set_precisions(self._saved[1])
                self._saved = None


true_float32 = _TrueFloat32()
