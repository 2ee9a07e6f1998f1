"""What a config asks for: a network, its inputs, and how many to draw at which widths."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..networks.network import Network
from ..workers import pick_device
from .config.fitted_variances import variances_to_fit
from .config.schema import Config
from .data.dataset import Dataset


@dataclass(frozen=True)
class Job:
    """All that an experiment is given. `config` is resolved and checked."""

    config: Config
    net: Network
    data: Dataset
    began_with: int | None = None  # the widest width then, if others were added since

    @property
    def widths(self) -> list[int]:
        """The values of N, in rising order."""
        return list(self.config["widths"])

    @property
    def reference_width(self) -> int:
        """The widest at first. Unlike `widths`, it never changes, so `measure` may depend on it."""
        return self.began_with or self.widths[-1]

    @property
    def draws(self) -> int:
        """The number of networks in each study; with `draws=auto`, the fewest in any."""
        return int(self.config["draws"])

    @property
    def seed(self) -> int:
        return int(self.config["seed"])

    @property
    def variances_to_fit(self) -> list[str]:
        """Those of weight_var and bias_var that the user has left open. `net` has first guesses."""
        return variances_to_fit(self.config["network"])

    def inputs(self, width: int | None = None) -> Tensor:
        """The data [P, ...] as the network takes it. Only `data.dimension_ratio` needs `width`."""
        return self.data.for_network(self.net, width)

    @property
    def compute_device(self) -> torch.device:
        """For theory at scale. A report may be rebuilt on a machine without the run's GPU."""
        return pick_device("cpu" if self.config["device"] == "cpu" else "auto")
