"""Saving figures, and the self-contained `report.html`."""

import base64
import math
from collections.abc import Iterable

import jinja2
import matplotlib
import pandas as pd
import torch
from omegaconf import OmegaConf

from ..store.files import Record
from ..store.folder import REPORT
from ..store.ledger import Writer
from ..store.results import output_name
from ..style import SETTINGS, Plot
from .outcome import condensed, worst_by_claim
from .rendering import all_rendered

_ROWS_SHOWN = 40
Figures = list[dict[str, str]]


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


def save_plots(writer: Writer, plots: Iterable[Plot]) -> Figures:
    """Write each plot as PNG and PDF. `plots` is lazy, so that it is drawn in our style."""
    with matplotlib.rc_context(SETTINGS):
        drawn = list(plots)
        # torch's threads are this job's share of the cores.
        files = all_rendered([plot.figure for plot in drawn], torch.get_num_threads())
    figures = []
    for plot, (png, pdf) in zip(drawn, files):
        name = output_name(plot.name)
        writer.write(f"plots/{name}.png", png)
        writer.write(f"plots/{name}.pdf", pdf)
        encoded, width = base64.b64encode(png).decode(), f"{plot.figure.get_figwidth() * 105:.0f}"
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
        tables=previews,
        figures=figures,
        **more,
    )
    writer.write(REPORT, html.encode())


def write_run_report(
    writer: Writer, summary: Record, tables: dict[str, pd.DataFrame], figures: Figures
) -> None:
    title = summary["config"]["experiment"]["_target_"].replace(":", ".").rpartition(".")[2]
    claims = condensed(summary["verdicts"])
    _write("run.jinja", writer, summary, tables, figures, title=title, claims=claims)


def write_sweep_report(
    writer: Writer, summary: Record, tables: dict[str, pd.DataFrame], figures: Figures
) -> None:
    by_run: dict[str, list[Record]] = {job["run"]: [] for job in summary["jobs"]}
    for verdict in summary["verdicts"]:
        by_run[verdict["run"]].append(verdict)
    jobs = [
        job
        | {
            "claims": worst_by_claim(by_run[job["run"]]),
            "linked": (writer.path / job["run"] / "report.html").exists(),
        }
        for job in summary["jobs"]
    ]
    claims = list(dict.fromkeys(claim for job in jobs for claim in job["claims"]))
    _write("sweep.jinja", writer, summary, tables, figures, title="Sweep", jobs=jobs, claims=claims)
