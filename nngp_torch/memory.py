"""How much memory a job may count on, and refusing work that needs more."""

import os
from collections.abc import Iterator
from contextlib import suppress

import torch

_OWN_CGROUPS, _CGROUP_ROOT = "/proc/self/cgroup", "/sys/fs/cgroup"
_SURELY_THERE = 2**16  # bytes; reading the limits takes longer than a job of this size


def memory_of(device: torch.device) -> int:
    """Bytes that a job may count on."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([total, *_cgroup_limits(), *_slurm_limits()])


def _read(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.read().strip()
    return ""


def _cgroup_limits() -> Iterator[int]:
    """Of this process's group and of those above it, as containers and schedulers set them."""
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            root, name = _CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):
            root, name = f"{_CGROUP_ROOT}/{controllers}", "memory.limit_in_bytes"
        else:
            continue
        parts = [part for part in group.split("/") if part]
        for depth in range(len(parts) + 1):
            limit = _read("/".join([root, *parts[:depth], name]))
            if limit.isdecimal():  # "max" is no limit
                yield int(limit)


def _slurm_limits() -> Iterator[int]:
    """SLURM gives megabytes for the node, or for each CPU or GPU; 0 means all there is."""

    def number(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    megabytes = (
        number("MEM_PER_NODE"),
        number("MEM_PER_CPU") * (number("CPUS_ON_NODE") or number("CPUS_PER_TASK") or 1),
        number("MEM_PER_GPU") * (number("GPUS_ON_NODE") or 1),
    )
    return (each * 2**20 for each in megabytes if each)


def require_memory(needed: float, device: torch.device, reduce: str) -> None:
    """Refuse a job whose `needed` bytes don't fit on the device, and say what to `reduce`."""
    if needed > _SURELY_THERE and needed > (limit := memory_of(device)):
        raise ValueError(
            f"this needs about {needed / 1e9:,.1f} GB of memory and {device} has "
            f"{limit / 1e9:,.1f} GB; reduce {reduce}"
        )
