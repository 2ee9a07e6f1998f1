import ast
from importlib.util import resolve_name

from conftest import ROOT

ORDER = ["networks", "theory", "sampling", "stats", "lab"]


def imported_by(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package)


def rank(parts):
    return ORDER.index(parts[1]) if len(parts) > 1 and parts[1] in ORDER else -1


def test_imports_run_one_way():
    for path in (ROOT / "nngp_torch").rglob("*.py"):
        own = rank(path.relative_to(ROOT).parts)
        for parts in (name.split(".") for name in imported_by(path)):
            assert parts[0] != "nngp_experiments", path
            if parts[0] == "nngp_torch" and path != ROOT / "nngp_torch" / "__init__.py":
                assert rank(parts) <= own, (path, parts)
            if parts[0] in ("hydra", "omegaconf", "pandas", "matplotlib", "pathlib", "sklearn"):
                assert own == ORDER.index("lab"), (path, parts)
