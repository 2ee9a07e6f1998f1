"""Loading what a config names: `my_file.py:name`, `module:name` or `module.name`."""

import ast
import hashlib
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TypeGuard

_OURS = ("nngp_torch", "nngp_experiments", "torch")
_USER_MODULE = "nngp_user_"


def names_code(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and ("." in value or ":" in value)


class CodeLoader:
    """Loads objects, and keeps a digest of the users' source behind each, and of the files they read."""

    def __init__(self, earlier_folder: Path = Path()) -> None:
        self._earlier_folder = earlier_folder  # where a stored run was launched
        self.digests: dict[str, str] = {}
        self.file_digests: dict[str, str] = {}

    def _located(self, file: str) -> Path:
        path = Path(file).expanduser()
        return path if path.exists() else self._earlier_folder / path

    def data_file(self, key: str, file: str) -> Path:
        """The path of a file that the config's `key` names."""
        path = self._located(file)
        if not path.is_file():
            raise ValueError(f"{key}: there is no file {file}")
        self.file_digests[file] = hashlib.sha256(path.read_bytes()).hexdigest()
        return path

    def load(self, key: str, spec: object) -> Callable[..., object]:
        if not names_code(spec) or spec.endswith(".py"):
            raise ValueError(f"{key} must name a function, as in my_file.py:name; got {spec!r}")
        file, _, name = spec.rpartition(":")
        try:
            if file.endswith(".py"):
                path = self._located(file).resolve(strict=True)
                found = getattr(_run_file(path, _digest(path)), name)
                source: Path | None = path
            else:
                found = pkgutil.resolve_name(spec)
                source = _source_of(file or spec)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"{key}: can't load {spec} ({cause})") from error
        if not callable(found):
            raise ValueError(f"{key}: {spec} is not callable")
        if source:
            self.digests[spec] = _digest(source)
        return found


@contextmanager
def forgetting_user_code() -> Iterator[None]:
    """Users' files are read afresh, and they and their folders leave the import system afterwards."""
    path, loaded = list(sys.path), set(sys.modules)
    _run_file.cache_clear()
    try:
        yield
    finally:
        _run_file.cache_clear()
        new = {name: sys.modules[name] for name in set(sys.modules) - loaded}
        own = [module for name, module in new.items() if name.startswith(_USER_MODULE)]
        folders = {Path(str(module.__file__)).parent for module in own}
        for name, module in new.items():
            file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
            top = name.partition(".")[0]
            is_beside = any(file == f / f"{top}.py" or f / top in file.parents for f in folders)
            if module in own or (is_beside and top not in _OURS):
                del sys.modules[name]
        sys.path[:] = path


def _source_of(dotted: str) -> Path | None:
    while dotted not in sys.modules:
        dotted = dotted.rpartition(".")[0]
    file = getattr(sys.modules[dotted], "__file__", None) or ""
    return Path(file) if file.endswith(".py") and dotted.split(".")[0] not in _OURS else None


@cache
def _run_file(path: Path, digest: str) -> ModuleType:
    for name in _imports(path.read_bytes()):
        loaded = getattr(sys.modules.get(name), "__file__", None)
        own = path.parent / f"{name}.py"
        is_shadowed = loaded and own.is_file() and Path(loaded).resolve() != own
        if is_shadowed and name not in sys.stdlib_module_names:
            raise ImportError(
                f"{own} has the name of {loaded}, which is already loaded; rename one"
            )
    module = ModuleType(f"{_USER_MODULE}{digest[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))  # as for a script: it may import the files beside it
    # Compiled here, since a bytecode cache can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _digest(path: Path) -> str:
    """Of a file, and of the files beside or below it that it imports."""
    digest, queue = hashlib.sha256(), [path]
    for file in queue:
        source = file.read_bytes()
        digest.update(source)
        for module in _imports(source):
            if module.split(".")[0] in _OURS:
                continue
            for folder in dict.fromkeys((path.parent, file.parent)):
                stem = folder.joinpath(*module.split("."))
                nearby = (stem.parent / f"{stem.name}.py", stem / "__init__.py")
                queue += [each for each in nearby if each.is_file() and each not in queue]
    return digest.hexdigest()


def _imports(source: bytes) -> list[str]:
    modules = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = [node.module] if node.module else []
            modules += [*parent, *(".".join([*parent, alias.name]) for alias in node.names)]
    return modules
