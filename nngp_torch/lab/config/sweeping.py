"""A sweep's jobs: their overrides, and their configs."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from .composing import NETWORK_KEY, Composer
from .plain import as_plain, hydra_files
from .schema import Config

MAX_JOBS = 10_000
SweptValues = dict[str, str | int | float]  # by key


class SweptJob(NamedTuple):
    overrides: list[str]
    values: SweptValues


def swept_jobs(composer: Composer, master: DictConfig) -> list[SweptJob]:
    """For the config that `composer.master` gave."""
    preset = [f"{key}={value}" for key, value in (master.hydra.sweeper.params or {}).items()]
    overrides = composer.parser.parse_overrides([*preset, *composer.overrides])
    last = {each.get_key_element(): each for each in overrides}
    swept = [key for key, each in last.items() if each.is_sweep_override()]
    if "out" in swept:
        raise ValueError("out can't be swept: a sweep has one folder")
    count = math.prod(_choice_count(last[key]) for key in swept)
    if not 0 < count <= MAX_JOBS:
        raise ValueError(f"a sweep must have from 1 to {MAX_JOBS:,} jobs; check {', '.join(swept)}")
    jobs = composer.combinations(overrides)
    if "network" in swept:
        jobs = _with_their_own_keys(composer, jobs, swept)
    return [SweptJob(each, _values(composer, each, swept)) for each in jobs]


def _with_their_own_keys(
    composer: Composer, jobs: list[list[str]], swept: list[str]
) -> list[list[str]]:
    """In a sweep over networks, a fixed network.* key goes only to those that have it."""
    choices = [[line for line in job if line.startswith("network=")][-1] for job in jobs]
    keys = {choice: set(composer.compose([choice]).network) for choice in set(choices)}
    known = set().union(*keys.values())

    def is_for_others(line: str, choice: str) -> bool:
        key = NETWORK_KEY.match(line)
        return bool(key and key[1] in known - keys[choice] and f"network.{key[1]}" not in swept)

    return [
        [line for line in job if not is_for_others(line, choice)]
        for job, choice in zip(jobs, choices)
    ]


def _values(composer: Composer, overrides: list[str], swept: list[str]) -> SweptValues:
    values: SweptValues = {}
    for line in overrides:
        key, _, text = line.partition("=")
        if key in swept:
            override = composer.parsed(line)
            values[override.key_or_group] = _as_cell(override.value(), text)
    return values


def _choice_count(override: Override) -> int:
    """It stops beyond `MAX_JOBS`, since a range can be vast."""
    return len(list(islice(override.sweep_string_iterator(), MAX_JOBS + 1)))


def _as_cell(value: object, text: str) -> str | int | float:
    """A swept value as a table and JSON can hold it: itself, or else the text that was typed."""
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return text


@dataclass(frozen=True)
class Composed:
    config: Config
    hydra_files: Callable[[], dict[str, str]]  # written out only when the job begins


class JobConfigs:
    """Composes once for each choice of config files, and then only sets the `swept` keys.

    Hydra takes 50 ms to compose a config, and most jobs differ only in values.
    """

    def __init__(self, composer: Composer, swept: Collection[str] = ()) -> None:
        self._composer = composer
        options_of = composer.hydra.config_loader.get_group_options
        self._settable = {
            key
            for key in swept
            if re.fullmatch(r"[\w.]+", key) and not re.search(r"^hydra\b|_target_", key)
            if not options_of(key)
        }
        self._by_other_overrides: dict[tuple[str, ...], DictConfig] = {}

    def job(self, overrides: list[str], out: Path) -> Composed:
        values, others = self._split(overrides)
        config = self._by_other_overrides.get(others)
        if config is None:
            config = self._by_other_overrides[others] = self._composer.checked(overrides)
        else:
            for key, value in values.items():
                OmegaConf.update(config, key, value, merge=False)
        plain = as_plain(config, out=out)
        return Composed(plain, partial(hydra_files, config, plain, overrides))

    def _split(self, overrides: list[str]) -> tuple[dict[str, object], tuple[str, ...]]:
        """The values that can be set in a composed config, and the overrides less those values."""
        parsed = [self._composer.parsed(line) for line in overrides]
        keys = [each.key_or_group for each in parsed]
        values, others = dict[str, object](), []
        for line, key, each in zip(overrides, keys, parsed):
            related = [k for k in keys if f"{k}.".startswith(f"{key}.") or key.startswith(f"{k}.")]
            is_plain = not each.is_delete() and not set(line) & set("{$?")  # Hydra merges mappings
            if key in self._settable and is_plain and len(related) == 1:
                values[key] = each.value()
                line = line.partition("=")[0]
            others.append(line)
        return values, tuple(others)
