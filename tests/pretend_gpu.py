"""A stand-in for CUDA: tensors that hold CPU memory, report cuda:0, and refuse to mix with others.

It catches tensors made on the wrong device and counts reads by the host, calls that loop over a batch
on CUDA, and random numbers. It can't replace a real run.
"""

from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from typing import ClassVar

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from nngp_torch import workers

GPU = torch.device("cuda", 0)
READS = {
    "item",
    "tolist",
    "__bool__",
    "__float__",
    "__int__",
    "__index__",
    "nonzero",
    "unique",
    "cpu",
}
RANDOM = {"normal_", "uniform_", "randn", "rand"}
# On CUDA these take the matrices of a batch one at a time, as QR does when it forms Q.
LOOPING = {"orgqr", "ormqr", "linalg_householder_product", "qr"}
MAY_MIX = {"__getitem__", "__setitem__", "copy_", "expand_as", "view_as", "grad", "backward"}


def on_gpu(tensor):
    return getattr(tensor, "pretends", False)


def placed(value, gpu):
    def mark(tensor):
        tensor.pretends = gpu
        return tensor

    tree_map_only(torch.Tensor, mark, list(value) if isinstance(value, tuple) else value)
    return value


def is_gpu(target):
    return on_gpu(target) if isinstance(target, torch.Tensor) else "cuda" in str(target)


class PretendGpu(TorchFunctionMode):
    reads = 0
    counts: ClassVar = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        gpu = any(map(on_gpu, tensors))
        PretendGpu.reads += gpu and name in READS
        if name == "__get__" and function.__self__.__name__ == "device":
            return GPU if gpu else function(*args)
        if name in ("_parse_to", "_has_compatible_shallow_copy_type"):  # as a module moves
            return function(*args, **kwargs)
        if name == "__set__" and function.__self__.__name__ == "data":
            return function(placed(args[0], on_gpu(args[1])), args[1])
        if name in ("numpy", "__array__"):
            assert not gpu, "a GPU tensor was read as an array"
        if name in ("to", "cpu"):
            targets = [
                a
                for a in (*args[1:], kwargs.pop("device", None))
                if isinstance(a, torch.Tensor | torch.device | str)
            ]
            dtypes = [
                getattr(a, "dtype", a)
                for a in args[1:]
                if isinstance(a, torch.Tensor | torch.dtype)
            ]
            result = args[0].to(*dtypes, **kwargs).view_as(args[0])
            return placed(result, is_gpu(targets[0]) if targets else gpu and name == "to")
        if kwargs.get("device") is not None:
            gpu, kwargs["device"] = is_gpu(kwargs["device"]), "cpu"
        elif name in MAY_MIX:
            assert on_gpu(tensors[0]) or not gpu or "item" not in name, (
                f"{name} of a CPU tensor with a GPU one"
            )
            assert (
                name != "__setitem__"
                or not gpu
                or on_gpu(args[2])
                or not getattr(args[2], "ndim", 0)
            )
            gpu = on_gpu(tensors[0])
        elif gpu:
            assert all(on_gpu(each) or not each.ndim for each in tensors), f"{name} mixes devices"
        result = function(*args, **kwargs)
        if gpu and name in RANDOM:
            PretendGpu.counts["random numbers"] += result.numel()
        if gpu and (name in LOOPING or (name == "linalg_qr" and kwargs.get("mode") != "r")):
            PretendGpu.counts["looped matrices"] += tensors[0].shape[:-2].numel()
        return placed(result, True) if gpu else result


def keeping_the_device(vmap):
    """vmap wraps its arguments in new tensors, which would lose their mark."""

    def mapped(function, *options, **keywords):
        def call(*arguments):
            gpu = any(map(on_gpu, tree_leaves(arguments)))
            inner = vmap(lambda *each: function(*placed(each, gpu)), *options, **keywords)
            return placed(inner(*arguments), gpu)

        return call

    return mapped


@contextmanager
def pretend_gpu(monkeypatch):
    generator, start_worker = torch.Generator, workers._start_worker
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=8e10)
    )
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (8 * 10**10, 8 * 10**10))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 0)
    monkeypatch.setattr(
        torch, "Generator", type("Generator", (generator,), {"__new__": lambda *_: generator()})
    )
    monkeypatch.setattr(
        workers, "_start_worker", lambda streams: (start_worker(streams), PretendGpu().__enter__())
    )
    monkeypatch.setattr(torch, "vmap", keeping_the_device(torch.vmap))
    PretendGpu.counts.clear()
    with PretendGpu():
        yield
