"""One unit of work, a job or one of its shards, wherever a launcher runs it."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.schema import Config
from ..report.outcome import one_line
from ..store.folder import Folder
from ..store.identity import Identity
from ..store.timings import timed
from .notices import showing_notices
from .slots import Share, Slots, usable_cores

if TYPE_CHECKING:
    from .setup import Setup


@dataclass(frozen=True)
class Task:
    path: Path
    config: Config
    identity: Identity
    shard: int
    plots: bool = True
    is_checked: bool = True  # whether planning found that it fits this machine


def attempt(folder: Folder, work: Callable[[], None]) -> str | None:
    """Do the work; on failure, record and return its cause."""
    try:
        work()
    except (Exception, SystemExit) as error:
        with suppress(OSError):  # the disk may be the cause
            folder.record_failure(one_line(error), traceback.format_exc())
        return one_line(error)
    return None


def run_task(
    task: Task,
    advance: Callable[[float], None],
    share: Share | None = None,
    setup: "Setup | None" = None,
) -> str | None:
    # Imported here: a task that waits for a slot shouldn't hold torch's memory meanwhile.
    import torch

    from ...workers import device_name, pick_device, using
    from .finishing import finish
    from .resolving import Resolver
    from .sampling import sample_missing
    from .setup import Setup

    folder = Folder(task.path)

    def work() -> None:
        built = setup or Setup.of(task.config)
        stored = folder.require_manifest()["identity"]
        if built.identity != task.identity or stored != task.identity.record:
            raise ValueError("the inputs or the code changed after this job was launched")
        built, findings = built.in_folder(folder), None
        wanted = built.job.config["device"]
        if share:
            torch.set_num_threads(share.threads)
            wanted = share.device(wanted, torch.cuda.device_count())
        device = pick_device(wanted)
        with using(device):
            if setup is None or not task.is_checked:  # a cluster's limits show only on its nodes
                built.check_resources(str(device))
            with timed(folder, task.shard, device_name(device), torch.get_num_threads()):
                if built.is_auto:
                    resolver = Resolver(built, folder, str(device))
                    findings, built = resolver.run(advance), resolver.setup
                else:
                    built.experiment.prepare()
                    sample_missing(built, folder, task.shard, str(device), advance)
            if built.job.config["shards"] == 1:
                finish(built, folder, task.plots, findings)

    with folder.worked_on():
        error = attempt(folder, work)
    torch.cuda.empty_cache()  # for other jobs on this GPU; without a context it does nothing
    return error


def run_launched(tasks: list[Task], slots: Slots | None, number: int) -> str | None:
    """A launcher's entry. Without `slots`, a scheduler has already given the task its share."""
    if slots is None:
        return run_task(tasks[number], lambda _: None, Share(usable_cores(), 0))
    with slots.take() as share, showing_notices(slots.folder):
        return run_task(tasks[number], lambda _: None, share)
