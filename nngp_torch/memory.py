"""How much memory a job may count on, and refusing work that needs more."""

import os

import torch


def memory_of(device: torch.device) -> int:
    """Bytes that a job may count on."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(total, int(os.environ.get("SLURM_MEM_PER_NODE", 0)) * 2**20 or total)


def require_memory(needed: float, device: torch.device, reduce: str) -> None:
    if needed > (limit := memory_of(device)):
        raise ValueError(
            f"this needs about {needed / 1e9:,.1f} GB of memory and {device} has "
            f"{limit / 1e9:,.1f} GB; reduce {reduce}"
        )
