"""The options with which `nngp-report` draws one figure of the user's choice."""

import argparse
import re
from itertools import count
from pathlib import Path

_CHOICES = ("quantity", "x", "by", "where", "table", "xscale", "yscale", "size")


def add_figure_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--style", action="append", help="a matplotlib style's name or file")
    add = parser.add_argument_group(
        "one figure", "Any of these draws one figure, and leaves the report as it is."
    ).add_argument
    add("--quantity", action="append", help="as in the tables; repeat it for more panels")
    add("--x", metavar="KEY", help="width, layer, sum_inverse_width or a swept key")
    add("--by", action="append", metavar="KEY", help="a curve for each of its values; may repeat")
    add("--where", action="append", metavar="KEY=VALUE", help="keep these rows, as in layer=2")
    add("--table", help="the one to read, if several have the quantity")
    add("--xscale", metavar="SCALE", help="linear or log")
    add("--yscale", metavar="SCALE", help="linear, log or symlog")
    add("--size", metavar="WxH", help="in inches, as in 3.4x2.6")
    add("--output", type=Path, metavar="FILE", help="by default a new PDF in FOLDER/figures")


def asks_for_a_figure(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, name) is not None for name in (*_CHOICES, "output"))


def save_chosen_figure(arguments: argparse.Namespace) -> int:
    from ..report.appearance import styled
    from ..report.choosing import plot

    chosen = {name: getattr(arguments, name) for name in _CHOICES}
    chosen["where"] = _values_by_key(arguments.where or [])
    chosen["size"] = None if arguments.size is None else _inches(arguments.size)
    with styled(arguments.style):
        figure = plot(arguments.folder, **chosen)
        path = arguments.output or _new_file(arguments.folder, arguments.quantity or ["figure"])
        path = path if path.suffix else path.with_suffix(".pdf")
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    print(f"Figure: {path}")
    return 0


def _values_by_key(conditions: list[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for condition in conditions:
        key, equals, value = condition.partition("=")
        if not equals:
            raise ValueError(f"--where takes KEY=VALUE; got {condition!r}")
        is_one_value = value.startswith(("[", "{"))
        values.setdefault(key, []).extend([value] if is_one_value else value.split(","))
    return values


def _inches(text: str) -> list[float]:
    try:
        return [float(part) for part in re.split("[x×,]", text)]
    except ValueError:
        raise ValueError(f"--size takes inches, as in 3.4x2.6; got {text!r}") from None


def _new_file(folder: Path, quantities: list[str]) -> Path:
    from ..store.results import output_name

    name = output_name("_".join(quantities))
    paths = (folder / "figures" / f"{name}{f'_{n}' if n > 1 else ''}.pdf" for n in count(1))
    return next(path for path in paths if not path.exists())
