"""The `data` group's targets."""

import json
import math
import re
import warnings
from dataclasses import replace
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path
from ssl import SSLError
from typing import Any
from urllib.error import HTTPError, URLError

import numpy as np

from ...arguments import ArgumentError, choice, finite_number, whole_number
from ...memory import require_memory
from ...workers import pick_device
from .arrays import ARRAY_SUFFIXES, read_array_file
from .columns import Columns, Contents, Layout
from .dataset import BYTES_FOR_A_FEATURE, Dataset, Points, Steps, chosen
from .errors import DataError
from .table import TableOptions, read_table

# OpenML's id, and the shape of an image.
OPENML = {
    "mnist": (554, (1, 28, 28)),
    "fashion-mnist": (40996, (1, 28, 28)),
    "cifar-10": (40927, (3, 32, 32)),
}


@cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    # Importing scikit-learn for its `load_digits` would take half a second.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(file), delimiter=",")
    return rows[:, :-1].reshape(-1, 1, 8, 8) / 16, rows[:, -1].astype(int)


def digits(points: Points, preprocess: Steps, dimension_ratio: float | None) -> Dataset:
    return chosen(*_digits(), "scikit-learn's digits", points, preprocess, dimension_ratio)


def _synthetic_size(
    points: int, dimension: int, least_dimension: int = 1, key: str = "dimension"
) -> tuple[int, int]:
    size = whole_number("points", points), whole_number(key, dimension, least_dimension)
    needed = BYTES_FOR_A_FEATURE * math.prod(size)
    require_memory(needed, pick_device("cpu"), f"data.points or data.{key}")
    return size


def sphere(points: int, dimension: int, seed: int, dimension_ratio: float | None) -> Dataset:
    """Uniform on the sphere of radius √n₀, so that K⁰ has a unit diagonal."""
    generator = np.random.default_rng(whole_number("seed", seed, low=0))
    x = generator.standard_normal(_synthetic_size(points, dimension))
    return chosen(x, None, "Points on a sphere", None, "normalize", dimension_ratio)


def circle(points: int, dimension_ratio: float | None) -> Dataset:
    angles = np.linspace(0, 2 * math.pi, _synthetic_size(points, 2)[0], endpoint=False)
    x = math.sqrt(2) * np.column_stack([np.cos(angles), np.sin(angles)])
    if len(x) % 2 == 0:  # exactly opposite: sign amplifies even the last bit
        x[len(x) // 2 :] = -x[: len(x) // 2]
    return chosen(x, None, "Points on a circle", None, None, dimension_ratio)


def pair(correlation: float, dimension: int, dimension_ratio: float | None) -> Dataset:
    rho = finite_number("correlation", correlation)
    if abs(rho) > 1:
        raise ArgumentError("correlation", f"must be from -1 to 1; got {correlation!r}")
    x = np.zeros(_synthetic_size(2, dimension, least_dimension=2))
    x[:, :2] = np.array([[1, 0], [rho, math.sqrt((1 - rho) * (1 + rho))]])
    source = f"A pair at correlation {rho:g}"
    return chosen(x * math.sqrt(x.shape[1]), None, source, None, None, dimension_ratio)


def tokens(points: int, length: int, vocabulary: int, seed: int) -> Dataset:
    """Sequences of independent tokens, uniform on 0 … vocabulary − 1."""
    size = _synthetic_size(points, length, key="length")
    vocabulary = whole_number("vocabulary", vocabulary, high=2**53)  # float64 holds these exactly
    generator = np.random.default_rng(whole_number("seed", seed, low=0))
    return chosen(generator.integers(vocabulary, size=size), None, "Random tokens")


@cache
def _fetched(name: str, cache_dir: str | None) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import fetch_openml

    number, shape = OPENML[name]
    try:
        with warnings.catch_warnings(action="ignore"):
            bunch = fetch_openml(data_id=number, data_home=cache_dir, as_frame=False, n_retries=1)
    except HTTPError as error:
        raise DataError(
            "name", f"OpenML did not send {name} ({error}); try again later, or use data=file"
        ) from error
    except (URLError, ConnectionError, TimeoutError, SSLError) as error:
        raise DataError(
            "name",
            f"{name} is not in the cache and OpenML can't be reached, so you may be offline "
            f"({error}); run once with a connection, or use data=file",
        ) from error
    except OSError as error:
        raise DataError(
            "cache_dir",
            f"can't keep {name} in {cache_dir or 'the default cache'} ({error}); "
            "set data.cache_dir to a folder that you can write to, with room to spare",
        ) from error
    return bunch.data.astype(np.uint8).reshape(-1, *shape), bunch.target.astype(int)


def openml(
    name: str,
    cache_dir: str | None,
    points: Points,
    preprocess: Steps,
    dimension_ratio: float | None,
) -> Dataset:
    name = choice("name", str(name).replace("_", "-"), OPENML)
    return chosen(
        *_fetched(name, cache_dir), f"OpenML's {name}", points, preprocess, dimension_ratio
    )


def file(
    path: str,
    points: Points,
    preprocess: Steps,
    dimension_ratio: float | None,
    columns: Columns,
    labels: Columns,
    key: str | None,
    header: bool | None,
    index: bool | int | None,
    separator: str | None,
    decimal: str | None,
    skip_rows: int,
    encoding: str,
    comments: bool | None = None,
    predict: str | None = None,
) -> Dataset:
    source = _existing("path", path)
    text: list[Any] = [header, index, separator, decimal, skip_rows, encoding, comments]
    options = json.dumps([columns, labels, key, *text])
    x, y, remarks, layout = _cached(source, source.stat().st_mtime_ns, options)
    new = None
    if predict is not None:
        second = _existing("predict", predict)
        try:
            new = _read(second, None, None, key, TableOptions(*text), like=layout).x
        except ValueError as error:
            cause = re.sub(r"^(path|columns): ", "", str(error))
            raise DataError("predict", cause) from error
    data = chosen(x, y, source.name, points, preprocess, dimension_ratio, remarks, new)
    return replace(
        data, feature_names=layout.named(layout.features), target_names=layout.named(layout.targets)
    )


def _existing(key: str, path: str) -> Path:
    found = Path(str(path)).expanduser()
    if not found.is_file():
        raise DataError(key, f"there is no file {found}")
    return found


def _read(
    path: Path,
    columns: Columns,
    labels: Columns,
    key: str | None,
    text: TableOptions,
    like: Layout | None = None,
) -> Contents:
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return read_array_file(path, key, columns, labels, like)
    return read_table(path, columns, labels, text, like)


@lru_cache(1)  # a sweep's jobs read the file once
def _cached(path: Path, modified: int, options: str) -> Contents:
    """The time at which it was `modified` serves only to tell the cache of a change."""
    columns, labels, key, *text = json.loads(options)
    return _read(path, columns, labels, key, TableOptions(*text))
