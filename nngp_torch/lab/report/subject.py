"""What a run or a sweep studied, and the command that repeats it."""

import json
import os
import re
import shlex
from collections import Counter
from pathlib import Path

import yaml

from ..config.schema import AUTO, Config, class_name, is_layer_list
from ..store.files import Record
from .labels import key_words, value_text

_MOST_VALUES = 24  # of one key
_LONGEST_VALUE = 60  # characters; the config at the report's end has the rest
# Where results go is no part of a repeat, and the lab itself adds the last.
_NOT_REPEATED = re.compile(r"[+]*(out|hydra\.(run|sweep)\.dir)=|~network_defaults$")


def command(folder: Path, is_sweep: bool) -> str | None:
    """From Hydra's record of it, unless that is lost."""
    record = folder / ("multirun.yaml" if is_sweep else ".hydra/hydra.yaml")
    try:
        hydra = yaml.load(record.read_bytes(), yaml.CSafeLoader)["hydra"]
        overrides = [*hydra["overrides"]["task"], *hydra["overrides"]["hydra"]]
        words = ["nngp", *(["-m"] if is_sweep else []), *_config_flags(hydra)]
        words += [each for each in overrides if not _NOT_REPEATED.match(each)]
        if not is_sweep and hydra["mode"] == "MULTIRUN":  # one job of a config that sweeps
            words.append("hydra.mode=RUN")
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return None
    return shlex.join(words)


def _config_flags(hydra: Record) -> list[str]:
    runtime, name = hydra["runtime"], hydra["job"]["config_name"]
    own = [each["path"] for each in runtime["config_sources"] if each["provider"] == "command-line"]
    flags = [] if name == "config" else ["--config-name", name]
    for flag, path in zip(("--config-dir", "--config-path"), own):
        is_near = Path(path).is_relative_to(runtime["cwd"])
        flags += [flag, os.path.relpath(path, runtime["cwd"]) if is_near else path]
    return flags


def facts(summaries: list[Record]) -> dict[str, list[str]]:
    """Lines under each heading, from the summaries of a run or of a sweep's runs."""
    configs = [summary["config"] for summary in summaries]
    drawn = sum(summary["networks_drawn"] for summary in summaries)
    draws = _alternatives([_draws(summary) for summary in summaries])
    found = {
        "Network": _networks([config["network"] for config in configs]),
        "Widths": [_alternatives([_numbers(_widths(summary)) for summary in summaries], "; ")],
        "Draws": [f"{draws}; {drawn:,} networks in all"],
        "Inputs": _some([summary["inputs"]["description"] for summary in summaries]),
        "Seed": [_alternatives([str(config["seed"]) for config in configs])],
        "Device": [_alternatives([summary["device"] for summary in summaries])],
    }
    return {heading: lines for heading, lines in found.items() if summaries and any(lines)}


def swept_facts(jobs: list[Record]) -> dict[str, list[str]]:
    lines = [
        f"{key}: {_alternatives([value_text(job['values'][key]) for job in jobs], ', ')}"
        for key in jobs[0]["values"]
    ]
    return {"Swept": lines} if lines else {}


def _draws(summary: Record) -> str:
    if summary["config"]["draws"] == AUTO:
        return f"{'; '.join(f'{draws:,}' for draws in summary['draws'])} by width (auto)"
    return f"{summary['config']['draws']:,} at each width"


def _widths(summary: Record) -> list[int]:
    """With those that draws=auto added."""
    return list(
        summary["widths"] if summary["config"]["draws"] == AUTO else summary["config"]["widths"]
    )


def _numbers(values: list[int]) -> str:
    return ", ".join(map(str, values))


def _some(texts: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(texts))
    if len(distinct) <= _MOST_VALUES:
        return distinct
    return [*distinct[:3], f"… {len(distinct) - 4:,} more …", distinct[-1]]


def _alternatives(texts: list[str], separator: str = " or ") -> str:
    return separator.join(_some(texts))


def _networks(networks: list[Config]) -> list[str]:
    """A line for each kind, with every value that a key takes."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for network in networks:
        kind = class_name(network)
        if is_layer_list(network):
            kind += f" [{_layers(network['layers'])}]"
        settings = kinds.setdefault(kind, {})
        for key, value in network.items():
            is_in_kind = key == "_target_" or (key == "layers" and is_layer_list(network))
            if not is_in_kind and value is not None:
                settings.setdefault(key_words(f"network.{key}"), []).append(_brief(value))
    return _some(
        [
            ", ".join([kind, *(f"{key} {_alternatives(each)}" for key, each in settings.items())])
            for kind, settings in kinds.items()
        ]
    )


def _layers(entry: object) -> str:
    if isinstance(entry, list):
        return ", ".join(map(_layers, entry))
    return str(entry["layer"] if isinstance(entry, dict) else entry)


def _brief(value: object) -> str:
    text = json.dumps(value) if isinstance(value, list | dict | bool) else value_text(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def shared_random_numbers(configs: list[Config]) -> str:
    """A sentence, if any runs do: a seed and a width fix a network's random numbers."""
    uses = Counter((config["seed"], width) for config in configs for width in config["widths"])
    seeds = sorted({seed for (seed, _), count in uses.items() if count > 1})
    if not seeds:
        return ""
    which = f"seed {seeds[0]}" if len(seeds) == 1 else "one seed"
    return (
        f"Runs of {which} share their random numbers at each width, so their errors are correlated."
    )
