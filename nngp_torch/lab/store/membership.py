"""Whether a folder in a sweep holds the job that the sweep takes it for."""

from pathlib import PurePath

from ..config.schema import FREE_KEYS, GROUPS, Config
from .files import Damaged, Record
from .folder import Folder


def _by_key(config: Config) -> Record:
    """Only the groups are opened: a mapping such as `fixed_widths` is one value."""
    inner = {f"{group}.{key}": value for group in GROUPS for key, value in config[group].items()}
    return inner | {key: value for key, value in config.items() if key not in GROUPS}


def own_settings(config: Config, shared: Config) -> Record:
    """For a sweep's manifest: by dotted key, where a job's config differs from the `shared` one."""
    common = _by_key(shared)
    return {
        key: value
        for key, value in _by_key(config).items()
        if key not in common or common[key] != value
    }


def require_job(run: Folder, job: Record, sweep_manifest: Record) -> None:
    """Raises `Damaged` if the run's stored config is that of another job."""
    if run.manifest is None:
        return
    stored = _by_key(run.require_manifest()["config"])
    fix = "put the right folder back, or remove this one and repeat the command"
    if "settings" not in sweep_manifest:  # format 1, where only a run's `out` tells
        if PurePath(str(stored["out"])).name != job["run"]:
            raise Damaged(run.path, f"was written as {stored['out']}", fix)
        return
    expected = _by_key(sweep_manifest["config"]) | sweep_manifest["settings"][job["run"]]
    free = set(FREE_KEYS) - set(job["values"])
    for key in sorted(stored.keys() & expected.keys() - free):
        if stored[key] != expected[key]:
            difference = f"{key} is {stored[key]!r}, not {expected[key]!r}"
            raise Damaged(run.path, f"holds another job: {difference}", fix)
