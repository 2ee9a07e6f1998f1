"""The config's own keys. A group's keys are the arguments of its `_target_`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...arguments import as_list, choice, flag, nearest, positive_number, whole_number
from ...networks import sizes
from ...options import ACTIVATIONS, DTYPES, MAX_DRAWS, MAX_SEED, MAX_WIDTH, METHODS
from .fitted_variances import is_auto, with_critical_value, with_starting_values
from .user_code import names_code

Config = dict[str, Any]  # as YAML and JSON hold it; `normalised` checks the types

SEQUENTIAL = "nngp_torch.Sequential"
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
AUTO, CRITICAL = "auto", "critical"
DEFAULT_BUDGET = 300.0  # seconds
_AUTO_KEYS = ("budget", "resolve")  # only a config with draws=auto has these
SIZE_KEYS = ("draws", "widths", *_AUTO_KEYS)
# These may change between runs on one folder: they alter no network that was already drawn.
FREE_KEYS = (*SIZE_KEYS, "shards", "out", CRITICAL)
# These are no part of a job: `presets` serves interpolation, and the others what is shown.
_COMMAND_KEYS = ("presets", "strict", "plots")
MOST_JOBS_WITH_PLOTS = 8
_VARIANCES = ("weight_var", "bias_var")
MAX_SHARDS = 10_000


def flatten(config: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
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


def is_layer_list(network: Config) -> bool:
    return str(network.get("_target_")).replace(":", ".") == SEQUENTIAL


def class_name(group: Config) -> str:
    return str(group["_target_"]).replace(":", ".").rpartition(".")[2]


def sizes_of(config: Config) -> Config:
    """How much a config asks for."""
    return {key: config[key] for key in SIZE_KEYS if key in config}


def is_strict(raw: Config) -> bool:
    return flag("strict", raw.get("strict", False))


def draws_plots(raw: Config, jobs: int) -> bool:
    """Whether a run that is one of so many `jobs` gets its own figures at once."""
    wanted = raw.get("plots", "auto")
    if wanted != "auto" and not isinstance(wanted, bool):
        raise ValueError(f"plots must be auto, true or false; got {wanted!r}")
    return jobs <= MOST_JOBS_WITH_PLOTS if wanted == "auto" else bool(wanted)


def normalised(raw: Config) -> Config:
    """The config with its own keys checked, and numbers and names in their standard form."""
    raw = {key: value for key, value in raw.items() if key not in _COMMAND_KEYS}
    unknown = [key for key in raw if key not in (*KEYS, *FREE_KEYS)]
    if unknown:
        raise unknown_key(unknown[0], [*KEYS, *_AUTO_KEYS, "strict", "plots", *dict(flatten(raw))])
    for key in KEYS:
        if key not in raw or (key in GROUPS and "_target_" not in (raw[key] or ())):
            raise ValueError(f"{key} is missing from the config, or has no _target_")
    config: Config = json.loads(json.dumps(raw, default=str))
    widths = {whole_number("widths", n, high=MAX_WIDTH) for n in as_list(raw["widths"])}
    if not widths:
        raise ValueError("widths must list at least one width")
    config.update(
        widths=sorted(widths),
        seed=whole_number("seed", raw["seed"], low=0, high=MAX_SEED),
        method=choice("method", raw["method"], METHODS),
        dtype=choice("dtype", raw["dtype"], DTYPES),
        device=str(raw["device"]).lower(),
        observables=as_list(raw["observables"] or []),
        shards=whole_number("shards", raw["shards"], high=MAX_SHARDS),
    )
    _normalise_draws(config)
    network = config["network"]
    try:
        if is_layer_list(network):
            _check_shared_values(with_critical_value(with_starting_values(network), 1.0))
        elif network["_target_"].startswith("nngp_torch."):
            _check_network(network)
    except ValueError as error:
        raise ValueError(f"network.{error}") from error
    return config


def _normalise_draws(config: Config) -> None:
    if not is_auto(config["draws"]):
        config["draws"] = whole_number("draws", config["draws"], low=2, high=MAX_DRAWS)
        for key in _AUTO_KEYS:
            if config.pop(key, None) is not None:
                raise ValueError(f"{key} needs draws=auto; draws is {config['draws']}")
        return
    if config["shards"] > 1:
        raise ValueError("shards must be 1 with draws=auto, whose draws depend on the earlier ones")
    budget, named = config.get("budget"), as_list(config.get("resolve") or [])
    if not all(isinstance(words, str) and words for words in named):
        raise ValueError(f"resolve must list words of claims, as in [kurtosis]; got {named!r}")
    seconds = DEFAULT_BUDGET if budget is None else positive_number("budget", budget)
    config.update(draws=AUTO, budget=seconds, resolve=named)


def _check_network(network: Config) -> None:
    """The common mistakes, which needn't wait for torch to load. It also lowers names' case."""
    depth = None
    if network.get("depth") is not None:
        depth = sizes.checked_depth(network["depth"])
        sizes.layer_ratios(network.get("ratios", 1), depth)
        sizes.checked_fixed_widths(network.get("fixed_widths"), depth)
    numbers = with_critical_value(network, 1.0)
    for name in _VARIANCES:
        if is_auto(network.get(name)):
            continue
        if name in network and depth:
            sizes.variances_by_layer(name, numbers[name], depth, sizes.checked_variance)
        elif name in network:  # an RNN's depth comes with its inputs
            for value in as_list(numbers[name]):
                sizes.checked_variance(name, value)
    if isinstance(network.get("activation"), list):
        network["activation"] = [_activation_name(each) for each in network["activation"]]
    elif "activation" in network:
        network["activation"] = _activation_name(network["activation"])


def _activation_name(value: object) -> object:
    return value if names_code(value) else choice("activation", value, ACTIVATIONS)


def _check_shared_values(network: Config) -> None:
    """Beside a list of layers, so that an error names the key that was set, not a layer's copy."""
    for name in _VARIANCES:
        if isinstance(network.get(name), int | float | str):
            sizes.checked_variance(name, network[name])
    if isinstance(network.get("activation"), str):
        _activation_name(network["activation"])
