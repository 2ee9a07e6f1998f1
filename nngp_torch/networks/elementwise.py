"""Checking that a user's callable is an activation, and making it safe to call."""

import copy
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..arguments import ArgumentError
from ..torch_settings import in_any_mode
from ..transforms import check_values

Function = Callable[[Tensor], Tensor]

_SCANNED, _NEAR_ZERO = 2**17, 2048  # points in all, and on either side up to |h| = 1.25
_SMOOTH = 1e-9  # the largest fourth difference of a smooth function, relative to its size
_MOST_FEATURES = 128  # a function with more is rough everywhere, as a fast wave is


class _CopyingInferenceTensors(TorchFunctionMode):
    """Autograd refuses a tensor that was made in inference mode, as one in a closure may be."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        def usable(value: object) -> object:
            return value.clone() if isinstance(value, Tensor) and value.is_inference() else value

        return function(*map(usable, args), **{k: usable(v) for k, v in (kwargs or {}).items()})


class UserFunction:
    """A checked callable that keeps its argument intact, and that answers in the argument's dtype."""

    def __init__(self, fn: Function, name: str) -> None:
        self.given, self._name = fn, name
        self._module_copies: dict[tuple[torch.dtype, torch.device], Function] = {}
        self._checked_values: Tensor | None = None
        self.refresh()

    @in_any_mode
    def refresh(self) -> None:
        """Take up the callable's present state, and check it again if its values have changed."""
        self._module_copies = {}
        check_values(self._check)

    def _check(self) -> None:
        h = torch.linspace(-5, 5, 64, dtype=torch.float64, device="cpu")
        with torch.no_grad():
            if self._checked_values is None or not torch.equal(self(h), self._checked_values):
                require_elementwise(self, self._name)
                self._checked_values = self(h)

    def __call__(self, h: Tensor) -> Tensor:
        fn, copies = self.given, self._module_copies
        if isinstance(fn, torch.nn.Module):  # its parameters must match the argument
            key = (h.dtype, h.device)
            if key not in copies:
                copies[key] = copy.deepcopy(fn).to(h.device, h.dtype).requires_grad_(False)
            fn = copies[key]
        with _CopyingInferenceTensors() if h.requires_grad else nullcontext():
            result = fn(h.clone())
        if not isinstance(result, Tensor) or result.is_complex():
            raise TypeError("it must return a real tensor")
        return result.to(h.dtype)


def require_elementwise(fn: Function, name: str) -> None:
    """Refuse a function that mixes entries, draws random numbers or isn't defined everywhere."""
    generator = torch.Generator().manual_seed(0)
    h = 2 * torch.randn(8, 16, 32, generator=generator, dtype=torch.float64, device="cpu")
    order = torch.randperm(h.numel(), generator=generator, device="cpu")
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            state = torch.get_rng_state()
            first, second = fn(h), fn(h)
            used_generator = not torch.equal(state, torch.get_rng_state())
            shuffled = fn(h.flatten()[order])
            alone = torch.cat([fn(value.view(1, 1)).flatten() for value in h[0, 0]])
    except Exception as error:
        raise ArgumentError(
            "activation", f"{name} is not an elementwise function of one tensor: {error}"
        ) from error
    if first.isnan().any():
        raise ArgumentError(
            "activation", f"{name} gives NaN; it must be defined for every real number"
        )
    if used_generator or not torch.equal(first, second):
        raise ArgumentError("activation", f"{name} is not deterministic")
    if not (
        first.shape == h.shape
        and _close(shuffled, first.flatten()[order])
        and _close(alone, first[0, 0])
    ):
        raise ArgumentError(
            "activation", f"{name} is not elementwise: each output must need one input"
        )


def _close(a: Tensor, b: Tensor) -> bool:
    # Vectorised and scalar kernels may round differently.
    slack = 1e-12 * float(b.abs().quantile(0.9).nan_to_num())
    return a.shape == b.shape and torch.allclose(a, b, rtol=1e-6, atol=slack)


def sharp_features(fn: Function) -> tuple[float, ...]:
    """Both sides of each place where a fine scan finds fn not smooth.

    An adaptive rule would step over a narrow bump that lies between its nodes.
    """
    h = torch.linspace(-40, 40, _SCANNED, dtype=torch.float64, device="cpu")
    with torch.no_grad():
        values = fn(h)
    middle = _SCANNED // 2
    size_near_zero = values[middle - _NEAR_ZERO : middle + _NEAR_ZERO].abs().max()
    rough = values.diff(n=4).abs() > _SMOOTH * (values[2:-2].abs() + size_near_zero)
    ends = h[2:-3][rough[1:] != rough[:-1]]
    return tuple(ends.tolist()) if len(ends) <= _MOST_FEATURES else ()
