"""Saving figures, and the self-contained `report.html`."""

import base64
import math
from collections.abc import Callable, Iterable, Iterator
from typing import cast

import jinja2
import pandas as pd
import torch
from omegaconf import OmegaConf

from ...stats.verdicts import FAILS, NOT_RESOLVED
from ..config.schema import Config, class_name
from ..config.user_code import CodeLoader
from ..experiment import Experiment, Tables
from ..observables import plot_observables
from ..store.files import Record
from ..store.folder import REPORT
from ..store.ledger import Writer
from ..store.results import output_name
from ..style import Plot
from .appearance import styled
from .outcome import condensed, verdicts_by_run, worst_by_claim
from .rendering import all_rendered
from .subject import command, facts, shared_random_numbers, swept_facts

_ROWS_SHOWN = 40
_PIXELS_PER_INCH = 105  # at which the page shows a figure
Figures = list[dict[str, str]]
Plotter = Callable[[Tables], Iterable[Plot]]  # an experiment's `plot`


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.5g}"
    return str(value)


_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("nngp_torch.lab.report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters["cell"] = _cell


def plotter_of(config: Config, code: CodeLoader) -> Plotter:
    """That of a stored run's experiment, which needn't be built for it."""
    experiment = code.load("experiment._target_", config["experiment"]["_target_"])
    return cast(type[Experiment], experiment).plot


def run_plots(tables: Tables, plot: Plotter) -> Iterator[Plot]:
    """The experiment's, and those of the user's observables."""
    if tables.keys() - {"observables"}:
        yield from plot(tables)
    if "observables" in tables:
        yield from plot_observables(tables["observables"])


def save_plots(writer: Writer, plots: Iterable[Plot]) -> Figures:
    """Write each plot as PNG and PDF. `plots` is lazy, so that it is drawn in our style."""
    with styled():
        drawn = list(plots)
        # torch's threads are this job's share of the cores.
        files = all_rendered([plot.figure for plot in drawn], torch.get_num_threads())
    figures = []
    for plot, (png, pdf) in zip(drawn, files):
        name = output_name(plot.name)
        writer.write(f"plots/{name}.png", png)
        writer.write(f"plots/{name}.pdf", pdf)
        encoded, width = (
            base64.b64encode(png).decode(),
            f"{plot.figure.get_figwidth() * _PIXELS_PER_INCH:.0f}",
        )
        figures.append({"name": name, "caption": plot.caption, "png": encoded, "width": width})
    return figures


def _write(
    page: str,
    writer: Writer,
    summary: Record,
    tables: dict[str, pd.DataFrame],
    figures: Figures,
    **more: object,
) -> None:
    previews = [
        {
            "name": name,
            "length": len(table),
            "columns": list(table),
            "rows": list(table.head(_ROWS_SHOWN).itertuples(index=False)),
        }
        for name, table in tables.items()
    ]
    html = _PAGES.get_template(page).render(
        summary=summary,
        name=writer.path.resolve().name,
        config=OmegaConf.to_yaml(summary["config"]),
        command=command(writer.path, is_sweep="jobs" in summary),
        tables=previews,
        figures=figures,
        **more,
    )
    writer.write(REPORT, html.encode())


def write_run_report(
    writer: Writer, summary: Record, tables: dict[str, pd.DataFrame], figures: Figures
) -> None:
    title, claims = class_name(summary["config"]["experiment"]), condensed(summary["verdicts"])
    page = {"title": title, "facts": facts([summary]), "claims": claims}
    _write("run.jinja", writer, summary, tables, figures, **page)


def write_sweep_report(
    writer: Writer,
    summary: Record,
    tables: dict[str, pd.DataFrame],
    figures: Figures,
    runs: list[Record],
) -> None:
    """`runs` are the summaries of those that have results."""
    by_run = verdicts_by_run(summary)
    jobs = [
        job
        | {
            "claims": worst_by_claim(by_run[job["run"]]),
            "linked": (writer.path / job["run"] / REPORT).exists(),
        }
        for job in summary["jobs"]
    ]
    configs = [run["config"] for run in runs]
    experiments = dict.fromkeys(class_name(each["experiment"]) for each in configs)
    page = {
        "title": f"Sweep of {', '.join(experiments)}" if experiments else "Sweep",
        "facts": swept_facts(summary["jobs"]) | facts(runs),
        "sharing": shared_random_numbers(configs),
        "jobs": jobs,
        "claims": list(dict.fromkeys(claim for job in jobs for claim in job["claims"])),
        "open_claims": {status: _with_status(jobs, status) for status in (FAILS, NOT_RESOLVED)},
    }
    _write("sweep.jinja", writer, summary, tables, figures, **page)


def _with_status(jobs: list[Record], status: str) -> dict[str, list[tuple[Record, Record]]]:
    """By claim, the jobs whose worst verdict is `status`, each with that verdict."""
    found: dict[str, list[tuple[Record, Record]]] = {}
    for job in jobs:
        for claim, row in job["claims"].items():
            if row["verdict"] == status:
                found.setdefault(claim, []).append((job, row))
    return found
