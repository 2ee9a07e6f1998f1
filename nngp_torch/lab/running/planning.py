"""Checking every job of a command before anything is written."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.schema import Config, draws_plots, is_strict, normalised
from ..config.sweeping import JobConfigs, SweptValues
from ..report.outcome import one_line
from ..store.admission import require_same_run
from ..store.files import Record
from ..store.folder import INPUTS, Folder, reference_width
from ..store.progress import Progress
from .tasks import Task

if TYPE_CHECKING:
    from ..data.dataset import Dataset
    from .setup import Setup

_JOBS_CHECKED_AT_ONCE = 32  # the others of a sweep are checked against the machine as they start


@dataclass(frozen=True)
class RefusedJob:
    folder: Folder
    values: SweptValues
    error: str

    @property
    def entry(self) -> Record:
        """In a sweep's manifest."""
        return {"run": self.folder.path.name, "values": self.values, "error": self.error}

    def require_folder(self) -> None:
        require_same_run(self.folder, None, {})


@dataclass(frozen=True)
class ReadyJob:
    folder: Folder
    values: SweptValues
    setup: "Setup"
    hydra_files: Callable[[], dict[str, str]]
    strict: bool
    plots: bool
    is_checked: bool  # against this machine's devices and memory

    @property
    def entry(self) -> Record:
        """In a sweep's manifest."""
        return {"run": self.folder.path.name, "values": self.values, "error": None}

    def require_folder(self) -> None:
        require_same_run(self.folder, self.setup.identity, self.setup.sizes)

    def task(self, shard: int) -> Task:
        path, setup = self.folder.path.resolve(), self.setup
        return Task(path, setup.job.config, setup.identity, shard, self.plots, self.is_checked)

    def begin(self) -> None:
        begin_run(self.setup, self.folder, self.hydra_files())


def begin_run(setup: "Setup", folder: Folder, hydra_files: dict[str, str]) -> None:
    """Write its manifest and inputs, keeping what tells the earlier draws apart."""
    from .sampling import study_names

    config = setup.job.config
    earlier = folder.require_manifest() if folder.has_results else {"config": config}
    manifest = {
        "config": config,
        "identity": setup.identity.record,
        "working_folder": str(Path.cwd()),
        "studies": study_names(setup, earlier),
        "reference_width": reference_width(earlier),
    }
    if setup.is_auto:
        manifest["progress"] = (earlier.get("progress") or asdict(Progress())) | {"stopped": None}
    with folder.beginning(manifest, hydra_files) as writer, writer.file(INPUTS) as file:
        setup.job.data.save(file)


class Planner:
    """For a command's `jobs`. `here` is false for a cluster, whose machines can't be seen from this."""

    def __init__(self, configs: JobConfigs, jobs: int, here: bool) -> None:
        self._configs, self._jobs = configs, jobs
        self._checks_left = _JOBS_CHECKED_AT_ONCE if here else 0
        self._datasets: dict[str, Dataset] = {}

    def plan(self, overrides: list[str], values: SweptValues, out: Path) -> ReadyJob | RefusedJob:
        try:
            composed = self._configs.job(overrides, out)
            config = normalised(composed.config)
            strict, plots = is_strict(composed.config), draws_plots(composed.config, self._jobs)
            setup, is_checked = self._setup(config), self._checks_left > 0
            if is_checked:
                setup.check_resources()
                self._checks_left -= 1
        except Exception as error:
            return RefusedJob(Folder(out), values, one_line(error))
        return ReadyJob(Folder(out), values, setup, composed.hydra_files, strict, plots, is_checked)

    def _setup(self, config: Config) -> "Setup":
        from .setup import Setup  # only now: a typo is answered without waiting for torch

        key = json.dumps(config["data"])
        setup = Setup.of(config, self._datasets.get(key))
        if config["data"]["_target_"].startswith("nngp_torch."):  # a user's code must be digested
            self._datasets[key] = setup.job.data
        return setup
