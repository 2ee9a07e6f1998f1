"""Words in the place of a network's variances: auto, which the experiment fits, and critical."""

from collections.abc import Iterator
from typing import Any

_STARTING_VALUES = {"weight_var": 2.0, "bias_var": 0.1}


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value.lower() == "auto"


def is_critical(value: object) -> bool:
    return isinstance(value, str) and value.lower() == "critical"


def _values_of(name: str, described: object) -> Iterator[object]:
    """Wherever a network's config has this key, in its layers too."""
    if isinstance(described, dict):
        if name in described:
            yield described[name]
        described = list(described.values())
    if isinstance(described, list):
        for part in described:
            yield from _values_of(name, part)


def auto_variances(network: dict[str, Any]) -> list[str]:
    return [name for name in _STARTING_VALUES if any(map(is_auto, _values_of(name, network)))]


def variances_to_fit(network: dict[str, Any]) -> list[str]:
    """Those that are auto, and those that the config never mentions. A module has its own."""
    if "build" in network:
        return []
    auto = auto_variances(network)
    return [name for name in _STARTING_VALUES if name in auto or not [*_values_of(name, network)]]


def has_critical(network: dict[str, Any]) -> bool:
    return bool(with_critical_value(network, 1.0) != network)


def with_critical_value(described: Any, value: float, key: str | None = None) -> Any:
    """A copy with `value` in place of each weight_var that is critical."""
    if isinstance(described, dict):
        return {name: with_critical_value(part, value, name) for name, part in described.items()}
    if isinstance(described, list):
        return [with_critical_value(part, value, key) for part in described]
    return value if key == "weight_var" and is_critical(described) else described


def with_starting_values(described: Any, key: str | None = None) -> Any:
    """A copy with a number in place of each auto."""
    if isinstance(described, dict):
        return {name: with_starting_values(value, name) for name, value in described.items()}
    if isinstance(described, list):
        return [with_starting_values(part) for part in described]
    return _STARTING_VALUES[key] if key in _STARTING_VALUES and is_auto(described) else described
