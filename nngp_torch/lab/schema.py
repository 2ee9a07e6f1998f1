"""The config's own keys. A group's keys are the arguments of its `_target_`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..arguments import as_list, choice, nearest, whole_number
from ..options import DTYPES, MAX_DRAWS, MAX_SEED, MAX_WIDTH, METHODS

Config = dict[str, Any]

GROUPS = ("experiment", "network", "data")
KEYS = (
    *GROUPS,
    "widths",
    "draws",
    "seed",
    "method",
    "device",
    "dtype",
    "observables",
    "shards",
    "out",
)
MAX_SHARDS = 10_000


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def unknown_key(key: str, known: Iterable[str]) -> ValueError:
    known = [each for each in known if each != key and "_target_" not in each]
    by_last_part = {each.rpartition(".")[2]: each for each in known}
    last = nearest(key.rpartition(".")[2], by_last_part)
    guess = by_last_part[last] if last else nearest(key, known)
    hint = f"did you mean {guess}?" if guess else "nngp --cfg job lists the keys"
    return ValueError(f"{key} is not a config key; {hint}")


def normalised(raw: Config) -> Config:
    """The config with its own keys checked, and numbers and names in their standard form."""
    raw = {key: value for key, value in raw.items() if key != "presets"}  # only for interpolation
    for key in raw.keys() - KEYS:
        raise unknown_key(key, [*KEYS, *dict(flatten(raw))])
    for key in KEYS:
        if key not in raw or (key in GROUPS and "_target_" not in (raw[key] or ())):
            raise ValueError(f"{key} is missing from the config, or has no _target_")
    config: Config = json.loads(json.dumps(raw, default=str))
    widths = {whole_number("widths", n, high=MAX_WIDTH) for n in as_list(raw["widths"]) or [[]]}
    config.update(
        widths=sorted(widths),
        draws=whole_number("draws", raw["draws"], low=2, high=MAX_DRAWS),
        seed=whole_number("seed", raw["seed"], low=0, high=MAX_SEED),
        method=choice("method", raw["method"], METHODS),
        dtype=choice("dtype", raw["dtype"], DTYPES),
        device=str(raw["device"]).lower(),
        observables=as_list(raw["observables"] or []),
        shards=whole_number("shards", raw["shards"], high=MAX_SHARDS),
    )
    if "activation" in config["network"]:
        config["network"]["activation"] = _lower_names(config["network"]["activation"])
    return config


def _lower_names(value: Any) -> Any:
    if isinstance(value, list):
        return [_lower_names(each) for each in value]
    return value.lower() if isinstance(value, str) and value.isidentifier() else value
