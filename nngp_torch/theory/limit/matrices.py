"""The limit of a network as whole matrices: the values of `LimitValues`, with derivatives.

With `split`, a matrix is between x[:split] and x[split:]; without, between x and itself.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ...inputs import LARGEST_KERNEL, out_of_range
from ...networks.program.program import Program
from ...transforms import check_values, has_derivatives, is_transformed
from .derivatives import DifferentiableParts
from .limit_values import LimitValues
from .plan import plan_of
from .recomputed import Part, with_derivatives

_ENTRIES_AT_ONCE = 2**16


def as_scalar(value: Tensor | float, like: Tensor) -> Tensor:
    return torch.as_tensor(value, dtype=like.dtype, device=like.device).reshape(())


class Limit:
    """Of a program on the checked inputs `x`.

    With `tightest`, series are summed to rounding, and not only to the accuracy that `kernels` promises.
    """

    def __init__(self, program: Program, x: Tensor, tightest: bool = False) -> None:
        self._plan, self._x, self._tightest = plan_of(program), x, tightest
        self._tensors = [as_scalar(each, x) for each in program.tensors]
        self._program = program
        self._values: dict[tuple[int, ...], LimitValues] = {}

    def kernels(self, split: int | None = None) -> Tensor:
        """K⁰ … Kᴸ [L+1, rows, columns]."""
        return self._kernels(self._plan.layers, split)

    def kernel(self, split: int | None = None, readout: bool = False) -> Tensor:
        """Kᴸ [rows, columns], or the readout's covariance."""
        slot = self._plan.features if readout else self._plan.layers[-1]
        last = self._kernels((slot,), split).squeeze(0)
        return self._to_readout(last) if readout else last

    def readout_variances(self, start: int = 0) -> Tensor:
        """Of each input from `start` on."""
        last = self._differentiable(
            (self._plan.features,),
            lambda values: values.diagonals()[0, start:],
            lambda parts: parts.diagonal(start),
        )
        return self._to_readout(last)

    def tangent(self, split: int | None = None) -> Tensor:
        """The readout's NTK [rows, columns]."""
        return self._differentiable(
            (self._plan.readout,),
            lambda values: values.tangent(split),
            lambda parts: parts.matrices(split, tangent=True),
        )

    def _kernels(self, outputs: tuple[int, ...], split: int | None) -> Tensor:
        return self._differentiable(
            outputs,
            lambda values: values.kernels(split),
            lambda parts: parts.matrices(split, tangent=False),
        )

    def _to_readout(self, last: Tensor) -> Tensor:
        """Σ^(L+1) from Kᴸ, in its memory unless autograd needs both."""
        readout = self._program.with_tensors(self._tensors).readout
        weight, bias = (as_scalar(each, last) for each in (readout.weight_var, readout.bias_var))
        check_values(_require_readout_range, self._program.depth + 1, last, weight)
        if is_transformed() or has_derivatives(last, weight, bias):
            return readout.covariance(last)
        for rows in last.split(max(1, _ENTRIES_AT_ONCE // last[0].numel())):
            rows.copy_(readout.covariance(rows))
        return last

    def _differentiable(
        self,
        outputs: tuple[int, ...],
        compute: Callable[[LimitValues], Tensor],
        parts: Callable[[DifferentiableParts], list[Part]],
    ) -> Tensor:
        # Inside torch.func, only the tensors that `with_derivatives` hands over can be read.
        is_wrapped, rules = is_transformed(), self._plan.rules

        def fast(x: Tensor, *tensors: Tensor) -> Tensor:
            if is_wrapped or outputs not in self._values:
                program = self._program.with_tensors(tensors)
                self._values[outputs] = LimitValues(program, rules, outputs, x, self._tightest)
            return compute(self._values[outputs])

        def all_parts() -> list[Part]:
            return parts(DifferentiableParts(self._program, rules, outputs, self._x))

        return with_derivatives(fast, all_parts, [self._x, *self._tensors])


def _require_readout_range(layer: int, last: Tensor, weight: Tensor) -> None:
    if weight > 1 and last.max() * weight > LARGEST_KERNEL:
        raise out_of_range(layer, too_large=True)
