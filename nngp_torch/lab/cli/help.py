"""`nngp --help`. Each choice is described by the first comment of its config file."""

from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from ..config.composing import Composer

_GROUPS = {
    "experiment": "Experiments",
    "network": "Networks",
    "data": "Inputs",
    "sweep": "Ready sweeps",
    "launcher": "Launchers",
}

_OVERRIDES = """\
Common overrides
  network.activation=tanh         a name, one for each layer, or my_file.py:function
  network.depth=6                 hidden layers
  network.ratios=[1,2,1,2]        n_ℓ / N; also one number, taper or hourglass
  network.weight_var=2 network.bias_var=0.1
  widths=[64,256,1024] draws=1e5 seed=1
  network.weight_var=critical     the value at which χ₁ = 1
  draws=auto budget=600           draw and add widths until the claims are resolved, or for 600 s
  draws=auto resolve=[kurtosis]   only the claims that have these words
  data=file data.path=inputs.csv data.points=16
  observables=[my_file.py:name]   your own measurements
  device=cuda                     auto, cpu, cuda or cuda:1
  out=outputs/mine                the same command again continues there
  plots=false                     leave a run's figures to nngp-report, as a large sweep does
  strict=true                     exit with status 3 if any verdict is "fails"

Lists of layers
  network=my_net.yaml             your own, as in layers: [Dense, relu, {layer: Dense, bias_var: 0.1}]
  network.layers.0.weight_var=3   one layer's argument; positions count from 0
  +network.layers.0.ratio=2       one that the file leaves at its default
  -m network.layers.1=relu,tanh   a sweep over one layer

Flags
  -m key=a,b other=c,d            sweep every combination, with one combined report
  --cfg job                       print the config, with all its keys
  --config-dir FOLDER             add your own configs
  --hydra-help                    Hydra's other flags

nngp-report FOLDER rebuilds the figures, report and damaged files of a run or a sweep.
nngp-report --help shows how to choose a figure's quantity, axes, size and style."""


def _description(folders: list[Traversable], group: str, name: str) -> str:
    for file in (folder / group / f"{name}.yaml" for folder in folders):
        if file.is_file():
            comments = [
                line[1:].strip() for line in file.read_text("utf-8").splitlines() if line[:1] == "#"
            ]
            return next((c for c in comments if not c.startswith(("@package", "nngp "))), "")
    return ""


def help_text(composer: Composer) -> str:
    loader = composer.hydra.config_loader
    folders = [Path(s.path) for s in loader.get_sources() if s.scheme() == "file"]
    sections = [
        "nngp [-m] [key=value ...]\nSample wide random networks and test them against theory."
    ]
    for group, title in _GROUPS.items():
        lines = [
            f"  {f'{group}={name}':<32}{_description([*folders, files('nngp_configs')], group, name)}"
            for name in loader.get_group_options(group)
        ]
        sections.append("\n".join([title, *lines]))
    return "\n\n".join([*sections, _OVERRIDES])
