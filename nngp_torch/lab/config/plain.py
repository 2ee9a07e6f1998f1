"""A composed config as plain values, and as the files that Hydra keeps beside a run."""

from pathlib import Path
from typing import cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from . import hydra_errors
from .schema import Config


def as_plain(config: DictConfig, resolve: bool = True, out: Path | None = None) -> Config:
    """All but Hydra's own keys, with `out` in place of its own."""
    plain: dict[object, object] = {}
    try:
        for key, node in config.items_ex(resolve=False):
            if key == "out" and out:
                plain[key] = str(out)
            elif key != "hydra":
                plain[key] = value = config[key] if resolve else node
                if OmegaConf.is_config(value):
                    plain[key] = OmegaConf.to_container(
                        value, resolve=resolve, throw_on_missing=resolve
                    )
    except MissingMandatoryValue as error:
        raise ValueError(f"{hydra_errors.dotted_key(error)} is required") from error
    except OmegaConfBaseException as error:
        key, problem = hydra_errors.dotted_key(error), hydra_errors.first_line(error)
        raise ValueError(f"{key}: {problem}") from error
    return cast(Config, plain)


def hydra_files(composed: DictConfig, plain: Config, overrides: list[str]) -> dict[str, str]:
    """Those that Hydra keeps beside a run. `composed` may be of a job with other swept values."""
    own = cast(Config, OmegaConf.to_container(composed.hydra, enum_to_str=True))
    typed = {line.partition("=")[0]: line for line in overrides}
    task = [typed.get(line.partition("=")[0], line) for line in own["overrides"]["task"]]
    own["overrides"]["task"] = task
    own["job"]["override_dirname"] = ",".join(sorted(task))
    return {
        ".hydra/config.yaml": OmegaConf.to_yaml(plain),
        ".hydra/hydra.yaml": OmegaConf.to_yaml({"hydra": own}),
        ".hydra/overrides.yaml": OmegaConf.to_yaml(task),
    }
