"""Running a command: plan its jobs, claim their folders, run them, and report."""

import os
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from ...stats.verdicts import FAILS
from ..config.composing import Composer
from ..config.plain import as_plain, hydra_files
from ..config.sweeping import JobConfigs, swept_jobs
from ..report.outcome import one_line
from ..running import cluster
from ..running.planning import Planner, ReadyJob, RefusedJob
from ..running.slots import Slots, usable_cores
from ..running.tasks import Task, attempt, run_launched, run_task
from ..store.admission import require_same_sweep
from ..store.damage import result_damage
from ..store.files import Record
from ..store.folder import FINISHED, Folder
from ..store.membership import own_settings
from . import console


@dataclass(frozen=True)
class Outcome:
    folder: Folder
    sweep: Record | None  # its summary
    strict_failure: str | None  # under strict=true, the verdicts that fail, in words

    @property
    def failed_runs(self) -> str | None:
        """Of a sweep, in words."""
        jobs = self.sweep["jobs"] if self.sweep else []
        failed = [job for job in jobs if job["status"] != FINISHED]
        if not failed:
            return None
        first = failed[0]
        return (
            f"{len(failed)} of {len(jobs)} runs failed, first run {first['run']} "
            f"({first['label']}): {first['error']}"
        )


def launch(composer: Composer, multirun: bool) -> Outcome:
    """Run one job or a sweep. A sweep goes on after an error; one job raises it."""
    master, is_sweep = composer.master(multirun)
    if master.out in (None, ""):
        raise ValueError("out must name a folder")
    out = Path(str((master.hydra.sweep if is_sweep else master.hydra.run).dir)).expanduser()
    here = "Slurm" not in master.hydra.launcher._target_
    if is_sweep:
        jobs = swept_jobs(composer, master)
        planner = Planner(JobConfigs(composer, jobs[0].values), len(jobs), here)
        plans = [planner.plan(*job, out / str(number)) for number, job in enumerate(jobs)]
    else:
        plans = [Planner(JobConfigs(composer), 1, here).plan(composer.overrides, {}, out)]
    ready = [each for each in plans if isinstance(each, ReadyJob)]
    if not ready:
        reasons = (each.error for each in plans if isinstance(each, RefusedJob))
        raise ValueError("; ".join(dict.fromkeys(reasons)))
    folder, entries = Folder(out), [each.entry for each in plans]

    def require_folders() -> None:
        if is_sweep:
            require_same_sweep(folder, entries)
        for each in plans:
            each.require_folder()

    require_folders()  # before the lock, so that a refused folder doesn't even gain its file
    from ..running.disk import require_room
    from ..running.repairing import announce_damage

    require_room(out, [(each.setup, each.folder) for each in ready], is_sweep)
    with folder.owned():
        require_folders()
        if is_sweep:
            announce_damage(folder)
            whole = hydra_files(
                master, as_plain(master, resolve=False, out=out), composer.overrides
            )
            shared = ready[0].setup.job.config | {"out": str(out)}
            files = {"multirun.yaml": whole[".hydra/hydra.yaml"] + whole[".hydra/config.yaml"]}
            own = {e.folder.path.name: own_settings(e.setup.job.config, shared) for e in ready}
            with folder.beginning({"jobs": entries, "config": shared, "settings": own}, files):
                pass
        console.announce([each.setup.job.data.description for each in ready], out)
        if not all(each.plots for each in ready):
            console.say(
                "Figures of single runs wait for nngp-report; plots=true draws them at once."
            )
        errors = _run_all(composer, master, ready, out)
        if is_sweep:
            from ..running.combining import combine

            summary = combine(folder, errors)
            is_whole = summary["status"] == FINISHED
            return Outcome(folder, summary, _strict_failure(ready, is_sweep) if is_whole else None)
        if errors:
            raise ValueError(*errors.values())
        return Outcome(folder, None, _strict_failure(ready, is_sweep))


def _strict_failure(finished: list[ReadyJob], is_sweep: bool) -> str | None:
    failing = [
        f"{verdict['claim']} (run {each.folder.path.name})" if is_sweep else verdict["claim"]
        for each in finished
        if each.strict
        for verdict in each.folder.require_summary()["verdicts"]
        if verdict["verdict"] == FAILS
    ]
    if not failing:
        return None
    others = f" and {len(failing) - 1} more" if len(failing) > 1 else ""
    return f'strict=true, and the verdict is "{FAILS}" for {failing[0]}{others}'


def _run_all(
    composer: Composer, master: DictConfig, ready: list[ReadyJob], out: Path
) -> dict[str, str]:
    """Run the jobs that aren't finished; return the errors by run."""
    from ..running.finishing import finish, redraw
    from ..running.repairing import announce_damage, set_aside_state

    todo, errors = [], dict[str, str | None]()
    for each in ready:
        folder, damage = each.folder, announce_damage(each.folder)
        set_aside_state(folder, damage)
        finished = folder.finished_sizes == each.setup.sizes == folder.sizes
        if not finished or damage.results or damage.draws:
            each.begin()
            todo.append(each)
        elif damage.others or (each.plots and folder.require_summary().get("plots_wait")):
            each.begin()
            errors[folder.path.name] = attempt(
                folder, partial(redraw, folder, each.setup.experiment.plot)
            )
    work = [
        (each, each.task(shard))
        for each in todo
        for shard in range(each.setup.job.config["shards"])
    ]
    if "BasicLauncher" in master.hydra.launcher._target_ or not work:
        with console.progress(len(work)) as advance:
            outcomes = [run_task(task, advance, setup=each.setup) for each, task in work]
    else:
        outcomes = _through_launcher(composer, master, [task for _, task in work], out)
    errors |= {each.folder.path.name: error for (each, _), error in zip(work, outcomes) if error}
    for each in todo:
        name = each.folder.path.name
        if each.setup.job.config["shards"] > 1 and name not in errors:
            errors[name] = attempt(
                each.folder, partial(finish, each.setup, each.folder, each.plots)
            )
    return {name: error for name, error in errors.items() if error}


def _through_launcher(
    composer: Composer, master: DictConfig, tasks: list[Task], out: Path
) -> list[str | None]:
    logs, launcher = out.resolve() / ".launcher", master.hydra.launcher
    logs.mkdir(exist_ok=True)
    folders = [Folder(task.path) for task in tasks]
    # Slots concern this machine alone, and `out` may be on a file system without locks.
    with (
        tempfile.TemporaryDirectory(prefix="nngp-slots-") as local,
        console.waiting(f"{len(tasks)} tasks are with the launcher"),
    ):
        slots = None if "Slurm" in launcher._target_ else _slots(Path(local), launcher, tasks)
        if cluster.is_submitit(launcher):
            outcomes = cluster.run_tasks(master, tasks, slots, logs)
        else:
            try:
                run = partial(run_launched, tasks, slots)
                workers = slots.count if slots and slots.are_kept else None
                outcomes = composer.launch(master, run, len(tasks), logs, workers)
            except Exception as error:  # a worker died; the others' results are on disk
                cause = f"the launcher stopped ({one_line(error)[:200]})"
                outcomes = [f.failure or f"{cause}; see {os.path.relpath(logs)}" for f in folders]
    for folder in set(folders):
        folder.wait_for_workers()
    # A worker can die after its work is done.
    return [None if error and _is_done(f) else error for f, error in zip(folders, outcomes)]


def _is_done(folder: Folder) -> bool:
    return folder.status == FINISHED and not folder.failure and not result_damage(folder)


def _slots(folder: Path, launcher: DictConfig, tasks: list[Task]) -> Slots:
    import torch

    cores, asked = usable_cores(), launcher.get("n_jobs", -1)
    gpus = 0 if tasks[0].config["device"] == "cpu" else torch.cuda.device_count()
    if asked > 0:
        count = asked
    elif gpus:
        count = gpus
    else:
        count = max(1, cores + 1 + asked)  # as in joblib, -1 is all cores and -2 all but one
    return Slots(folder, min(count, len(tasks)), cores, are_kept="Joblib" in launcher._target_)
