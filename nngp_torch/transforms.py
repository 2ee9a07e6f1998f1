"""Living with autograd and `torch.func`: checks of values, and limits to the order of derivatives."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Whether this runs inside `torch.func`, where NumPy can't read a tensor, and `if` may not."""
    return torch._C._are_functorch_transforms_active()


def has_derivatives(*tensors: Tensor) -> bool:
    """Whether autograd, in either mode, follows any of them."""
    return any(
        (each.requires_grad and torch.is_grad_enabled())
        or forward_ad.unpack_dual(each).tangent is not None
        for each in tensors
    )


def not_negative(values: Tensor) -> Tensor:
    """For what only rounding can make negative. A plain clamp would also cut its derivatives."""
    return values - values.detach().clamp(max=0)


def members(size: int, axes: tuple[int | None, ...], batch: tuple[Any, ...]) -> list[list[Any]]:
    """The arguments of each call that `vmap` stands for."""
    return [
        [each if axis is None else each.select(axis, number) for each, axis in zip(batch, axes)]
        for number in range(size)
    ]


def check_values(check: Callable[..., object], *arguments: Any) -> None:
    """Call `check` outside `torch.func`, with plain tensors. Under `vmap`, once for each member."""
    if is_transformed():
        _Check.apply(check, *arguments)
    else:
        check(*(each.detach() if isinstance(each, Tensor) else each for each in arguments))


class _Check(torch.autograd.Function):
    @staticmethod
    def forward(check: Callable[..., object], *arguments: Any) -> tuple[()]:
        check_values(check, *arguments)
        return ()

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> tuple[()]:
        return ()

    @staticmethod
    def vmap(info: Any, axes: Any, *batch: Any) -> tuple[tuple[()], tuple[()]]:
        for member in members(info.batch_size, axes, batch):
            check_values(*member)
        return (), ()


def only_to_order(order: int, why: str, *tensors: Tensor) -> Tensor:
    """A zero to add to a function of `tensors`. Derivatives beyond `order` raise ValueError(why)."""
    return _Zero.apply(order, why, sum(each.sum() for each in tensors))


class _Zero(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(order: int, why: str, argument: Tensor) -> Tensor:
        return torch.zeros_like(argument)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        context.order, context.why, argument = inputs
        context.save_for_backward(argument)
        context.save_for_forward(argument)

    @staticmethod
    def _slope(context: Any) -> Tensor:
        if not context.order:
            raise ValueError(context.why)
        return _Zero.apply(context.order - 1, context.why, *context.saved_tensors)

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[None, None, Tensor]:
        return None, None, outer * _Zero._slope(context)

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> Tensor:
        return _Zero._slope(context)
