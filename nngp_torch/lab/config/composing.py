"""Hydra's own machinery: from a command line to configs, and to its launchers.

`@hydra.main` would write into a folder before we could refuse it, and would hide every failure of
a sweep but the first. So Hydra composes and launches, and the lab owns the order of events.
"""

import argparse
import copy
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigIndexError,
    ConfigKeyError,
    OmegaConfBaseException,
)

from . import hydra_errors, network_files
from .plain import as_plain
from .schema import Config, is_layer_list

Result = TypeVar("Result")

_NO_SUCH_KEY = (ConfigAttributeError, ConfigIndexError, ConfigKeyError)
NETWORK_KEY = re.compile(r"network\.(\w+)[.=]")
_NETWORK_DEFAULTS = "network_defaults"  # the group in which an experiment adjusts the network


def argument_parser() -> argparse.ArgumentParser:
    """For Hydra's flags, and the overrides."""
    parser: argparse.ArgumentParser = get_args_parser()
    parser.prog = "nngp"
    return parser


@contextmanager
def restoring_hydra() -> Iterator[None]:
    """A caller may have a Hydra of its own, which is global."""
    holder, versions = GlobalHydra.instance(), version.VersionBase.instance()
    own, base = holder.hydra, versions.getbase()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = own
        version.VersionBase.instance().version_base = base


def compose(*overrides: str) -> Config:
    """The resolved config that the command `nngp` would run with these overrides."""
    with restoring_hydra():
        return as_plain(Composer(argument_parser().parse_args([])).checked(list(overrides)))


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
        self.parser = OverridesParser.create(config_loader=self.hydra.config_loader)
        self.parsed: Callable[[str], Override] = cache(self.parser.parse_override)

    def compose(self, overrides: list[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """Hydra's config, with its interpolations unresolved."""
        return self._composed(overrides, mode)[0]

    def for_hydra(self, overrides: list[str]) -> list[str]:
        """Overrides from which Hydra alone composes the same config, for its own flags."""
        return self._composed(overrides, RunMode.RUN)[1]

    def _composed(self, overrides: list[str], mode: RunMode) -> tuple[DictConfig, list[str]]:
        try:
            overrides = [self._with_file_registered(line) for line in overrides]
            config = self.hydra.compose_config(self.name, overrides, mode)
            is_a_module = "build" in (config.get("network") or ())
            is_complete = is_a_module or _has_layer_list(config)
            if is_complete and config.hydra.runtime.choices.get(_NETWORK_DEFAULTS):
                # It has its own depth and variances, which no experiment may change.
                overrides = [*overrides, f"~{_NETWORK_DEFAULTS}"]
                config = self.hydra.compose_config(self.name, overrides, mode)
        except (HydraException, OmegaConfBaseException) as error:
            raise self._explained(error, overrides, mode) from error
        return config, overrides

    def _with_file_registered(self, line: str) -> str:
        """network=my_net.yaml becomes the choice of a config that holds that file."""
        if not line.startswith("network="):
            return line
        override = self.parser.parse_override(line)
        file = "" if override.is_sweep_override() else str(override.value())
        if not file.endswith(network_files.SUFFIXES):
            return line
        choices = self.hydra.config_loader.get_group_options("network")
        if file.removesuffix(".yaml") in choices and not Path(file).is_file():
            return line  # Hydra takes network=mlp.yaml for network=mlp
        return f"network={network_files.register(file)}"

    def _group_choices(self, overrides: list[str]) -> list[str]:
        """Those that choose one config file, such as network=mlp."""
        groups = self.hydra.list_all_config_groups()
        return [
            line
            for line, each in zip(overrides, self.parser.parse_overrides(overrides))
            if each.key_or_group in groups and not each.is_sweep_override()
        ]

    def _explained(self, error: Exception, overrides: list[str], mode: RunMode) -> ValueError:
        if isinstance(error, OverrideParseException):
            return ValueError(
                f"can't parse {error.override}; write key=value, and text with special characters "
                "as \"key='a b'\""
            )
        if isinstance(error, MissingConfigException) and error.options:
            return hydra_errors.no_such_choice(error)
        parsed, cause = self.parser.parse_overrides(overrides), error.__cause__
        swept = [each for each in parsed if each.is_sweep_override()]
        if swept and mode == RunMode.RUN:
            return ValueError(
                f"{swept[0].input_line}: add -m to sweep over these values, or [ ] for a list"
            )
        if isinstance(cause, _NO_SUCH_KEY):
            choices = self._group_choices(overrides)
            values = [each for each in parsed if each.input_line not in choices]
            if culprit := hydra_errors.override_of(hydra_errors.dotted_key(cause), values):
                known = as_plain(self.compose(choices), resolve=False)
                groups = list(self.hydra.list_all_config_groups())
                return hydra_errors.no_such_key(culprit, known, groups)
        detail = f" ({hydra_errors.first_line(cause)})" if cause else ""
        return ValueError(hydra_errors.first_line(error) + detail)

    def checked(self, overrides: list[str]) -> DictConfig:
        """As `compose`, but it refuses a key beside a list of layers that would have no effect."""
        config = self.compose(overrides)
        if not _has_layer_list(config):
            return config
        as_plain(config)  # a broken interpolation is the more likely mistake, so it is named first
        unused = network_files.unused_keys(config)
        if not unused:
            return config
        # An override may have replaced the only layer that used one of the file's own values.
        original = self.compose(self._group_choices(overrides))
        if _has_layer_list(original):
            once_used = original.network.keys() - network_files.unused_keys(original)
            unchanged = [k for k in once_used if original.network[k] == config.network.get(k)]
            unused = [key for key in unused if key not in unchanged]
        if unused:
            raise network_files.not_used(unused[0], config)
        return config

    def master(self, multirun: bool) -> tuple[DictConfig, bool]:
        """The config without the swept keys, and whether this is a sweep."""
        try:
            parsed, shared = self.parser.parse_overrides(self.overrides), self.overrides
        except OverrideParseException as error:
            raise self._explained(error, self.overrides, RunMode.MULTIRUN) from error
        if any(each.key_or_group == "network" and each.is_sweep_override() for each in parsed):
            shared = [line for line in shared if not NETWORK_KEY.match(line)]
        master = self.compose(shared, RunMode.MULTIRUN)
        sweep = multirun or master.hydra.mode == RunMode.MULTIRUN
        if not sweep and any(each.is_sweep_override() for each in parsed):
            self.compose(self.overrides)  # for its message
        return master, sweep

    def combinations(self, overrides: list[Override]) -> list[list[str]]:
        """The overrides of each job that these sweep over."""
        (batch,) = BasicSweeper.split_arguments(overrides, None)
        return batch

    def launch(
        self,
        master: DictConfig,
        run: Callable[[int], Result],
        count: int,
        logs: Path,
        workers: int | None = None,
    ) -> list[Result]:
        """Call run(0) … run(count − 1) through the configured launcher, with so many `workers` if given."""
        quiet = [
            f"hydra.sweep.dir={quoted(str(logs))}",
            "hydra.sweep.subdir=.",
            "hydra.output_subdir=null",
            "hydra.job.chdir=false",
        ]
        own = [each for each in self.overrides if re.match(r"[+~]*(hydra|launcher)\b", each)]
        config = copy.deepcopy(master)
        OmegaConf.set_readonly(config.hydra, False)
        config.hydra.sweep.dir = str(logs)
        config.hydra.overrides.hydra = []
        if workers:
            config.hydra.launcher.n_jobs = workers
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(self.hydra.config_loader, Callbacks(None)),
            task_function=lambda job: run(job.task),
            config=config,
        )
        fixed = [each for each in own if not each.lstrip("+").startswith("hydra.sweeper")]
        returns = launcher.launch([[*fixed, *quiet, f"+task={n}"] for n in range(count)], 0)
        return [each.return_value for each in returns]


def _has_layer_list(config: DictConfig) -> bool:
    return is_layer_list({"_target_": OmegaConf.select(config, "network._target_")})


def quoted(text: str) -> str:
    """As the value of an override, which Hydra then takes literally."""
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()
