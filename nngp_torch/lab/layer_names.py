"""The names of a network's layers, beside their numbers in tables and verdicts."""

from collections.abc import Iterable

import pandas as pd

from ..networks.network import Network
from .experiment import Table


def layer_names(nets: Iterable[Network]) -> dict[int, str]:
    """By number. It is empty if the names only repeat the numbers, or differ between the networks."""
    distinct = {tuple(net.names) for net in nets}
    if len(distinct) != 1:
        return {}
    names = dict(enumerate(distinct.pop(), start=1))
    if all(name == f"layer {number}" for number, name in names.items()):
        return {}
    return {0: "input", **names}


def with_names(rows: Table, names: dict[int, str]) -> pd.DataFrame:
    """With a column `name` after `layer`, unless the table has one of its own."""
    table = pd.DataFrame(rows, copy=True)
    if names and "layer" in table and "name" not in table:
        table.insert(list(table).index("layer") + 1, "name", table["layer"].map(names))
    return table
