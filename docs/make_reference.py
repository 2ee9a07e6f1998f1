"""Write reference.md from the public signatures and docstrings, and from the experiments' configs."""

import ast
import dataclasses
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path
from types import UnionType

from nngp_torch.display import Displayed
from nngp_torch.estimators.gpytorch import NNGPKernel

DOCS = Path(__file__).resolve().parent
IN_FULL = ["nngp_torch", "nngp_torch.layers", "nngp_torch.estimators", "nngp_torch.lab"]
IN_BRIEF = ["nngp_torch.stats", "nngp_torch.sampling", "nngp_torch.theory", "nngp_torch.networks"]
NEVER_CALLED = {"AccuracyError", "Chunk", "DenseChain", "Job", "Network", "Results", "Value"}
# The other members of these classes serve the library itself, or scikit-learn.
MEMBERS_FOR_USERS = {
    "Activation": [],
    "Chunk": ["neurons", "summaries"],
    "DenseChain": ["features", "widths"],
    "Embedding": [],
    "FromModule": ["idealised"],
    "Layer": [],
    "NNGPClassifier": ["fit", "predict", "predict_proba", "decision_function"],
    "NNGPRegressor": ["fit", "predict", "sample_y"],
    "Network": ["depth", "widths", "replace", "idealised", "names", "for_inputs"],
    "Prediction": ["mean", "variance", "covariance", "sample"],
    "Sequential": ["replace"],
    "Value": [],
}
HEADING = """\
# Reference

`make reference` writes this page from the docstrings and configs. P is the number of inputs, L that of the
reported layers, and N the width; [conventions](networks.md#conventions) has the rest."""


def public_names(package):
    """The functions and classes that it offers, without its submodules and type aliases."""
    module = import_module(package)
    offered = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {
        name: value
        for name, value in offered.items()
        if callable(value) and getattr(value, "__name__", None) == name
    }


def signature(name, function):
    """The call, without annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}".replace("<factory>", "…")


def escaped(text):
    """Text in which Markdown finds only the code spans."""
    return re.sub(r"(`[^`]*`)|([*<])", lambda found: found[1] or "\\" + found[2], text)


def description(value):
    """The docstring, with its lines of the form "names: meaning" as a list."""
    lines, in_list = [], False
    for line in escaped(inspect.cleandoc(value.__doc__ or "")).splitlines():
        if argument := re.match(r"(\w+(?:, \w+)*): (.*)", line):
            lines.append(f"- `{argument[1].replace(', ', '`, `')}`: {argument[2]}")
        elif in_list and line.startswith(" "):
            lines[-1] += " " + line.strip()
            continue
        else:
            lines += ["", line] if in_list and line else [line]
        in_list = bool(argument)
    return "\n".join(lines)


def summary(value):
    """The docstring's first paragraph, on one line."""
    return escaped(" ".join(inspect.cleandoc(value.__doc__ or "").partition("\n\n")[0].split()))


def field_comments(cls):
    """The comment beside each field that a dataclass adds to its bases."""
    source = textwrap.dedent(inspect.getsource(cls))
    lines, names = source.splitlines(), {field.name for field in dataclasses.fields(cls)}
    return {
        node.target.id: escaped(lines[node.end_lineno - 1].partition("  # ")[2])
        for node in ast.parse(source).body[0].body
        if isinstance(node, ast.AnnAssign) and node.target.id in names
    }


def members(cls, every_field):
    """A list of the fields, and of the methods and properties that have a docstring."""
    items = {}
    if dataclasses.is_dataclass(cls):
        for name, comment in field_comments(cls).items():
            if comment or every_field:
                items[name] = f"- `.{name}`: {comment}" if comment else f"- `.{name}`"
    for name, member in vars(cls).items():
        is_method = inspect.isroutine(member) or isinstance(member, property)
        if is_method and not name.startswith("_") and (shown := getattr(cls, name)).__doc__:
            call = signature(name, shown) if callable(shown) else name
            items[name] = f"- `.{call}`: {summary(shown)}"
    return "\n".join(items[name] for name in MEMBERS_FOR_USERS.get(cls.__name__, items))


def entry(name, value, is_result=False):
    is_called = not is_result and name not in NEVER_CALLED
    parts = [f"### {name}"]
    if is_called:
        parts.append(f"`{signature(name, value)}`")
    parts.append(description(value))
    if inspect.isclass(value):
        parts.append(members(value, every_field=not is_called))
    return "\n\n".join(filter(None, parts))


def results_in(annotation):
    """The result classes in an annotation, and in their fields."""
    for part in annotation.__args__ if isinstance(annotation, UnionType) else [annotation]:
        if inspect.isclass(part) and issubclass(part, Displayed):
            yield part
            for field in dataclasses.fields(part) if dataclasses.is_dataclass(part) else []:
                yield from results_in(field.type)


def results():
    functions = filter(inspect.isfunction, public_names("nngp_torch").values())
    found = {cls for each in functions for cls in results_in(each.__annotations__["return"])}
    yield "## Results\n\nEach [prints briefly and has `to_frame`](notebooks.md#printing-and-data-frames)."
    for cls in sorted(found, key=lambda cls: cls.__name__):
        yield entry(cls.__name__, cls, is_result=True)


def experiments():
    yield "## Experiments\n\nThe keys under `experiment`, with their defaults."
    for file in sorted((DOCS.parent / "configs" / "experiment").glob("*.yaml")):
        text = file.read_text("utf-8")
        question = re.search(r"^# (?!@)(.*)", text, re.MULTILINE)[1]
        keys = re.search(r"^experiment:\n((?: .*\n)*)", text, re.MULTILINE)[1]
        options = re.findall(r"^  ([a-z]\w*): (.*?)(?: # (.*))?$", keys, re.MULTILINE)
        items = [
            f"- `{key}={default}`" + (f": {escaped(meaning)}" if meaning else "")
            for key, default, meaning in options
        ]
        yield "\n\n".join(filter(None, [f"### experiment={file.stem}", question, "\n".join(items)]))


def page():
    sections = [HEADING]
    for package in IN_FULL:
        sections.append(f"## {package}")
        sections += [entry(name, value) for name, value in public_names(package).items()]
        if package == "nngp_torch":
            sections += results()
        if package == "nngp_torch.estimators":
            sections.append(entry("gpytorch.NNGPKernel", NNGPKernel))
    sections += experiments()
    sections.append(
        "## Parts for your own experiments\n\n"
        "The packaged experiments are [made of these](extending.md). `help` has their arguments."
    )
    for package in IN_BRIEF:
        items = [f"- `{name}`: {summary(value)}" for name, value in public_names(package).items()]
        sections += [f"### {package}", "\n".join(items)]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(page(), "utf-8")
