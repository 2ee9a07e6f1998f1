"""Networks from the plain descriptions of the reference files."""

import nngp_torch as nngp
from nngp_torch import layers as nl


def layer_of(description):
    if isinstance(description, list):
        return [layer_of(each) for each in description]
    if isinstance(description, str):
        return description
    options = dict(description)
    kind = getattr(nl, options.pop("layer"))
    inner = layer_of([*options.pop("branch", []), *options.pop("branches", [])])
    if "skip" in options:
        options["skip"] = layer_of(options["skip"])
    return kind(*inner, **options)


def network_of(case):
    return nngp.Sequential(layer_of(case["layers"]), channels=case["channels"])
