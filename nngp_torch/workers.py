"""Devices, and a thread pool whose results don't depend on its size."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import Event
from typing import Any, TypeVar

import torch

from .memory import memory_of
from .torch_settings import ordinary_modes, true_float32

Item = TypeVar("Item")
Result = TypeVar("Result")


def pick_device(device: Any) -> torch.device:
    name = str(device).strip().lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise ValueError(f"device must be auto, cpu, cuda or cuda:<index>; got {device!r}")
    count = torch.cuda.device_count()
    if int(match[1] or 0) >= count:
        raise ValueError(f"device {name} is missing: torch sees {count} CUDA devices; use cpu")
    return torch.device("cuda", int(match[1] or torch.cuda.current_device()))


def using(device: torch.device) -> AbstractContextManager[Any]:
    """Make `device` the one that "cuda" and "auto" mean."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def device_name(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


@cache
def _keep_freed_memory() -> None:
    # glibc hands each freed megabyte back to the system, and faulting it in again costs more than
    # filling it with normals. Once it has seen a larger block freed, it keeps the smaller ones.
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


@contextmanager
def exact_arithmetic(keep_threads: bool = False) -> Iterator[None]:
    """One thread for each operation and true float32 products; the caller's settings return.

    A reduction split over threads rounds differently for each thread count, and TF32 or bfloat16
    products keep three digits of a kernel.
    """
    threads = torch.get_num_threads()
    _keep_freed_memory()
    try:
        torch.set_num_threads(threads if keep_threads else 1)
        # Scalar integrals are made on the CPU, whatever the caller's default device is.
        on_cpu = nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
        with true_float32, ordinary_modes(), torch.no_grad(), on_cpu:
            yield
    finally:
        torch.set_num_threads(threads)


def run_in_order(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    receive: Callable[[Result], object],
    device: torch.device,
    bytes_each: float = 1,
    stop: Event | None = None,
) -> None:
    """Run `work` on all cores, and hand its results to `receive` in the order of `items`.

    `stop` is set on the way out, so that long work can end early after an error or Ctrl-C.
    """
    cores = torch.get_num_threads() if device.type == "cpu" else 1
    workers = max(1, min(cores, int(memory_of(device) / 2 / bytes_each)))
    pending: deque[Future[Result]] = deque()
    with exact_arithmetic():
        pool = ThreadPoolExecutor(workers, initializer=_start_worker, initargs=(_streams(device),))
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > 2 * workers:
                    receive(pending.popleft().result())
            while pending:
                receive(pending.popleft().result())
        finally:
            if stop:
                stop.set()
            pool.shutdown(cancel_futures=True)


def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    """This thread's CUDA streams: that of `device`, and last that of its current device."""
    if not torch.cuda.is_initialized():
        return []
    working = [torch.cuda.current_stream(device)] if device.type == "cuda" else []
    return [*working, torch.cuda.current_stream()]


def _start_worker(streams: list[torch.cuda.Stream]) -> None:
    """A new thread has autocast and inference mode off, and CUDA's first device and default stream."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for stream in streams:
        torch.cuda.set_device(stream.device)
        torch.cuda.set_stream(stream)
