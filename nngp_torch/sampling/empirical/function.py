"""A module as a function from some of the user's inputs to [inputs, outputs]."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from ...inputs import as_float64
from ...networks.modules.arguments import Signature, are_several, by_key
from ...networks.modules.running import cause_of
from ...primitives.arrays import joined
from .parameters import copied_buffers

Output = Callable[[Any], Any] | None


@dataclass(frozen=True, eq=False)
class Inputs:
    signature: Signature
    tensors: list[Tensor]  # the arguments that have a row for each input

    @classmethod
    def of(cls, name: str, x: Any) -> Self:
        if isinstance(x, tuple) and x and isinstance(x[0], Tensor):
            x = dict(enumerate(x))  # positional arguments, also if the first has one axis
        if not are_several(x):
            x = {0: _as_tensor(name, x)}
        signature, given = Signature.of(x), by_key(x)
        return cls(signature, [_as_tensor(name, given[each.key]) for each in signature.with_rows])

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, rows: slice | list[int]) -> Self:
        return type(self)(self.signature, [each[rows] for each in self.tensors])

    def row_unlike_the_first(self) -> int:
        """Or the first, if all are equal."""
        for row in range(1, len(self)):
            if not all(torch.equal(each[0], each[row]) for each in self.tensors):
                return row
        return 0


def _as_tensor(name: str, values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        numbers = as_float64(name, values, allow_infinite=True)
        dtype = getattr(values, "dtype", None)
        kinds = {"b": torch.bool, "i": torch.int64, "u": torch.int64}
        values = numbers.to(kinds.get(getattr(dtype, "kind", "f"), torch.float64))
    if not values.ndim or not len(values):
        raise ValueError(f"{name} must have a row for each input; got shape {list(values.shape)}")
    return values.detach()


def _float_tensors(result: Any) -> list[Tensor]:
    if isinstance(result, Tensor):
        if result.is_complex():
            raise ValueError("module must return real numbers; pass output=torch.view_as_real")
        return [result] if result.is_floating_point() else []
    if isinstance(result, nn.utils.rnn.PackedSequence):
        return [nn.utils.rnn.pad_packed_sequence(result, batch_first=True)[0]]
    if isinstance(result, Mapping):
        result = list(result.values())
    elif is_dataclass(result):
        result = [getattr(result, field.name) for field in fields(result)]
    parts = result if isinstance(result, tuple | list) else []
    return [tensor for part in parts for tensor in _float_tensors(part)]


def _generator_states(device: torch.device) -> list[Tensor]:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [torch.get_rng_state(), *on_gpu]


class Function:
    """Refuses a module whose output for an input depends on chance or on the other inputs."""

    def __init__(
        self, module: nn.Module, parameters: dict[str, Tensor], output: Output, x: Inputs
    ) -> None:
        self.module, self.parameters, self._output = module, parameters, output
        first = next(iter(parameters.values()))
        self.device, self.dtype = first.device, first.dtype
        self._submodules = list(module.modules())
        self.parameter_bytes = sum(each.nbytes for each in module.parameters())
        _refuse_batch_statistics(module)
        other = x.row_unlike_the_first()
        try:
            alone, pair = self._results(x[:1]), self._results(x[[0, other]])
        except (RuntimeError, TypeError, LookupError) as error:
            cause = cause_of(error)
            raise ValueError(f"module fails on one or two rows of x ({cause:.200})") from error
        self._axes = [_axis_of_inputs(one, two) for one, two in zip(alone, pair)]
        self.outputs = sum(each.numel() for each in alone)
        self._require_independence(self._as_rows(pair, 2).detach(), x[[0, 0]], x[[other, other]])

    def __call__(self, x: Inputs) -> Tensor:
        values = self._as_rows(self._results(x), len(x))
        if values.shape[1] != self.outputs:
            raise ValueError(
                f"module has {self.outputs} outputs for one input and {values.shape[1]} for "
                "another; pad the inputs to one shape, or choose outputs with output="
            )
        return values

    def _results(self, x: Inputs) -> list[Tensor]:
        tensors = [self._placed(each) for each in x.tensors]
        before = _generator_states(self.device)
        with copied_buffers(self._submodules):
            result = x.signature.call(self.module, tensors, self.dtype)
        if not all(map(torch.equal, before, _generator_states(self.device))):
            raise ValueError(
                "module draws random numbers, as dropout does in training mode, so it is no one "
                "function; call module.eval() first"
            )
        results = _float_tensors(self._output(result) if self._output else result)
        results = [each for each in results if each.numel()]
        if not results:
            raise ValueError("module returns no tensor of floats; choose one with output=")
        return results

    def _placed(self, values: Tensor) -> Tensor:
        """A copy, since the module may write to its input."""
        dtype = self.dtype if values.is_floating_point() else values.dtype
        return values.to(self.device, dtype, copy=True)

    def _as_rows(self, results: list[Tensor], count: int) -> Tensor:
        rows = [
            (each.movedim(axis, 0) if axis and count > 1 else each).reshape(count, -1)
            for each, axis in zip(results, self._axes)
        ]
        return joined(rows, 1)

    def _require_independence(self, pair: Tensor, first_twice: Inputs, other_twice: Inputs) -> None:
        # Batches of one size are rounded alike, so even a chaotic network passes.
        apart = torch.stack([self(first_twice)[0], self(other_twice)[1]]).detach()
        tolerance = torch.finfo(pair.dtype).eps ** (2 / 3) * pair.abs().amax(1, keepdim=True)
        if ((pair - apart).abs() > tolerance).any():
            raise ValueError(
                "module's output for one input changes with the other inputs, or from call to call; "
                "x needs the inputs on its first axis (batch_first=True), and module.eval() may help"
            )


def _axis_of_inputs(alone: Tensor, pair: Tensor) -> int:
    """From a result for one input and for two. The former may have been squeezed."""
    if pair.numel() != 2 * alone.numel():
        raise ValueError(
            f"module returns shape {list(alone.shape)} for one input and {list(pair.shape)} for "
            "two; choose what it returns for each input with output="
        )
    if alone.ndim != pair.ndim:
        return pair.shape.index(2)
    return [one == two for one, two in zip(alone.shape, pair.shape)].index(False)


def _refuse_batch_statistics(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            has_statistics = layer.running_mean is not None
            if layer.training or not has_statistics:
                fix = "" if has_statistics else "build it with track_running_stats=True and "
                raise ValueError(
                    f"BatchNorm {name!r} uses the statistics of the batch, so the inputs interact; "
                    f"{fix}call module.eval() first"
                )
