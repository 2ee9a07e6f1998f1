"""Hydra's refusals, as one line that names the key and the fix."""

import re

from hydra.core.override_parser.types import Override
from hydra.errors import MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ...arguments import nearest
from .schema import Config, flatten, unknown_key


def dotted_key(error: OmegaConfBaseException) -> str:
    """The key that it is about, as an override writes it: layers.2, not layers[2]."""
    return re.sub(r"\[(-?\d+)\]", r".\1", str(error.full_key))


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def no_such_choice(error: MissingConfigException) -> ValueError:
    options = list(error.options or ())
    group, _, name = str(error.missing_cfg_file).rpartition("/")
    guess = nearest(name.lower(), options)
    hint = f" (did you mean {guess}?)" if guess else ""
    return ValueError(f"{group} must be one of {', '.join(options)}; got {name!r}{hint}")


def override_of(key: str, overrides: list[Override]) -> Override | None:
    """The override that sets this key, a part of it, or a mapping that holds it."""
    for override in overrides:
        shared = zip(key.split("."), override.key_or_group.split("."))
        if all(one == other for one, other in shared):
            return override
    return None


def no_such_key(override: Override, config: Config, groups: list[str]) -> ValueError:
    """For an override of a key that `config` lacks."""
    key, known = override.key_or_group, dict(flatten(config))
    if key.startswith("network.layers.") and "network.layers" in known:
        holder = OmegaConf.select(
            OmegaConf.create(config), key.rpartition(".")[0], throw_on_resolution_failure=False
        )
        if isinstance(holder, DictConfig):
            return ValueError(
                f"{key} is not in the config; set an argument that a layer leaves at its default "
                f"with +{override.input_line}"
            )
        return ValueError(
            f"{key} is not in the list of layers, which nngp --cfg job shows; positions count from "
            "0, and only a mapping such as {layer: Dense} has arguments"
        )
    if key in known or any(each.startswith(f"{key}.") for each in known):
        return ValueError(f"{key} already has entries; add to them with ++{key}=…")
    choosable = [
        group
        for group in groups
        if "hydra" not in group and not key.startswith(f"{group}.") and "/" not in group
    ]
    return unknown_key(key, [*known, *choosable])
