"""The command `nngp` as a function, for scripts and notebooks."""

import argparse
import os

import torch

from ..config.composing import Composer, quoted, restoring_hydra
from ..config.user_code import forgetting_user_code
from ..running.notices import showing_notices
from ..store.results import Results, load
from .launching import launch


def _parsed(arguments: list[str]) -> argparse.Namespace:
    """The flags with which the command runs jobs. Unlike Hydra's parser, it raises rather than exits."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--multirun", "-m", action="store_true")
    for name, short in (("path", "-cp"), ("name", "-cn"), ("dir", "-cd")):
        parser.add_argument(f"--config-{name}", short)
    try:
        parsed, unknown = parser.parse_known_intermixed_args(arguments)
    except argparse.ArgumentError as error:
        raise ValueError(str(error)) from error
    if unknown:
        raise ValueError(f"{unknown[0]} is no flag here; there are -m and --config-dir")
    return parsed


def run(*overrides: str, out: str | os.PathLike[str] | None = None) -> Results:
    """Do what the command `nngp` does with these arguments, and return what `load` gives.

    overrides: one string for each, as in "draws=1e4"; also flags, such as "-m" for a sweep.
    out: the folder; by default a new one in outputs/. The same call continues or reloads it.

    It raises `ValueError` wherever the command would exit with an error.
    """
    for each in overrides:
        if not isinstance(each, str):
            raise ValueError(f'overrides must be strings, such as "draws=1e4"; got {each!r}')
    folder = [] if out is None else [f"out={quoted(os.fspath(out))}"]
    arguments, threads = _parsed([*overrides, *folder]), torch.get_num_threads()
    try:
        with restoring_hydra(), forgetting_user_code(), showing_notices():
            outcome = launch(Composer(arguments), arguments.multirun)
    finally:
        torch.set_num_threads(threads)  # a launcher with one worker runs it in this process
    if problem := outcome.failed_runs or outcome.strict_failure:
        raise ValueError(f"{problem}; lab.load({str(outcome.folder.path)!r}) gives the results")
    return load(outcome.folder.path)
