"""The command `nngp` as a function, for scripts and notebooks."""

import os

import torch

from ..config.composing import Composer, parsed_arguments, quoted, restoring_hydra
from ..config.user_code import forgetting_user_code
from ..running.notices import showing_notices
from ..store.results import Results, load
from .launching import launch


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
    arguments, threads = parsed_arguments([*overrides, *folder]), torch.get_num_threads()
    try:
        with restoring_hydra(), forgetting_user_code(), showing_notices():
            outcome = launch(Composer(arguments), arguments.multirun)
    finally:
        torch.set_num_threads(threads)  # a launcher with one worker runs it in this process
    if problem := outcome.failed_runs or outcome.strict_failure:
        raise ValueError(f"{problem}; lab.load({str(outcome.folder.path)!r}) gives the results")
    return load(outcome.folder.path)
