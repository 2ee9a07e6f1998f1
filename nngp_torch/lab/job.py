"""One resolved config, checked and turned into objects."""

import inspect
from typing import Any

import torch
from torch import Tensor

from ..memory import require_memory
from ..networks.mlp import MLP
from ..networks.module import FromModule
from ..networks.network import Network, prepared
from ..sampling.accumulators import Tally
from ..sampling.blocks import Blocks
from ..sampling.chunk import Chunk
from ..sampling.ensemble import Ensemble
from ..sampling.importance.tilted import TiltedEnsemble
from ..sampling.observing import Observer, observed
from ..workers import pick_device
from .config.schema import FREE_KEYS, Config, flatten, normalised, unknown_key
from .config.user_code import CodeLoader, names_code
from .data.dataset import Dataset
from .experiment import Experiment, Study
from .observables import measure_observables


class Job:
    """Building one raises `ValueError`, naming the key, for any bad value."""

    def __init__(
        self, config: Config, data: Dataset | None = None, code: CodeLoader | None = None
    ) -> None:
        self.config = config = normalised(config)
        self.widths: list[int] = config["widths"]
        self.draws: int = config["draws"]
        self.seed: int = config["seed"]
        self._code = code or CodeLoader()
        net = self._build("network", **self._named_code())
        self.data = Dataset.of(self._build("data")) if data is None else data
        self.net: Network = net
        try:
            self.net = prepared(net, self.inputs(), "data")[0]
        except ValueError as error:
            raise ValueError(
                f"network.{error}" if str(error).startswith("depth") else error
            ) from error
        self.observables: list[Observer] = [
            self._code.load("observables", spec) for spec in config["observables"]
        ]
        self.experiment: Experiment = self._build("experiment", job=self)
        if self.data.dimension_ratio and not self.net.plain:
            raise ValueError("data.dimension_ratio needs network=mlp")
        if not isinstance(self.experiment, Experiment):
            raise ValueError("experiment._target_ must be a subclass of nngp_torch.lab.Experiment")
        self.studies = self.experiment.studies()
        if self.observables and any(study.proposal for study in self.studies.values()):
            raise ValueError(
                "observables can't be measured here: this experiment draws tilted networks"
            )

    def _named_code(self) -> dict[str, Any]:
        """The network's arguments that name functions."""

        def load(key: str, value: Any) -> Any:
            if isinstance(value, list):
                return [load(key, each) for each in value]
            if not names_code(value):
                return value
            found = self._code.load(f"network.{key}", value)
            return found() if isinstance(found, type) and key == "activation" else found

        network = self.config["network"]
        return {key: load(key, network[key]) for key in ("activation", "build") if key in network}

    def _build(self, group: str, **given: Any) -> Any:
        options = dict(self.config[group])
        target = self._code.load(f"{group}._target_", options.pop("_target_"))
        parameters = dict(inspect.signature(target).parameters)
        if isinstance(target, type) and issubclass(target, Network) and target.wired:
            parameters = {k: v for k, v in parameters.items() if v.kind is not v.VAR_KEYWORD}
            parameters |= inspect.signature(Network).parameters
        if all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
            for key in options.keys() - parameters.keys():
                if target is FromModule and key in inspect.signature(Network).parameters:
                    raise ValueError(
                        f"network=module has no {key}, and no theory: it works in experiment=convergence"
                    )
                if not target.__module__.startswith(("nngp_torch.", "nngp_experiments.")):
                    raise ValueError(
                        f"{group}.{key} is no argument of {target.__name__}; give it a config file "
                        f"of its own, {group}/<name>.yaml in a --config-dir"
                    )
                raise unknown_key(f"{group}.{key}", dict(flatten(self.config)))
        try:
            return target(**options | given)
        except ValueError as error:
            if str(error).split(" ")[0].rstrip(":") in options:
                raise ValueError(f"{group}.{error}") from error
            raise

    def inputs(self, width: int | None = None) -> Tensor:
        """The data as the network takes it."""
        x = self.data.x if width is None else self.data.at_width(width)
        return self.net.reshaped(x, () if self.data.dimension_ratio else self.data.shape)

    def mlp(self, experiment: str) -> MLP:
        """The network, for an experiment that has theory for no other architecture."""
        if not isinstance(self.net, MLP):
            raise ValueError(
                f"network must be mlp for experiment={experiment}; got {type(self.net).__name__}"
            )
        return self.net

    @property
    def compute_device(self) -> torch.device:
        """For theory at scale. A report may be rebuilt on a machine without the run's GPU."""
        return pick_device("cpu" if self.config["device"] == "cpu" else "auto")

    def ensemble(self, study: Study, device: str | None = None) -> Blocks:
        config = self.config
        device = device or config["device"]
        if study.proposal:
            return TiltedEnsemble(study.proposal(), study.width, self.seed, device)
        return Ensemble(
            study.net, study.x, study.width, self.seed, config["method"], device, config["dtype"]
        )

    def measure(self, chunk: Chunk) -> Tally:
        own = observed(self.experiment.measure, chunk)
        return Tally(own | measure_observables(self.observables, chunk))

    def check_resources(self) -> None:
        """Refuse now what would fail later for want of a device or of memory."""
        self.experiment.check_memory()
        device = pick_device(self.config["device"])
        reduce = "the widths, network.depth or data.points"
        for study in (study for study in self.studies.values() if not study.proposal):
            require_memory(
                self.ensemble(study).bytes_for_a_block(self.experiment.neurons), device, reduce
            )

    @property
    def identity(self) -> dict[str, Any]:
        """All that must be equal for two runs' draws to be pooled."""
        settings = {key: value for key, value in self.config.items() if key not in FREE_KEYS}
        code = {f"the code of {spec}": digest for spec, digest in self._code.digests.items()}
        return dict(flatten(settings)) | code | {"the inputs": self.data.digest()}
