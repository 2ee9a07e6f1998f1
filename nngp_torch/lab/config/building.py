"""The objects that a config's groups name."""

import inspect
from collections.abc import Callable

from ...arguments import keys_under
from ...networks.layered import Layered
from ...networks.module import FromModule
from ...networks.network import Network, dense_chain, prepared
from ...networks.program.builder import LayerError
from ..data.dataset import Dataset
from ..experiment import Experiment
from ..job import Job
from .fitted_variances import auto_variances, with_starting_values
from .layer_lists import sequential
from .schema import Config, flatten, is_layer_list, unknown_key
from .user_code import CodeLoader, names_code


def build_job(config: Config, code: CodeLoader, data: Dataset | None = None) -> Job:
    """From a normalised config, with `data` in place of its own. A `ValueError` names a bad key."""
    net = build_network(config, code)
    if data is None:
        data = Dataset.of(_call_target("data", config, code))
    try:
        with keys_under("network", config["network"]):
            net, x = prepared(net, data.for_network(net), "data")
            if isinstance(net, FromModule):  # its build may take no other widths than these
                net.survey(*config["widths"])
    except LayerError as error:
        raise ValueError(f"network.layers: {error}") from error
    if data.dimension_ratio:
        dense_chain(net, x, "data.dimension_ratio")
    return Job(config, net, data)


def build_experiment(job: Job, code: CodeLoader) -> Experiment:
    experiment = _call_target("experiment", job.config, code, job=job)
    if not isinstance(experiment, Experiment):
        raise ValueError("experiment._target_ must be a subclass of nngp_torch.lab.Experiment")
    if (auto := auto_variances(job.config["network"])) and not experiment.fits_variances:
        raise ValueError(f"network.{auto[0]} must be a number here; experiment=regression fits it")
    return experiment


def build_network(config: Config, code: CodeLoader) -> Network:
    options = with_starting_values(config["network"])
    config = config | {"network": options}
    if is_layer_list(options):
        return sequential(options, code)
    functions: dict[str, object] = {}
    if "activation" in options:
        functions["activation"] = _activations(options["activation"], code)
    if names_code(options.get("build")):
        functions["build"] = code.load("network.build", options["build"])
    net = _call_target("network", config, code, **functions)
    if not isinstance(net, Network):
        raise ValueError(f"network._target_ must give a network; got {type(net).__name__}")
    return net


def _activations(value: object, code: CodeLoader) -> object:
    """Names stay as they are, code is loaded, and a class gives an instance."""
    if isinstance(value, list):
        return [_activations(each, code) for each in value]
    if not names_code(value):
        return value
    found = code.load("network.activation", value)
    return found() if isinstance(found, type) else found


def _call_target(group: str, config: Config, code: CodeLoader, **given: object) -> object:
    """Call a group's `_target_` with its other keys, and with `given` in their place or besides."""
    options = dict(config[group])
    target = code.load(f"{group}._target_", options.pop("_target_"))
    accepted = _argument_names(target)
    unknown = [] if accepted is None else [key for key in options if key not in accepted]
    if unknown:
        raise _no_such_argument(group, unknown[0], target, config)
    with keys_under(group, options):
        return target(**options | given)


def _argument_names(target: Callable[..., object]) -> set[str] | None:
    """None if it takes any."""
    parameters = inspect.signature(target).parameters.values()
    named = {each.name for each in parameters if each.kind is not each.VAR_KEYWORD}
    if len(named) == len(parameters):
        return named
    if isinstance(target, type) and issubclass(target, Layered):  # it hands the rest to its base
        return named | set(inspect.signature(Layered).parameters)
    return None


def _no_such_argument(
    group: str, key: str, target: Callable[..., object], config: Config
) -> ValueError:
    if target is FromModule and key in inspect.signature(Layered).parameters:
        return ValueError(
            f"network=module has no {key}: its build decides that, so it can't be set or varied here"
        )
    is_bundled = target.__module__.startswith(("nngp_torch.", "nngp_experiments."))
    if is_bundled:
        return unknown_key(f"{group}.{key}", dict(flatten(config)))
    return ValueError(
        f"{group}.{key} is no argument of {target.__name__}; give it a config file "
        f"of its own, {group}/<name>.yaml in a --config-dir"
    )
