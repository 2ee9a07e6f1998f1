"""Running a command: plan its jobs, claim their folders, run them, and report."""

import os
from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from . import console
from .composing import Composer, resolved
from .folder import FINISHED, Folder
from .outcome import one_line
from .planning import Planned, plan
from .slots import Slots, usable_cores
from .tasks import Task, attempt, run_launched, run_task


def launch(composer: Composer, multirun: bool) -> int:
    """Run one job or a sweep, and return the exit status."""
    master, is_sweep = composer.master(multirun)
    if master.out in (None, ""):
        raise ValueError("out must name a folder")
    out = Path(str((master.hydra.sweep if is_sweep else master.hydra.run).dir)).expanduser()
    here = "Slurm" not in master.hydra.launcher._target_
    if is_sweep:
        jobs = enumerate(composer.jobs(master))
        plans = [plan(composer, *job, out / str(number), here) for number, job in jobs]
    else:
        plans = [plan(composer, composer.overrides, {}, out, here)]
    if all(each.error for each in plans):
        raise ValueError("; ".join(dict.fromkeys(str(each.error) for each in plans)))
    folder, entries = Folder(out), [each.entry for each in plans]

    def require_folders() -> None:
        if is_sweep:
            folder.require_same_sweep(entries)
        for each in plans:
            each.require_folder()

    require_folders()  # before the lock, so that a refused folder doesn't even gain its file
    with folder.owned():
        require_folders()
        ready = [each for each in plans if not each.error]
        if is_sweep:
            whole = resolved(master, out, strict=False)
            shared = ready[0].job.config | {"out": str(out)}
            files = {"multirun.yaml": "".join(list(whole.hydra_files.values())[1::-1])}
            folder.begin({"jobs": entries, "config": shared}, files)
        console.announce([each.job.data.description for each in ready], out)
        errors = _run_all(composer, master, ready, out)
        if not is_sweep:
            for error in errors.values():
                raise ValueError(error)
            console.show_run(folder)
            return 0
        from .combining import combine

        return console.show_sweep(folder, combine(folder, errors))


def _run_all(
    composer: Composer, master: DictConfig, ready: list[Planned], out: Path
) -> dict[str, str]:
    """Run the jobs that aren't finished; return the errors by run."""
    from .finishing import finish

    todo = [p for p in ready if not p.folder.is_complete(p.job.draws)]
    for each in todo:
        each.begin()
    work = [
        (each, Task(each.folder.path.resolve(), each.job.config, each.job.identity, shard))
        for each in todo
        for shard in range(each.job.config["shards"])
    ]
    if "BasicLauncher" in master.hydra.launcher._target_ or not work:
        with console.progress(len(work)) as advance:
            outcomes = [run_task(task, advance, job=each.job) for each, task in work]
    else:
        outcomes = _through_launcher(composer, master, [task for _, task in work], out)
    errors = {each.folder.path.name: error for (each, _), error in zip(work, outcomes) if error}
    for each in todo:
        name = each.folder.path.name
        if each.job.config["shards"] > 1 and name not in errors:
            errors[name] = attempt(each.folder, partial(finish, each.job, each.folder)) or ""
        each.job = None  # its theory can be large
    return {name: error for name, error in errors.items() if error}


def _through_launcher(
    composer: Composer, master: DictConfig, tasks: list[Task], out: Path
) -> list[str | None]:
    logs, launcher, slots = out.resolve() / ".launcher", master.hydra.launcher, None
    logs.mkdir(exist_ok=True)
    if "Slurm" not in launcher._target_:
        import torch

        cores, asked = usable_cores(), launcher.get("n_jobs", -1)
        on_gpus = torch.cuda.device_count() * (tasks[0].config["device"] != "cpu")
        count = asked if asked > 0 else on_gpus or max(1, cores + 1 + asked)
        slots = Slots(logs, min(count, len(tasks)), cores)
    try:
        with console.waiting(f"{len(tasks)} tasks are with the launcher"):
            run = partial(run_launched, tasks, slots)
            return composer.launch(master, run, len(tasks), logs)
    except Exception as error:  # a worker died; the others' results are on disk
        folders = [Folder(task.path) for task in tasks]
        for folder in folders:
            folder.wait_for_workers()
        cause = f"the launcher stopped ({one_line(error)[:200]}); see {os.path.relpath(logs)}"
        return [None if f.status == FINISHED else f.failure or cause for f in folders]
