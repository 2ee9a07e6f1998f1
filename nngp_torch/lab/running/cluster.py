"""Running tasks through submitit, on SLURM or on this machine.

Hydra's plugin submits one array of any size, stops waiting at the first failure, and keeps no
handle to cancel with. So its settings are read here, and submitit is called directly.
"""

import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, cast

from omegaconf import DictConfig, OmegaConf

from ..config.schema import Config
from ..report.outcome import one_line
from .slots import Slots
from .tasks import Task, run_launched

if TYPE_CHECKING:
    import submitit

    Submitted = submitit.Job[str | None]

MAX_ARRAY = 1000  # SLURM's default MaxArraySize is 1,001
_PLUGIN = "hydra_plugins.hydra_submitit_launcher.submitit_launcher"
_EXECUTORS = {f"{_PLUGIN}.SlurmLauncher": "slurm", f"{_PLUGIN}.LocalLauncher": "local"}
# submitit takes these for the end of a job, but SLURM will run it yet.
_WILL_CONTINUE = ("CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "REQUEUE", "RESV")
_POLL = 0.5  # seconds
_SHARED_DISK_DELAY = 30.0  # seconds until a node's file is sure to show here


def is_submitit(launcher: DictConfig) -> bool:
    return launcher._target_ in _EXECUTORS


class _Requeued(BaseException):
    """Passes every handler of failures, including those that catch a user's `SystemExit`."""


@dataclass(frozen=True)
class _Work:
    """What submitit pickles and calls."""

    task: Task
    slots: Slots | None
    environment: dict[str, str]

    def __call__(self) -> str | None:
        import submitit

        os.environ.update(self.environment)
        warning = submitit.JobEnvironment._usr_sig()
        requeue = cast(Callable[[int, FrameType | None], None], signal.getsignal(warning))
        exits: list[SystemExit] = []

        def on_warning(number: int, frame: FrameType | None) -> None:
            try:
                requeue(number, frame)
            except SystemExit as exit:
                exits.append(exit)
                signal.signal(warning, signal.SIG_IGN)  # let the draws be saved
                raise _Requeued from None

        signal.signal(warning, on_warning)
        try:
            return run_launched([self.task], self.slots, 0)
        finally:
            if exits:  # whatever became of `_Requeued`, a result now would end the waiting
                raise exits[0]

    def checkpoint(self) -> "submitit.helpers.DelayedSubmission":
        """The same call continues, since its progress is in the run's folder."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def _executor(master: DictConfig, logs: Path, arrays: int) -> "submitit.AutoExecutor":
    import submitit
    from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

    kind = _EXECUTORS[master.hydra.launcher._target_]
    settings = cast(Config, OmegaConf.to_container(master.hydra.launcher, resolve=True))
    del settings["_target_"]
    folder = settings.pop("submitit_folder")
    if Path(folder) == Path(str(master.hydra.sweep.dir), ".submitit", "%j"):  # Hydra's default
        folder = logs / ".submitit" / "%j"
    if "array_parallelism" in settings:
        settings["array_parallelism"] = max(1, settings["array_parallelism"] // arrays)
    common = OmegaConf.structured(BaseQueueConf).keys()
    named = {key if key in common else f"{kind}_{key}": value for key, value in settings.items()}
    timeouts = f"{kind}_max_num_timeout"
    initial = {timeouts: named.pop(timeouts)} if timeouts in named else {}
    executor = submitit.AutoExecutor(folder, cluster=kind, **initial)
    executor.update_parameters(**named)
    return executor


def run_tasks(
    master: DictConfig, tasks: list[Task], slots: Slots | None, logs: Path
) -> list[str | None]:
    """Each task's error, once all have ended. `slots` is None for SLURM. Ctrl-C cancels them."""
    on_slurm = slots is None
    size = MAX_ARRAY if on_slurm else 1
    starts = range(0, len(tasks), size)
    executor = _executor(master, logs, len(starts))
    environment = {str(key): str(value) for key, value in master.hydra.job.env_set.items()}
    jobs: list[Submitted] = []
    refusal = None
    try:
        for start in starts:
            array = [_Work(task, slots, environment) for task in tasks[start : start + size]]
            try:
                jobs += executor.submit_array(array)
            except Exception as error:  # as at a limit on queued jobs; the earlier arrays go on
                refusal = f"it could not be submitted ({one_line(error)[:200]})"
                break
        _wait(jobs)
    except BaseException:
        _cancel(jobs, on_slurm)
        raise
    deadline = time.monotonic() + (_SHARED_DISK_DELAY if on_slurm else 0)
    return [*(_outcome(job, deadline) for job in jobs), *[refusal] * (len(tasks) - len(jobs))]


def _has_ended(job: "Submitted") -> bool:
    return job.done() and (_has_result(job) or not job.state.startswith(_WILL_CONTINUE))


def _has_result(job: "Submitted") -> bool:
    return job.task(0).paths.result_pickle.exists()


def _wait(jobs: list["Submitted"]) -> None:
    for job in jobs:
        while not _has_ended(job):
            time.sleep(_POLL)


def _cancel(jobs: list["Submitted"], on_slurm: bool) -> None:
    import submitit

    if on_slurm:  # by whole arrays, whose tasks are named 123_0, 123_1, …
        arrays = {job.job_id.partition("_")[0]: job.paths.folder for job in jobs}
        jobs = [submitit.SlurmJob(folder, array) for array, folder in arrays.items()]
    for job in jobs:
        job.cancel(check=False)
    # Local tasks take a moment to save their draws and to free the folder.
    deadline = time.monotonic() + (0 if on_slurm else 5)
    while time.monotonic() < deadline and not all(job.done() for job in jobs):
        time.sleep(_POLL / 5)


def _outcome(job: "Submitted", deadline: float) -> str | None:
    while not _has_result(job) and time.monotonic() < deadline:
        time.sleep(_POLL)
    if _has_result(job) and not job.task(0).exception():
        return job.task(0).result()
    return (
        f"task {job.job_id} was killed, or ran out of time too often (see "
        f"{os.path.relpath(job.paths.folder)}); the same command with the same out= continues"
    )
