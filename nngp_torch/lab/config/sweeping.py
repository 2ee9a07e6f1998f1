"""The configs of a sweep's jobs. Hydra takes 50 ms to compose one, and most differ only in values."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from .composing import Composed, Composer, as_plain, hydra_files


class JobConfigs:
    """Composes once for each choice of config files, and then only sets the `swept` keys."""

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
