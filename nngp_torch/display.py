"""How every result prints, shows in a notebook, and becomes a data frame."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Axes = tuple[str, ...]
KERNEL: Axes = ("row", "column")
KERNELS: Axes = ("layer", *KERNEL)  # from layer 0
HIDDEN_KERNELS: Axes = ("hidden_layer", *KERNEL)  # from layer 1

_MOST_ROWS, _MOST_NUMBERS = 30, 4  # that are shown
_MOST_FRAME_ROWS = 10**8


@dataclass(frozen=True)
class Overview:
    """A few lines of plain text: a title, a small table, and notes."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    notes: Sequence[str] = field(default_factory=list)

    @property
    def _cells(self) -> list[list[str]]:
        return [[str(cell) for cell in row] for row in self.rows[:_MOST_ROWS]]

    @property
    def _remarks(self) -> list[str]:
        hidden = len(self.rows) - _MOST_ROWS
        return [*([f"… and {hidden:,} more"] if hidden > 0 else []), *self.notes]

    def text(self) -> str:
        sizes = [max(map(len, column)) for column in zip(*self._cells)]
        lines = ["  ".join(map(str.ljust, row, sizes)).rstrip() for row in self._cells]
        return "\n  ".join([self.title, *lines, *self._remarks])

    def html(self) -> str:
        def each_in(tag: str, texts: Sequence[str]) -> str:
            return "".join(
                f'<{tag} style="text-align:left">{html.escape(text)}</{tag}>' for text in texts
            )

        rows = [each_in("th", self.header), *(each_in("td", row) for row in self._cells)]
        table = f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>" if self.rows else ""
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'  # or a $ would start a formula
            f"{each_in('b', [self.title])}{table}{each_in('p', self._remarks)}</div>"
        )


class Displayed:
    """A result whose attributes are numbers, arrays, or mappings and results that hold those."""

    axes: ClassVar[Mapping[str, Axes]] = {}  # the names of each array's axes, by attribute

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__repr__" not in vars(cls):  # `dataclass` then doesn't write its own, which is long
            cls.__repr__ = Displayed.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return self._overview().text()

    def _repr_html_(self) -> str:
        return self._overview().html()

    def _parts(self) -> Mapping[str, Any]:
        return {name: part for name, part in vars(self).items() if not name.startswith("_")}

    def _axes(self) -> Mapping[str, Axes]:
        return self.axes

    def _quantities(self) -> Iterator["_Quantity"]:
        for name, part in self._parts().items():
            yield from _quantities(name, part, self._axes().get(name, ()))

    def _overview(self) -> Overview:
        rows = [(each.name, each.shape, each.brief) for each in self._quantities()]
        return Overview(type(self).__name__, ("", "axes", "values"), rows)

    def to_frame(self, name: str | None = None) -> "pd.DataFrame":
        """A row for each entry of the first array, or of the attribute of this `name`.

        The columns are its axes, and every quantity that needs no other axes.
        """
        quantities = list(self._quantities())
        if name is not None:
            known = ", ".join(each.name for each in quantities)
            quantities = [each for each in quantities if f"{each.name}.".startswith(f"{name}.")]
            if not quantities:
                raise ValueError(f"name must be one of {known}; got {name!r}")
        main = next((each for each in quantities if each.sizes), quantities[0])
        if np.prod(main.value.shape, dtype=float) > _MOST_FRAME_ROWS:
            raise ValueError(f"{main.name} has over {_MOST_FRAME_ROWS:,} entries; use its array")
        places = zip(main.sizes, np.indices(main.value.shape))
        columns = {axis: place.ravel() + (axis == "hidden_layer") for axis, place in places}
        for each in quantities:
            if each.sizes.items() <= main.sizes.items():
                shape = [each.sizes.get(axis, 1) for axis in main.sizes]
                values = _as_array(each.value).reshape(shape)
                columns[each.name] = np.broadcast_to(values, main.value.shape).ravel()
        return as_frame(columns)


def as_frame(table: Any) -> "pd.DataFrame":
    import pandas as pd  # only now: it takes long, and the library needs it for nothing else

    return pd.DataFrame(table)


def _as_array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


@dataclass(frozen=True)
class _Quantity:
    name: str
    value: Any  # a tensor or an array
    axes: Axes

    @property
    def sizes(self) -> dict[str, int]:
        """By axis. Those that have no names are numbered."""
        named = len(self.axes) == self.value.ndim
        axes = self.axes if named else [f"axis_{n}" for n in range(self.value.ndim)]
        return dict(zip(axes, self.value.shape))

    @property
    def shape(self) -> str:
        return " × ".join(f"{axis} {size:,}" for axis, size in self.sizes.items())

    @property
    def brief(self) -> str:
        values = _as_array(self.value)
        if values.size <= _MOST_NUMBERS:
            return ", ".join(map(_number, values.ravel().tolist()))
        return f"from {_number(values.min().item())} to {_number(values.max().item())}"


def _number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _quantities(name: str, part: Any, axes: Axes) -> Iterator[_Quantity]:
    if isinstance(part, Displayed):
        part = part._parts()
    if isinstance(part, Mapping):
        for key, inner in part.items():
            yield from _quantities(f"{name}.{key}", inner, axes)
    elif hasattr(part, "ndim"):
        yield _Quantity(name, part, axes)
    elif isinstance(part, int | float | str):
        yield _Quantity(name, np.asarray(part), ())
