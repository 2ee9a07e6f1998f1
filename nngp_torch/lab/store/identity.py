"""All that must be equal for two runs' draws to be pooled."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..config.schema import FREE_KEYS

INPUTS_KEY = "the inputs"


@dataclass(frozen=True)
class Identity:
    settings: dict[str, object]  # by dotted key
    code: dict[str, str]  # digests of users' source, by the `file.py:name` that loads it
    files: dict[str, str]  # digests of the other files that the network reads, by path
    inputs: str  # their digest

    @property
    def _sources(self) -> dict[str, str]:
        """Stored manifests have these keys, so their wording must not change."""
        code = {f"the code of {spec}": digest for spec, digest in self.code.items()}
        return code | {f"the file {path}": digest for path, digest in self.files.items()}

    @property
    def record(self) -> dict[str, object]:
        """As a manifest stores it."""
        return {**self.settings, **self._sources, INPUTS_KEY: self.inputs}

    def changed_source(self, stored: Mapping[str, object]) -> str | None:
        """The first code or file that differs from that of a stored `record`."""
        changed = (key for key, digest in self._sources.items() if stored.get(key) != digest)
        return next(changed, None)

    def difference(self, stored: Mapping[str, object]) -> str | None:
        """The first difference from a stored `record`, in words."""
        dropped = [key for key in stored if key not in (*self.record, *FREE_KEYS)]
        for key in [*self.settings, *dropped]:
            old, new = stored.get(key), self.settings.get(key)
            if old != new:
                return _change(key, old, new)
        if source := self.changed_source(stored):
            return f"{source} changed"
        if stored.get(INPUTS_KEY) != self.inputs:
            return f"{INPUTS_KEY} changed"
        return None


def _change(key: str, old: object, new: object) -> str:
    """Within a list of layers, it names the one value that differs."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        has_layers = any(isinstance(each, dict | list) for each in old)
        if has_layers:
            old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for part in {**old, **new}:
            if old.get(part) != new.get(part):
                return _change(f"{key}.{part}", old.get(part), new.get(part))
    return f"{key} was {old!r} and is now {new!r}"
