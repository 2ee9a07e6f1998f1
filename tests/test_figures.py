"""The checker that every figure passes, a sweep's figures, and users' choices.

The `cli` fixture checks all that it draws, and the gallery's test draws every experiment.
"""

import re
import shlex
import shutil
from html import unescape
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from figure_checks import faults
from matplotlib.colors import to_hex

from nngp_torch import lab
from nngp_torch.lab.cli import report_main
from nngp_torch.lab.report.comparison import comparison_plots
from nngp_torch.lab.report.subject import shared_random_numbers
from nngp_torch.lab.store.results import Results

KEYS = ["network.activation", "network.depth"]
TINY = "data=pair widths=[8,16] draws=50"


def sweep_table():
    """Kurtosis is layer / width for relu, and so small for tanh that noise makes it negative."""
    generator = np.random.default_rng(0)
    runs = [(name, size, depth) for name, size in (("relu", 1), ("tanh", 0.01)) for depth in (2, 8)]
    return pd.DataFrame(
        {
            "run": run,
            "network.activation": name,
            "network.depth": depth,
            "width": width,
            "layer": layer,
            "quantity": quantity,
            "estimate": exact + (-2e-4 if quantity != "skewness" else 1e-4 * generator.normal()),
            "stderr": 1e-4,
            "predicted": exact,
        }
        for run, (name, size, depth) in enumerate(runs)
        for width in (24, 96, 384)
        for layer in (1, depth)
        for quantity, exact in (("excess_kurtosis", size * layer / width), ("skewness", 0))
    )


SWEEP = Results(Path("sweep"), {}, {"convergence": sweep_table()}, {"swept": KEYS})


def curves(axis):
    return {each.get_label(): each.lines[0] for each in axis.containers}


FAULTS = {
    "outside its axes": lambda axis: axis.set_ylim(0, 1.5),
    "(1, -1) outside": lambda axis: (axis.set_yscale("log"), axis.plot(1, -1, "o", color="C0")),
    "line style : in no legend": lambda axis: axis.plot([1, 2], [1, 1], ":", color="C0"),
    "marker s in no legend": lambda axis: axis.plot(1, 1, "s", color="C0"),
    "open markers in no legend": lambda axis: axis.plot(1, 1, "o", color="C0", mfc="white"),
    "colour #ff0000 in no legend": lambda axis: axis.plot(1, 1, "o", color="red"),
    "is empty": lambda axis: axis.figure.add_axes((0.5, 0.5, 0.1, 0.1)).set_axis_on(),
    "cut off": lambda axis: axis.set_ylabel("long " * 40),
    "covers points": lambda axis: axis.legend(loc="center", bbox_to_anchor=(0.05, 0.05)),
}


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_the_checker_rejects(fault):
    figure, (axis,) = lab.panels()
    figure.set_layout_engine("none")
    axis.plot([1, 2], [1, 2], "o", color="C0", label="measured")
    axis.set(xticks=[], yticks=[])
    figure.legend()
    if fault:
        FAULTS[fault](axis)
    figure.draw_without_rendering()
    assert fault in " ".join(faults(figure)) if fault else not faults(figure)


def test_the_gallery_draws_every_experiment():
    drawn = re.findall(r"^nngp experiment=(\w+)", (ROOT / "docs/gallery.md").read_text(), re.M)
    every = {path.stem for path in (ROOT / "configs/experiment").iterdir()}
    assert every == {"convergence", *drawn}


def test_a_sweep_starts_with_each_quantity_against_width():
    first, second = comparison_plots(SWEEP.tables, KEYS, "They share.")
    (axis,) = first.figure.axes
    assert [tick.get_text() for tick in axis.get_xticklabels()] == ["24", "96", "384"]
    assert (axis.get_xlabel(), axis.get_title()) == ("width $N$", "excess kurtosis")
    assert re.match(
        r"Excess kurtosis against width.* zero .*: skewness\. They share", first.caption
    )
    assert len({line.get_color() for line in curves(axis).values()}) == 4
    deep = curves(axis)["tanh, $L$ = 8"]
    (dashed,) = (e for e in axis.lines if e.get_ls() == "--" and e.get_color() == deep.get_color())
    assert np.allclose(dashed.get_ydata(), 0.08 / np.array([24, 96, 384]))
    assert np.allclose(deep.get_ydata().astype(float), dashed.get_ydata() - 2e-4)
    assert min(curves(axis)["tanh, $L$ = 2"].get_ydata()) < 0
    assert [tick.get_text() for tick in second.figure.axes[0].get_xticklabels()] == ["2", "8"]
    for plot in (first, second):
        plot.figure.draw_without_rendering()
        assert not faults(plot.figure)


def test_an_exponent_of_an_earlier_layer_is_not_called_the_last_layer_s():
    table = sweep_table()
    fits = table.query("layer == 1 and width == 24").drop(columns="width")
    tables = {"convergence": table, "scaling": fits.rename(columns={"estimate": "exponent"})}
    captions = {plot.name: plot.caption for plot in comparison_plots(tables, KEYS)}
    assert "at the last layer that has" in captions["compare_scaling"]
    assert "at the last layer." in captions["by_width_convergence"]


def test_a_skewness_that_is_there_is_shown():
    table = sweep_table().assign(estimate=0.1)
    assert len(next(comparison_plots({"convergence": table}, KEYS)).figure.axes) == 2


@pytest.mark.parametrize(
    ("runs", "share"),
    [([(0, 8), (0, 8)], True), ([(0, 8), (1, 8)], False), ([(0, 8), (0, 16)], False)],
)
def test_runs_of_one_seed_and_width_share_random_numbers(runs, share):
    configs = [{"seed": seed, "widths": [width]} for seed, width in runs]
    assert bool(shared_random_numbers(configs)) == share


def test_python_chooses_a_figure():
    choices = {"x": "depth", "by": "width", "where": {"layer": 1}, "size": (5, 2.5)}
    figure = lab.plot(SWEEP, "excess_kurtosis", yscale="linear", style="ggplot", **choices)
    relu, tanh = figure.axes
    assert (relu.get_title(), relu.get_yscale()) == ("excess kurtosis\nrelu", "linear")
    assert np.allclose(curves(tanh)["$N$ = 96"].get_ydata().astype(float), 0.01 / 96 - 2e-4)
    assert tuple(figure.get_size_inches()) == (5, 2.5)
    assert to_hex(relu.get_facecolor()) == "#e5e5e5" != matplotlib.rcParams["axes.facecolor"]
    assert not faults(figure)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"quantity": "kurtosis"}, "one of excess_kurtosis, skewness"),
        ({"x": "seed"}, "x must be one of"),
        ({"x": "depth", "by": "depth"}, "both"),
        ({"where": {"depth": 3}}, "one of 2, 8"),
        ({"yscale": "log"}, "try symlog"),
        ({"size": (3, 0)}, "size"),
        ({"style": "none of them"}, "ggplot"),
    ],
)
def test_bad_choices_are_named(choice, message):
    with pytest.raises(ValueError, match=message):
        lab.plot(SWEEP, **choice)


def test_a_matplotlibrc_wins_even_where_it_has_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not lab.plot(SWEEP).axes[0].spines["top"].get_visible()
    Path("matplotlibrc").write_text(
        "axes.spines.top: True\nfont.size: 13\nfigure.figsize: 6, 5\n"
        "axes.prop_cycle: cycler(color=['red', 'blue'])"
    )
    with matplotlib.rc_context(fname="matplotlibrc"):  # as at matplotlib's import
        figure = lab.plot(SWEEP, where={"depth": 2})
    (axis,) = figure.axes
    assert (axis.spines["top"].get_visible(), axis.spines["right"].get_visible()) == (True, False)
    assert (axis.xaxis.label.get_fontsize(), *figure.get_size_inches()) == (13, 6, 5)
    assert [line.get_color() for line in curves(axis).values()] == ["#ff0000", "#0000ff"]


def test_the_command_line_chooses_a_figure(cli):
    shutil.copytree(ROOT / "tests/stored/format-2", "run")
    report = Path("run/report.html").read_bytes()
    choice = "run --quantity kernel_rms_error --where layer=1 --size 3x2"
    Path("my.mplstyle").write_text("savefig.dpi: 100")
    assert cli(f"{choice} --style my.mplstyle --output k.png", entry=report_main).code == 0
    assert matplotlib.image.imread("k.png").shape[:2] == (200, 300)
    Path("run/figures").mkdir()
    Path("run/figures/kernel_rms_error.pdf").write_text("mine")
    assert "figures/kernel_rms_error_2.pdf" in cli(choice, entry=report_main).out
    assert Path("run/report.html").read_bytes() == report
    assert "--size takes inches" in cli("run --size big", entry=report_main).err


def repeat_command(folder):
    page = Path(folder, "report.html").read_text()
    program, arguments = unescape(re.search('id="command">(.*?)<', page)[1]).split(" ", 1)
    assert program == "nngp"
    return arguments


@pytest.mark.parametrize(
    ("command", "folders"),
    [
        ("\"network='my net.yaml'\" seed=3", ["a"]),
        ("--config-dir mine sweep=two network=net.yaml", ["a", "a/1"]),
    ],
)
def test_a_report_s_command_repeats_it(cli, command, folders):
    Path("mine/sweep").mkdir(parents=True)
    Path("mine/sweep/two.yaml").write_text(
        "# @package _global_\nhydra: {mode: MULTIRUN, sweeper: {params: {seed: '4,5'}}}"
    )
    for name in ("my net.yaml", "net.yaml"):
        Path(name).write_text("layers: [Dense, tanh, Dense]")
    assert cli(f"{command} {TINY} out=a").code == 0
    for number, folder in enumerate(folders):
        assert not any(word.startswith("out=") for word in shlex.split(repeat_command(folder)))
        assert cli(f"{repeat_command(folder)} out=b{number}").code == 0
        first, again = (lab.load(each).tables["kernel"] for each in (folder, f"b{number}"))
        pd.testing.assert_frame_equal(first, again, check_exact=True)


def test_a_sweep_s_report_starts_with_its_subject_and_what_is_open(cli):
    swept = "network.depth=1,0 experiment.theory_weight_var=1,3"
    cli(f"-m data=pair widths=[8,16,32] draws=200 {swept} out=s")
    page = Path("s/report.html").read_text()
    parts = ["MLP, depth 1, activation relu", "8, 16, 32", "200 at each", "To repeat"]
    parts += [
        "share their random numbers",
        "network.depth=0",
        ">fails<",
        ">not resolved<",
        "by run",
    ]
    places = [page.index(part) for part in parts]
    assert places == sorted(places)
