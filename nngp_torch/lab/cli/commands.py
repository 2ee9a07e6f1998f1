"""The commands `nngp` and `nngp-report`."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

from ..config.composing import Composer, argument_parser, restoring_hydra
from ..report.outcome import one_line
from ..running.notices import showing_notices
from ..store.folder import Folder
from ..store.membership import require_job
from .figure_options import add_figure_options, asks_for_a_figure, save_chosen_figure

A_VERDICT_FAILS = 3  # the exit status under `strict`; 1 is an error, and 2 a wrong flag
_INTERRUPTED = 128 + signal.SIGINT  # as a shell reports it
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def _guarded(command: str, work: Callable[[], int]) -> int:
    """Any failure becomes one line and an exit status."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make a million lasting objects. Collecting among those took a fifth of a short command.
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        with showing_notices(), restoring_hydra():
            return work()
    except KeyboardInterrupt:
        print(
            f"{command}: interrupted; the same command with out=<its folder> continues",
            file=sys.stderr,
        )
        return _INTERRUPTED
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"{command}: {one_line(error)}", file=sys.stderr)
        return 1
    finally:
        gc.set_threshold(*thresholds)
        signal.signal(signal.SIGTERM, previous)


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if "--version" in argv:
        print(version("nngp-torch"))
        return 0
    # Read once, when torch loads: huge pages make its large arrays far quicker to fill.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    parser = argument_parser()
    return _guarded("nngp", partial(_dispatch, parser, parser.parse_intermixed_args(argv)))


def _dispatch(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    composer = Composer(arguments)
    hydra, name, overrides = composer.hydra, composer.name, composer.overrides
    if arguments.help:
        from .help import help_text

        print(help_text(composer))
    elif arguments.hydra_help:
        hydra.hydra_help(name, parser, arguments)
    elif arguments.cfg:
        overrides = composer.for_hydra(overrides)
        hydra.show_cfg(name, overrides, arguments.cfg, arguments.package, arguments.resolve)
    elif arguments.info:
        hydra.show_info(arguments.info, name, composer.for_hydra(overrides))
    elif arguments.shell_completion:
        hydra.shell_completion(name, overrides)
    elif arguments.experimental_rerun:
        raise ValueError(
            "--experimental-rerun reads a pickle; repeat the command with out= instead"
        )
    else:
        return _run(composer, arguments.multirun)
    return 0


def _run(composer: Composer, multirun: bool) -> int:
    from . import console
    from .launching import launch

    outcome = launch(composer, multirun)
    if outcome.sweep:
        console.show_sweep(outcome.folder, outcome.sweep)
    else:
        console.show_run(outcome.folder)
    if outcome.strict_failure:
        console.say(f"nngp: {outcome.strict_failure}; exit status {A_VERDICT_FAILS}", stderr=True)
        return A_VERDICT_FAILS
    return int(bool(outcome.failed_runs))


def report_main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="nngp-report",
        description="Rebuild the figures and report of a run or a sweep, finished or not.",
    )
    parser.add_argument("folder", type=Path)
    add_figure_options(parser)
    arguments = parser.parse_args(argv)
    if asks_for_a_figure(arguments):
        return _guarded("nngp-report", partial(save_chosen_figure, arguments))
    return _guarded("nngp-report", partial(_rebuild, Folder(arguments.folder), arguments.style))


def _rebuild(folder: Folder, style: list[str] | None) -> int:
    manifest = folder.require_manifest()
    from ..report.appearance import styled
    from ..running.combining import combine
    from ..running.repairing import rebuild, restore_sweep
    from . import console

    with styled(style), folder.owned():
        if not folder.is_sweep:
            rebuild(folder)
            console.show_run(folder)
            return 0
        restore_sweep(folder)
        errors = {}
        for job in (job for job in manifest["jobs"] if not job["error"]):
            run = folder.run(job["run"])
            try:
                require_job(run, job, manifest)
                if run.has_results:
                    rebuild(run)
            except Exception as error:
                errors[job["run"]] = one_line(error)
        console.show_sweep(folder, combine(folder, errors))
        return int(bool(errors))
