import ast
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name

import pytest
from conftest import ROOT

ORDER = ["networks", "theory", "sampling", "stats", "estimators", "lab"]
SOURCES = sorted((ROOT / "nngp_torch").rglob("*.py"))


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in SOURCES}


def imports_of(path):
    """Pairs of a module and a name from it, or None; also in functions and under TYPE_CHECKING."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, alias.name) for alias in node.names)


def imported_by(path):
    for module, name in imports_of(path):
        yield f"{module}.{name}" if f"{module}.{name}" in MODULES else module


def rank(parts):
    return ORDER.index(parts[1]) if len(parts) > 1 and parts[1] in ORDER else -1


def test_imports_run_one_way():
    for path in SOURCES:
        own = rank(path.relative_to(ROOT).parts)
        for parts in (name.split(".") for name in imported_by(path)):
            assert parts[0] != "nngp_experiments", path
            is_top_level = path.parent.name == "nngp_torch" and path.stem in ("__init__", "layers")
            if parts[0] == "nngp_torch" and not is_top_level:
                assert rank(parts) <= own, (path, parts)
            is_for_frames = (parts[0], path.name) == ("pandas", "display.py")  # only when asked
            if parts[0] in ("hydra", "omegaconf", "pandas", "matplotlib") and not is_for_frames:
                assert own == ORDER.index("lab"), (path, parts)
            if parts[0] == "sklearn":
                assert own >= ORDER.index("estimators"), (path, parts)
            if parts[0] == "gpytorch":
                assert path.name == "gpytorch.py", (path, parts)
            if parts[0] in ("numba", "llvmlite"):
                assert path.parent.name == "compiled", (path, parts)


def test_no_imports_form_a_cycle():
    graph = {name: set(imported_by(path)) for name, path in MODULES.items()}
    TopologicalSorter(graph).prepare()
    graph["nngp_torch.lab.job"].add("nngp_torch.lab.experiment")
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()


def test_hydras_private_names_are_in_one_file():
    files = [
        path for folder in ("calibration", "experiments") for path in ROOT.glob(f"{folder}/*.py")
    ]
    users = {
        path.name
        for path in [*SOURCES, *files]
        if any(name.startswith("hydra._") for name in imported_by(path))
    }
    assert users == {"composing.py"}


def is_public(module, name):
    """A name that its module declares in `__all__`, or a package that declares some."""
    if name is None:
        return hasattr(import_module(module), "__all__")
    if f"{module}.{name}" in MODULES and is_public(f"{module}.{name}", None):
        return True
    return name in getattr(import_module(module), "__all__", ())


def test_experiments_use_only_public_names():
    private = [
        (path.name, module, name)
        for path in ROOT.glob("experiments/**/*.py")
        for module, name in imports_of(path)
        if module.startswith("nngp_torch") and not is_public(module, name)
    ]
    assert not private
    assert not is_public("nngp_torch.lab.running.setup", "Setup")
