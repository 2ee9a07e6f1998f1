"""A list of layers in a YAML file, and the keys beside it that the layers interpolate."""

import copy
import re
from pathlib import Path

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ...arguments import nearest
from .schema import SEQUENTIAL

SUFFIXES = (".yaml", ".yml")
_OWN_KEYS = ("_target_", "channels", "layers")
_MARKER = "<a value that no config has>"


def register(file: str) -> str:
    """Make a file a choice of the group `network`, and return that choice's name."""
    path = Path(file).expanduser()
    if not path.is_file():
        raise ValueError(f"network: there is no file {path}")
    try:
        content = OmegaConf.load(path)
    except Exception as error:  # from the decoder, the YAML parser or OmegaConf
        raise ValueError(f"network: can't read {path} as YAML: {error}") from error
    if not isinstance(content, DictConfig):
        content = OmegaConf.create({"layers": content})
    defaults = {} if "_target_" in content else {"_target_": SEQUENTIAL, "channels": "first"}
    name = re.sub(r"\W", "_", file, flags=re.ASCII)
    ConfigStore.instance().store(name, OmegaConf.merge(defaults, content), group="network/files")
    return f"files/{name}"


def unused_keys(config: DictConfig) -> list[str]:
    """The keys beside a list of layers on which no other value of the config depends."""
    extra = [str(key) for key in config.network if key not in _OWN_KEYS]
    return [key for key in extra if not _is_used(config, key)]


def not_used(key: str, config: DictConfig) -> ValueError:
    unused = unused_keys(config)
    guess = nearest(key, {*_OWN_KEYS, *map(str, config.network)} - set(unused))
    hint = (
        f"did you mean network.{guess}?"
        if guess
        else f"a layer would take it as ${{network.{key}}}"
    )
    return ValueError(f"network.{key} is used by no layer; {hint}")


def _is_used(config: DictConfig, key: str) -> bool:
    """Tried out, since an interpolation can be relative, nested or made by a resolver."""
    groups = [str(group) for group in config if group not in ("hydra", "out")]
    trial = copy.deepcopy(OmegaConf.masked_copy(config, groups))
    trial.network[key] = _MARKER
    try:
        resolved = OmegaConf.to_container(trial, resolve=True)
    except OmegaConfBaseException:
        return True
    return str(resolved).count(_MARKER) > 1
