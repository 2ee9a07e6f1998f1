"""Public names that load on first use, so the command line answers before torch is imported."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(
    package: str, modules: dict[str, list[str]]
) -> tuple[list[str], Callable[[str], Any]]:
    """A package's `__all__` and `__getattr__`."""
    homes = {name: module for module, names in modules.items() for name in names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(homes[name], package), name)

    return list(homes), find
