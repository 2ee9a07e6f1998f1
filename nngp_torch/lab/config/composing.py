"""All use of Hydra: from a command line to configs, and to its launchers.

`@hydra.main` would write into a folder before we could refuse it, and would hide every failure of
a sweep but the first. So Hydra composes and launches, and the lab owns the order of events.
"""

import argparse
import copy
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ...arguments import nearest
from .schema import Config, flatten, unknown_key

MAX_JOBS = 10_000


@dataclass(frozen=True)
class Composed:
    config: Config
    hydra_files: dict[str, str]


class Composer:
    def __init__(self, arguments: argparse.Namespace) -> None:
        version.setbase("1.3")
        GlobalHydra.instance().clear()
        search_path = create_config_search_path("pkg://nngp_configs")
        for folder in filter(None, (arguments.config_path, arguments.config_dir)):
            if not Path(folder).is_dir():
                raise ValueError(f"the config folder {folder} doesn't exist")
            # First in the path: a user's file wins over a packaged one of the same name.
            search_path.prepend("command-line", f"file://{Path(folder).resolve()}")
        self.hydra = Hydra.create_main_hydra2("nngp", search_path)
        self.name: str = arguments.config_name or "config"
        self.overrides: list[str] = arguments.overrides
        self._parser = OverridesParser.create(config_loader=self.hydra.config_loader)

    def compose(self, overrides: list[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        try:
            return self.hydra.compose_config(self.name, overrides, mode)
        except (HydraException, OmegaConfBaseException) as error:
            raise self._explained(error, overrides) from error

    def _explained(self, error: Exception, overrides: list[str]) -> ValueError:
        text = str(error)
        if isinstance(error, MissingConfigException) and error.options:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            guess = nearest(name.lower(), error.options)
            hint = f" (did you mean {guess}?)" if guess else ""
            return ValueError(
                f"{group} must be one of {', '.join(error.options)}; got {name!r}{hint}"
            )
        if match := re.match(r"Could not override '([^']+)'\.\s+To append", text):
            groups = self.hydra.list_all_config_groups()
            choices = [
                each for each in overrides if each.split("=")[0] in groups and "," not in each
            ]
            known = dict(
                flatten(_plain(self.hydra.compose_config(self.name, choices, RunMode.RUN), False))
            )
            if any(key.startswith(f"{match[1]}.") for key in known) or match[1] in known:
                return ValueError(
                    f"{match[1]} already has entries; add to them with ++{match[1]}=…"
                )
            return unknown_key(match[1], [*known, *(g for g in groups if "hydra" not in g)])
        if match := re.match(r"Ambiguous value for argument '(.+)'", text):
            return ValueError(f"{match[1]}: add -m to sweep over these values, or [ ] for a list")
        if override := getattr(error, "override", None):
            return ValueError(
                f"can't parse {override}; write key=value, and text with special characters as \"key='a b'\""
            )
        return ValueError(
            text.split("\n")[0] + (f" ({error.__cause__})" if error.__cause__ else "")
        )

    def master(self, multirun: bool) -> tuple[DictConfig, bool]:
        """The config without the swept keys, and whether this is a sweep."""
        master = self.compose(self.overrides, RunMode.MULTIRUN)
        sweep = multirun or master.hydra.mode == RunMode.MULTIRUN
        if not sweep and any(
            o.is_sweep_override() for o in self._parser.parse_overrides(self.overrides)
        ):
            self.compose(self.overrides)  # for its message
        return master, sweep

    def jobs(self, master: DictConfig) -> list[tuple[list[str], dict[str, Any]]]:
        """Each job's overrides, and the values of the swept keys."""
        preset = [f"{key}={value}" for key, value in (master.hydra.sweeper.params or {}).items()]
        overrides = self._parser.parse_overrides([*preset, *self.overrides])
        last = {each.get_key_element(): each for each in overrides}
        swept, count = [key for key, each in last.items() if each.is_sweep_override()], 1
        if "out" in swept:
            raise ValueError("out can't be swept: a sweep has one folder")
        for key in swept:
            count *= sum(1 for _ in zip(last[key].sweep_string_iterator(), range(MAX_JOBS + 1)))
        if not 0 < count <= MAX_JOBS:
            raise ValueError(
                f"a sweep must have from 1 to {MAX_JOBS:,} jobs; check {', '.join(swept)}"
            )
        (batch,) = BasicSweeper.split_arguments(overrides, None)
        return [(each, self._values(each, swept)) for each in batch]

    def _values(self, overrides: list[str], swept: list[str]) -> dict[str, Any]:
        values = {}
        for line in (each for each in overrides if each.split("=")[0] in swept):
            override = self._parser.parse_override(line)
            value = override.value()
            usable = isinstance(value, str | int) or (
                isinstance(value, float) and value - value == 0
            )
            values[override.key_or_group] = value if usable else line.partition("=")[2]
        return values

    def job(self, overrides: list[str], out: Path) -> Composed:
        return resolved(self.compose(overrides), out)

    def launch(
        self, master: DictConfig, run: Callable[[int], Any], count: int, logs: Path
    ) -> list[Any]:
        """Call run(0) … run(count − 1) through the configured launcher."""
        quiet = [
            f"hydra.sweep.dir='{_escaped(logs)}'",
            "hydra.sweep.subdir=.",
            "hydra.output_subdir=null",
            "hydra.job.chdir=false",
        ]
        own = [each for each in self.overrides if re.match(r"[+~]*(hydra|launcher)\b", each)]
        config = copy.deepcopy(master)
        OmegaConf.set_readonly(config.hydra, False)
        config.hydra.sweep.dir = str(logs)
        config.hydra.overrides.hydra = []
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(self.hydra.config_loader, Callbacks(None)),
            task_function=lambda job: run(job.task),
            config=config,
        )
        fixed = [each for each in own if not each.lstrip("+").startswith("hydra.sweeper")]
        returns = launcher.launch([[*fixed, *quiet, f"+task={n}"] for n in range(count)], 0)
        return [each.return_value for each in returns]


def _escaped(path: Path) -> str:
    return str(path).replace("'", "\\'").replace("${", "\\${")


def _plain(config: DictConfig, resolve: bool = True) -> Config:
    task = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    try:
        plain: Any = OmegaConf.to_container(task, resolve=resolve, throw_on_missing=resolve)
    except OmegaConfBaseException as error:
        problem = "is required" if "Missing mandatory" in str(error) else str(error).split("\n")[0]
        raise ValueError(f"{error.full_key} {problem}") from error
    return dict(plain)


def resolved(config: DictConfig, out: Path, strict: bool = True) -> Composed:
    """A plain config, and the files that Hydra keeps beside a run."""
    plain = _plain(config, strict) | {"out": str(out)}
    return Composed(
        plain,
        {
            ".hydra/config.yaml": OmegaConf.to_yaml(plain),
            ".hydra/hydra.yaml": OmegaConf.to_yaml(OmegaConf.masked_copy(config, ["hydra"])),
            ".hydra/overrides.yaml": OmegaConf.to_yaml(config.hydra.overrides.task),
        },
    )
