"""`empirical_ntk`, which goes through the inputs and outputs in blocks that fit the memory."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...arguments import ArgumentError, flag
from ...memory import memory_of, require_memory
from ...networks.modules.running import own_generators
from ...primitives.arrays import empty_result
from ...torch_settings import in_any_mode, true_float32
from .contraction import add_products, mirror
from .function import Function, Inputs, Output
from .gradients import PlanFails, gradients_of, room_for
from .parameters import Selection, chosen_names, differentiable
from .plan import Limits, Plan

HELD_BYTES = 2**30  # of gradients at once, unless the device is small or one input needs more
_AMPLE_BYTES = 2**28  # more outputs at once than fit in this save little


@in_any_mode
def empirical_ntk(
    module: nn.Module,
    x: Any,
    x2: Any = None,
    trace: bool = True,
    *,
    parameters: Selection = None,
    output: Output = None,
) -> Tensor:
    """Θ_μν = ∇f(x_μ) · ∇f(x2_ν) of one module as it stands, on its device and in its dtype.

    x, x2: [P, ...] and [P2, ...], or a tuple or dict of the module's arguments. x2 defaults to x.
    trace: gives [P, P2], the mean over outputs; if false, [P, P2, outputs, outputs].
    parameters: names, names of submodules, or tensors. By default, those that require grad.
    output: takes what the module returns and gives the outputs. By default they are all its
        tensors of floats, flattened and joined.
    """
    if not isinstance(module, nn.Module):
        raise ArgumentError("module", f"must be an nn.Module; got {type(module).__name__}")
    if output is not None and not callable(output):
        raise ArgumentError("output", f"must be a function of the module's result; got {output!r}")
    trace, names = flag("trace", trace), chosen_names(module, parameters)
    left, right = Inputs.of("x", x), None if x2 is None or x2 is x else Inputs.of("x2", x2)
    with differentiable(module, names) as chosen, true_float32:
        # Under no_grad some of torch's layers would run other code than they do with gradients.
        with own_generators(chosen[names[0]].device), torch.enable_grad():
            function = Function(module, chosen, output, max(left, right or left, key=len))
        with own_generators(function.device), torch.no_grad():
            ntk = _with_the_cheapest_plan(function, left, right, trace)
    ntk = ntk[:, 0, :, 0].div_(function.outputs) if trace else ntk.transpose(1, 2)
    ntk = ntk.to(function.dtype)
    if not (ntk.amax().isfinite() and ntk.amin().isfinite()):
        raise ValueError(
            f"the NTK has a NaN or an infinity in {function.dtype}; check x and the parameters, "
            "or use module.double()"
        )
    return ntk


def _with_the_cheapest_plan(
    function: Function, x: Inputs, x2: Inputs | None, trace: bool
) -> Tensor:
    """[P, kept, P2, kept], where `kept` is 1 for the sum over outputs."""
    kept = 1 if trace else function.outputs
    dtype = torch.promote_types(function.dtype, torch.float32)
    shape = len(x), kept, len(x if x2 is None else x2), kept
    fewer = "the inputs" if trace else "the inputs or outputs, or pass trace=True"
    require_memory(torch.Size(shape).numel() * dtype.itemsize, function.device, fewer)
    ntk = empty_result(shape, function.device, dtype)
    points = kept * 2 * shape[0] * shape[2] // (shape[0] + shape[2])  # products for a gradient
    limits = Limits()
    while True:
        plan = Plan(function, x, limits, points, function.outputs // kept)
        try:
            _add_blocks(ntk.zero_(), function, plan, x, x2)
        except PlanFails as found:
            limits.unfactored |= found.limits.unfactored
            limits.general |= found.limits.general
        else:
            return ntk


def _add_blocks(ntk: Tensor, function: Function, plan: Plan, x: Inputs, x2: Inputs | None) -> None:
    if x2 is not None and len(x2) < len(x):  # the fewer inputs are the ones to hold
        _add_blocks(ntk.permute(2, 3, 0, 1), function, plan, x2, x)
        return
    kept, room = ntk.shape[1], min(HELD_BYTES, memory_of(ntk.device) // 4) // ntk.itemsize
    # Most of the room holds a block of inputs, and the others pass by it in smaller blocks.
    for_held, for_passing = room * 4 // 5, room // 5
    ample = min(for_held, max(_AMPLE_BYTES // ntk.itemsize, len(x) * plan.passing))
    at_once = kept if kept > 1 else _outputs_at_once(plan, function.outputs, ample // len(x))
    for_an_input = max(1, plan.activations + at_once * plan.for_an_output)
    require_memory(2 * for_an_input * ntk.itemsize, ntk.device, "the parameters or the outputs")
    held, passing = (max(1, each // for_an_input) for each in (for_held, for_passing))
    held_room = room_for(plan, min(held, len(x)), at_once, ntk)
    most_others = max(0, len(x) - held) if x2 is None else len(x2)
    passing_room = room_for(plan, min(passing, most_others), at_once, ntk)
    for first in range(0, function.outputs, at_once):
        gradients = partial(gradients_of, function, plan, range(first, first + at_once))
        for top in range(0, len(x), held):
            down = slice(top, top + held)
            block = gradients(x[down], held_room)
            if x2 is None:
                add_products(ntk[down, :, down], block, None)
                others, rest = x[top + held :], ntk[top + held :, :, down]
            else:
                others, rest = x2, ntk[down].permute(2, 3, 0, 1)
            for start in range(0, len(others), passing):
                rows = slice(start, start + passing)
                add_products(rest[rows], gradients(others[rows], passing_room), block)
    if x2 is None:
        mirror(ntk.view(len(x) * kept, -1))


def _outputs_at_once(plan: Plan, outputs: int, numbers: int) -> int:
    """The largest equal share of them for which one input needs at most so many numbers."""
    fitting = (numbers - plan.activations) // max(1, plan.for_an_output)
    return next(
        count for count in range(max(1, min(fitting, outputs)), 0, -1) if outputs % count == 0
    )
