"""Building and running a module once, with nothing drawn, to write down its graph."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .filling import FILLED, Arguments, Laws, by_name, name_of
from .graph import Call, Variable, instances, replaced, snapshot
from .laws import Unreadable
from .memory import LARGE, memory_of

aten = torch.ops.aten
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_READ_NO_NUMBERS = {"_has_compatible_shallow_copy_type", "is_same_size", "is_pinned", *FILLED}


class Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch spends seconds on importing its compiler


class Recorder(Mode):
    """While `laws.is_building` it only follows laws. The numbers that it computes mean nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.laws = Laws()
        self.calls: list[Call] = []
        self._variables: dict[int, Variable] = {}  # by the tensor's id
        self._seen: list[tuple[Tensor, Variable]] = []  # held, so that no id or address is reused
        self._computed: set[int] = set()  # memory that depends on random numbers
        self._submodules = [""]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        given, tensors = by_name(func, args, kwargs), instances([args, kwargs], Tensor)
        reads_computed = any(memory_of(each) in self._computed for each in tensors)
        overwrites_computed = reads_computed and name.endswith("_")
        if not overwrites_computed and (made := self.laws.made_afresh(name, given)) is not None:
            if not self.laws.is_building and not self.laws.of(made):
                self._record(aten.zeros.default, [made.shape], {"dtype": made.dtype}, made)
            return made
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise Unreadable(f"it draws random numbers by {name}")
        reads_a_law = any(self.laws.of(each) for each in tensors)
        is_a_view = func.is_view or name in _UNDECLARED_VIEWS or torch.Tag.inplace_view in func.tags
        if name in _READ_NO_NUMBERS and (reads_a_law or self.laws.is_building):
            return func(*args, **kwargs)
        if reads_a_law and not reads_computed:
            if is_a_view:
                return func(*args, **kwargs)
            made = self.laws.transformed(name, given, lambda: func(*args, **kwargs))
            if made is not None:
                return made
        if not self.laws.is_building:
            return self._called(func, args, kwargs, given, reads_a_law or reads_computed)
        if reads_a_law:
            raise Unreadable(f"its initialisation applies {name} to random numbers")
        return func(*args, **kwargs)

    def _called(self, func: Any, args: Any, kwargs: Any, given: Arguments, is_random: bool) -> Any:
        name = name_of(func)
        depends_on_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        if is_random and depends_on_values & set(func.tags) and not self._has_fixed_indices(given):
            raise Unreadable(f"its forward pass branches on random values, by {name}")
        sources, options = (replaced(each, Tensor, self.variable) for each in (args, kwargs))
        if name.endswith("_") and sources[0].law:  # the memory then holds more than its law says
            if isinstance(args[0], nn.Parameter):
                raise Unreadable(f"its forward pass changes a parameter, by {name}")
            self.laws.forget(args[0])
        result = self._skipped(name, given)
        result = func(*args, **kwargs) if result is None else result
        if torch.Tag.inplace_view in func.tags:
            func = _out_of_place(func)
        self._record(func, sources, options, result, is_random)
        return result

    def _has_fixed_indices(self, given: Arguments) -> bool:
        indices = instances(given.get("indices"), Tensor)
        return bool(indices) and not any(memory_of(each) in self._computed for each in indices)

    def _skipped(self, name: str, given: Arguments) -> Tensor | None:
        """Zeros for a product with large weights, which would touch every page of them."""
        if name in ("mm", "addmm", "bmm"):
            left, right = given["mat1" if name == "addmm" else "self"], given["mat2"]
            if any(each.numel() >= LARGE and self.laws.of(each) for each in (left, right)):
                return left.new_zeros(*left.shape[:-1], right.shape[-1])
        is_plain_convolution = name == "convolution" and given["groups"] == 1
        if is_plain_convolution and not given["transposed"] and self.laws.of(given["weight"]):
            one_channel = given | {"weight": given["weight"][:1], "bias": None}
            points, _, *sites = aten.convolution(*one_channel.values()).shape
            return given["input"].new_zeros(points, len(given["weight"]), *sites)
        return None

    def _record(
        self, operation: Any, args: Any, kwargs: Any, result: Any, is_random: bool = False
    ) -> list[Variable]:
        tensors = instances(result, Tensor)
        if is_random:
            self._computed.update(map(memory_of, tensors))
        results = [self._new_variable(each) for each in tensors]
        self.calls.append(
            Call(operation, args, kwargs, results, self._submodules[-1], torch.is_grad_enabled())
        )
        return results

    def _new_variable(self, tensor: Tensor) -> Variable:
        variable = Variable(tensor.shape, tensor.dtype, memory_of(tensor), constant=tensor.detach())
        self._variables[id(tensor)] = variable
        self._seen.append((tensor, variable))
        return variable

    def variable(self, tensor: Tensor) -> Variable:
        if law := self.laws.of(tensor):
            if not tensor.requires_grad:  # as when it was detached
                law = replace(law, pieces=tuple(replace(p, is_trainable=False) for p in law.pieces))
            return Variable(tensor.shape, tensor.dtype, memory_of(tensor), law)
        return self._variables.get(id(tensor)) or self._new_variable(tensor)

    def observe(self, tensor: Tensor) -> Variable:
        with _disable_current_modes():
            source = self.variable(tensor)
            is_random = bool(source.law) or source.memory in self._computed
            return self._record(snapshot, [source], {}, tensor.detach().clone(), is_random)[0]

    @contextmanager
    def forward_pass(self, module: nn.Module, inputs: list[Tensor]) -> Iterator[list[Variable]]:
        """Within the mode. It gives the inputs' variables."""

        def leave(*_: object) -> None:
            self._submodules.pop()

        with _disable_current_modes():
            self.laws.name_parameters(module)
            variables = [self.variable(each) for each in inputs]
        self.laws.is_building = False
        with ExitStack() as hooks:
            for name, part in module.named_modules():
                enter = part.register_forward_pre_hook(
                    lambda *_, n=name: self._submodules.append(n)
                )
                hooks.enter_context(enter)
                hooks.enter_context(part.register_forward_hook(leave))
            yield variables
        # Only now is it known which constants' memory was later written with random values.
        for _, variable in self._seen:
            if variable.memory in self._computed:
                variable.constant = None


def _out_of_place(view: Any) -> Any:
    """The form of an operation such as `transpose_` that leaves its argument's shape alone."""
    family, names = getattr(aten, name_of(view)[:-1]), list(by_name(view, (), {}))
    forms = (getattr(family, overload) for overload in family.overloads())
    return next(form for form in forms if list(by_name(form, (), {})) == names)
